// Runs users' environments in a worker thread: `EnvThread` is the parent's side, and `serve` the worker's.

import { Console } from "node:console";
import { Writable } from "node:stream";
import { setTimeout as delay } from "node:timers/promises";
import { parentPort, Worker, workerData } from "node:worker_threads";
import { type ErrorCode, messageOf, WhorlError } from "../core/errors.js";
import { workerScript } from "../core/installation.js";
import { CallLog, hangMessage, nameOfCall, type OpenCall } from "./watchdog.js";

interface WorkerData {
  /** Also tells a worker of ours from any other. */
  whorlCallLog: Int32Array;
}

export interface Request {
  id: number;
  name: string;
  argument: unknown;
}

/** An error as plain data. Cloning one would lose its code, and fail on some causes. */
interface ErrorData {
  code: ErrorCode;
  message: string;
  cause: { message: string; stack: string | undefined } | undefined;
}

export type Message =
  | { kind: "reply"; id: number; value?: unknown; error?: ErrorData }
  | { kind: "console"; method: "log" | "error"; text: string }
  | { kind: "exit"; stack: string | undefined }
  | { kind: "note"; value: unknown };

function errorToData(error: unknown): ErrorData {
  const { code, cause } = error instanceof WhorlError ? error : ({ code: "INTERNAL", cause: error } as const);
  return {
    code,
    message: messageOf(error),
    cause: cause instanceof Error ? { message: cause.message, stack: cause.stack } : undefined,
  };
}

function errorFromData({ code, message, cause }: ErrorData): WhorlError {
  return new WhorlError(code, message, cause && { cause: Object.assign(new Error(cause.message), cause) });
}

/** Loading a module may take far longer than any step. */
export const leastStartSeconds = 60;

const graceMs = 2000;

/** Waits for what a stuck worker may never let happen, but not for long. */
export async function waitBriefly(work: Promise<unknown>): Promise<void> {
  const timer = new AbortController();
  await Promise.race([work, delay(graceMs, undefined, { signal: timer.signal })]).finally(() => timer.abort());
}

function failureAt(message: string, frames: readonly string[]): WhorlError {
  const cause = frames.length > 0 ? { message, stack: ["In the worker:", ...frames].join("\n") } : undefined;
  return errorFromData({ code: "ENV_FAILED", message, cause });
}

interface ThreadOptions {
  /** The module that calls `serve`, under src/envs and without its extension. */
  entry: string;
  copies: number;
  /** For errors: one of the copies, and all of them. */
  nameOf(copy: number): string;
  name: string;
  onFailure?(failure: WhorlError): void;
  onNote?(value: unknown): void;
}

/** A worker that runs users' environments, and says which was at fault if it dies. It never keeps the process alive. */
export class EnvThread {
  readonly log: CallLog;
  /** Why it is no longer running. */
  failure: WhorlError | undefined;
  readonly #options: ThreadOptions;
  readonly #worker: Worker;
  readonly #unanswered = new Map<number, { resolve(value: unknown): void; reject(error: Error): void }>();
  #requests = 0;
  #exitStack: string | undefined;

