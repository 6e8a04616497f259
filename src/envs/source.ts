// What a trainer's `env` option takes: a built-in id, or a user's factory.

import { type Check, oneOf } from "../core/checks.js";
import { refuse } from "../core/errors.js";
import { type BuiltinId, builtinEnv, builtinIds } from "./builtin.js";
import { type BatchedEnvFactory, type EnvFactory, type HostEnv, isHostEnv } from "./env.js";
import type { EnvParams } from "./params.js";
import type { Space } from "./spaces.js";
import { type Stacked, withFrameStack, withTimeLimit } from "./wrappers.js";

export type { HostEnv };

/** Whatever a trainer's `env` option takes. */
export type EnvSource = BuiltinId | HostEnv;

export const checkEnvSource: Check<EnvSource> = (value, name) => {
  if (typeof value === "string") return oneOf(builtinIds)(value, name);
  if (isHostEnv(value)) return value;
  throw refuse(name, "a built-in id, a function that makes an environment, or a batchedEnv()", value);
};

/** What a worker needs to open an environment for itself. */
export interface EnvModule {
  path: string;
  params: EnvParams;
}

/** The environments that `openEnv` took from modules. */
export const envModules = new WeakMap<HostEnv, EnvModule>();

/** Any environment as one that JavaScript steps. */
export function toHostEnv(source: EnvSource): HostEnv {
  return typeof source === "string" ? () => builtinEnv(source) : source;
}

/** Wraps an environment so that an episode that has not ended after `steps` steps stops there, as truncated. */
export function timeLimit<O extends Space, A extends Space>(env: EnvFactory<O, A>, steps: number): EnvFactory<O, A>;
/** The same for an `env` whose spaces TypeScript does not know, such as one from `openEnv`. */
export function timeLimit(env: EnvSource, steps: number): EnvFactory;
export function timeLimit(env: EnvSource, steps: number): EnvFactory {
  return withTimeLimit(toHostEnv(checkEnvSource(env, "env")), steps);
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
/** The same for an `env` whose spaces TypeScript does not know, such as one from `openEnv`. */
export function frameStack(env: EnvSource, frames: number): HostEnv;
export function frameStack(env: EnvSource, frames: number): HostEnv {
  return withFrameStack(toHostEnv(checkEnvSource(env, "env")), frames);
}

export interface OpenedSource {
  env: EnvSource;
  /** The trainer options that come with it, if any. */
  options?: unknown;
  /** Its parameters, defaults included, if it has any. */
  params?: EnvParams;
}
