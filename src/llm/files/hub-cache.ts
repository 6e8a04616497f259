// One model's part of the Hugging Face cache: blobs/<etag>, snapshots/<commit>/<file> linking to them, refs/<branch>.
import { copyFile, link, mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { replaceAtomically, writeAtomically } from "../../storage/atomic-write.js";
import { isCommit } from "./hub-client.js";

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

  /** Tells Python that the commit has no such files, so that it need not ask. A read-only cache does without. */
  async markAbsent(commit: string, names: readonly string[]): Promise<void> {
    const folder = join(this.#folder, ".no_exist", commit);
    const mark = (name: string) => mkdir(folder, { recursive: true }).then(() => writeFile(join(folder, name), ""));
    await Promise.allSettled(names.map(mark));
  }
}
