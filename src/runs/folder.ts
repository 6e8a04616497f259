// A run's folder, on disk or in a bucket, which one process keeps locked from the run's opening to its end.
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { mkdir, readFile, rm, rmdir } from "node:fs/promises";
import { dirname, join, parse, relative, resolve, sep } from "node:path";
import { ioFailure, messageOf } from "../core/errors.js";
import { isGym, isRemote } from "../envs/open.js";
import { rename, writeAtomically } from "../io/disk.js";
import { checkLocation, isS3, joinLocation, namesFolder } from "../io/locations.js";
import { lockFolder, type Release } from "../io/lock.js";
import { BackgroundUploader, describeWaiting } from "../io/s3/background-uploader.js";
import { isOutage } from "../io/s3/errors.js";
import { listObjects, requireWritable } from "../io/s3/objects.js";
import { isStored, listLocation, readWhole, removeLocation, writeLocation } from "../io/storage.js";

export const runFiles = { checkpoint: "checkpoint.safetensors", best: "best.safetensors", record: "run.json" };

/** Whoever opens a folder. */
export interface Caller {
  /** What others are told is using it, such as "whorl train". */
  holder: string;
  tell(message: string): void;
  warn(message: string): void;
}

const runsFolder = "runs";

/** What a run's folder is named after. A URL is no file name, nor is "gym:ALE/Pong-v5". */
export function runName(source: string): string {
  return isRemote(source) || isGym(source) ? source.replace(/\W+/g, "-").slice(0, 100) : source;
}

/** Where a run's logs go: its own folder, or for a run in a bucket one under runs/ that is always the same. */
export function localFolderOf(folder: string): string {
  if (!isS3(folder)) return folder;
  const url = folder.replace(/\/$/, "");
  const label = url.slice(url.lastIndexOf("/") + 1).replace(/[^\w.-]+/g, "-");
  return join(runsFolder, `${label.slice(0, 60)}-s3-${createHash("sha256").update(url).digest("hex").slice(0, 8)}`);
}

/** The checkpoint that a command's argument names: itself, or the one in a run's folder. */
export async function checkpointAt(place: string, name = "<checkpoint>"): Promise<string> {
  const inFolder = joinLocation(checkLocation(place, name), runFiles.checkpoint);
  if (!isS3(place)) return existsSync(place) && statSync(place).isDirectory() ? inFolder : place;
  if (namesFolder(place)) return inFolder;
  return place.endsWith(".safetensors") || !(await isStored(inFolder)) ? place : inFolder;
}

/** The folders runs/<name>-<number>, the latest first. */
export function foldersNamed(name: string): { folder: string; number: number }[] {
  return (existsSync(runsFolder) ? readdirSync(runsFolder) : [])
    .filter((entry) => entry.startsWith(`${name}-`) && /^\d+$/.test(entry.slice(name.length + 1)))
    .map((entry) => ({ folder: join(runsFolder, entry), number: Number(entry.slice(name.length + 1)) }))
    .sort((a, b) => b.number - a.number);
}

/** Names the module that a folder under runs/ was made for, since many modules share a base name. */
const sourceFile = "source.txt";

export function sourceOf(folder: string): string | undefined {
  const path = join(folder, sourceFile);
  return existsSync(path) ? readFileSync(path, "utf8").slice(0, -1) : undefined;
}

/** The latest folder under runs/ that was made for `source` and has a checkpoint. */
export function latestRunOf(source: string): string | undefined {
  return foldersNamed(parse(source).name)
    .map(({ folder }) => folder)
    .find((folder) => sourceOf(folder) === relative(".", source) && existsSync(join(folder, runFiles.checkpoint)));
}

/** Makes the next runs/<name>-<number>. */
export function nextFolder(source: string): string {
  const { name } = parse(source);
  try {
    mkdirSync(runsFolder, { recursive: true });
    for (let number = (foldersNamed(name)[0]?.number ?? 0) + 1; ; number++) {
      const folder = join(runsFolder, `${name}-${number}`);
      // Undefined when a run that started at the same moment got there first.
      if (mkdirSync(folder, { recursive: true }) === undefined) continue;
      writeFileSync(join(folder, sourceFile), `${relative(".", source)}\n`);
      return folder;
    }
  } catch (cause) {
    throw ioFailure("create", runsFolder, cause);
  }
}

/** At its release, the folders that this made are removed if they are still empty. */
async function lockOnDisk(folder: string, { holder, tell }: Caller): Promise<Release> {
  const made: string[] = [];
  for (let path = resolve(folder); !existsSync(path) && path !== dirname(path); path = dirname(path)) made.push(path);
  const release = await lockFolder(folder, { holder, onWait: tell });
  return async () => {
    await release();
    for (const path of made) await Promise.allSettled([rmdir(path)]);
  };
}

