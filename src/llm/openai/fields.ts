// The fields that the three APIs' requests share, and how a field that is not honoured is refused.
import { isDeepStrictEqual } from "node:util";
import {
  boolean,
  type Check,
  type Checks,
  checkOptions,
  defined,
  integer,
  isObject,
  number,
  object,
  optional,
  refuseUnknown,
  satisfying,
  text,
  withDefault,
} from "../../core/checks.js";
import { messageOf } from "../../core/errors.js";
import { dig } from "../../core/json.js";
import { checkStopStrings } from "../stopping.js";
import { ApiError } from "./errors.js";
import type { ModelCall } from "./responder.js";

/** Of one request. */
export const mostReplies = 128;

/** As `checkOptions`, where a null is a field that was left out. */
export function checkFields<T>(value: unknown, checks: Checks<T>, name?: string): T {
  const given = Object.entries(object(value, name ?? "The body")).filter(([, field]) => field !== null);
  const [unknown] = given.find(([key]) => !Object.hasOwn(checks, key)) ?? [];
  try {
    if (unknown !== undefined) refuseUnknown({ [unknown]: true }, Object.keys(checks), name);
  } catch (problem) {
    const param = `${name ? `${name}.` : ""}${unknown?.slice(0, 80)}`;
    throw new ApiError(400, "unknown_parameter", messageOf(problem), param);
  }
  return checkOptions(Object.fromEntries(given), checks, name);
}

export function unsupported(name: string, reason: string): ApiError {
  return new ApiError(400, "unsupported_parameter", `${name} is not supported: ${reason}`, name);
}

/** For a field that is not honoured. It passes with one of the values that ask for nothing. */
export function refused(reason: string, ...neutral: unknown[]): Check<undefined> {
  return (value, name) => {
    if (value === undefined || neutral.some((each) => each === value || isDeepStrictEqual(each, value)))
      return undefined;
    throw unsupported(
      name,
      neutral.length === 0 ? reason : `${reason}. Leave it out, or send ${JSON.stringify(neutral[0])}`,
    );
  };
}

/** For billing, caching and logging, which cannot change a reply. */
export const bookkeeping: Check<undefined> = () => undefined;

export const tokenLimit = optional(integer(1));
export const replyCount = withDefault(1, integer(1, mostReplies));
export const plainFormat = refused("the server cannot hold a reply to a format, so ask for it in the prompt", {
  type: "text",
});
export const noAlternatives = refused("only the chosen token's logprob is known", 0);
export const usualVerbosity = refused("ask for it in the prompt", "medium");

const noPenalty = (neutral: number) => refused("the server samples without penalties", neutral);

const absentSampling = {
  frequency_penalty: noPenalty(0),
  presence_penalty: noPenalty(0),
  repetition_penalty: noPenalty(1),
  min_p: refused("use top_p or top_k", 0),
  logit_bias: refused("the server samples without biases", {}),
};

/** For a responder that overrides the client's sampling, these and a verbosity are no more a fault than a temperature is. */
export function withoutAbsentSampling(body: unknown): unknown {
  if (!isObject(body)) return body;
  const kept = Object.entries(body).filter(([key]) => key !== "verbosity" && !Object.hasOwn(absentSampling, key));
  return { ...Object.fromEntries(kept), ...(isObject(body.text) && { text: { ...body.text, verbosity: null } }) };
}

const alwaysReplies = refused("the server always writes a reply", false);

export const commonFields = {
  // Any name is answered, so that a program that was written for another model runs unchanged.
  model: optional(text),
  stream: withDefault(false, boolean),
  stream_options: optional((value, name) =>
    checkFields(value, { include_usage: withDefault(false, boolean), include_obfuscation: bookkeeping }, name),
  ),
  // Below a millionth, the likeliest token is all but certain.
  temperature: optional((value, name) => (number(0, 1e6)(value, name) < 1e-6 ? 0 : (value as number))),
  top_p: optional(number(0, 1)),
  // vLLM's clients send -1 for all.
  top_k: optional((value, name) => Math.max(0, integer(-1, 2 ** 31 - 1)(value, name))),
  seed: optional(satisfying<number>("an integer", Number.isInteger)),
  stop: (value: unknown, name: string) => checkStopStrings(typeof value === "string" ? [value] : value, name),
  ...absentSampling,
  user: bookkeeping,
  metadata: bookkeeping,
  safety_identifier: bookkeeping,
  service_tier: bookkeeping,
  prompt_cache_key: bookkeeping,
  prompt_cache_options: (value: unknown, name: string) =>
    alwaysReplies(dig(value, "prewarm") ?? false, `${name}.prewarm`),
  prompt_cache_retention: bookkeeping,
};

export type Checked<Table> = { [Key in keyof Table]: Table[Key] extends Check<infer T> ? T : never };

export function samplingOf({
  temperature,
  top_k: topK,
  top_p: topP,
  stop,
  seed,
}: Omit<Checked<typeof commonFields>, "metadata">): Pick<ModelCall, "sampling" | "stopStrings" | "seed"> {
  return { sampling: defined({ temperature, topK, topP }), stopStrings: stop, seed };
}
