// Continuous batching: sequences join as soon as there is room, and leave as soon as they end.
import { finishJob } from "../native/jobs.js";
import type { Engine } from "./engine.js";
import { commonPrefix } from "./prompts.js";
import { Slots } from "./slots.js";
import { type StopRule, stopRule } from "./stopping.js";
import type { FinishReason } from "./types.js";

export interface Completion {
  /** With the stop token, or the token that completed a stop string. */
  tokenIds: Int32Array;
  /** Of each token, at the temperature and over the whole vocabulary, whatever `topK` and `topP` are. */
  logprobs: Float32Array;
  /** Of the same distributions, in nats. */
  entropies: Float32Array;
  /** Without special tokens, the stop token, or the stop string and what follows it. */
  text: string;
  finishReason: FinishReason;
}

export interface Request {
  prompt: Int32Array;
  /** 32 bits. The completion depends on it and on the prompt, and never on the other requests. */
  seed: number;
}

export interface Sampling {
  maxTokens: number;
  temperature: number;
  topK: number;
  topP: number;
  stopTokenIds: readonly number[];
  stopStrings: readonly string[];
}

/** Past this many, a step is as efficient as it gets. */
const mostRunning = 96;
const mostRowsPerStep = 768;

class Running {
  readonly tokens: number[];
  readonly logprobs: number[] = [];
  readonly entropies: number[] = [];

  /** `cached` of the tokens have their keys and values in `path`, or will have before they are read. */
  constructor(
    readonly index: number,
    readonly request: Request,
    readonly path: Int32Array,
    public cached: number,
  ) {
    this.tokens = Array.from(request.prompt);
  }
}

class Scheduler {
  readonly completions: Completion[] = [];
  running: Running[] = [];
  readonly #requests: readonly Request[];
  readonly #maxTokens: number;
  readonly #slots: Slots;
  readonly #stop: StopRule;
  #admitted = 0;
  /** The prompt that joined last and its slots, which the next may share even if that sequence has ended. */
  #latest: { prompt: Int32Array; path: Int32Array } = { prompt: new Int32Array(), path: new Int32Array() };

  constructor(requests: readonly Request[], maxTokens: number, capacity: number, stop: StopRule) {
    this.#requests = requests;
    this.#maxTokens = maxTokens;
    this.#slots = new Slots(capacity);
    this.#stop = stop;
  }

  /** A sequence takes all the slots that it may need, so none ever has to be put back. */
  admit(): void {
    while (this.running.length < mostRunning && this.#admitted < this.#requests.length) {
      const request = this.#requests[this.#admitted] as Request;
      const { prompt } = request;
      // Each sequence reads the prompt's last token itself, for the logits that follow it.
      const shared = commonPrefix(prompt.subarray(0, -1), this.#latest.prompt);
      this.#remember(prompt.subarray(0, shared), this.#latest.path);
      const path = this.#slots.extend(this.#latest.path, prompt.length + this.#maxTokens - 1);
      if (!path) return;
      this.#remember(prompt.subarray(0, -1), path);
      this.running.push(new Running(this.#admitted++, request, path, shared));
    }
  }

  #remember(prompt: Int32Array, path: Int32Array): void {
    const kept = this.#slots.extend(path.subarray(0, prompt.length), prompt.length) as Int32Array;
    this.#slots.release(this.#latest.path);
    this.#latest = { prompt, path: kept };
  }

  /** Strictly in the order of joining, so that a shared slot is filled no later than it is read. */
  nextBatch(mostRows: number) {
    const [tokens, spanRows, drawRows]: [number[], number[], number[]] = [[], [], []];
    const paths: Int32Array[] = [];
    const drawing: Running[] = [];
    for (const sequence of this.running) {
      const rows = Math.min(sequence.tokens.length - sequence.cached, mostRows - tokens.length);
      if (rows === 0) break;
      tokens.push(...sequence.tokens.slice(sequence.cached, sequence.cached + rows));
      sequence.cached += rows;
      spanRows.push(rows);
      paths.push(sequence.path.subarray(0, sequence.cached));
      if (sequence.cached < sequence.tokens.length) break;
      drawRows.push(tokens.length - 1);
      drawing.push(sequence);
    }
    const joined = new Int32Array(paths.reduce((size, path) => size + path.length, 0));
    let offset = 0;
    for (const path of paths) {
      joined.set(path, offset);
      offset += path.length;
    }
    const pathLengths = Int32Array.from(paths, (path) => path.length);
    const batch = { tokens: Int32Array.from(tokens), spanRows: Int32Array.from(spanRows), pathLengths, paths: joined };
    return { batch, rows: Int32Array.from(drawRows), drawing };
  }

  append(sequence: Running, token: number, logprob: number, entropy: number): void {
    const { tokens, logprobs, entropies } = sequence;
    tokens.push(token);
    logprobs.push(logprob);
    entropies.push(entropy);
    const stopped = this.#stop.hasStopped(tokens, logprobs.length);
    if (!stopped && logprobs.length < this.#maxTokens) return;

    const tokenIds = Int32Array.from(tokens.slice(-logprobs.length));
    this.completions[sequence.index] = {
      tokenIds,
      logprobs: Float32Array.from(logprobs),
      entropies: Float32Array.from(entropies),
      text: this.#stop.textOf(tokenIds),
      finishReason: stopped ? "stop" : "length",
    };
    this.#slots.release(sequence.path);
    this.running = this.running.filter((other) => other !== sequence);
  }
}

/** Call it in `exclusive`. Neighbouring requests share the cache of whatever their prompts begin with. */
export async function generate(
  engine: Engine,
  requests: readonly Request[],
  sampling: Sampling,
  signal: AbortSignal | undefined,
): Promise<Completion[]> {
  if (requests.length === 0) return [];
  const { native } = engine;
  const { maxTokens, temperature, topK, topP } = sampling;
  const longest = requests.reduce((most, { prompt }) => Math.max(most, prompt.length), 0) + maxTokens - 1;
  const together = Math.min(requests.length, mostRunning);
  const capacity = Math.min(engine.tokensWithin(native.bytesPerToken().cached, longest), together * longest);
  const mostRows = Math.min(mostRowsPerStep, capacity);
  native.beginGeneration(capacity, mostRows, together * longest, together);

  const scheduler = new Scheduler(requests, maxTokens, capacity, stopRule(sampling, engine.facts.tokenizer));
  for (scheduler.admit(); scheduler.running.length > 0; scheduler.admit()) {
    const { batch, rows, drawing } = scheduler.nextBatch(mostRows);
    const seeds = Int32Array.from(drawing, ({ request }) => request.seed);
    const { tokens, logprobs, entropies } = await finishJob(
      native.extend(batch, { rows, seeds, temperature, topK, topP }),
      signal,
    );
    for (const [draw, sequence] of drawing.entries()) {
      scheduler.append(sequence, tokens[draw] as number, logprobs[draw] as number, entropies[draw] as number);
    }
  }
  return scheduler.completions;
}
