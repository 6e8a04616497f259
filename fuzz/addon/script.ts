// A script is a list of calls to the addon. Valid ones are drawn with random shapes, and then damaged.
import type { Random } from "../random.js";

export interface Call {
  /** An export, or `Class.method` of the object that the script last made. */
  name: string;
  args: unknown[];
  /** What happens to the job that it starts. Default: it is awaited. */
  job?: "interrupted" | "left running";
}

export type Script = (random: Random) => Call[];

export const call = (name: string, ...args: unknown[]): Call => ({ name, args });

export const sum = (numbers: Iterable<number>) => [...numbers].reduce((total, number) => total + number, 0);

/** Sizes and arrays for one script. */
export function drawing(random: Random) {
  return {
    /** Mostly small, and otherwise next to the width of a vector, a panel or a tile. */
    size: () => (random.chance(0.7) ? random.between(1, 6) : random.pick([8, 16, 32, 64]) + random.between(-1, 1)),
    threads: () => random.pick([1, 1, 2, 3]),
    maybe: <T>(value: T) => (random.chance(0.5) ? value : undefined),
    floats: (length: number) => Float32Array.from({ length }, () => random.share() - 0.5),
    positives: (length: number) => Float64Array.from({ length }, () => 1 + random.share()),
    ints: (length: number, below: number) => Int32Array.from({ length }, () => random.below(below)),
    flags: (length: number, share = 0.3) => Uint8Array.from({ length }, () => Number(random.chance(share))),
  };
}
