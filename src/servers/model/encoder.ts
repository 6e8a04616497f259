// Rendering and tokenising a large prompt can take seconds, which in the server's own thread every client would wait for.
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { throwIfAborted } from "../../core/abort.js";
import { type ErrorCode, WhorlError } from "../../core/errors.js";
import { workerScript } from "../../core/installation.js";
import type { TokenizerData } from "../../llm/files/tokenizer.js";
import type { TextFacts } from "../../llm/generator.js";
import { tooLong } from "../../llm/openai/errors.js";
import { encodeJob, type Job } from "./encode.js";

export type SetUp = Omit<TextFacts, "tokenizer"> & { tokenizer: TokenizerData };
export type Question = { json: string; templateTime: string | null };
export type Answer = { result: Int32Array | number } | { code: ErrorCode; message: string };

/** Of a job as JSON: about 4,000 tokens. */
const mostInline = 2 ** 14;
/** The thread has a tokenizer of its own, which is too large to keep for nothing. */
const idleMs = 5 * 60_000;

/** Encodes a small prompt at once, and large ones in turn in a thread that it starts for them. */
export class Encoder {
  readonly #facts: TextFacts;
  #worker: Worker | undefined;
  #idle: NodeJS.Timeout | undefined;
  #last: Promise<unknown> = Promise.resolve();

  constructor(facts: TextFacts) {
    this.#facts = facts;
  }

  async encode(job: Job, signal: AbortSignal): Promise<Int32Array> {
    const json = JSON.stringify(job);
    if (json.length <= mostInline) return encodeJob(job, this.#facts);
    const asked = this.#last.then(() => this.#ask(json, signal));
    this.#last = asked.catch(() => {});
    const answer = await asked;
    if ("code" in answer) throw new WhorlError(answer.code, answer.message);
    if (typeof answer.result !== "number") return answer.result;
    throw tooLong(this.#facts.architecture.positions, `The prompt has far more, in ${answer.result} characters`);
  }

  /** Ends the thread, until another prompt needs it. */
  async stop(): Promise<void> {
    const worker = this.#worker;
    this.#worker = undefined;
    clearTimeout(this.#idle);
    await worker?.terminate();
  }

  async #ask(json: string, signal: AbortSignal): Promise<Answer> {
    throwIfAborted(signal);
    clearTimeout(this.#idle);
    const worker = this.#worker ?? this.#start();
    worker.postMessage({ json, templateTime: this.#facts.tokenizer.templateTime } satisfies Question);
    try {
      const [answer] = await once(worker, "message", { signal });
      this.#idle = setTimeout(() => this.stop(), idleMs).unref();
      return answer;
    } catch (error) {
      await this.stop();
      throw error;
    }
  }

  #start(): Worker {
    const { tokenizer, architecture, stopTokenIds } = this.#facts;
    const workerData: SetUp = { tokenizer: tokenizer.data, architecture, stopTokenIds };
    this.#worker = new Worker(workerScript("servers/model/encoder-main"), { eval: true, workerData });
    // A failure goes to the request that waits, and one of a thread that is being stopped to no one.
    return this.#worker.on("error", () => {});
  }
}
