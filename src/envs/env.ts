// What an environment is: the interfaces that a user implements.

import { callable, isObject } from "../core/checks.js";
import type { Action, Box, Dict, Discrete, Observation, Space } from "./spaces.js";

export type Awaitable<T> = T | PromiseLike<T>;

/**
 * Says which actions are legal: true or non-zero for each choice that is allowed. For a multi-discrete space, the
 * choices of each dimension follow one another. For a dict, name its type as `A`: a mask is then by key, where a
 * missing key allows everything, or flat in the order of the keys.
 */
export type ActionMask<A extends Space = Discrete> =
  | ArrayLike<number | boolean>
  | (A extends Dict<infer Parts>
      ? { readonly [Key in keyof Parts as Parts[Key] extends Box ? never : Key]?: ActionMask<Parts[Key]> }
      : never);

/** What an environment's `reset` returns. */
export interface ResetResult<O extends Space = Space, Mask = ActionMask> {
  /** What the agent sees, as a value of the observation space. */
  observation: Observation<O>;
  /** Which actions are legal at the next step. Default: anything. */
  actionMask?: Mask;
  /**
   * Extra facts, which the agent does not see. Its numbers are averaged over each update, and logged. Default: none.
   */
  info?: object;
}

/** What an environment's `step` returns. */
export interface StepResult<O extends Space = Space, Mask = ActionMask> extends ResetResult<O, Mask> {
  /** The reward for the action, a finite number. Training makes the sum over an episode as high as it can. */
  reward: number;
  /** True if the episode has reached its natural end, such as a win or a crash, so that no more reward can follow. */
  terminated: boolean;
  /** True if the episode was stopped before its natural end, as by a time limit. Default false. */
  truncated?: boolean;
}

interface Lifecycle<O extends Space, A extends Space> {
  /** Describes the observations. Every copy of the environment must have the same space. */
  readonly observationSpace: O;
  /** Describes the actions. Every copy of the environment must have the same space. */
  readonly actionSpace: A;
  /**
   * Returns the state for a checkpoint, so that a resumed run is exactly equal to an unbroken one. It is called once an
   * update, and may return plain data, typed arrays, Maps, Sets and bigints.
   */
  saveState?(): Awaitable<unknown>;
  /** Restores a state that `saveState` returned. Give both methods or neither. */
  loadState?(state: never): Awaitable<void>;
  /** Called when the environment is no longer needed. */
  close?(): Awaitable<void>;
}

/**
 * An environment: the task that an agent learns by trying actions and getting rewards. An episode is one attempt, from
 * `reset` until `step` says that it has ended. whorl then calls `reset` again.
 */
export interface Env<O extends Space = Space, A extends Space = Space> extends Lifecycle<O, A> {
  /** Starts an episode, and returns its first observation. */
  reset(options: {
    /**
     * A 32-bit integer, different for each episode. Draw the episode's randomness from it, so that a run can be
     * repeated.
     */
    seed: number;
  }): Awaitable<ResetResult<O, ActionMask<A>>>;
  /** Applies one action, and returns the reward and the next observation. */
  step(action: Action<A>): Awaitable<StepResult<O, ActionMask<A>>>;
}

/** The result of an environment with any spaces. */
export type AnyResetResult = ResetResult<Space, ActionMask<Space>>;
export type AnyStepResult = StepResult<Space, ActionMask<Space>>;

/** What a factory is told of the copy that it is to make. */
export interface EnvContext {
  /** Which of the copies this is, from 0. */
  index: number;
  /** Whether the copy is for evaluation and not for training. */
  evaluation: boolean;
}

/** A function that makes a new copy of an environment at each call. A trainer steps many copies side by side. */
export type EnvFactory<O extends Space = Space, A extends Space = Space> = (context: EnvContext) => Env<O, A>;

/**
 * What a batched environment's `reset` returns. Each array holds the values of every copy in turn. whorl copies the
 * arrays, so you may reuse them.
 */
export interface BatchedResetResult {
  /** The copies' observations, one after another. Each is flat, with a dict's parts in the order of their keys. */
  observations: ArrayLike<number>;
  /**
   * Which actions are legal at the next step, for each copy in turn, with a dict's choices in the order of their keys.
   * Default: anything.
   */
  actionMasks?: ActionMask;
  /**
   * Extra facts, which the agent does not see. Its numbers are averaged over each update, and logged. Default: none.
   */
  info?: object;
}

/** What a batched environment's `step` returns. */
export interface BatchedStepResult extends BatchedResetResult {
  /** Each copy's reward. */
  rewards: ArrayLike<number>;
  /** True or non-zero where the episode truly ended. */
  terminated: ArrayLike<number | boolean>;
  /** True or non-zero where it was cut short, as by a time limit. Default: nowhere. */
  truncated?: ArrayLike<number | boolean>;
  /**
   * The last observations of the episodes that ended, laid out as `observations`. They are read only for copies that
   * were truncated, and only when `autoreset` is "same-step". Default: none, which will do where nothing is truncated.
   */
  finalObservations?: ArrayLike<number>;
}

/** Many copies of an environment that step together over typed arrays, and reset themselves. */
export interface BatchedEnv<O extends Space = Space, A extends Space = Space> extends Lifecycle<O, A> {
  /**
   * When a copy resets itself. With "same-step", the step that ends an episode returns the next one's first
   * observation. With "next-step" (Gymnasium 1.0) it returns the last observation, and the step after ignores its
   * action and resets. Default "same-step".
   */
  readonly autoreset?: "same-step" | "next-step";
  /** Starts an episode in every copy. */
  reset(options: {
    /** The seed to draw every copy's randomness from. */
    seed: number;
  }): Awaitable<BatchedResetResult>;
  /**
   * Applies one action in every copy, with a dict's parts in the order of their keys. The array is reused at the next
   * step, so copy it if you keep it.
   */
  step(actions: A extends Box | Dict ? Float32Array : Int32Array): Awaitable<BatchedStepResult>;
}

/** What `batchedEnv` returns. */
export interface BatchedEnvFactory<O extends Space = Space, A extends Space = Space> {
  /** Makes a new batch at each call. */
  readonly batched: (context: {
    /** How many copies it must have. */
    numEnvs: number;
    /** Whether they are for evaluation and not for training. */
    evaluation: boolean;
  }) => BatchedEnv<O, A>;
}

/** A user's own environment. */
export type HostEnv<O extends Space = Space, A extends Space = Space> = EnvFactory<O, A> | BatchedEnvFactory<O, A>;

export function isHostEnv(value: unknown): value is HostEnv {
  return typeof value === "function" || (isObject(value) && typeof value.batched === "function");
}

/** Returns the environment as it is. It lets TypeScript infer the types of observations and actions from the spaces. */
export function defineEnv<O extends Space, A extends Space>(env: Env<O, A>): Env<O, A> {
  return env;
}

/**
 * Makes an `env` of a simulator that already steps many copies at once. `create` returns a new `BatchedEnv` at each
 * call.
 */
export function batchedEnv<O extends Space, A extends Space>(
  create: BatchedEnvFactory<O, A>["batched"],
): BatchedEnvFactory<O, A> {
  return { batched: callable<typeof create>()(create, "create") };
}
