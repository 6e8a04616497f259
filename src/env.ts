// All that defining an environment takes, for any JavaScript runtime. It is bundled into one file that imports nothing.

import { refuse } from "./core/errors.js";
import { type BatchedEnvFactory, type EnvFactory, type HostEnv, isHostEnv } from "./envs/env.js";
import type { Space } from "./envs/spaces.js";
import { type Stacked, withFrameStack, withTimeLimit } from "./envs/wrappers.js";

export type {
  ActionMask,
  BatchedEnv,
  BatchedEnvFactory,
  BatchedResetResult,
  BatchedStepResult,
  Env,
  EnvContext,
  EnvFactory,
  ResetResult,
  StepResult,
} from "./envs/env.js";
export { batchedEnv, defineEnv } from "./envs/env.js";
export {
  type Action,
  type Box,
  box,
  type Dict,
  type Discrete,
  dict,
  discrete,
  type Frame,
  type Grid,
  grid,
  type MultiDiscrete,
  multiDiscrete,
  type Observation,
  type Space,
} from "./envs/spaces.js";

function checkFactory(env: unknown): HostEnv {
  if (isHostEnv(env)) return env;
  const hint = typeof env === "string" ? ' (the wrappers of "whorl" take a built-in id too)' : "";
  throw refuse("env", `a function that makes an environment, or a batchedEnv()${hint}`, env);
}

/** Wraps an environment so that an episode that has not ended after `steps` steps stops there, as truncated. */
export function timeLimit<O extends Space, A extends Space>(env: EnvFactory<O, A>, steps: number): EnvFactory<O, A>;
export function timeLimit(env: HostEnv, steps: number): EnvFactory {
  return withTimeLimit(checkFactory(env), steps);
}

/**
 * Wraps an environment so that each observation holds the latest `frames` observations, the oldest first. This lets a
 * policy see motion. At the start of an episode, copies of its first observation fill the stack.
 */
export function frameStack<O extends Space, A extends Space>(
  env: EnvFactory<O, A>,
  frames: number,
): EnvFactory<Stacked<O>, A>;
/** The same for a batched environment. */
export function frameStack<O extends Space, A extends Space>(
  env: BatchedEnvFactory<O, A>,
  frames: number,
): BatchedEnvFactory<Stacked<O>, A>;
export function frameStack(env: HostEnv, frames: number): HostEnv {
  return withFrameStack(checkFactory(env), frames);
}
