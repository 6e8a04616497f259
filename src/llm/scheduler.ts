// Continuous batching: sequences join as soon as there is room, and leave as soon as they end.

import type { Batch, TokenScores } from "../core/addon/transformer-types.js";
import { at, concatenate } from "../core/arrays.js";
import type { Generated, Request } from "./generator.js";
import { PrefixCache } from "./prefix-cache.js";
import type { StopRule } from "./stopping.js";

/** Past this many, a step is as efficient as it gets. */
export const mostRunning = 96;
/** So many may run even if each could fill the cache, since most end far short of their limit. */
const fewestRunning = 32;

export type Scored = Generated & { entropies: Float32Array };

export interface PendingRequest {
  request: Request;
  resolve(result: Scored): void;
  reject(error: unknown): void;
}

class Sequence {
  readonly tokens: number[];
  readonly logprobs: number[] = [];
  readonly entropies: number[] = [];
  /** The slots of its first `held` tokens, of which the first `filled` are known to be filled. */
  readonly path: Int32Array;
  held = 0;
  filled = 0;
  remaining: number | undefined;

  constructor(readonly pending: PendingRequest) {
    const { prompt, maxTokens } = pending.request;
    this.tokens = Array.from(prompt);
    this.path = new Int32Array(prompt.length + maxTokens - 1);
  }

  /** What its next token may not be. */
  get excluded(): Int32Array | undefined {
    return this.logprobs.length === 0 ? this.pending.request.excluded : undefined;
  }
}

export interface Step {
  batch: Batch;
  /** The sequences that get a token, and the row that each one's follows. */
  drawing: Sequence[];
  rows: Int32Array;
}

export class Scheduler {
  /** The newest goes first, so a fork runs while its prefix is still in the cache. */
  readonly #waiting: (PendingRequest | Sequence)[] = [];
  #running: Sequence[] = [];
  readonly #cache: PrefixCache;
  readonly #mostReserved: number;
  readonly #stop: StopRule;

  constructor(capacity: number, stop: StopRule) {
    this.#cache = new PrefixCache(capacity);
    this.#mostReserved = Math.ceil(capacity / fewestRunning);
    this.#stop = stop;
  }

  get idle(): boolean {
    return this.#waiting.length === 0 && this.#running.length === 0;
  }

  add(pending: PendingRequest): void {
    this.#waiting.push(pending);
  }

  rejectAll(error: unknown): void {
    for (const each of [...this.#running, ...this.#waiting]) ("pending" in each ? each.pending : each).reject(error);
  }

  /**
   * Mixes chunked prefill with decoding. A token is one row, however many sequences have it. One that is cached is
   * computed again only to draw after it.
   */
  plan(mostRows: number): Step {
    this.#holdNewTokens();
    this.#admit();
    const [tokens, spanRows, drawRows]: [number[], number[], number[]] = [[], [], []];
    const [paths, drawing, rowOfSlot] = [[] as Int32Array[], [] as Sequence[], new Map<number, number>()];
    for (const sequence of this.#running) {
      const { path, held } = sequence;
      const last = at(path, held - 1);
      if (!rowOfSlot.has(last)) {
        while (sequence.filled < held - 1 && this.#cache.isFilled(at(path, sequence.filled))) sequence.filled++;
        const end = Math.min(held, sequence.filled + mostRows - tokens.length);
        if (end === sequence.filled) break;
        spanRows.push(end - sequence.filled);
        paths.push(path.subarray(0, end));
        for (; sequence.filled < end; sequence.filled++) {
          const slot = at(path, sequence.filled);
          this.#cache.fill(slot);
          rowOfSlot.set(slot, tokens.push(at(sequence.tokens, sequence.filled)) - 1);
        }
        if (end < held) break;
      }
      drawRows.push(rowOfSlot.get(last) as number);
      drawing.push(sequence);
    }
    const batch = {
      tokens: Int32Array.from(tokens),
      spanRows: Int32Array.from(spanRows),
      pathLengths: Int32Array.from(paths, (path) => path.length),
      paths: concatenate(Int32Array, paths),
    };
    return { batch, drawing, rows: Int32Array.from(drawRows) };
  }

  /** Returns whether any sequence ended. */
  append({ drawing }: Step, drawn: TokenScores): boolean {
    const before = this.#running.length;
    for (const [draw, sequence] of drawing.entries()) {
      const { pending, tokens, logprobs, entropies } = sequence;
      if (sequence.excluded) sequence.remaining = at(drawn.remaining as Float32Array, draw);
      tokens.push(at(drawn.tokens, draw));
      logprobs.push(at(drawn.logprobs, draw));
      entropies.push(at(drawn.entropies, draw));
      const { prefixLength = 0, maxTokens } = pending.request;
      const stopped = this.#stop.hasStopped(tokens, prefixLength + logprobs.length);
      if (!stopped && logprobs.length < maxTokens) continue;
      this.#remove(sequence);
      pending.resolve({
        tokenIds: Int32Array.from(tokens.slice(-logprobs.length)),
        logprobs: Float32Array.from(logprobs),
        entropies: Float32Array.from(entropies),
        finishReason: stopped ? "stop" : "length",
        ...(sequence.remaining !== undefined && { remaining: sequence.remaining }),
      });
    }
    return this.#running.length < before;
  }

  /** When the KV cache is full, the youngest sequences are preempted, so the oldest always ends. */
  #holdNewTokens(): void {
    for (let index = 0; index < this.#running.length; ) {
      const sequence = at(this.#running, index);
      if (sequence.held === sequence.tokens.length || this.#cache.available > 0) {
        this.#hold(sequence);
        index++;
      } else {
        const youngest = at(this.#running, this.#running.length - 1);
        this.#remove(youngest);
        this.#waiting.push(youngest);
      }
    }
  }

  /** A sequence joins once there is room for it and the others to grow. */
  #admit(): void {
    const growthOf = ({ path, tokens }: Sequence) => Math.min(path.length - tokens.length, this.#mostReserved);
    let reserved = this.#running.reduce((slots, sequence) => slots + growthOf(sequence), 0);
    while (this.#running.length < mostRunning && this.#waiting.length > 0) {
      const next = this.#waiting.pop() as PendingRequest | Sequence;
      const sequence = next instanceof Sequence ? next : new Sequence(next);
      reserved += growthOf(sequence);
      if (reserved + this.#cache.cost(sequence.tokens) > this.#cache.available) {
        this.#waiting.push(sequence);
        return;
      }
      this.#hold(sequence);
      this.#running.push(sequence);
    }
  }

  #hold(sequence: Sequence): void {
    for (const { path, tokens } = sequence; sequence.held < tokens.length; sequence.held++) {
      path[sequence.held] = this.#cache.hold(path[sequence.held - 1] ?? -1, at(tokens, sequence.held));
    }
  }

  #remove(sequence: Sequence): void {
    this.#cache.release(sequence.path.subarray(0, sequence.held));
    [sequence.held, sequence.filled] = [0, 0];
    this.#running = this.#running.filter((other) => other !== sequence);
  }
}
