import { availableParallelism } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { throwIfAborted } from "../../abort.js";
import {
  abortSignal,
  type Check,
  checkOptions,
  filePath,
  integer,
  object,
  optional,
  satisfying,
  withDefault,
} from "../../checks.js";
import { refuse, WhorlError } from "../../errors.js";
import { limits } from "../../native/limits.js";
import type { EnvSource } from "../source.js";
import type { BatchedEnvFactory } from "../types.js";
import { GymBatch } from "./batch.js";
import { Launcher } from "./launcher.js";
import { tunedOptions } from "./tuned.js";

const gymId = satisfying<string>(
  'a Gymnasium id, such as "LunarLander-v3"',
  (value) => typeof value === "string" && /^([\w.]{1,200}:)?[\w./-]{1,200}$/.test(value),
);

/** The value as Python will receive it; undefined if it has no JSON at all. */
function throughJson(value: unknown): unknown {
  try {
    return JSON.parse(JSON.stringify(value));
  } catch {
    return undefined;
  }
}

const keywordArguments: Check<object> = (value, name) => {
  const given = Object.entries(object(value, name)).filter(([, argument]) => argument !== undefined);
  const sent = given.map(([key, argument]) => {
    const copy = throughJson(argument);
    if (isDeepStrictEqual(copy, argument)) return [key, copy];
    throw refuse(`${name}.${key}`, "made of strings, finite numbers, booleans, null, arrays and objects", argument);
  });
  return Object.fromEntries(sent);
};

export async function connect(id: string, options: unknown): Promise<BatchedEnvFactory> {
  const { kwargs, python, processes, signal } = checkOptions(options, {
    kwargs: withDefault({}, keywordArguments),
    python: withDefault(process.env.WHORL_PYTHON || (process.platform === "win32" ? "python" : "python3"), filePath),
    processes: withDefault(Math.min(availableParallelism(), limits.threads), integer(1, limits.threads)),
    signal: optional(abortSignal),
  });
  const launcher = new Launcher(python, gymId(id, "id"), kwargs);
  throwIfAborted(signal);
  const spaces = await launcher.inspect(signal).catch((cause) => {
    if (!(cause instanceof WhorlError) || cause.code === "ABORTED") throw cause;
    throw new WhorlError(cause.code, `Could not open gym:${id}: ${cause.message}`, { cause });
  });
  return { batched: (context) => new GymBatch(launcher, spaces, processes, context) };
}

/** What "gym:ID" names, and the trainer options that are tuned for it, if any. */
export async function openGym(id: string): Promise<{ env: EnvSource; options?: unknown }> {
  return { env: await connect(id, {}), options: tunedOptions.get(id) };
}
