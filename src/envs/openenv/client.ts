// Environments on OpenEnv servers, as environments to train on.

import {
  abortSignal,
  callable,
  checkOptions,
  isObject,
  number,
  object,
  optional,
  refuseUnknown,
  withDefault,
} from "../../core/checks.js";
import { refuse, WhorlError } from "../../core/errors.js";
import { checkToken } from "../../io/http/serve.js";
import type { ActionMask, EnvFactory } from "../env.js";
import { type Action, checkSpace, type Observation, requireSameSpaces, type Space, type Spaces } from "../spaces.js";
import type { TextEnvFactory, TextObservation } from "../text.js";
import { type ConnectOptions, publishedSpaces, RemoteSession } from "./connection.js";
import { hasPrompt, type Json, plainNumbers, plainValue, type Result } from "./protocol.js";
import { checkServers } from "./urls.js";

/** What a server answered to a reset or a step. */
export type RemoteResult = Required<Result>;

type Servers = string | URL | readonly (string | URL)[];

interface Reading {
  /** Default: the reply's, and 0 where that is null. */
  reward?: number;
  /** Whether an episode that is done was cut short. Default: `metadata.truncated`. */
  truncated?: boolean;
  /** Default: `metadata.info`. */
  info?: object;
}

interface RemoteOptions<Given, Read> {
  /** Sent as `Authorization: Bearer <token>`. Default: none. */
  token?: string;
  /** The longest wait for any reply, connecting included. Default 60. */
  timeoutSeconds?: number;
  /** Sent with every reset, beside the seed. Default: nothing. */
  resetOptions?: Json;
  /**
   * Turns the policy's action into the object that the server expects. Default: `{ action }`, or `{ response }` for
   * text.
   */
  toAction?: (action: Given) => object;
  /**
   * Turns the server's reply into an observation and a reward. What it leaves out is read as from whorl's server.
   * Default: all is read so.
   */
  fromResult?: (result: RemoteResult) => Read & Reading;
  /** Stops the wait for the servers' schemas. Default: none. */
  signal?: AbortSignal;
}

export interface RemoteEnvOptions<O extends Space = Space, A extends Space = Space>
  extends RemoteOptions<
    Action<A>,
    {
      /** Default: the key `observation` of the reply's observation. */
      observation?: Observation<O>;
      /** Default: the key `action_mask` of the reply's observation. */
      actionMask?: ActionMask<A>;
    }
  > {
  /** Default: what whorl's server publishes. */
  observationSpace?: O;
  /** Default: what whorl's server publishes. */
  actionSpace?: A;
}

export type RemoteTextEnvOptions = RemoteOptions<string, Partial<TextObservation>>;

const sharedChecks = {
  token: optional(checkToken),
  timeoutSeconds: withDefault(60, number(0.001, 1_000_000)),
  resetOptions: withDefault({}, object),
  toAction: optional(callable<(action: unknown) => object>()),
  fromResult: optional(callable<(result: RemoteResult) => object>()),
  signal: optional(abortSignal),
};
type Settings = { [Key in keyof typeof sharedChecks]: ReturnType<(typeof sharedChecks)[Key]> };

async function discover(url: unknown, { token, timeoutSeconds, signal }: Settings) {
  const servers = checkServers(url, "url");
  const connectOptions: ConnectOptions = {
    headers: token === undefined ? {} : { authorization: `Bearer ${token}` },
    timeoutSeconds,
  };
  const published = await Promise.all(servers.map((server) => publishedSpaces(server, connectOptions, signal)));
  return { servers, connectOptions, published };
}

/** A reply in whorl's terms. `own` is what the user's mapping made of it, which may hold these `keys` too. */
function read(result: RemoteResult, { fromResult }: Settings, keys: readonly string[]) {
  const own = fromResult ? fromResult(result) : {};
  if (fromResult) refuseUnknown(own, [...keys, "reward", "truncated", "info"], "what fromResult returns");
  const { metadata, done } = result;
  const { reward = result.reward ?? 0, truncated: cut = metadata.truncated, info = metadata.info } = own as Reading;
  const truncated = done && cut === true;
  return {
    own: own as Json,
    reward,
    terminated: done && !truncated,
    truncated,
    info: isObject(info) ? info : undefined,
  };
}

// JSON would write a typed array as an object.
function plainAction(action: object): Json {
  const plain = (_: string, value: unknown) =>
    ArrayBuffer.isView(value) ? plainNumbers(value as Float32Array) : value;
  return JSON.parse(JSON.stringify(object(action, "What toAction returns"), plain));
}

