import { throwIfAborted, unlessAborted } from "../core/abort.js";
import type { ChosenDevice } from "../core/addon/device.js";
import type { NativeTransformer } from "../core/addon/transformer-types.js";
import { WhorlError } from "../core/errors.js";
import { type Architecture, linearPath } from "./architecture.js";
import type { Tokenizer } from "./files/tokenizer.js";
import { type AdapterShape, type LoraAdapter, parameterCount, splitAdapter } from "./lora.js";
import type { Precision, Quantization } from "./precision.js";

/** For the KV cache of a generation, or the activations of a pass. */
export interface MemoryBudget {
  /** Work is split to fit this. The split decides how gradients round, so by default it does not follow the machine. */
  usualBytes: number;
  /** Long sequences may take up to this. */
  mostBytes: number;
}

/** What is known of a loaded model, and never changes. */
export interface ModelFacts {
  /** As the user named it. */
  source: string;
  folder: string;
  architecture: Architecture;
  tokenizer: Tokenizer;
  stopTokenIds: readonly number[];
  fingerprint: string;
  budget: MemoryBudget;
  /** Whether the budget is the user's choice. */
  budgetIsGiven: boolean;
  /** What may be spent on speed alone, where no result depends on it. By default it follows the machine. */
  spareBytes: number;
  device: ChosenDevice;
  quantize: Quantization | null;
  precisionIsGiven: boolean;
  /** Whether the weights are stored in a way that bfloat16 arithmetic can use. */
  allowsBfloat16: boolean;
}

/** The weights, their gradient and Adam's two moments, and a copy of three of these to undo a step with. */
const trainingBytesPerParameter = 28;

/** A native transformer, which does one thing at a time, and the queue for it. */
export class Engine {
  readonly facts: ModelFacts;
  readonly native: NativeTransformer;
  adapter: AdapterShape | undefined;
  /** The model's own, or that of the run that it resumes. The model's own is the limit either way. */
  budget: MemoryBudget;
  #precision: Precision = "float32";
  /** The trainer that has the adapter's optimizer. */
  owner: object | undefined;
  /** The generation whose KV cache the last call left in the native memory. Only the next call may use it. */
  warmCache: object | undefined;
  #last: Promise<unknown> = Promise.resolve();
  #holders = 0;
  #keepWarm: NodeJS.Timeout | undefined;
  /** The work that has the model, and then what waits for it. */
  readonly #queue: object[] = [];
  #disposed = false;

  constructor(native: NativeTransformer, facts: ModelFacts) {
    this.native = native;
    this.facts = facts;
    this.budget = facts.budget;
  }

  /** Whether nothing has the model, or waits for it. */
  get idle(): boolean {
    return this.#queue.length === 0;
  }

  /** The `holder` of the newest call to `exclusive` that has not ended. */
  get lastInQueue(): object | undefined {
    return this.#queue.at(-1);
  }

  get precision(): Precision {
    return this.#precision;
  }

  /** That of a stored run which names none, since a CPU then had only float32. */
  get unrecordedPrecision(): Precision {
    return this.facts.device === "cpu" ? "float32" : this.precision;
  }

  /** A stored run keeps its precision, unless the model was loaded with another by name. */
  precisionToResume(stored: Precision | null | undefined): Precision {
    return this.facts.precisionIsGiven ? this.precision : (stored ?? this.unrecordedPrecision);
  }

  setPrecision(precision: Precision): void {
    this.native.setArithmetic(precision === "bfloat16");
    this.#precision = precision;
    this.warmCache = undefined;
  }

  /** For activations that save computing them again, while `working` bytes of the budget are in other use. */
  spareBytes(working: number): number {
    const { spareBytes, budgetIsGiven, budget, architecture } = this.facts;
    if (budgetIsGiven) return Math.max(0, spareBytes - working);
    // By default it is the same from step to step, so that the same memory serves them all.
    const training = this.adapter ? trainingBytesPerParameter * parameterCount(this.adapter, architecture) : 0;
    return Math.max(0, spareBytes - training - Math.max(working, budget.usualBytes));
  }

  requireAlive(): void {
    if (this.#disposed) throw new WhorlError("DISPOSED", "This language model has been disposed");
  }

  /** The working memory stays until no such work is left, since fresh pages are slow. */
  async keepingMemory<T>(work: () => Promise<T>): Promise<T> {
    this.#holders++;
    try {
      return await work();
    } finally {
      this.#letMemoryGo();
    }
  }

  /** Keeps the working memory for a while longer, in place of any earlier wait. It does not keep the process alive. */
  keepMemoryFor(ms: number): void {
    const isWaiting = this.#keepWarm !== undefined;
    clearTimeout(this.#keepWarm);
    if (!isWaiting) this.#holders++;
    this.#keepWarm = setTimeout(() => {
      this.#keepWarm = undefined;
      this.#letMemoryGo();
    }, ms).unref();
  }

  #letMemoryGo(): void {
    if (--this.#holders > 0 || this.#disposed) return;
    this.warmCache = undefined;
    this.native.releaseMemory();
  }

  /** Runs the work once all that was asked for earlier has ended. Nothing else uses the model meanwhile. */
  exclusive<T>(
    signal: AbortSignal | undefined,
    work: (warmCache: unknown) => Promise<T> | T,
    holder: object = {},
  ): Promise<T> {
    const earlier = this.#last;
    const result = this.keepingMemory(async () => {
      this.#queue.push(holder);
      try {
        await unlessAborted(earlier, signal);
        throwIfAborted(signal);
        this.requireAlive();
        const { warmCache } = this;
        this.warmCache = undefined;
        return await work(warmCache);
      } finally {
        this.#queue.splice(this.#queue.indexOf(holder), 1);
      }
    });
    // Work that gave up its place must not let the next overtake the earlier.
    this.#last = Promise.allSettled([earlier, result]).then(() => {});
    return result;
  }

  /** Without parameters, they are drawn from the seed and leave the model as it is. */
  setAdapter(shape: AdapterShape, parameters: Float32Array | undefined, seed = 0): void {
    this.native.setAdapter(shape.rank, shape.alpha / shape.rank, shape.targets.map(linearPath), parameters, seed);
    this.adapter = shape;
    this.warmCache = undefined;
  }

  readAdapter(signal?: AbortSignal): Promise<LoraAdapter | undefined> {
    return this.exclusive(
      signal,
      () => this.adapter && splitAdapter(this.adapter, this.native.readAdapter(), this.facts.architecture),
    );
  }

  /** The bytes to work in: room for `count` sequences of this length if they can be had. It is an error if one cannot. */
  bytesFor(count: number, tokens: number, bytesEach: number): number {
    const [needed, own] = [tokens * bytesEach, this.facts.budget];
    if (needed > own.mostBytes) {
      const [need, have] = [needed, own.mostBytes].map((bytes) => Number((bytes / 1e6).toPrecision(4)));
      const origin = this.facts.budgetIsGiven ? "" : ", which is half of the memory that the weights leave";
      throw new WhorlError(
        "OUT_OF_MEMORY",
        `A sequence of ${tokens} tokens needs ${need} MB, and the model's memoryBudgetMb is ${have}${origin}. Raise that, or shorten prompts or completions`,
      );
    }
    const { usualBytes, mostBytes } = needed <= this.budget.mostBytes ? this.budget : own;
    return Math.min(Math.max(usualBytes, count * needed), mostBytes, own.mostBytes);
  }

  dispose(): void {
    this.#disposed = true;
    clearTimeout(this.#keepWarm);
    this.native.dispose();
  }
}
