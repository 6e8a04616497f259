// Files on local disk: writing them atomically, moving another run's out of the way, and finishing them at exit.

import { randomBytes } from "node:crypto";
import { existsSync, statSync } from "node:fs";
import { type FileHandle, mkdir, open, rename as renameOnce, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, extname, join } from "node:path";
import { isObject } from "../core/checks.js";
import { ioFailure } from "../core/errors.js";
import { retry } from "../core/retry.js";

/** Where whorl keeps what belongs to the user, and to no one project. */
export const stateFolder = () => join(process.env.XDG_STATE_HOME || join(homedir(), ".local", "state"), "whorl");

export const isFile = (path: string) => existsSync(path) && statSync(path).isFile();

/** Whether an error says that there is no such file or folder. */
export const isMissing = (error: unknown) => isObject(error) && (error.code === "ENOENT" || error.code === "ENOTDIR");

/** Fills `bytes` from `offset` on, and returns the part that was filled, which is less only if the file ends. */
export async function readInto(file: FileHandle, bytes: Uint8Array, offset: number): Promise<Buffer> {
  let filled = 0;
  while (filled < bytes.length) {
    const { bytesRead } = await file.read(bytes, filled, Math.min(bytes.length - filled, 2 ** 30), offset + filled);
    if (bytesRead === 0) break;
    filled += bytesRead;
  }
  return Buffer.from(bytes.buffer, bytes.byteOffset, filled);
}

const isInUse = (error: unknown) =>
  process.platform === "win32" && ["EPERM", "EACCES", "EBUSY"].includes((error as NodeJS.ErrnoException).code ?? "");

/** Windows refuses while a reader, such as a virus scanner, has either path open, so there it waits up to 5 s. */
export function rename(from: string, to: string): Promise<void> {
  return retry(() => renameOnce(from, to), { firstMs: 10, longestMs: 2560, retries: 9, isTransient: isInUse });
}

type Contents = Uint8Array | AsyncIterable<Uint8Array>;

async function withFile(path: string, flags: string, contents?: Contents): Promise<void> {
  const file = await open(path, flags);
  try {
    if (contents) await writeFile(file, contents);
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Has `make` create a file or a link under a temporary name, which then replaces `path`. */
export async function replaceAtomically(path: string, make: (temporary: string) => Promise<void>): Promise<void> {
  const temporary = `${path}.${randomBytes(4).toString("hex")}.tmp`;
  try {
    await mkdir(dirname(path), { recursive: true });
    await make(temporary);
    await rename(temporary, path);
  } catch (cause) {
    await Promise.allSettled([rm(temporary, { force: true })]);
    throw ioFailure("write", path, cause);
  }
}

/** Whatever interrupts this, the path holds either all of its old contents or all of the new. */
export async function writeAtomically(path: string, contents: Contents): Promise<void> {
  await replaceAtomically(path, (temporary) => withFile(temporary, "wx", contents));
  // Makes the rename itself last. Windows and some file systems cannot sync a folder.
  await Promise.allSettled([withFile(dirname(path), "r")]);
}

export function withSuffix(location: string, suffix: string): string {
  const extension = extname(location);
  return `${location.slice(0, location.length - extension.length)}.${suffix}${extension}`;
}

/** Offers `take` run.old-1.safetensors, run.old-2.safetensors and so on, and returns the first name that it takes. */
export async function firstFreeBackupName(location: string, take: (name: string) => Promise<boolean>): Promise<string> {
  for (let number = 1; ; number++) {
    const name = withSuffix(location, `old-${number}`);
    if (await take(name)) return name;
  }
}

/** Gives a file the first free backup name beside it, and returns that. */
export function moveToBackup(path: string): Promise<string> {
  return firstFreeBackupName(path, async (name) => {
    try {
      // A rename would replace a file, so the name is reserved first.
      await (await open(name, "wx")).close();
      await rename(path, name).catch((error) => rm(name).then(() => Promise.reject(error)));
      return true;
    } catch (cause) {
      if ((cause as NodeJS.ErrnoException).code === "EEXIST") return false;
      throw ioFailure("move aside", path, cause);
    }
  });
}

export function describeMove(from: string, to: string): string {
  return `What was in ${from} is not this run's, so it is kept as ${to}`;
}

const exitTasks = new Set<() => void>();

function runExitTasks(): void {
  for (const task of exitTasks) {
    try {
      task();
    } catch {
      // The process is ending, and has nobody left to tell.
    }
  }
}

/** For a last write or removal that `process.exit` or an uncaught error would otherwise skip. Returns what cancels it. */
export function atExit(task: () => void): () => void {
  if (exitTasks.size === 0) process.on("exit", runExitTasks);
  exitTasks.add(task);
  return () => {
    if (exitTasks.delete(task) && exitTasks.size === 0) process.off("exit", runExitTasks);
  };
}
