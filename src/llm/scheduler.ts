// Continuous batching: sequences join as soon as there is room, and leave as soon as they end.

import type { Batch, TokenScores } from "../core/addon/transformer-types.js";
import { at, concatenate } from "../core/arrays.js";
import type { Generated, Request, Sampling } from "./generator.js";
import { PrefixCache } from "./prefix-cache.js";
import type { StopRule } from "./stopping.js";

/** Past this many, a step is as efficient as it gets. */
export const mostRunning = 96;
/** So many may run even if each could fill the cache, since most end far short of their limit. */
const fewestRunning = 32;

export type Scored = Generated & { entropies: Float32Array };

export interface PendingRequest {
  request: Request;
  sampling: Sampling;
  stop: StopRule;
  resolve(result: Scored): void;
  reject(error: unknown): void;
}

export class Sequence {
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

  get isRunning(): boolean {
    return this.held > 0;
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
  /** The slots that it fills. */
  slots: Iterable<number>;
}

/** Schedules for throughput alone, which suits a caller that waits for all its requests. */
export class Scheduler {
  /** The newest goes first, so a fork runs while its prefix is still in the cache. */
  protected waiting: (PendingRequest | Sequence)[] = [];
  protected running: Sequence[] = [];
  protected readonly cache: PrefixCache;
  /** How many slots are kept free for a sequence to grow into. */
  protected mostReserved: number;

  constructor(capacity: number) {
    this.cache = new PrefixCache(capacity);
    this.mostReserved = Math.ceil(capacity / fewestRunning);
  }

  get idle(): boolean {
    return this.waiting.length === 0 && this.running.length === 0;
  }

  add(pending: PendingRequest): void {
    this.waiting.push(pending);
  }

  /** Forgets them, even while a step computes. What they have put in the cache stays. */
  cancel(requests: ReadonlySet<PendingRequest>): void {
    for (const sequence of this.running) if (requests.has(sequence.pending)) this.remove(sequence);
    this.waiting = this.waiting.filter((each) => !requests.has(each instanceof Sequence ? each.pending : each));
  }

  /**
   * Mixes chunked prefill with decoding. A token is one row, however many sequences have it. One that is cached is
   * computed again only to draw after it.
   */
  plan(mostRows: number): Step {
    this.#holdNewTokens();
    this.admit();
    return this.fill(this.running, mostRows);
  }

  /** Gives the step's rows to these sequences, in their order. */
  protected fill(sequences: readonly Sequence[], mostRows: number): Step {
    const [tokens, spanRows, drawRows]: [number[], number[], number[]] = [[], [], []];
    const [paths, drawing, rowOfSlot] = [[] as Int32Array[], [] as Sequence[], new Map<number, number>()];
    for (const sequence of sequences) {
      const { path, held } = sequence;
      const last = at(path, held - 1);
      if (!rowOfSlot.has(last)) {
        this.skipCached(sequence);
        const end = Math.min(held, sequence.filled + mostRows - tokens.length);
        if (end === sequence.filled) break;
        spanRows.push(end - sequence.filled);
        paths.push(path.subarray(0, end));
        for (; sequence.filled < end; sequence.filled++) {
          const slot = at(path, sequence.filled);
          this.cache.setFilled(slot, true);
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
    return { batch, drawing, rows: Int32Array.from(drawRows), slots: rowOfSlot.keys() };
  }

  protected skipCached(sequence: Sequence): void {
    const { path, held } = sequence;
    while (sequence.filled < held - 1 && this.cache.isFilled(at(path, sequence.filled))) sequence.filled++;
  }

  /** For a step that was cut short, once all its sequences are cancelled. The rest of the cache is still good. */
  discard({ slots }: Step): void {
    for (const slot of slots) this.cache.setFilled(slot, false);
  }

  /** Returns whether any sequence ended. */
  append({ drawing }: Step, drawn: TokenScores): boolean {
    const before = this.running.length;
    for (const [draw, sequence] of drawing.entries()) {
      if (!sequence.isRunning) continue;
      const { pending, tokens, logprobs, entropies } = sequence;
      if (sequence.excluded) sequence.remaining = at(drawn.remaining as Float32Array, draw);
      tokens.push(at(drawn.tokens, draw));
      logprobs.push(at(drawn.logprobs, draw));
      entropies.push(at(drawn.entropies, draw));
      const { prefixLength = 0, maxTokens, onToken } = pending.request;
      onToken?.(at(drawn.tokens, draw), at(drawn.logprobs, draw));
      const stopped = pending.stop.hasStopped(tokens, prefixLength + logprobs.length);
      if (!stopped && logprobs.length < maxTokens) continue;
      this.remove(sequence);
      pending.resolve({
        tokenIds: Int32Array.from(tokens.slice(-logprobs.length)),
        logprobs: Float32Array.from(logprobs),
        entropies: Float32Array.from(entropies),
        finishReason: stopped ? "stop" : "length",
        ...(sequence.remaining !== undefined && { remaining: sequence.remaining }),
      });
    }
    return this.running.length < before;
  }

  /** When the KV cache is full, the youngest sequences are preempted, so the oldest always ends. */
  #holdNewTokens(): void {
    for (let index = 0; index < this.running.length; ) {
      const sequence = at(this.running, index);
      if (sequence.held === sequence.tokens.length || this.cache.available > 0) {
        this.#hold(sequence);
        index++;
      } else {
        const youngest = at(this.running, this.running.length - 1);
        this.remove(youngest);
        this.waiting.push(youngest);
      }
    }
  }

  protected admit(): void {
    while (this.running.length < mostRunning && this.waiting.length > 0) {
      const next = this.waiting.pop() as PendingRequest | Sequence;
      const sequence = next instanceof Sequence ? next : new Sequence(next);
      if (!this.fits(sequence)) {
        this.waiting.push(sequence);
        return;
      }
      this.start(sequence);
    }
  }

  /** Whether there is room for it, and for it and the others to grow. */
  protected fits(sequence: Sequence): boolean {
    if (this.running.length >= mostRunning) return false;
    const growthOf = ({ path, tokens }: Sequence) => Math.min(path.length - tokens.length, this.mostReserved);
    const reserved = this.running.reduce((slots, other) => slots + growthOf(other), growthOf(sequence));
    return reserved + this.cache.cost(sequence.tokens) <= this.cache.available;
  }

  protected start(sequence: Sequence): void {
    this.#hold(sequence);
    this.running.push(sequence);
  }

  #hold(sequence: Sequence): void {
    for (const { path, tokens } = sequence; sequence.held < tokens.length; sequence.held++) {
      path[sequence.held] = this.cache.hold(path[sequence.held - 1] ?? -1, at(tokens, sequence.held));
    }
  }

  protected remove(sequence: Sequence): void {
    this.cache.release(sequence.path.subarray(0, sequence.held));
    [sequence.held, sequence.filled] = [0, 0];
    this.running = this.running.filter((other) => other !== sequence);
  }
}
