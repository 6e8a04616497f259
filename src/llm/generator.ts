// What tree search and GRPO ask of whatever writes their completions: the native model, or servers.
import type { Check } from "../core/checks.js";
import { refuse } from "../core/errors.js";
import type { Architecture } from "./architecture.js";
import type { Tokenizer } from "./files/tokenizer.js";
import type { LoraAdapter } from "./lora.js";
import { stopRule } from "./stopping.js";
import type { FinishReason } from "./types.js";

/** All that it takes to go between a model's text and its token ids. */
export interface TextFacts {
  tokenizer: Tokenizer;
  architecture: Pick<Architecture, "vocab" | "positions">;
  /** The model's own. */
  stopTokenIds: readonly number[];
}

/** Which distribution a logprob belongs to. "afterSampling" is after temperature, top-k and top-p. */
export type LogprobKind = "beforeTemperature" | "afterTemperature" | "afterSampling";

export interface GeneratorInfo {
  /** "native" is a `LanguageModel`. */
  readonly kind: "native" | "vllm" | "llama.cpp";
  /** The name that it knows the model by. */
  readonly model: string;
  /** Which distribution its logprobs are of. */
  readonly logprobs: LogprobKind;
  /** Whether it gives the entropy of each token's whole distribution. */
  readonly entropies: boolean;
}

export interface Request {
  prompt: Int32Array;
  /** How many of the prompt's last tokens begin the response, so that a stop string may start in them. Default 0. */
  prefixLength?: number;
  /** 32 bits. */
  seed: number;
  /** At least 1. With the prompt, it is within the model's positions. */
  maxTokens: number;
  /** The first token is none of these. They are taken out after top-k and top-p. Only the native model can do this. */
  excluded?: Int32Array;
  /** Hears of each token as it is drawn, and must not throw. Only the native model calls it. */
  onToken?: OnToken | undefined;
}

export type OnToken = (tokenId: number, logprob: number) => void;

export interface Sampling {
  /** Zero takes the likeliest token. */
  temperature: number;
  /** Zero is all. */
  topK: number;
  topP: number;
  stopTokenIds: readonly number[];
  stopStrings: readonly string[];
}

export interface Generated {
  /** At least one. With the stop token, or the token that completed a stop string. */
  tokenIds: Int32Array;
  /** Of each token. NaN where a server left one out. */
  logprobs: Float32Array;
  /** In nats. Null unless the generator's `entropies` is true. */
  entropies: Float32Array | null;
  finishReason: FinishReason;
  /** With `excluded`: the chance that a free draw would have taken none of them. At 0, the tokens mean nothing. */
  remaining?: number;
}

export interface Plan {
  sampling: Sampling;
  /** No request's prompt and `maxTokens` together are more. */
  longest: number;
  /** No more requests than this are under way at once. */
  requests: number;
  signal: AbortSignal | undefined;
  /**
   * Calls that name the same live batch run together, each with its own sampling and signal, and share a cache. Their
   * `longest` and `requests` must be the same, and are only upper bounds: memory is taken as it is used.
   */
  batch?: LiveBatch;
}

export interface LiveBatch {
  /** How long its cache outlasts its last request. */
  readonly keepWarmMs: number;
}

export type Complete<Result = Generated> = (request: Request) => Promise<Result>;

export interface TokenGenerator<Result extends Generated = Generated> {
  readonly info: GeneratorInfo;
  readonly facts: TextFacts;
  /**
   * Requests that are under way together run together, and a prompt that continues an earlier request reuses its cache.
   * So does a later call with the very same plan, if the model did nothing in between.
   * The first failure fails them all. The native model does nothing else meanwhile, but for the rest of a live batch, so
   * `work` must not wait for users' code.
   */
  generating<T>(plan: Plan, work: (complete: Complete<Result>) => Promise<T>): Promise<T>;
  /** For servers that can take one: what is generated from now on comes from this adapter. */
  useAdapter?(adapter: LoraAdapter, architecture: Architecture, signal: AbortSignal | undefined): Promise<void>;
}

/** Each request's completion, with its text. */
export function completeAll<Result extends Generated>(
  generator: TokenGenerator<Result>,
  requests: readonly Request[],
  sampling: Sampling,
  signal: AbortSignal | undefined,
): Promise<(Result & { text: string })[]> {
  const longest = requests.reduce((most, { prompt, maxTokens }) => Math.max(most, prompt.length + maxTokens), 0);
  const { textOf } = stopRule(sampling, generator.facts.tokenizer);
  const withText = (result: Result) => ({ ...result, text: textOf(result.tokenIds) });
  return generator.generating({ sampling, longest, requests: requests.length, signal }, (complete) =>
    Promise.all(requests.map((request) => complete(request).then(withText))),
  );
}

const generators = new WeakMap<object, TokenGenerator>();

/** Keeps the interface off the objects that users hold, where it would be a promise. */
export function registerGenerator(handle: object, generator: TokenGenerator): void {
  generators.set(handle, generator);
}

export const checkGenerator: Check<TokenGenerator> = (handle, name) => {
  const generator = generators.get(handle as object);
  if (!generator) throw refuse(name, "a LanguageModel, a VllmGenerator or a LlamaCppGenerator", handle);
  return generator;
};
