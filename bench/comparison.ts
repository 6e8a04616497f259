import { formatNumber } from "../src/core/format.js";
import { type Contender, summarize } from "./contenders.js";

export interface Comparison {
  name: string;
  unit: "steps/s" | "tokens/s" | "ms";
  /** The least ratio of our rate to the peer's. */
  target: number;
  /** The least ratio of the peer's peak memory to ours, where that is compared too. */
  memoryTarget?: number;
  /** Default 15; fewer where one call takes many seconds. */
  turns?: number;
  ours(): Contender | Promise<Contender>;
  /** Another way to run whorl, which takes its turns beside the same ones of the peer. */
  variant?: Pick<Comparison, "name" | "target" | "ours">;
  peer(): Contender | Promise<Contender>;
}

const secondsPerTurn = 0.6;

const verdict = (ratio: number, target: number) => [target.toFixed(2), ratio >= target ? "met" : "MISSED"];

/** Rows of a table: the work, both figures, their ratio, its range, the target and whether that is met. */
export async function compare({
  name,
  unit,
  target,
  memoryTarget,
  turns = 15,
  variant,
  ...start
}: Comparison): Promise<string[][]> {
  console.error(`${name}...`);
  const [ours, peer, other] = [await start.ours(), await start.peer(), await variant?.ours()];
  const rates: Record<"ours" | "peer" | "other", number>[] = [];
  for (let turn = 0; turn < turns; turn++) {
    const rateOf = (side?: Contender) => side?.rate(secondsPerTurn) ?? 0;
    rates.push({ ours: await rateOf(ours), peer: await rateOf(peer), other: await rateOf(other) });
  }
  const rowOf = (title: string, side: "ours" | "other", goal: number) => {
    const { ratio, least, most, ...medians } = summarize(rates.map((turn) => ({ ours: turn[side], peer: turn.peer })));
    const figures = [medians.ours, medians.peer].map(
      (rate) => `${formatNumber(unit === "ms" ? 1000 / rate : rate)} ${unit}`,
    );
    return [title, ...figures, ratio.toFixed(2), `${least.toFixed(2)} to ${most.toFixed(2)}`, ...verdict(ratio, goal)];
  };
  const rows = [rowOf(name, "ours", target)];
  if (variant) rows.push(rowOf(`  ${variant.name}`, "other", variant.target));
  if (memoryTarget !== undefined) {
    const [own = 0, theirs = 0] = [ours, peer].map((side) => side.peakBytes?.() ?? Number.NaN);
    const peaks = [own, theirs].map((bytes) => `${formatNumber(bytes / 1e6)} MB`);
    rows.push(["  its peak memory", ...peaks, (theirs / own).toFixed(2), "", ...verdict(theirs / own, memoryTarget)]);
  }
  await Promise.all([ours.close?.(), peer.close?.(), other?.close?.()]);
  return rows;
}
