import type { Awaitable } from "./types.js";

export type Json = Record<string, unknown>;

/** What a reset or a step returns, in OpenEnv's terms. */
export interface OpenEnvResult<Observation = Json> {
  /** It should fit the schema `observation`. */
  observation: Observation;
  /** Null after a reset. */
  reward: number | null;
  /** Whether the episode has ended. */
  done: boolean;
}

/**
 * An environment in OpenEnv's own terms, with its snake_case keys. The server uses an environment's `openEnv` property
 * if it has one. A bad action or reset option is an INVALID_ARGUMENT error.
 */
export interface OpenEnvFace {
  /** What `/metadata` answers. */
  readonly metadata: {
    /** The environment's name, unless `serveEnv` is given another. */
    name: string;
    /** For people to read. */
    description: string;
    /** The environment's own. Default: none. */
    version?: string;
  };
  /** JSON Schemas. */
  readonly schemas: {
    /** Of what `step` takes. */
    action: Json;
    /** Of what `reset` and `step` show. */
    observation: Json;
    /** Of what `state` returns. */
    state: Json;
  };
  /** Begins an episode. */
  reset(options?: {
    /** Decides the episode. Absent if the client sent none. */
    seed?: number;
    /** Names the episode. Absent if the client sent none. */
    episode_id?: string;
    /** One of `listTasks`. Absent if the client sent none. */
    task_id?: string;
  }): Awaitable<OpenEnvResult<object>>;
  /** Takes the client's action, which it must check. */
  step(action: object): Awaitable<OpenEnvResult<object>>;
  /** Where the episode stands. It may hold more than these two. */
  state(): Awaitable<{
    /** Null before the first reset. */
    episode_id: string | null;
    /** Of this episode. */
    step_count: number;
  }>;
  /** What the task routes offer. */
  listTasks?(): readonly {
    /** What `reset` takes as `task_id`. */
    id: string;
  }[];
}
