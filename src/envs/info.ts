/** The sum and the count of each number that `info` has held. */
export type InfoTally = Map<string, { sum: number; count: number }>;

const mostKeys = 256;

export function addToTally(tally: InfoTally, key: string, sum: number, count: number): void {
  const entry = tally.get(key);
  if (entry) {
    entry.sum += sum;
    entry.count += count;
  } else if (tally.size < mostKeys) {
    tally.set(key, { sum, count });
  }
}

export function meansOf(tally: InfoTally): Record<string, number> {
  return Object.fromEntries([...tally].map(([key, { sum, count }]) => [key, sum / count]));
}
