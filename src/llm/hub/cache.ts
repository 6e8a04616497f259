// One model's part of the Hugging Face cache: blobs/<etag>, snapshots/<commit>/<file> linking to them, refs/<branch>,
// and what is known of the files that were not downloaded: .no_exist/<commit>/<file>, trees/<commit>.json.

import { createHash, type Hash, randomBytes } from "node:crypto";
import {
  copyFile,
  type FileHandle,
  link,
  mkdir,
  open,
  readdir,
  readFile,
  rm,
  stat,
  symlink,
  writeFile,
} from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { isObject } from "../../core/checks.js";
import { ioFailure } from "../../core/errors.js";
import { dig, tryParseJson } from "../../core/json.js";
import { rename, replaceAtomically, writeAtomically } from "../../io/disk.js";
import { exists, invalid } from "../files/folder.js";
import { type HubClient, isCommit, type RemoteFile } from "./client.js";

export class CachedRepository {
  readonly #folder: string;

  constructor(cache: string, id: string) {
    this.#folder = join(cache, `models--${id.replace("/", "--")}`);
  }

  blob(etag: string): string {
    return join(this.#folder, "blobs", etag);
  }

  snapshot(commit: string): string {
    return join(this.#folder, "snapshots", commit);
  }

  async commitOf(revision: string): Promise<string | undefined> {
    if (isCommit(revision)) return revision;
    const commit = (await readFile(join(this.#folder, "refs", revision), "utf8").catch(() => "")).trim();
    return isCommit(commit) ? commit : undefined;
  }

  async setCommit(revision: string, commit: string): Promise<void> {
    if (isCommit(revision) || (await this.commitOf(revision)) === commit) return;
    await writeAtomically(join(this.#folder, "refs", revision), Buffer.from(commit));
  }

  async addToSnapshot(commit: string, name: string, etag: string): Promise<void> {
    const [blob, path] = [this.blob(etag), join(this.snapshot(commit), name)];
    // Windows allows symbolic links only in developer mode, and some file systems have no links at all.
    await replaceAtomically(path, (temporary) =>
      symlink(relative(dirname(path), blob), temporary)
        .catch(() => link(blob, temporary))
        .catch(() => copyFile(blob, temporary)),
    );
  }

  /** Notes that the commit has no such files, so that nobody need ask again. A read-only cache does without. */
  async markAbsent(commit: string, names: readonly string[]): Promise<void> {
    const mark = (path: string) => mkdir(dirname(path), { recursive: true }).then(() => writeFile(path, ""));
    await Promise.allSettled(names.map((name) => mark(join(this.#folder, ".no_exist", commit, name))));
  }

  /** Whether the hub is known to have no such file. That the snapshot lacks it may only mean that nobody asked for it. */
  async isAbsent(commit: string, name: string): Promise<boolean> {
    if (await exists(join(this.#folder, ".no_exist", commit, name))) return true;
    const tree = tryParseJson(await readFile(join(this.#folder, "trees", `${commit}.json`), "utf8").catch(() => ""));
    const files = dig(tree, "files");
    if (dig(tree, "format_version") === 1 && isObject(files)) return !Object.hasOwn(files, name);
    // The huggingface_hub of transformers 4 notes nothing when it downloads a whole repository, but only then does
    // it fetch this file, which every repository has.
    return exists(join(this.snapshot(commit), ".gitattributes"));
  }
}

export interface DownloadProgress {
  /** Its name in the hub's repository. */
  file: string;
  /** Of this file, so far. */
  loadedBytes: number;
  /** Of this file. */
  totalBytes: number;
}

export interface DownloadOptions {
  signal?: AbortSignal;
  onProgress?: (progress: DownloadProgress) => void;
}

const partialSuffix = ".whorl.incomplete";
const abandonedAfterMs = 3_600_000;

/** Mirrors may use etags of another kind, which leaves only the size to check. */
function hashFor({ etag, bytes }: RemoteFile): Hash | undefined {
  if (/^[0-9a-f]{64}$/.test(etag)) return createHash("sha256");
  return /^[0-9a-f]{40}$/.test(etag) ? createHash("sha1").update(`blob ${bytes}\0`) : undefined;
}

/** Removes what killed processes left behind. */
async function sweepAbandoned(folder: string): Promise<void> {
  const partials = (await readdir(folder)).filter((name) => name.endsWith(partialSuffix));
  await Promise.allSettled(
    partials.map(async (name) => {
      if (Date.now() - (await stat(join(folder, name))).mtimeMs > abandonedAfterMs) await rm(join(folder, name));
    }),
  );
}

/** The file gets its real name only once it is whole and verified. */
export async function downloadBlob(
  client: HubClient,
  file: RemoteFile,
  path: string,
  { onProgress }: DownloadOptions,
): Promise<void> {
  // A name of its own, since Node cannot take the file locks with which Python's downloads keep apart.
  const partial = `${path}.${randomBytes(4).toString("hex")}${partialSuffix}`;
  const failed = (cause: unknown): never => {
    throw ioFailure("write", path, cause);
  };
  let output: FileHandle | undefined;
  try {
    await mkdir(dirname(path), { recursive: true }).catch(failed);
    await sweepAbandoned(dirname(path)).catch(failed);
    output = await open(partial, "wx").catch(failed);
    const hash = hashFor(file);
    let loadedBytes = 0;
    onProgress?.({ file: file.name, loadedBytes, totalBytes: file.bytes });
    for await (const chunk of client.read(file)) {
      hash?.update(chunk);
      await output.writeFile(chunk).catch(failed);
      loadedBytes += chunk.length;
      onProgress?.({ file: file.name, loadedBytes, totalBytes: file.bytes });
    }
    if (hash && hash.digest("hex") !== file.etag)
      throw invalid(file.url, "the download does not match its checksum, and was discarded");
    await output.sync().catch(failed);
    await output.close().catch(failed);
    await rename(partial, path).catch(failed);
  } finally {
    await output?.close();
    await Promise.allSettled([rm(partial, { force: true })]);
  }
}
