import { limits } from "../core/addon/limits.js";
import {
  boolean,
  type Check,
  checkOptions,
  integer,
  isObject,
  listOf,
  object,
  optional,
  satisfying,
  withDefault,
} from "../core/checks.js";
import { refuse, WhorlError } from "../core/errors.js";
import { sum } from "../core/statistics.js";

interface Stackable {
  /** How `frameStack` made this space, so that a policy can stack frames for itself. Default: it did not. */
  readonly stack?: FrameStack;
}

/** What `frameStack` records in the space that it makes. */
export interface FrameStack<Of extends Space = Space> {
  /** How many frames an observation holds. */
  readonly frames: number;
  /** The space of one frame. */
  readonly of: Of;
}

/** A space of real numbers, such as positions or forces. A value is a flat array, in row-major order. */
export interface Box extends Stackable {
  /** Tells it from the other spaces. */
  readonly kind: "box";
  /** The length of each dimension. */
  readonly shape: readonly number[];
  /** The least value of each number. Actions are clipped to the bounds; observations are not. */
  readonly low: readonly number[];
  /** The greatest value of each number. */
  readonly high: readonly number[];
}

/**
 * A space of boards or images, for observations only, which the networks read with convolutions. A value is a flat
 * array, row by row. A Uint8Array is the fastest.
 */
export interface Grid extends Stackable {
  /** Tells it from the other spaces. */
  readonly kind: "grid";
  /** The numbers for each cell, such as three for red, green and blue. */
  readonly channels: number;
  /** How many rows there are. */
  readonly height: number;
  /** How many cells each row has. */
  readonly width: number;
  /** The least value of every number. */
  readonly low: number;
  /** The greatest value of every number. */
  readonly high: number;
  /** Whether the order is `[height, width, channels]`, and not `[channels, height, width]`. */
  readonly channelsLast: boolean;
}

/** A space of `n` choices, such as left or right. A value is an integer from 0 to `n - 1`. */
export interface Discrete {
  /** Tells it from the other spaces. */
  readonly kind: "discrete";
  /** How many choices there are. */
  readonly n: number;
}

/** A space of several choices at once. A value is an array of integers, where entry `i` is below `counts[i]`. */
export interface MultiDiscrete extends Stackable {
  /** Tells it from the other spaces. */
  readonly kind: "multiDiscrete";
  /** How many choices each entry has. */
  readonly counts: readonly number[];
}

/** A space of named parts. A value is an object with the same keys. */
export interface Dict<Parts extends NamedSpaces = NamedSpaces> extends Stackable {
  /** Tells it from the other spaces. */
  readonly kind: "dict";
  /** Each part's space, by its name. */
  readonly spaces: Parts;
}

interface NamedSpaces {
  readonly [key: string]: Space;
}

/** A space that holds no other. */
export type FlatSpace = Box | Grid | Discrete | MultiDiscrete;

/** The values that an observation or an action may take. */
export type Space = FlatSpace | Dict;

/** What an environment with this observation space returns. */
export type Observation<S extends Space> = S extends Discrete
  ? number
  : S extends Dict<infer Parts>
    ? { readonly [Key in keyof Parts]: Observation<Parts[Key]> }
    : ArrayLike<number>;

/** What an environment with this action space receives. */
export type Action<S extends Space> = S extends Discrete
  ? number
  : S extends MultiDiscrete
    ? Int32Array
    : S extends Dict<infer Parts>
      ? { [Key in keyof Parts]: Action<Parts[Key]> }
      : Float32Array;

/** The space of one frame of a space that `frameStack` made. Any other space is its own. */
export type Frame<S extends Space> = S extends { readonly stack: FrameStack<infer Of> } ? Of : S;

export interface BoxOptions {
  /** The least value: one for all numbers, or one for each. Default -Infinity. */
  low?: number | ArrayLike<number>;
  /** The greatest value, likewise. Default Infinity. */
  high?: number | ArrayLike<number>;
  /** Default: the length of `low` or `high`. */
  shape?: readonly number[];
}

const bound = /* @__PURE__ */ satisfying<number>(
  "a number",
  (value) => typeof value === "number" && !Number.isNaN(value),
);

const bounds: Check<number | number[]> = (value, name) => {
  const list = ArrayBuffer.isView(value) ? Array.from(value as Float64Array) : value;
  return Array.isArray(list) ? listOf(bound, limits.spaceSize)(list, name) : bound(value, name);
};

