// The Python processes that run python/whorl_gym.py, and the messages on their pipes.

import { type ChildProcess, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { setTimeout as delay } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { unlessAborted } from "../../core/abort.js";
import { limits } from "../../core/addon/limits.js";
import { boolean, checkOptions, listOf, object, oneOf } from "../../core/checks.js";
import { type ErrorCode, messageOf, refuse, WhorlError } from "../../core/errors.js";
import { asText, parseJson } from "../../core/json.js";
import { partsOf, type Spaces, spaceFromJson } from "../spaces.js";

const headerBytes = 8;

export function frame(kind: number, body: Uint8Array): Buffer {
  const bytes = Buffer.allocUnsafe(headerBytes + body.length);
  bytes.writeUInt32LE(kind, 0);
  bytes.writeUInt32LE(body.length, 4);
  bytes.set(body, headerBytes);
  return bytes;
}

/** Gathers frames from chunks of any size. It holds only bytes that have arrived, whatever a header claims. */
export class FrameReader {
  #chunks: Buffer[] = [];
  #held = 0;

  add(chunk: Buffer): void {
    this.#chunks.push(chunk);
    this.#held += chunk.length;
  }

  /** The next frame, if all of it has arrived. */
  take(longestBody: number): { kind: number; body: Buffer } | undefined {
    if (this.#held < headerBytes) return undefined;
    const length = this.#first(headerBytes).readUInt32LE(4);
    if (length > longestBody) throw refuse("A reply's length", `at most ${longestBody} bytes`, length, "ENV_FAILED");
    const end = headerBytes + length;
    if (this.#held < end) return undefined;
    const bytes = this.#first(end);
    if (bytes.length > end) this.#chunks[0] = bytes.subarray(end);
    else this.#chunks.shift();
    this.#held -= end;
    return { kind: bytes.readUInt32LE(0), body: bytes.subarray(headerBytes, end) };
  }

  /** The first chunk, made at least this long. */
  #first(length: number): Buffer {
    if ((this.#chunks[0] as Buffer).length < length) this.#chunks = [Buffer.concat(this.#chunks)];
    return this.#chunks[0] as Buffer;
  }
}

const script = fileURLToPath(new URL("../../../python/whorl_gym.py", import.meta.url));

/** As in python/whorl_gym.py. */
export const Request = { make: 0, reset: 1, step: 2, close: 3 } as const;
const done = 0;
const failureCode = oneOf(["ENV_FAILED", "INVALID_ARGUMENT", "INVALID_ENV", "PACKAGE_UNAVAILABLE"]);

/** Every reply may be this long, which leaves room for a traceback. */
const textBytes = 2 ** 20;

// The processes are the parallelism. A thread pool in each would fight over the cores.
const defaults = { OMP_NUM_THREADS: "1", OPENBLAS_NUM_THREADS: "1", PYGAME_HIDE_SUPPORT_PROMPT: "1" };

interface PendingRequest {
  longestReply: number;
  resolve(body: Buffer): void;
  reject(error: WhorlError): void;
}

/** A child process that answers requests in order. It keeps Node alive only while one is unanswered. */
export class PythonProcess {
  readonly #child: ChildProcess;
  readonly #requests: Socket;
  readonly #pipes: Socket[];
  readonly #reader = new FrameReader();
  readonly #pending: PendingRequest[] = [];
  readonly #exited: Promise<void>;
  #failure: WhorlError | undefined;

  constructor(program: string) {
    const child = spawn(program, ["-u", script], {
      // What an environment prints goes to standard error, and so stays out of a command's JSON.
      stdio: ["ignore", 2, 2, "pipe", "pipe", "pipe"],
      env: { ...defaults, ...process.env },
      // Out of the terminal's process group, so that Ctrl-C reaches whorl alone.
      detached: process.platform !== "win32",
    });
    this.#child = child;
    this.#exited = new Promise((resolve) => {
      const end = (failure: WhorlError) => {
        this.#fail(failure);
        this.#killGroup();
        resolve();
      };
      child.on("error", (cause) => end(unavailable(program, cause)));
      child.on("exit", (status, signal) => {
        const how = signal ? `was killed by ${signal}` : `exited with status ${status}`;
        // `exited` lets `checkEnv` tell this from an exception.
        end(Object.assign(fromPython("ENV_FAILED", `The Python process (${program}) ${how}`), { exited: true }));
      });
    });
    // There are none when Node has run out of descriptors.
    this.#pipes = (child.stdio?.slice(3) ?? []) as Socket[];
    // A broken pipe is followed by the exit, which says more.
    for (const pipe of this.#pipes) pipe.on("error", () => {}).unref();
    this.#requests = this.#pipes[0] as Socket;
    this.#pipes[1]?.on("data", (chunk: Buffer) => this.#receive(chunk));
    child.unref();
  }

  get alive(): boolean {
    return this.#failure === undefined;
  }

  /** `dataBytes` is the most that the reply may hold, beside text. */
  request(kind: number, body: Uint8Array, dataBytes = 0): Promise<Buffer> {
    if (this.#failure) return Promise.reject(this.#failure);
    return new Promise((resolve, reject) => {
      this.#pending.push({ longestReply: dataBytes + textBytes, resolve, reject });
      this.#child.ref();
      this.#requests?.write(frame(kind, body));
    });
  }

  /** The script ends when its pipes close. It is killed if that takes longer than `graceMs`. */
  async end(graceMs: number): Promise<void> {
    this.#fail(new WhorlError("DISPOSED", "The Python process was closed"));
    const timer = setTimeout(() => this.#killGroup(), graceMs);
    this.#child.ref();
    await this.#exited;
    clearTimeout(timer);
  }

  #receive(chunk: Buffer): void {
    this.#reader.add(chunk);
    try {
      for (let reply = this.#nextReply(); reply; reply = this.#nextReply()) {
        const pending = this.#pending[0];
        if (!pending) throw new Error("Nothing was asked");
        if (reply.kind === done) pending.resolve(reply.body);
        else pending.reject(failureIn(reply.body));
        this.#pending.shift();
      }
      if (this.#pending.length === 0) this.#child.unref();
    } catch (cause) {
      this.#fail(new WhorlError("ENV_FAILED", `Python's reply is damaged: ${messageOf(cause)}`, { cause }));
      this.#killGroup();
    }
  }

  #nextReply() {
    return this.#reader.take(this.#pending[0]?.longestReply ?? 0);
  }

  #fail(failure: WhorlError): void {
    this.#failure ??= failure;
    for (const pending of this.#pending.splice(0)) pending.reject(this.#failure);
    for (const pipe of this.#pipes) pipe.destroy();
  }

  /** With it go any processes that its environments started. */
  #killGroup(): void {
    const { pid } = this.#child;
    if (pid === undefined) return;
    try {
      process.kill(-pid, "SIGKILL");
    } catch {
      // The group is empty, or this is Windows, which has none.
      this.#child.kill("SIGKILL");
    }
  }
}

/** It has no stack, which would repeat Python's traceback and then point at the code that reads the pipe. */
function fromPython(code: ErrorCode, message: string): WhorlError {
  return Object.assign(new WhorlError(code, message), { stack: "" });
}

function failureIn(body: Buffer): WhorlError {
  const { code, message } = object(parseJson(body.toString()), "A failure");
  return fromPython(failureCode(code, "code"), asText(message));
}

function unavailable(program: string, cause: Error): WhorlError {
  return new WhorlError(
    "PACKAGE_UNAVAILABLE",
    `Gymnasium environments need Python, and ${program} did not start (${cause.message}). Install Python 3.10 or later and run: pip install gymnasium\nOr name another Python in WHORL_PYTHON or the python option`,
    { cause },
  );
}

/** Room for the bounds of the largest spaces. */
const spacesBytes = 2 ** 27;
const closingMs = 5000;
const exitingMs = 2000;
const idleMs = 60_000;

export const asJson = (value: unknown) => Buffer.from(JSON.stringify(value));

/** What Python makes its copies from. */
interface Recipe {
  id: string;
  kwargs: object;
  images: string;
}

export interface GymSpaces extends Spaces {
  /** For each part of an observation, whether it is sent as bytes and not as float32. */
  readonly areBytes: readonly boolean[];
}

/**
 * Starts processes with copies of one environment in them. Python takes about a second to start, so one whose
 * copies are closed is kept a while for the next evaluation.
 */
export class PythonPool {
  readonly #program: string;
  readonly #recipe: Recipe;
  readonly #idle = new Map<PythonProcess, NodeJS.Timeout>();

  constructor(program: string, recipe: Recipe) {
    this.#program = program;
    this.#recipe = recipe;
  }

  /** A process that holds no copies. */
  acquire(): PythonProcess {
    for (const [python, timer] of this.#idle) {
      clearTimeout(timer);
      this.#idle.delete(python);
      if (python.alive) return python;
    }
    return new PythonProcess(this.#program);
  }

  async make(python: PythonProcess, count: number): Promise<GymSpaces> {
    const reply = await python.request(Request.make, asJson({ ...this.#recipe, count }), spacesBytes);
    try {
      const spaces = checkOptions(parseJson(reply.toString()), {
        observationSpace: spaceFromJson,
        actionSpace: spaceFromJson,
        areBytes: listOf(boolean, limits.spaceSize),
      });
      const parts = partsOf(spaces.observationSpace).length;
      if (spaces.areBytes.length !== parts) throw refuse("areBytes", `of length ${parts}`, spaces.areBytes);
      return spaces;
    } catch (cause) {
      throw new WhorlError("INVALID_ENV", `Its spaces cannot be used: ${messageOf(cause)}`, { cause });
    }
  }

  /** The spaces of one copy, made and closed for the purpose. */
  async inspect(signal: AbortSignal | undefined): Promise<GymSpaces> {
    const python = this.acquire();
    try {
      const spaces = await unlessAborted(this.make(python, 1), signal);
      await unlessAborted(this.release(python), signal);
      return spaces;
    } catch (error) {
      await python.end(signal?.aborted ? 0 : exitingMs);
      throw error;
    }
  }

  /** Closes the process's copies, once they have finished any step. One that is stuck is killed. */
  async release(python: PythonProcess): Promise<void> {
    if (!python.alive) return;
    try {
      const closing = python.request(Request.close, new Uint8Array());
      if (!(await Promise.race([closing, delay(closingMs, undefined, { ref: false })])))
        throw new WhorlError("ENV_FAILED", `Python did not answer in ${closingMs / 1000} s, and was killed`);
    } catch (error) {
      await python.end(0);
      throw error;
    }
    this.#idle.set(python, setTimeout(() => this.#close(python), idleMs).unref());
  }

  async closeIdle(): Promise<void> {
    await Promise.all([...this.#idle.keys()].map((python) => this.#close(python)));
  }

  #close(python: PythonProcess): Promise<void> {
    clearTimeout(this.#idle.get(python));
    this.#idle.delete(python);
    return python.end(exitingMs);
  }
}
