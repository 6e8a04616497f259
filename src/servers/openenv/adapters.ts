// Puts each kind of environment, numeric, text or with its own `openEnv`, in the protocol's terms.

import { isObject, object } from "../../core/checks.js";
import { messageOf, refuse } from "../../core/errors.js";
import { type Codec, flag, flatRow, isFloat32, notFloat32 } from "../../envs/codec.js";
import type { AnyResetResult, AnyStepResult, Awaitable, Env } from "../../envs/env.js";
import {
  hasPrompt,
  type Json,
  type OpenEnvFace,
  plainNumbers,
  plainValue,
  type Result,
  spaceKeyword,
} from "../../envs/openenv/protocol.js";
import { choicesOf, dimensionsOf, mapParts, type Space, type Spaces, widthOf } from "../../envs/spaces.js";
import type { TextEnv, TextObservation } from "../../envs/text.js";
import { badResult } from "../../envs/validation.js";
import { invalid, record, type Schema } from "./validation.js";

interface ResetOptions {
  seed: number;
  episodeId: string;
  taskId: string | undefined;
  curriculum: unknown;
}

/** One environment in the protocol's terms. It is given only actions that its schema allows. */
export interface EnvAdapter {
  reset(options: ResetOptions): Promise<Result<object>>;
  step(action: Json): Promise<Result<object>>;
  state?(): Awaitable<object>;
}

export interface Schemas {
  action: Schema;
  observation: Schema;
  state: Schema;
}

/** Every action may carry this, and it is ignored. */
const actionMetadata = { metadata: { type: "object" } };

const stateSchema: Schema = {
  type: "object",
  properties: { episode_id: { type: ["string", "null"] }, step_count: { type: "integer", minimum: 0 } },
};

/** Other keys are ignored, as the official server ignores those that an environment does not take. */
export const resetSchema = {
  type: "object",
  properties: {
    seed: { type: ["integer", "null"], minimum: 0 },
    episode_id: { type: ["string", "null"], maxLength: 255 },
    task_id: { type: ["string", "null"], maxLength: 255 },
    curriculum: { description: "What another session's reset returned as metadata.curriculum" },
  },
} satisfies Schema;

const opening = <T>(observation: T, metadata: Json) => ({ observation, reward: null, done: false, metadata });

/** The reward and flags of a step, checked. An episode is truncated only where it is not terminated. */
function outcomeOf(result: Omit<AnyStepResult, "observation">): Omit<Result, "observation"> {
  const { reward, info } = result;
  if (!isFloat32(reward)) throw notFloat32(reward, "reward");
  const terminated = flag(result.terminated, "terminated") === 1;
  const truncated = flag(result.truncated ?? false, "truncated") === 1 && !terminated;
  return { reward, done: terminated || truncated, metadata: { truncated, info } };
}

/** Whatever `read` refuses in the result of `call` is the environment's fault. */
function readResult<T, Read>(call: string, result: T, read: (result: T) => Read): Read {
  try {
    object(result, "the result");
    return read(result);
  } catch (problem) {
    throw badResult(call, problem);
  }
}

const largestFloat32 = 3.4028234663852886e38;

function schemaOf(space: Space): Schema {
  if (space.kind === "dict") return record(mapParts(space, schemaOf), Object.keys(space.spaces));
  const choices = choicesOf(space).map((count) => ({ type: "integer", minimum: 0, maximum: count - 1 }));
  if (space.kind === "discrete") return choices[0] as Schema;
  const list = { type: "array", minItems: dimensionsOf(space), maxItems: dimensionsOf(space) };
  if (space.kind === "multiDiscrete") return { ...list, prefixItems: choices };
  return { ...list, items: { type: "number", minimum: -largestFloat32, maximum: largestFloat32 } };
}

const hasChoices = (space: Space) => choicesOf(space).length > 0;

/** A dict's mask is by key, without its continuous parts. `read` makes each of the others, in order. */
function mapMask(space: Space, read: (width: number) => unknown, join = (parts: Json): unknown => parts): unknown {
  if (space.kind !== "dict") return read(widthOf(space));
  const parts = Object.entries(space.spaces).filter(([, part]) => hasChoices(part));
  return join(Object.fromEntries(parts.map(([key, part]) => [key, mapMask(part, read, join)])));
}

export function numericSchemas({ observationSpace, actionSpace }: Spaces): Schemas {
  const flags = { type: "array", items: { type: "integer", minimum: 0, maximum: 1 } };
  const mask = mapMask(
    actionSpace,
    () => flags,
    (parts) => record(parts as Record<string, Schema>),
  ) as Schema;
  return {
    action: {
      ...record({ action: schemaOf(actionSpace), ...actionMetadata }, ["action"]),
      [spaceKeyword]: actionSpace,
    },
    observation: {
      ...record({ observation: schemaOf(observationSpace), action_mask: mask }, ["observation"]),
      [spaceKeyword]: observationSpace,
    },
    state: stateSchema,
  };
}