/** Makes a space of real numbers, such as `box({ low: -1, high: 1, shape: [4] })`. */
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

export interface GridOptions {
  /** The numbers for each cell. Default 1. */
  channels?: number;
  /** How many rows there are. */
  height: number;
  /** How many cells each row has. */
  width: number;
  /** The least value of every number. Default -Infinity. */
  low?: number;
  /** The greatest value of every number. Default Infinity. */
  high?: number;
  /** True if a cell's channels lie side by side, as in a canvas's pixels. Default false: one channel after another. */
  channelsLast?: boolean;
}

/** Makes a space of boards or images, such as `grid({ channels: 3, height: 10, width: 10 })`. */
export function grid(options: GridOptions): Grid {
  const length = integer(1, limits.spaceSize);
  const given = checkOptions(options, {
    channels: withDefault(1, length),
    height: length,
    width: length,
    low: withDefault(Number.NEGATIVE_INFINITY, bound),
    high: withDefault(Number.POSITIVE_INFINITY, bound),
    channelsLast: withDefault(false, boolean),
  });
  length(given.channels * given.height * given.width, "channels x height x width");
  if (!(given.low - given.high <= 0))
    throw new WhorlError("INVALID_ARGUMENT", `No finite number lies from low ${given.low} to high ${given.high}`);
  return { kind: "grid", ...given };
}

/** Makes a space of `n` choices, numbered from 0. */
export function discrete(n: number): Discrete {
  return { kind: "discrete", n: integer(1, limits.spaceSize)(n, "n") };
}

/** Makes a space of several choices at once, such as `multiDiscrete([3, 2])`. */
export function multiDiscrete(counts: readonly number[]): MultiDiscrete {
  const space: MultiDiscrete = {
    kind: "multiDiscrete",
    counts: listOf(integer(1), limits.spaceSize)(counts, "counts"),
  };
  integer(1, limits.spaceSize)(widthOf(space), "The sum of counts");
  return space;
}

/** Makes a space of named parts, such as `dict({ position: box({ shape: [2] }), weapon: discrete(3) })`. */
export function dict<Parts extends Record<keyof Parts, Space>>(
  spaces: Parts,
): Dict<{ [Key in keyof Parts]: Parts[Key] }> {
  return rebuildDict(spaces, "spaces", 1, checkFlatSpace) as Dict<Parts>;
}

const deepestDict = 16;

const checkFlatSpace: Check<FlatSpace> = (value, name) => {
  const space = (isObject(value) ? value : {}) as Partial<FlatSpace>;
  if (space.kind === "box") return box({ low: space.low, high: space.high, shape: space.shape });
  if (space.kind === "grid") {
    const { channels, height, width, low, high, channelsLast } = space as Grid;
    return grid({ channels, height, width, low, high, channelsLast });
  }
  if (space.kind === "discrete") return discrete(space.n as number);
  if (space.kind === "multiDiscrete") return multiDiscrete(space.counts as number[]);
  throw refuse(name, "made by box(), grid(), discrete(), multiDiscrete() or dict()", value);
};

function rebuildDict(spaces: unknown, name: string, depth: number, checkPart: Check<FlatSpace>): Dict {
  if (depth > deepestDict) throw refuse(`The depth of ${name}`, `at most ${deepestDict}`, depth);
  let width = 0;
  const parts = Object.entries(object(spaces, name)).map(([key, value]) => {
    const part = rebuildSpace(value, `${name}.${key}`, checkPart, depth);
    width += widthOf(part);
    if (width > limits.spaceSize) throw refuse(`The size of ${name}`, `at most ${limits.spaceSize}`, width);
    return [key, part] as const;
  });
  if (parts.length === 0) throw refuse(`The number of keys in ${name}`, "at least 1", 0);
  return { kind: "dict", spaces: Object.fromEntries(parts) };
}

/** `checkPart` rebuilds whatever is not a dict. */
function rebuildSpace(value: unknown, name: string, checkPart: Check<FlatSpace>, depth = 0): Space {
  if (isObject(value) && value.kind === "dict") return rebuildDict(value.spaces, name, depth + 1, checkPart);
  return checkPart(value, name);
}

export const checkFrames = /* @__PURE__ */ integer(1, 1024);

