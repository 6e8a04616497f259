// The wrappers. whorl/env offers them as they are, and source.ts for built-in ids too.
import { integer, isThenable, object } from "../core/checks.js";
import { WhorlError } from "../core/errors.js";
import { encoderOf, flag, flatArray, observationAt } from "./codec.js";
import type {
  AnyResetResult,
  Awaitable,
  BatchedEnv,
  BatchedResetResult,
  BatchedStepResult,
  Env,
  EnvFactory,
  HostEnv,
} from "./env.js";
import { type FramePart, framePartsOf, isByteArray, isNumberArray, pushFrame } from "./frames.js";
import {
  type Box,
  checkFrames,
  type Dict,
  dimensionsOf,
  type FrameStack,
  type Grid,
  type MultiDiscrete,
  partsOf,
  type Space,
  stackedSpace,
  widthOf,
} from "./spaces.js";
import { inspectEnv, makeDistinct } from "./validation.js";

type Repeated<S extends Space> = S extends Box
  ? Box
  : S extends Grid
    ? Grid
    : S extends Dict<infer Parts>
      ? Dict<{ [Key in keyof Parts]: Repeated<Parts[Key]> }>
      : MultiDiscrete;

/** The observation space that `frameStack` makes of another. */
export type Stacked<S extends Space> = Repeated<S> & {
  /** How it was made, so that a policy can stack frames for itself. */
  readonly stack: FrameStack<S>;
};

/** A synchronous environment stays synchronous. */
function after<T, U>(result: Awaitable<T>, next: (value: T) => U): Awaitable<U> {
  return isThenable(result) ? result.then(next) : next(result);
}

/** Checks each copy as a trainer would, which will see only its wrapper. */
function wrapping<Context, Inner extends Env | BatchedEnv>(
  factory: (context: Context) => Inner,
  wrap: (inner: Inner, context: Context) => Inner,
): (context: Context) => Inner {
  const made = new WeakSet<object>();
  return (context) => {
    const inner = makeDistinct(() => factory(context), made);
    try {
      inspectEnv(inner, "the wrapped environment");
      return wrap(inner, context);
    } catch (error) {
      // The first error is the one worth reporting.
      (async () => inner.close?.())().catch(() => {});
      throw error;
    }
  };
}

/** A wrapper's own state, which is saved beside the inner environment's. */
interface OwnState {
  readonly values: Float64Array | Float32Array | Uint8Array;
  /** Called with saved values before they are copied in. */
  prepareFor?(saved: unknown): void;
}

function passedOn(inner: Env | BatchedEnv, own: readonly OwnState[]) {
  const { observationSpace, actionSpace } = inner;
  const always = { observationSpace, actionSpace, close: () => inner.close?.() };
  if (!inner.saveState) return always;
  return {
    ...always,
    saveState: () =>
      after(inner.saveState?.(), (state) => ({ inner: state, own: own.map(({ values }) => values.slice()) })),
    loadState(state: { inner: never; own: ArrayLike<number>[] }) {
      for (const [index, part] of own.entries()) {
        const saved = flatArray(state.own?.[index], part.values.length, "The wrapper's saved state");
        part.prepareFor?.(saved);
        part.values.set(saved as ArrayLike<number>);
      }
      return inner.loadState?.(state.inner);
    },
  };
}

export function withTimeLimit(source: HostEnv, steps: number): EnvFactory {
  integer(1)(steps, "steps");
  if (typeof source !== "function") {
    throw new WhorlError(
      "INVALID_ARGUMENT",
      "env must make one copy at a time; got a batched environment, whose copies only it can reset. For Gymnasium, give gymEnv the kwargs { max_episode_steps }",
    );
  }
  return wrapping(source, (inner) => {
    const elapsed = new Float64Array(1);
    return {
      ...passedOn(inner, [{ values: elapsed }]),
      reset(options) {
        elapsed[0] = 0;
        return inner.reset(options);
      },
      step(action) {
        elapsed[0] = (elapsed[0] as number) + 1;
        if (elapsed[0] < steps) return inner.step(action);
        return after(inner.step(action), (result) => ({ ...result, truncated: !result.terminated }));
      },
    };
  });
}

export function withFrameStack(source: HostEnv, frames: number): HostEnv {
  checkFrames(frames, "frames");
  if (typeof source === "function") return wrapping(source, (inner) => stackOne(inner, frames));
  return {
    batched: wrapping(
      (context) => source.batched(context),
      (inner, { numEnvs }) => stackBatch(inner, frames, numEnvs),
    ),
  };
}

/** Writes a checked observation's numbers from `row[start]` on, and returns where they end. */
function flatten(space: Space, observation: unknown, row: Float64Array, start: number): number {
  if (space.kind !== "dict") {
    const values = (space.kind === "discrete" ? [observation] : observation) as ArrayLike<number>;
    row.set(values, start);
    return start + values.length;
  }
  const parts = observation as Record<string, unknown>;
  return Object.entries(space.spaces).reduce((next, [key, part]) => flatten(part, parts[key], row, next), start);
}

