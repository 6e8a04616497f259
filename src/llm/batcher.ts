import { at } from "../core/arrays.js";
import { integer } from "../core/checks.js";
import { WhorlError } from "../core/errors.js";
import {
  checkGenerator,
  type Generated,
  type GeneratorInfo,
  type LiveBatch,
  type OnToken,
  type Request,
  type Sampling,
  type TextFacts,
  type TokenGenerator,
} from "./generator.js";

export interface BatcherOptions {
  /** The most tokens of a prompt and its completion. Default: the model's limit. */
  longest?: number | undefined;
  /** The most sequences that are under way, or worth caching, at once. Default: any number. */
  requests?: number | undefined;
  /** How long the cache is kept after the last request. Default 0: only while something else keeps the model's memory. */
  keepWarmMs?: number | undefined;
}

export interface CompleteOptions {
  sampling: Sampling;
  /** Cancels this request alone. */
  signal?: AbortSignal | undefined;
  /** Hears of every token before the result: a server's all at the end. What it throws cancels and fails the request. */
  onToken?: OnToken | undefined;
}

const anyNumber = 2 ** 24;

/** A live batch: requests come at any time, join those that are running, and end or fail each by itself. */
export class Batcher implements LiveBatch {
  readonly info: GeneratorInfo;
  readonly facts: TextFacts;
  /** The most tokens of a prompt and its `maxTokens`. Asking for them all costs nothing until they are written. */
  readonly longest: number;
  readonly keepWarmMs: number;
  readonly #generator: TokenGenerator;
  readonly #requests: number;

  constructor(generator: TokenGenerator, { longest, requests = anyNumber, keepWarmMs = 0 }: BatcherOptions = {}) {
    this.info = generator.info;
    this.facts = generator.facts;
    this.longest = Math.min(longest ?? Infinity, generator.facts.architecture.positions);
    this.keepWarmMs = keepWarmMs;
    this.#generator = generator;
    this.#requests = requests;
  }

  async complete(
    request: Omit<Request, "onToken">,
    { sampling, signal, onToken }: CompleteOptions,
  ): Promise<Generated> {
    const { longest } = this;
    integer(1)(request.prompt.length, "The prompt's length");
    integer(1)(request.maxTokens, "maxTokens");
    if (request.prompt.length + request.maxTokens > longest) {
      const problem = `The prompt has ${request.prompt.length} tokens and maxTokens is ${request.maxTokens}`;
      throw new WhorlError("INVALID_ARGUMENT", `${problem}, which together pass the limit of ${longest}`);
    }
    const failed = new AbortController();
    const cancelled = signal ? AbortSignal.any([signal, failed.signal]) : failed.signal;
    let told = 0;
    const tell: OnToken = (tokenId, logprob) => {
      told++;
      try {
        if (!cancelled.aborted) onToken?.(tokenId, logprob);
      } catch (error) {
        failed.abort(error);
      }
    };
    // A microtask runs once the next step has begun, so the listener's work overlaps the model's.
    const tellSoon: OnToken = (tokenId, logprob) => queueMicrotask(() => tell(tokenId, logprob));
    const plan = { sampling, longest, requests: this.#requests, signal: cancelled, batch: this };
    try {
      const result = await this.#generator.generating(plan, (complete) =>
        complete({ ...request, onToken: onToken && tellSoon }),
      );
      while (told < result.tokenIds.length) tell(at(result.tokenIds, told), at(result.logprobs, told));
      failed.signal.throwIfAborted();
      return result;
    } catch (error) {
      throw failed.signal.aborted ? failed.signal.reason : error;
    }
  }
}

/** Long enough for a slow tool, or for a person to type. */
const keepWarmMs = 5 * 60_000;
const shared = new WeakMap<TokenGenerator, Batcher>();

/** The one that all of a model's streams and servers share. */
export function batcherOf(model: unknown): Batcher {
  const generator = checkGenerator(model, "model");
  if (!shared.has(generator)) shared.set(generator, new Batcher(generator, { keepWarmMs }));
  return shared.get(generator) as Batcher;
}