function repeated(space: Space, frames: number): Exclude<Space, Discrete> {
  if (space.kind === "dict") return dict(mapParts(space, (part) => repeated(part, frames)));
  if (space.kind === "grid") return { ...space, channels: frames * space.channels };
  const repeat = (values: readonly number[]) => Array.from({ length: frames }, () => values).flat();
  if (space.kind !== "box") return multiDiscrete(repeat(choicesOf(space)));
  return box({ low: repeat(space.low), high: repeat(space.high), shape: [frames, ...space.shape] });
}

/** The space of the latest `frames` values of another. Of a stack of stacks, only the outer one is recorded. */
export function stackedSpace(space: Space, frames: number): Space & { readonly stack: FrameStack } {
  const of = rebuildSpace(space, "observationSpace", checkFlatSpace);
  integer(1, limits.spaceSize)(frames * widthOf(of), "frames x the size of an observation");
  return { ...repeated(of, frames), stack: { frames, of } };
}

export function stackOf(space: Space): FrameStack | undefined {
  return space.kind === "discrete" ? undefined : space.stack;
}

/** Only a whole space has a `stack`. */
function rebuildWhole(value: unknown, name: string, checkPart: Check<FlatSpace>): Space {
  const space = rebuildSpace(value, name, checkPart);
  const { stack: given } = value as { stack?: unknown };
  if (given === undefined || space.kind === "discrete") return space;
  const { frames, of } = object(given, `${name}.stack`);
  const made = stackedSpace(
    rebuildSpace(of, `${name}.stack.of`, checkPart),
    checkFrames(frames, `${name}.stack.frames`),
  );
  if (outlineOf(made) === outlineOf(space)) return { ...space, stack: made.stack };
  throw new WhorlError(
    "INVALID_ARGUMENT",
    `${name} must be ${outlineOf(made)}, as its stack says; got ${outlineOf(space)}`,
  );
}

/** Rebuilds the space, so that a hand-written or since altered one is checked too. */
export const checkSpace: Check<Space> = (value, name) => rebuildWhole(value, name, checkFlatSpace);

/** An object with the dict's keys, in their order. */
export function mapParts<T>(space: Dict, change: (part: Space, key: string) => T): Record<string, T> {
  return Object.fromEntries(Object.entries(space.spaces).map(([key, part]) => [key, change(part, key)]));
}

/** The spaces that one value is made of, in the order of its flat row. A `path` is such as ".arm.angle", or "". */
export function partsOf(space: Space, path = ""): { path: string; space: FlatSpace }[] {
  if (space.kind !== "dict") return [{ path, space }];
  return Object.entries(space.spaces).flatMap(([key, part]) => partsOf(part, `${path}.${key}`));
}

/** The number of choices in each dimension, with a dict's in the order of its keys. None for a box or a grid. */
export function choicesOf(space: Space): readonly number[] {
  if (space.kind === "dict") return Object.values(space.spaces).flatMap(choicesOf);
  if (space.kind === "discrete") return [space.n];
  return space.kind === "multiDiscrete" ? space.counts : [];
}

/** The bounds of an action's continuous numbers, with a dict's in the order of its keys. */
export function boundsOf(space: Space): Pick<Box, "low" | "high"> {
  const boxes = partsOf(space).flatMap((part) => (part.space.kind === "box" ? [part.space] : []));
  return { low: boxes.flatMap(({ low }) => low), high: boxes.flatMap(({ high }) => high) };
}

/** The numbers in one value. */
export function dimensionsOf(space: Space): number {
  if (space.kind === "dict") return sum(Object.values(space.spaces).map(dimensionsOf));
  if (space.kind === "grid") return space.channels * space.height * space.width;
  return space.kind === "box" ? space.low.length : choicesOf(space).length;
}

/** The network's inputs or outputs for this space: choices are one-hot. */
export function widthOf(space: Space): number {
  if (space.kind === "dict") return sum(Object.values(space.spaces).map(widthOf));
  return space.kind === "box" || space.kind === "grid" ? dimensionsOf(space) : sum(choicesOf(space));
}

/** Gymnasium's environments write "no bound" as the largest float32. */
export const unbounded = 1e30;

/** Where the grids lie in a network's inputs. One without a range of its own is given a range of 1. */
export function gridsOf(space: Space): (Omit<Grid, "kind" | "stack"> & { start: number })[] {
  let end = 0;
  return partsOf(space).flatMap(({ space: part }) => {
    const start = end;
    end += widthOf(part);
    if (part.kind !== "grid") return [];
    const { channels, height, width, channelsLast, low, high } = part;
    const hasRange = Math.fround(low) < Math.fround(high) && high - low < unbounded;
    const from = Math.abs(low) < 2 ** 23 ? low : 0; // beyond that, float32 might not tell it from `from + 1`
    return {
      start,
      channels,
      height,
      width,
      channelsLast,
      ...(hasRange ? { low, high } : { low: from, high: from + 1 }),
    };
  });
}

