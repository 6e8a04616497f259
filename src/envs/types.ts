import type { Action, Box, Observation, Space } from "./spaces.js";

export type Awaitable<T> = T | PromiseLike<T>;

/** True or non-zero for each choice that is allowed; the dimensions of a multi-discrete space follow one another. */
export type ActionMask = ArrayLike<number | boolean>;

export interface ResetResult<O extends Space = Space> {
  observation: Observation<O>;
  /** What the next action may be. Default: anything. */
  actionMask?: ActionMask;
  /** The numbers in it are averaged over each update, and logged. */
  info?: object;
}

export interface StepResult<O extends Space = Space> extends ResetResult<O> {
  reward: number;
  /** The episode truly ended: nothing more could have been earned. */
  terminated: boolean;
  /** The episode was cut short, as by a time limit. Default false. */
  truncated?: boolean;
}

interface Lifecycle<O extends Space, A extends Space> {
  readonly observationSpace: O;
  readonly actionSpace: A;
  /**
   * With `loadState`, makes a resumed run exactly equal to an unbroken one. Called once an update; may
   * return plain data, typed arrays, Maps, Sets and bigints.
   */
  saveState?(): Awaitable<unknown>;
  loadState?(state: never): Awaitable<void>;
  close?(): Awaitable<void>;
}

/** One copy of an environment. whorl resets it whenever an episode ends. */
export interface Env<O extends Space = Space, A extends Space = Space> extends Lifecycle<O, A> {
  /** Each episode gets its own 32-bit seed. */
  reset(options: { seed: number }): Awaitable<ResetResult<O>>;
  step(action: Action<A>): Awaitable<StepResult<O>>;
}

export interface EnvContext {
  /** Which of the copies this is, from 0. */
  index: number;
  /** Whether the copy is for evaluation and not for training. */
  evaluation: boolean;
}

/** Makes a new copy of an environment at each call. */
export type EnvFactory<O extends Space = Space, A extends Space = Space> = (context: EnvContext) => Env<O, A>;

/** Each array holds the values of every environment in turn. whorl copies them, so they may be reused. */
export interface BatchedResetResult {
  observations: ArrayLike<number>;
  actionMasks?: ActionMask;
  info?: object;
}

export interface BatchedStepResult extends BatchedResetResult {
  rewards: ArrayLike<number>;
  terminated: ArrayLike<number | boolean>;
  truncated?: ArrayLike<number | boolean>;
  /** With same-step resets: the episodes' last observations, laid out as `observations` and read where truncated. */
  finalObservations?: ArrayLike<number>;
}

/** Many copies of an environment that step together over typed arrays, and reset themselves. */
export interface BatchedEnv<O extends Space = Space, A extends Space = Space> extends Lifecycle<O, A> {
  /**
   * "same-step" (the default): the step that ends an episode returns the next one's first observation.
   * "next-step" (Gymnasium 1.0): it returns the last observation; the step after ignores its action and resets.
   */
  readonly autoreset?: "same-step" | "next-step";
  reset(options: { seed: number }): Awaitable<BatchedResetResult>;
  /** `actions` is reused at the next step. */
  step(actions: A extends Box ? Float32Array : Int32Array): Awaitable<BatchedStepResult>;
}

/** What `batchedEnv` returns. */
export interface BatchedEnvFactory<O extends Space = Space, A extends Space = Space> {
  readonly batched: (context: { numEnvs: number; evaluation: boolean }) => BatchedEnv<O, A>;
}