function stackOne(inner: Env, frames: number): Env {
  const history = new FrameHistory(inner.observationSpace, frames, 1);
  const { space, dimensions } = history;
  const { of } = space.stack;
  const encode = encoderOf(of, "observation");
  const encoded = new Float32Array(widthOf(of));
  const row = new Float64Array(dimensions);
  const frameOf = (observation: unknown) => {
    if (space.kind === "grid" && isByteArray(observation)) return flatArray(observation, dimensions, "observation");
    encode(observation, encoded, 0); // for its checks
    if (space.kind === "grid") return encoded;
    flatten(of, observation, row, 0);
    return row;
  };
  const stack = <Result extends AnyResetResult>(result: Result, isFirst: boolean): Result => {
    history.add(0, frameOf(object(result, "the result").observation), isFirst);
    const { values } = history;
    return { ...result, observation: space.kind === "dict" ? observationAt(space, values, 0) : values.slice() };
  };
  return {
    ...passedOn(inner, [history]),
    observationSpace: space,
    reset: (options) => after(inner.reset(options), (result) => stack(result, true)),
    step: (action) => after(inner.step(action), (result) => stack(result, false)),
  };
}

function stackBatch(inner: BatchedEnv, frames: number, size: number): BatchedEnv {
  const history = new FrameHistory(inner.observationSpace, frames, size);
  let finalObservations = history.values.slice();
  /** Under "next-step": the copies whose episodes ended at the last step. */
  const resetting = new Uint8Array(size);
  const rowsOf = (values: unknown, name: string) => flatArray(values, size * history.dimensions, name);

  const afterReset = (result: BatchedResetResult) => {
    const observations = rowsOf(result.observations, "observations");
    for (let copy = 0; copy < size; copy++) history.add(copy, observations, true);
    resetting.fill(0);
    return { ...result, observations: history.values };
  };
  const afterStep = (result: BatchedStepResult) => {
    const observations = rowsOf(result.observations, "observations");
    for (let copy = 0; copy < size; copy++) {
      const terminated = flag(result.terminated[copy], "Each entry of terminated");
      const truncated = flag(result.truncated?.[copy] ?? 0, "Each entry of truncated") & ~terminated;
      if (inner.autoreset === "next-step") {
        history.add(copy, observations, resetting[copy] === 1);
        resetting[copy] = resetting[copy] ? 0 : terminated | truncated;
        continue;
      }
      if (truncated || (terminated && result.finalObservations)) {
        history.add(copy, rowsOf(result.finalObservations, "finalObservations"), false);
      }
      if (terminated || truncated) {
        if (finalObservations.byteLength < history.values.byteLength)
          finalObservations = new Float32Array(finalObservations);
        finalObservations.set(history.row(copy), copy * frames * history.dimensions);
      }
      history.add(copy, observations, Boolean(terminated || truncated));
    }
    return { ...result, observations: history.values, finalObservations };
  };
  return {
    ...passedOn(inner, [history, { values: resetting }]),
    observationSpace: history.space,
    autoreset: inner.autoreset,
    reset: (options) => after(inner.reset(options), afterReset),
    step: (actions) => after(inner.step(actions), afterStep),
  };
}

/** The latest observations of some copies, as flat rows of the stacked space. */
class FrameHistory implements OwnState {
  readonly space: ReturnType<typeof stackedSpace>;
  /** The numbers in one frame. */
  readonly dimensions: number;
  /** Grids are bytes for as long as their frames are. */
  values: Float64Array | Float32Array | Uint8Array;
  readonly #frames: number;
  readonly #parts: FramePart[];
  readonly #frame: Float64Array;

  constructor(space: Space, frames: number, copies: number) {
    this.space = stackedSpace(space, frames);
    const { of } = this.space.stack;
    this.dimensions = dimensionsOf(of);
    const areGrids = partsOf(of).every((part) => part.space.kind === "grid");
    this.values = new (areGrids ? Uint8Array : Float64Array)(copies * frames * this.dimensions);
    this.#frames = frames;
    this.#parts = framePartsOf(of, false);
    this.#frame = new Float64Array(this.dimensions);
  }

  prepareFor(numbers: unknown): void {
    if (this.values instanceof Uint8Array && !isByteArray(numbers)) this.values = new Float32Array(this.values);
  }

  /** Adds the copy's row of `observations`. */
  add(copy: number, observations: ArrayLike<unknown>, isFirst: boolean): void {
    this.prepareFor(observations);
    pushFrame(this.#parts, this.#frameAt(observations, copy * this.dimensions), this.row(copy), isFirst);
  }

  row(copy: number): FrameHistory["values"] {
    const width = this.#frames * this.dimensions;
    return width === this.values.length ? this.values : this.values.subarray(copy * width, (copy + 1) * width);
  }

  #frameAt(observations: ArrayLike<unknown>, first: number): FrameHistory["values"] {
    const frame = this.#frame;
    if (isNumberArray(observations))
      return observations.length === frame.length ? observations : observations.subarray(first, first + frame.length);
    for (let index = 0; index < frame.length; index++) {
      const value = observations[first + index];
      // So that the trainer still refuses what a typed array would turn into a number.
      frame[index] = typeof value === "number" ? value : Number.NaN;
    }
    return frame;
  }
}
