import type { Awaitable } from "./types.js";

export type Json = Record<string, unknown>;

export interface OpenEnvResult<Observation = Json> {
  observation: Observation;
  /** Null after a reset. */
  reward: number | null;
  done: boolean;
}

/**
 * An environment in OpenEnv's own terms, with its snake_case keys. The server uses an environment's `openEnv` property
 * if it has one. A bad action or reset option is an INVALID_ARGUMENT error.
 */
export interface OpenEnvFace {
  readonly metadata: { name: string; description: string; version?: string };
  /** JSON Schemas. */
  readonly schemas: { action: Json; observation: Json; state: Json };
  reset(options?: { seed?: number; episode_id?: string; task_id?: string }): Awaitable<OpenEnvResult<object>>;
  step(action: object): Awaitable<OpenEnvResult<object>>;
  state(): Awaitable<{ episode_id: string | null; step_count: number }>;
  listTasks?(): readonly { id: string }[];
}