export class NumericAdapter implements EnvAdapter {
  readonly #env: Env;
  readonly #codec: Codec;
  /** Written only for the sake of the codec's checks. */
  readonly #encoded: Float32Array;
  readonly #action: Float32Array;
  #mask: Uint8Array | undefined;

  constructor(env: Env, codec: Codec) {
    this.#env = env;
    this.#codec = codec;
    this.#encoded = new Float32Array(codec.observationWidth);
    this.#action = new Float32Array(codec.actionDimensions);
  }

  async reset({ seed }: ResetOptions): Promise<Result> {
    return readResult("reset()", await this.#env.reset({ seed }), (result) =>
      opening(this.#observe(result, false), { info: result.info }),
    );
  }

  async step({ action }: Json): Promise<Result> {
    const { actionSpace, actionParts } = this.#codec;
    const numbers = flatRow(actionSpace, action);
    for (const { space, start } of actionParts) this.#action.set(numbers.splice(0, dimensionsOf(space)), start);
    if (this.#mask && !this.#allowedBy(this.#mask)) throw invalid(["action"], "action_mask rules it out", action);
    return readResult("step()", await this.#env.step(this.#codec.decodeAction(this.#action, 0)), (result) => {
      const { reward, done, metadata } = outcomeOf(result);
      return { observation: this.#observe(result, done), reward, done, metadata };
    });
  }

  #allowedBy(mask: Uint8Array): boolean {
    let first = 0;
    for (const [dimension, count] of choicesOf(this.#codec.actionSpace).entries()) {
      if (!mask[first + (this.#action[dimension] as number)]) return false;
      first += count;
    }
    return true;
  }

  // A last observation's mask may allow nothing, and is not read.
  #observe({ observation, actionMask }: AnyResetResult, last: boolean): Json {
    const codec = this.#codec;
    codec.encodeObservation(observation, this.#encoded, 0);
    this.#mask = undefined;
    const plain = plainValue(codec.observationSpace, observation);
    if (actionMask === undefined || last) return { observation: plain };
    const mask = new Uint8Array(codec.maskWidth);
    codec.encodeMask(actionMask, mask, 0);
    this.#mask = mask;
    let end = 0;
    const next = (width: number) => {
      end += width;
      return plainNumbers(mask.subarray(end - width, end));
    };
    return { observation: plain, action_mask: mapMask(codec.actionSpace, next) };
  }
}

export const textSchemas: Schemas = {
  action: record({ response: { type: "string" }, ...actionMetadata }, ["response"]),
  observation: {
    type: "object",
    properties: { prompt: { type: ["string", "array"], description: "A string, or a conversation" } },
  },
  state: stateSchema,
};

function checkPrompt(observation: unknown): TextObservation {
  if (!hasPrompt(observation)) throw refuse("observation", "an object with a prompt", observation);
  return observation;
}

/** What the environment refuses as an argument is the client's fault. */
async function blamingClient<T>(input: unknown, call: () => Awaitable<T>): Promise<T> {
  try {
    return await call();
  } catch (error) {
    // By its code, since a module may have its own copy of WhorlError.
    const refused = isObject(error) && (error.code === "INVALID_ARGUMENT" || error.code === "UNKNOWN_OPTION");
    throw refused ? invalid([], messageOf(error), input) : error;
  }
}

export function textAdapter(env: TextEnv): EnvAdapter {
  return {
    async reset(options) {
      const result = await blamingClient(options.taskId ?? null, () => env.reset(options));
      return readResult("reset()", result, ({ observation, curriculum, info }) =>
        opening(checkPrompt(observation), { curriculum, info }),
      );
    },
    async step({ response }) {
      return readResult("step()", await env.step(response as string), (result) => {
        const outcome = outcomeOf(result);
        const observation = outcome.done
          ? object(result.observation ?? {}, "observation")
          : checkPrompt(result.observation);
        return { observation, ...outcome };
      });
    },
  };
}

export function ownSchemas({ schemas }: OpenEnvFace): Schemas {
  const properties = { ...actionMetadata, ...(schemas.action.properties as object) };
  return { ...schemas, action: { ...schemas.action, properties } };
}

/** For an environment that brings its own `openEnv`. */
export function ownAdapter(own: OpenEnvFace): EnvAdapter {
  return {
    reset: ({ seed, episodeId, taskId }) =>
      blamingClient(taskId ?? null, () => own.reset({ seed, episode_id: episodeId, task_id: taskId })),
    step: ({ metadata: _, ...action }) => blamingClient(action, () => own.step(action)),
    state: () => own.state(),
  };
}