function missingField(what: string, { observation }: RemoteResult): WhorlError {
  const keys = Object.keys(observation).join(", ").slice(0, 200);
  return new WhorlError(
    "INVALID_ENV",
    `The server's reply has no ${what}, so fromResult must give one. It has: ${keys}`,
  );
}

/**
 * Connects to a numeric environment on one or more OpenEnv servers, as the `env` of a `PpoTrainer`. Its copies are
 * spread over the servers.
 */
export async function remoteEnv<O extends Space = Space, A extends Space = Space>(
  url: Servers,
  options: RemoteEnvOptions<O, A> = {},
): Promise<EnvFactory<O, A>> {
  const spaceChecks = { observationSpace: optional(checkSpace), actionSpace: optional(checkSpace) };
  const settings = checkOptions(options, { ...sharedChecks, ...spaceChecks });
  const { servers, connectOptions, published } = await discover(url, settings);
  const [spaces, ...others] = published.map((found, index) => {
    const [observationSpace, actionSpace] = (["observationSpace", "actionSpace"] as const).map((name) => {
      const space = settings[name] ?? found[name];
      if (space) return space;
      throw refuse(
        name,
        `given to remoteEnv, as ${servers[index]} publishes none (for text, use remoteTextEnv)`,
        space,
      );
    });
    return { observationSpace, actionSpace };
  }) as [Spaces, ...Spaces[]];
  for (const [index, other] of others.entries())
    requireSameSpaces(other, spaces, `${servers[index + 1]}`, `${servers[0]}`);

  const { toAction, resetOptions } = settings;
  const translate = (result: RemoteResult) => {
    const { own, reward, terminated, truncated, info } = read(result, settings, ["observation", "actionMask"]);
    const observation = (own.observation ?? result.observation.observation) as Observation<O> | undefined;
    if (observation === undefined) throw missingField("observation", result);
    const actionMask = (own.actionMask ?? result.observation.action_mask ?? undefined) as ActionMask<A> | undefined;
    return { observation, actionMask, reward, terminated, truncated, info };
  };
  return (context) => {
    const session = new RemoteSession(servers, context, connectOptions);
    return {
      observationSpace: spaces.observationSpace as O,
      actionSpace: spaces.actionSpace as A,
      async reset({ seed }) {
        const { observation, actionMask, info } = translate(await session.reset({ ...resetOptions, seed }));
        return { observation, actionMask, info };
      },
      step: async (action) =>
        translate(
          await session.step(
            toAction ? plainAction(toAction(action)) : { action: plainValue(spaces.actionSpace, action) },
          ),
        ),
      close: () => session.close(),
    };
  };
}

/**
 * Connects to a text environment on one or more OpenEnv servers, as the `env` of a `GrpoTrainer`. Its instances are
 * spread over the servers.
 */
export async function remoteTextEnv(url: Servers, options: RemoteTextEnvOptions = {}): Promise<TextEnvFactory> {
  const settings = checkOptions(options, sharedChecks);
  const { servers, connectOptions, published } = await discover(url, settings);
  const numeric = published.findIndex(({ actionSpace }) => actionSpace);
  if (numeric >= 0) throw new WhorlError("INVALID_ENV", `${servers[numeric]} is a numeric environment; use remoteEnv`);

  const { toAction = (response) => ({ response }), resetOptions } = settings;
  const translate = (result: RemoteResult, mayEnd: boolean) => {
    const { own, ...outcome } = read(result, settings, ["prompt"]);
    const observation = { ...result.observation, prompt: own.prompt ?? result.observation.prompt };
    if (hasPrompt(observation)) return { observation, ...outcome };
    if (mayEnd && result.done) return outcome;
    throw missingField("prompt", result);
  };
  return (context) => {
    const session = new RemoteSession(servers, context, connectOptions);
    return {
      async reset({ seed, episodeId, taskId, curriculum } = {}) {
        const given = Object.entries({ seed, episode_id: episodeId, task_id: taskId, curriculum });
        const data = { ...resetOptions, ...Object.fromEntries(given.filter(([, value]) => value !== undefined)) };
        const result = await session.reset(data);
        const { observation, info } = translate(result, false) as { observation: TextObservation; info?: object };
        return { observation, curriculum: result.metadata.curriculum, info };
      },
      step: async (reply) => translate(await session.step(plainAction(toAction(reply))), true),
      close: () => session.close(),
    };
  };
}
