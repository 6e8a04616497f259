import { type Check, checkOptions, integer, isObject, listOf, optional, satisfying, withDefault } from "../checks.js";
import { refuse, WhorlError } from "../errors.js";
import { limits } from "../native/limits.js";

/** Real numbers, given flat in row-major order. */
export interface Box {
  readonly kind: "box";
  readonly shape: readonly number[];
  /** One bound for each number. Actions are clipped to them; observations are not. */
  readonly low: readonly number[];
  readonly high: readonly number[];
}

/** One of the integers from 0 to `n - 1`. */
export interface Discrete {
  readonly kind: "discrete";
  readonly n: number;
}

/** Several discrete choices at once; entry `i` is below `counts[i]`. */
export interface MultiDiscrete {
  readonly kind: "multiDiscrete";
  readonly counts: readonly number[];
}

export type Space = Box | Discrete | MultiDiscrete;

/** What an environment with this observation space returns. */
export type Observation<S extends Space> = S extends Discrete ? number : ArrayLike<number>;

/** What an environment with this action space receives. */
export type Action<S extends Space> = S extends Discrete ? number : S extends MultiDiscrete ? Int32Array : Float32Array;

export interface BoxOptions {
  /** One bound for all numbers, or one for each. Default -Infinity. */
  low?: number | ArrayLike<number>;
  /** Default Infinity. */
  high?: number | ArrayLike<number>;
  /** Default: the length of `low` or `high`. */
  shape?: readonly number[];
}

const bound = satisfying<number>("a number", (value) => typeof value === "number" && !Number.isNaN(value));

const bounds: Check<number | number[]> = (value, name) => {
  const list = ArrayBuffer.isView(value) ? Array.from(value as Float64Array) : value;
  return Array.isArray(list) ? listOf(bound, limits.spaceSize)(list, name) : bound(value, name);
};

/** A space of real numbers, such as `box({ low: -1, high: 1, shape: [4] })`. */
export function box(options: BoxOptions): Box {
  const given = checkOptions(options, {
    low: withDefault(Number.NEGATIVE_INFINITY, bounds),
    high: withDefault(Number.POSITIVE_INFINITY, bounds),
    shape: optional(listOf(integer(1, limits.spaceSize), 32)),
  });
  const listed = [given.low, given.high].find(Array.isArray);
  const shape = given.shape ?? (listed && [listed.length]);
  if (!shape) throw refuse("shape", "given unless low or high is an array", shape);
  const size = shape.reduce((product, length) => product * length, 1);
  if (size < 1 || size > limits.spaceSize) throw refuse("The size of a box", `from 1 to ${limits.spaceSize}`, size);

  const expand = (name: "low" | "high") => {
    const value = given[name];
    if (typeof value === "number") return new Array<number>(size).fill(value);
    if (value.length !== size) throw refuse(name, `a number, or ${size} of them`, value);
    return value;
  };
  const [low, high] = [expand("low"), expand("high")];
  const empty = low.findIndex((least, index) => !(least - (high[index] as number) <= 0));
  if (empty >= 0)
    throw new WhorlError(
      "INVALID_ARGUMENT",
      `No finite number lies from low ${low[empty]} to high ${high[empty]}, at index ${empty}`,
    );
  return { kind: "box", shape, low, high };
}

/** A space of `n` choices, numbered from 0. */
export function discrete(n: number): Discrete {
  return { kind: "discrete", n: integer(1, limits.spaceSize)(n, "n") };
}

/** A space of several choices at once, such as `multiDiscrete([3, 2])`. */
export function multiDiscrete(counts: readonly number[]): MultiDiscrete {
  const space: MultiDiscrete = {
    kind: "multiDiscrete",
    counts: listOf(integer(1), limits.spaceSize)(counts, "counts"),
  };
  integer(1, limits.spaceSize)(widthOf(space), "The sum of counts");
  return space;
}

/** Rebuilds the space, so that a hand-written or since altered one is checked too. */
export const checkSpace: Check<Space> = (value, name) => {
  const space = (isObject(value) ? value : {}) as Partial<Space>;
  if (space.kind === "box") return box({ low: space.low, high: space.high, shape: space.shape });
  if (space.kind === "discrete") return discrete(space.n as number);
  if (space.kind === "multiDiscrete") return multiDiscrete(space.counts as number[]);
  throw refuse(name, "made by box(), discrete() or multiDiscrete()", value);
};

/** The number of choices in each dimension; none for a box. */
export function choicesOf(space: Space): readonly number[] {
  if (space.kind === "box") return [];
  return space.kind === "discrete" ? [space.n] : space.counts;
}

/** The numbers in one value. */
export function dimensionsOf(space: Space): number {
  return space.kind === "box" ? space.low.length : choicesOf(space).length;
}

/** The network's inputs or outputs for this space: choices are one-hot. */
export function widthOf(space: Space): number {
  return space.kind === "box" ? space.low.length : choicesOf(space).reduce((sum, count) => sum + count, 0);
}

/** Equal for two spaces that one network can serve. */
export function outlineOf(space: Space): string {
  if (space.kind === "box") return `a box of ${space.low.length}`;
  return space.kind === "discrete" ? `discrete(${space.n})` : `multiDiscrete([${space.counts.join(", ")}])`;
}

export interface Spaces {
  readonly observationSpace: Space;
  readonly actionSpace: Space;
}

export function requireSameSpaces(found: Spaces, wanted: Spaces, foundIn: string, wantedBy: string): void {
  for (const name of ["observationSpace", "actionSpace"] as const) {
    const [actual, expected] = [outlineOf(found[name]), outlineOf(wanted[name])];
    if (actual !== expected) {
      throw new WhorlError(
        "INVALID_ENV",
        `The ${name} of ${foundIn} must be ${expected}, as in ${wantedBy}; got ${actual}`,
      );
    }
  }
}