/** Those of `names` that are at a place. One that ends in "/" is a folder's, and one that ends in "-" begins several. */
async function namesAt(place: string, names: readonly string[]): Promise<string[]> {
  const entries = isS3(place) ? [] : readdirSync(place);
  const isThere = async (name: string) => {
    if (!isS3(place))
      return name.endsWith("-") ? entries.some((entry) => entry.startsWith(name)) : existsSync(resolve(place, name));
    const url = joinLocation(place, name);
    return /[-/]$/.test(name) ? (await listObjects(url, { most: 1 })).length > 0 : isStored(url);
  };
  const found = await Promise.all(names.map(isThere));
  return names.filter((_, index) => found[index]);
}

/** Products are made in `local`. If the run is in a bucket, they are then sent there. */
export class RunFolder implements AsyncDisposable {
  readonly place: string;
  readonly local: string;
  readonly #caller: Caller;
  readonly #releases: Release[] = [];
  #uploader: Promise<BackgroundUploader> | undefined;

  private constructor(place: string, caller: Caller) {
    this.place = place;
    this.local = localFolderOf(place);
    this.#caller = caller;
  }

  /** Refuses a folder that another process holds, and a bucket that cannot be written. */
  static async lock(place: string, caller: Caller): Promise<RunFolder> {
    const folder = new RunFolder(checkLocation(place, "--out"), caller);
    try {
      if (isS3(place)) await folder.#lockBucket();
      folder.#releases.unshift(await lockOnDisk(folder.local, caller));
      return folder;
    } catch (error) {
      await folder[Symbol.asyncDispose]();
      throw error;
    }
  }

  at(name: string): string {
    return joinLocation(this.place, name);
  }

  /** Those of `names` that it holds. See `namesAt`. */
  existing(names: readonly string[]): Promise<string[]> {
    return namesAt(this.place, names);
  }

  /** Brings a file of an earlier run to the local folder. In an outage, the one already there will do. */
  async download(name: string): Promise<void> {
    if (!isS3(this.place)) return;
    const [url, path] = [this.at(name), join(this.local, name)];
    try {
      await ((await isStored(url)) ? writeAtomically(path, await readWhole(url)) : rm(path, { force: true }));
    } catch (error) {
      if (!isOutage(error) || !existsSync(path)) throw error;
    }
  }

  /** Starts to upload those of these files and folders that exist. */
  async upload(...names: string[]): Promise<void> {
    if (!isS3(this.place)) return;
    const uploader = await this.#openUploader();
    for (const path of names.map((name) => join(this.local, name)).filter(existsSync)) {
      for (const file of statSync(path).isDirectory() ? await listLocation(path) : [path])
        await uploader.enqueue(
          joinLocation(this.place, ...relative(this.local, file).split(sep)),
          await readFile(file),
        );
    }
  }

  /** Moves some files and copies others into a new earlier-<number>, which it returns unless none of them was there. */
  async moveToBackup(moved: readonly string[], copied: readonly string[] = []): Promise<string | undefined> {
    let backup: string | undefined;
    for (const place of new Set([this.local, this.place])) {
      const names = await namesAt(place, [...copied, ...moved]);
      if (names.length === 0) continue;
      let number = 1;
      while ((await namesAt(place, [`earlier-${number}/`])).length > 0) number++;
      backup = joinLocation(place, `earlier-${number}`);
      for (const name of names) {
        const [from, to] = [joinLocation(place, name), joinLocation(backup, name)];
        if (!isS3(place) && moved.includes(name)) {
          await mkdir(backup, { recursive: true })
            .then(() => rename(resolve(from), resolve(to)))
            .catch((cause) => Promise.reject(ioFailure("move", from, cause)));
          continue;
        }
        for (const file of name.endsWith("/") ? await listLocation(from) : [from]) {
          await writeLocation(to + file.slice(from.length), await readWhole(file));
          if (moved.includes(name)) await removeLocation(file);
        }
      }
    }
    return backup;
  }

  /** Waits for the uploads, and returns the files that are not in the bucket. */
  async finish(): Promise<{ url: string; path: string }[]> {
    if (!isS3(this.place)) return [];
    const uploader = await this.#openUploader();
    // If the checkpoint is waiting, the listeners have given the outage its time already.
    await uploader.finish(uploader.queue.newest(this.at(runFiles.checkpoint)) === undefined);
    const waiting = uploader.queue.list(this.at(""));
    if (waiting.length > 0) this.#caller.warn(describeWaiting(waiting));
    return waiting.map(({ url, path }) => ({ url, path }));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const release of this.#releases.splice(0)) await release();
  }

  async #lockBucket(): Promise<void> {
    const { holder, tell, warn } = this.#caller;
    const checkpoint = this.at(runFiles.checkpoint);
    try {
      await requireWritable(checkpoint);
      this.#releases.push(await lockFolder(this.place, { holder, onWait: tell }));
    } catch (error) {
      if (!isOutage(error)) throw error;
      // This throws in its turn, unless the bucket can be read or the checkpoint is waiting on this machine.
      await isStored(checkpoint);
      warn(`${messageOf(error)}. Nothing keeps another machine from using ${this.place} at the same time`);
    }
  }

  #openUploader(): Promise<BackgroundUploader> {
    // The listeners tell of an outage, and `finish` of what it has left.
    this.#uploader ??= BackgroundUploader.open(() => {});
    return this.#uploader;
  }
}
