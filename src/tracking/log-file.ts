import { appendFileSync } from "node:fs";
import { appendFile } from "node:fs/promises";
import { ioFailure } from "../errors.js";

export interface LogFormat<Entry> {
  /** Makes a file ready to be appended to, and returns its path. A write that fails is followed by another call. */
  prepare(): Promise<string>;
  encode(entries: readonly Entry[]): string | Uint8Array;
}

const batchMs = 500;
const slowestRetryMs = 60_000;
const largestBatch = 2000;

/** What `process.exit` and an uncaught error would otherwise lose. */
const lastWrites = new Set<() => void>();
let watchingExit = false;

function writeAtExit(write: () => void): void {
  if (!watchingExit) {
    process.once("exit", () => {
      for (const each of lastWrites) each();
    });
  }
  watchingExit = true;
  lastWrites.add(write);
}

/**
 * Appends entries to a file in batches, off the event loop. They are encoded a batch at a time as well, which is
 * several times as fast as between updates, when the caches are cold. No file is held open, so none needs closing.
 */
export class LogFile<Entry> {
  readonly #place: string;
  readonly #format: LogFormat<Entry>;
  #path: string | undefined;
  #entries: Entry[] = [];
  #delayMs = batchMs;
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> | undefined;
  #failure: Error | undefined;

  /** Errors call the file `place`. */
  constructor(place: string, format: LogFormat<Entry>) {
    this.#place = place;
    this.#format = format;
  }

  /** Returns a promise only when the disk has fallen behind. Throws if an earlier batch has been lost. */
  add(entry: Entry): Promise<void> | undefined {
    this.#entries.push(entry);
    if (this.#entries.length >= largestBatch) return this.flush();
    if (!this.#timer) {
      this.#timer = setTimeout(() => void this.#writeAll(), this.#delayMs).unref();
      writeAtExit(this.#writeNow);
    }
    this.#reportFailure();
    return undefined;
  }

  /** Writes what is waiting, and these entries. */
  async flush(...entries: Entry[]): Promise<void> {
    this.#entries.push(...entries);
    await this.#writeAll();
    this.#reportFailure();
  }

  #reportFailure(): void {
    const failure = this.#failure;
    this.#failure = undefined;
    if (failure) throw failure;
  }

  async #writeAll(): Promise<void> {
    while (this.#writing) await this.#writing;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    lastWrites.delete(this.#writeNow);
    if (this.#entries.length === 0) return;
    this.#writing = this.#write(this.#entries.splice(0));
    await this.#writing;
    this.#writing = undefined;
  }

  async #write(entries: Entry[]): Promise<void> {
    try {
      this.#path ??= await this.#format.prepare();
      await appendFile(this.#path, this.#format.encode(entries));
      this.#delayMs = batchMs;
    } catch (cause) {
      this.#path = undefined;
      this.#delayMs = Math.min(2 * this.#delayMs, slowestRetryMs);
      this.#failure = ioFailure("write", this.#place, cause);
    }
  }

  readonly #writeNow = (): void => {
    // Beside a write that is under way, this one could land first or in its middle.
    if (this.#writing || this.#path === undefined) return;
    try {
      appendFileSync(this.#path, this.#format.encode(this.#entries));
    } catch {
      // The process is ending, and has nobody left to tell.
    }
  };
}
