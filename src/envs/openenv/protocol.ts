// What the OpenEnv server and client agree on.

import { isObject } from "../../core/checks.js";
import type { Awaitable } from "../env.js";
import { mapParts, type Space, spaceFromJson } from "../spaces.js";
import type { TextObservation } from "../text.js";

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

/** What an OpenEnv server answers to a reset or a step. */
export interface Result<Observation = Json> extends OpenEnvResult<Observation> {
  /** whorl's server puts `truncated`, `info` and `curriculum` here. Absent if there is none. */
  metadata?: Json;
}

export type ProtocolCode =
  | "INVALID_JSON"
  | "UNKNOWN_TYPE"
  | "VALIDATION_ERROR"
  | "EXECUTION_ERROR"
  | "CAPACITY_REACHED"
  | "FACTORY_ERROR"
  | "SESSION_ERROR";

/** After these, the server closes the connection. */
export const fatalCodes: readonly unknown[] = ["CAPACITY_REACHED", "FACTORY_ERROR", "SESSION_ERROR"];

/** An error that the server sends to its client. */
export class ProtocolError extends Error {
  readonly code: ProtocolCode;
  readonly details: Json;

  constructor(code: ProtocolCode, message: string, details: Json = {}) {
    super(message);
    this.code = code;
    this.details = details;
  }
}

/** The protocol has no place for spaces, but a JSON Schema may hold any keyword. */
export const spaceKeyword = "x-whorl-space";

/** The space that a schema of whorl's server holds. */
export function spaceIn(schema: unknown): Space | undefined {
  const space = isObject(schema) ? schema[spaceKeyword] : undefined;
  return isObject(space) ? spaceFromJson(space, spaceKeyword) : undefined;
}

/** Numbers as JSON can hold them: typed arrays become plain ones. */
export function plainNumbers(values: number | ArrayLike<number>): number | number[] {
  if (typeof values === "number") return values;
  // Array.from takes many times as long over a typed array.
  const plain = new Array<number>(values.length);
  for (let index = 0; index < plain.length; index++) plain[index] = values[index] as number;
  return plain;
}

/** An observation or an action as JSON can hold it. */
export function plainValue(space: Space, value: unknown): unknown {
  if (space.kind !== "dict") return plainNumbers(value as number | ArrayLike<number>);
  return mapParts(space, (part, key) => plainValue(part, (value as Json)[key]));
}

export function hasPrompt(observation: unknown): observation is TextObservation {
  return isObject(observation) && (typeof observation.prompt === "string" || Array.isArray(observation.prompt));
}
