// Damage that knows nothing of a format.
import type { Random } from "../random.js";
import type { Mutation } from "../sample.js";

/** At this size, a reader that takes quadratic time passes the cap on a case, and a linear one is far from it. */
export const longRun = 200_000;

export const oddNumbers = [
  [0, -0, 1, -1, 2, 3, 0.5, -0.5, 1e-7, 1e-45, 5e-324, 257, 1024, 1025, 4097, 65_536, 65_537, 2 ** 20, 2 ** 20 + 1],
  [2 ** 24, 2 ** 30, 2 ** 31 - 1, 2 ** 31, -(2 ** 31), 2 ** 32, 2 ** 53 - 1, 2 ** 53, 1e19, 3e38, -3e38, 1e39, 1e308],
  [-1e308, Number.NaN, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY],
].flat();

export function nearOrOdd(number: number, random: Random): number {
  return random.pick(random.chance(0.5) ? [number + 1, number - 1, 2 * number, number / 2, -number] : oddNumbers);
}

export function spliced(input: Buffer, start: number, removed: number, added: Uint8Array = Buffer.alloc(0)): Buffer {
  return Buffer.concat([input.subarray(0, start), added, input.subarray(start + removed)]);
}

/** Mostly a few copies, and sometimes a long run. */
export function copies(unitLength: number, random: Random): number {
  return random.chance(0.3) ? Math.ceil(longRun / Math.max(1, unitLength)) : random.between(2, 40);
}

/** Counts and lengths as binary formats write them: little-endian, and as varints. */
const words = ["ffffffff", "ffffff7f", "00000080", "00000000", "00000001", "ffffffff07", "feffffffffffffffff01"].map(
  (hex) => Buffer.from(hex, "hex"),
);

function changeOnce(input: Buffer, random: Random): Buffer {
  const [place, length, word] = [random.below(input.length), random.between(1, 16), random.pick(words)];
  const byte = (value: number) => spliced(input, place, 1, Uint8Array.of(value));
  const from = random.below(input.length);
  return random.pick([
    () => byte((input[place] ?? 0) ^ (1 << random.below(8))),
    () => byte((input[place] ?? 0) + random.pick([1, -1])),
    () => byte(random.pick([0, 0x7f, 0x80, 0xff, random.below(256)])),
    () => spliced(input, place, word.length, word),
    () => spliced(input, place, length, Buffer.alloc(length)),
    () => spliced(input, place, length),
    () => spliced(input, place, 0, input.subarray(from, from + length)),
    () => input.subarray(0, place),
  ])();
}

export function repeatedly(change: Mutation): Mutation {
  return (input, random) => {
    let changed = input;
    // A long run is not made longer still.
    for (let left = random.times(); left > 0 && changed.length < input.length + longRun / 2; left--)
      changed = change(changed, random);
    return changed;
  };
}

export const mutateBytes = repeatedly(changeOnce);

export function anyOf(...mutations: Mutation[]): Mutation {
  return (input, random) => random.pick(mutations)(input, random);
}
