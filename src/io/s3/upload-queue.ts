// Every file for S3 is first written to a folder on local disk (WHORL_OUTBOX), and stays until it is uploaded, whatever
// becomes of the process. Each is a pair: <id>.json, its entry, says where it goes, and <id>-<name> is the file.

import { createHash, randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join, resolve } from "node:path";
import { isObject } from "../../core/checks.js";
import { ioFailure, unlessFailing, WhorlError } from "../../core/errors.js";
import { tryParseJson } from "../../core/json.js";
import { stateFolder, writeAtomically } from "../disk.js";
import { type LockOptions, lockFile, type Release } from "../lock.js";
import { connect } from "./client.js";

export interface Scoring {
  score?: number | undefined;
  /** It replaces only an object with a lower score. */
  mustBeat?: boolean | undefined;
}

/** On what conditions a file takes the place of the object at its URL. */
export interface ReplacePolicy extends Scoring {
  /** Names the trainer that saved it. */
  writer?: string | undefined;
  /** The checksums of other writers' checkpoints that it may replace. Any other object is kept. Default: it replaces any. */
  replaces?: string[] | undefined;
}

interface QueueEntry extends ReplacePolicy {
  server: string;
  url: string;
}

const version = 1;

export const encodeQueueEntry = (entry: QueueEntry) => `${JSON.stringify({ version, ...entry })}\n`;

const isTexts = (value: unknown): value is string[] =>
  Array.isArray(value) && value.every((each) => typeof each === "string");

/** Undefined for an entry that is damaged, or of another version. */
export function decodeQueueEntry(json: string): QueueEntry | undefined {
  const entry = tryParseJson(json);
  if (!isObject(entry) || entry.version !== version) return undefined;
  const { server, url, mustBeat, writer, replaces } = entry;
  const score = entry.score ?? undefined; // one that was not finite is written as null, and its file must still go
  if (typeof server !== "string" || typeof url !== "string") return undefined;
  if (score !== undefined && (typeof score !== "number" || !Number.isFinite(score))) return undefined;
  if (mustBeat !== undefined && typeof mustBeat !== "boolean") return undefined;
  if (writer !== undefined && typeof writer !== "string") return undefined;
  if (replaces !== undefined && !isTexts(replaces)) return undefined;
  return { server, url, score, mustBeat, writer, replaces };
}

export interface QueuedFile extends ReplacePolicy {
  id: string;
  url: string;
  /** When it was saved, in milliseconds. Later than that of any other for its URL. */
  saved: number;
  path: string;
}

/** A write that has not finished by then was killed. */
const abandonedMs = 24 * 3_600_000;

/** Whether a file makes an earlier one needless. What another run saved does not go unless it is replaced on purpose. */
function supersedes(later: QueuedFile, { url, saved, writer }: QueuedFile): boolean {
  return later.url === url && later.saved > saved && (!later.replaces || later.writer === writer);
}

let lastSaved = 0;
const beingUploaded = new Set<string>();

/** The files that wait for one server. The same URL at another server is another place. */
export class UploadQueue {
  readonly folder: string;
  readonly #server: string;

  private constructor(folder: string, server: string) {
    this.folder = folder;
    this.#server = server;
  }

  static async open(): Promise<UploadQueue> {
    const folder = process.env.WHORL_OUTBOX || join(stateFolder(), "outbox");
    return new UploadQueue(resolve(folder), (await connect()).server);
  }

  async create(): Promise<void> {
    await mkdir(this.folder, { recursive: true, mode: 0o700 }).catch((cause) => {
      throw ioFailure("create", `${this.folder}, where files wait for S3 (WHORL_OUTBOX moves it)`, cause);
    });
  }

  /** Holds a URL against other users of this queue. It asks nothing of the server, which may be out of reach. */
  async lock(url: string, options: LockOptions): Promise<Release> {
    await this.create();
    const path = join(this.folder, createHash("sha256").update(`${this.#server} ${url}`).digest("hex").slice(0, 16));
    return lockFile(path, options).catch((error: WhorlError) => {
      throw new WhorlError(
        error.code,
        error.message.replace(path, () => url),
        { cause: error },
      );
    });
  }

  async add(url: string, bytes: Uint8Array, policy: ReplacePolicy = {}): Promise<QueuedFile> {
    lastSaved = Math.max(Date.now(), lastSaved + 1, (this.newest(url)?.saved ?? 0) + 1);
    const id = `${lastSaved}-${randomBytes(4).toString("hex")}`;
    const file = this.#queuedFile(id, url, policy);
    await this.create();
    try {
      const entry = encodeQueueEntry({ server: this.#server, url, ...policy });
      await writeAtomically(join(this.folder, `${id}.json`), Buffer.from(entry));
      await writeAtomically(file.path, bytes);
    } catch (error) {
      this.remove(file);
      throw error;
    }
    return file;
  }

  /** Those whose URL begins with `prefix`, oldest first. */
  list(prefix: string): QueuedFile[] {
    const names = existsSync(this.folder) ? readdirSync(this.folder) : [];
    const files = names.flatMap((name) => this.#read(name) ?? []);
    for (const { id, saved, path } of files) {
      if (Date.now() - saved < abandonedMs || existsSync(path)) continue;
      for (const name of names.filter((each) => each.startsWith(id))) rmSync(join(this.folder, name), { force: true });
    }
    return files
      .filter(({ url, path }) => url.startsWith(prefix) && existsSync(path))
      .sort((a, b) => a.saved - b.saved);
  }

  newest(url: string): QueuedFile | undefined {
    return this.list(url).findLast((file) => file.url === url);
  }

  /** What is to be uploaded to a URL, oldest first. */
  due(url: string): QueuedFile[] {
    const files = this.list(url).filter((file) => file.url === url);
    return files.filter((file) => !files.some((other) => supersedes(other, file)));
  }

  /** So that an outage takes the room of one checkpoint for each run and URL, however long it lasts. */
  removeOlder(file: QueuedFile): void {
    for (const other of this.list(file.url)) if (supersedes(file, other)) this.removeIfIdle(other);
  }

  removeIfIdle(file: QueuedFile): void {
    if (!beingUploaded.has(file.id)) this.remove(file);
  }

  remove({ id, path }: QueuedFile): void {
    rmSync(path, { force: true });
    rmSync(join(this.folder, `${id}.json`), { force: true });
  }

  /** Keeps a file from `removeIfIdle`, or saves that come faster than uploads would let none through. */
  async whileUploading<T>({ id }: QueuedFile, work: () => Promise<T>): Promise<T> {
    beingUploaded.add(id);
    return work().finally(() => beingUploaded.delete(id));
  }

  #queuedFile(id: string, url: string, policy: ReplacePolicy): QueuedFile {
    const name = url.slice(url.lastIndexOf("/") + 1).replace(/[^\w.-]/g, "_");
    return {
      ...policy,
      id,
      url,
      saved: Number.parseInt(id, 10),
      path: join(this.folder, `${id}-${name.slice(-100)}`),
    };
  }

  /** Passes over an entry that another process has just removed, and any that it does not understand. */
  #read(name: string): QueuedFile | undefined {
    const id = /^(\d+-[0-9a-f]{8})\.json$/.exec(name)?.[1];
    if (id === undefined) return undefined;
    const entry = decodeQueueEntry(unlessFailing(() => readFileSync(join(this.folder, name), "utf8")) ?? "");
    return entry?.server === this.#server ? this.#queuedFile(id, entry.url, entry) : undefined;
  }
}