  constructor(options: ThreadOptions) {
    if ((workerData as Partial<WorkerData> | null)?.whorlCallLog) {
      throw new WhorlError("INVALID_ENV", "An environment's module must not start workers, since each worker loads it");
    }
    this.#options = options;
    this.log = CallLog.forCopies(options.copies);
    this.#worker = new Worker(workerScript(`envs/${options.entry}`), {
      eval: true,
      argv: process.argv.slice(2),
      workerData: { whorlCallLog: this.log.slots } satisfies WorkerData,
    });
    this.#worker
      .on("message", (message: Message) => this.#receive(message))
      .on("error", (cause) => {
        const message = `${this.#culprit()} ended its worker with an uncaught error: ${messageOf(cause)}`;
        this.#fail(new WhorlError("ENV_FAILED", message, { cause }));
      })
      .on("exit", (status) => {
        this.#fail(failureAt(`${this.#culprit()} exited with status ${status}`, framesOf(this.#exitStack, 1)));
      })
      .unref();
  }

  get isAnswering(): boolean {
    return this.#unanswered.size > 0;
  }

  request<T>(name: string, argument?: unknown): Promise<T> {
    if (this.failure) return Promise.reject(this.failure);
    const id = this.#requests++;
    this.#worker.postMessage({ id, name, argument } satisfies Request);
    return new Promise((resolve, reject) => this.#unanswered.set(id, { resolve, reject }));
  }

  /** Finds where it is stuck, and ends it. */
  async endAsHung(seconds: number, advice: string): Promise<WhorlError> {
    const call = this.log.current;
    const frames = await stackOfWorker(this.#worker);
    const failure = failureAt(hangMessage(this.#nameOf(call), call?.awaited, seconds) + advice, frames);
    this.#fail(failure);
    void this.#worker.terminate();
    return failure;
  }

  /** Resolves once the thread has gone, which a call to native code can put off. */
  async stop(): Promise<void> {
    this.#end(new WhorlError("DISPOSED", "The environments have been closed"));
    await this.#worker.terminate();
  }

  #culprit(): string {
    const call = this.log.current;
    // Any of several awaited calls may be the one that woke and went wrong.
    return this.#nameOf(call?.awaited && call.accompanied ? undefined : call);
  }

  #nameOf(call: OpenCall | undefined): string {
    const { name, nameOf } = this.#options;
    return call ? nameOfCall(call.method, nameOf(call.copy)) : `The code of ${name}`;
  }

  #receive(message: Message): void {
    if (message?.kind === "console") console[message.method]("%s", message.text);
    else if (message?.kind === "exit") this.#exitStack = message.stack;
    else if (message?.kind === "note") this.#options.onNote?.(message.value);
    else if (message?.kind === "reply") {
      const asker = this.#unanswered.get(message.id);
      this.#unanswered.delete(message.id);
      if (message.error) asker?.reject(errorFromData(message.error));
      else asker?.resolve(message.value);
    }
  }

  #fail(failure: WhorlError): void {
    if (this.failure) return;
    this.#end(failure);
    this.#options.onFailure?.(failure);
  }

  #end(reason: WhorlError): void {
    this.failure ??= reason;
    for (const { reject } of this.#unanswered.values()) reject(this.failure);
    this.#unanswered.clear();
  }
}

const patienceMs = 2000;

/** The frames of a stack's text, after the first `skip`, without Node's own. */
export function framesOf(stack: string | undefined, skip: number): string[] {
  const frames = (stack ?? "").split("\n").filter((line) => /^\s+at /.test(line));
  return frames.slice(skip).filter((line) => !/[( ]node:/.test(line));
}

/** Where a busy worker is now. The inspector can interrupt JavaScript, but not native code, and Node may lack it. */
async function stackOfWorker(worker: Worker): Promise<string[]> {
  let timer: NodeJS.Timeout | undefined;
  let disconnect: (() => void) | undefined;
  try {
    const session = new (await import("node:inspector")).Session();
    session.connect();
    disconnect = () => session.disconnect();
    const stack = await new Promise<string | undefined>((resolve) => {
      timer = setTimeout(() => resolve(undefined), patienceMs);
      session.on("NodeWorker.attachedToWorker", ({ params: { sessionId, workerInfo } }) => {
        if (!workerInfo.title.startsWith(`[worker ${worker.threadId}]`)) return;
        const request = { id: 1, method: "Runtime.evaluate", params: { expression: "new Error().stack" } };
        session.post("NodeWorker.sendMessageToWorker", { sessionId, message: JSON.stringify(request) });
      });
      session.on("NodeWorker.receivedMessageFromWorker", ({ params }) => {
        resolve(JSON.parse(params.message).result?.result?.value);
      });
      session.post("NodeWorker.enable", { waitForDebuggerOnStart: false });
    });
    return framesOf(stack, 1);
  } catch {
    return [];
  } finally {
    clearTimeout(timer);
    disconnect?.();
  }
}

/** In a worker: the log that its parent reads. */
export const workerCallLog = () => new CallLog((workerData as WorkerData).whorlCallLog);

export function post(message: Message): void {
  parentPort?.postMessage(message);
}

function consoleStream(method: "log" | "error"): Writable {
  return new Writable({
    write(chunk: Buffer, _encoding, done) {
      post({ kind: "console", method, text: chunk.toString().replace(/\n$/, "") });
      done();
    },
  });
}

/** Answers each request with the handler of its name. */
export function serve(handlers: Record<string, (argument: never) => unknown>): void {
  // Node's own forwarding loses what is printed just before a hang, and passes by a console that was redirected.
  globalThis.console = new Console(consoleStream("log"), consoleStream("error"));
  // process.exit calls its listeners itself, so its caller is still on the stack.
  process.on("exit", () => post({ kind: "exit", stack: new Error().stack }));
  parentPort?.on("message", async ({ id, name, argument }: Request) => {
    try {
      post({ kind: "reply", id, value: await handlers[name]?.(argument as never) });
    } catch (error) {
      post({ kind: "reply", id, error: errorToData(error) });
    }
  });
}