/** Equal for two spaces that one network can serve. */
export function outlineOf(space: Space): string {
  if (space.kind === "dict") {
    const parts = Object.entries(space.spaces).map(([key, part]) => `${key}: ${outlineOf(part)}`);
    return `dict({ ${parts.join(", ")} })`;
  }
  if (space.kind === "grid") {
    const { channels, height, width, channelsLast } = space;
    return `grid({ channels: ${channels}, height: ${height}, width: ${width}${channelsLast ? ", channelsLast: true" : ""} })`;
  }
  if (space.kind === "box") return `a box of ${space.low.length}`;
  return space.kind === "discrete" ? `discrete(${space.n})` : `multiDiscrete([${space.counts.join(", ")}])`;
}

export interface Spaces {
  readonly observationSpace: Space;
  readonly actionSpace: Space;
}

/** Networks that were trained on a box can read a grid in its place, if its numbers come in the same order. */
function canServe(found: Space, wanted: Space, isStacked = stackOf(found) !== undefined): boolean {
  if (found.kind === "grid" && wanted.kind === "box")
    return dimensionsOf(found) === dimensionsOf(wanted) && !(isStacked && found.channelsLast);
  if (found.kind !== "dict" || wanted.kind !== "dict") return outlineOf(found) === outlineOf(wanted);
  const [parts, others] = [Object.entries(found.spaces), Object.entries(wanted.spaces)];
  return (
    parts.length === others.length &&
    others.every(([key, other], index) => parts[index]?.[0] === key && canServe(parts[index][1], other, isStacked))
  );
}

export function requireSameSpaces(found: Spaces, wanted: Spaces, foundIn: string, wantedBy: string): void {
  for (const name of ["observationSpace", "actionSpace"] as const) {
    const [actual, expected] = [found[name], wanted[name]];
    if (canServe(actual, expected)) continue;
    const advice = canServe(actual, expected, false)
      ? '. A stack of these grids has its numbers in another order than a stack of boxes. Make each frame a box, as gymEnv does with { images: "flat" }'
      : "";
    throw new WhorlError(
      "INVALID_ENV",
      `The ${name} of ${foundIn} must be ${outlineOf(expected)}, as in ${wantedBy}; got ${outlineOf(actual)}${advice}`,
    );
  }
}

/** For spaces that `requireSameSpaces` has passed. */
export function haveSameBounds(first: Space, second: Space): boolean {
  const others = partsOf(second);
  const at = (bounds: number | readonly number[], index: number) =>
    typeof bounds === "number" ? bounds : bounds[index];
  return partsOf(first).every(({ space }, part) => {
    const other = others[part]?.space;
    if (!("low" in space && other && "low" in other)) return true;
    for (let index = 0, size = dimensionsOf(space); index < size; index++) {
      if (at(space.low, index) !== at(other.low, index) || at(space.high, index) !== at(other.high, index))
        return false;
    }
    return true;
  });
}

/** A space as JSON, which has no infinity: a missing bound becomes null. Equal bounds are written once. */
export function spaceToJson(space: Space): unknown {
  const stack = stackOf(space);
  const json = { ...space, ...(stack && { stack: { ...stack, of: spaceToJson(stack.of) } }) };
  if (space.kind === "dict") return { ...json, spaces: mapParts(space, spaceToJson) };
  if (space.kind !== "box") return json;
  const compact = (bounds: readonly number[]) => (bounds.every((bound) => bound === bounds[0]) ? bounds[0] : bounds);
  return { ...json, low: compact(space.low), high: compact(space.high) };
}

const partFromJson: Check<FlatSpace> = (value, name) => {
  if (!isObject(value)) return checkFlatSpace(value, name);
  const restore = (bounds: unknown, missing: number) =>
    Array.isArray(bounds) ? bounds.map((bound) => bound ?? missing) : (bounds ?? missing);
  const [low, high] = [restore(value.low, Number.NEGATIVE_INFINITY), restore(value.high, Number.POSITIVE_INFINITY)];
  return checkFlatSpace({ ...value, low, high }, name);
};

export const spaceFromJson: Check<Space> = (value, name) => rebuildWhole(value, name, partFromJson);
