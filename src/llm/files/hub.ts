// Turns a folder or a hub id into a folder on this machine, downloading what the cache lacks.
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { throwIfAborted } from "../../abort.js";
import { filePath, satisfying } from "../../checks.js";
import { describe, WhorlError } from "../../errors.js";
import { readModelConfig } from "./config.js";
import { adapterConfigFile, adapterWeightsFile, descriptionFiles, indexFile, weightsFile } from "./file-names.js";
import { exists, invalid, unsupported } from "./folder.js";
import { CachedRepository } from "./hub-cache.js";
import { HubClient, isCommit } from "./hub-client.js";
import { type DownloadOptions, downloadBlob } from "./hub-download.js";
import { readHubSettings } from "./hub-settings.js";
import { noWeights, readShardNames } from "./weights.js";

export type { DownloadProgress } from "./hub-download.js";

export interface HubOptions extends DownloadOptions {
  /** A branch, a tag or a commit. */
  revision?: string;
}

const isHubId = (text: string) => /^(\w[\w.-]{0,95}\/)?\w[\w.-]{0,95}$/.test(text) && !/--|\.\./.test(text);

/** A revision becomes a path in the cache. */
export const revisionName = satisfying<string>(
  "the name of a branch, a tag or a commit",
  (value) => typeof value === "string" && value.split("/").every((part) => /^[^\s\0\\:.][^\s\0\\:]*$/.test(part)),
);

const holdsWeights = (files: readonly string[]) => files.includes(weightsFile) || files.includes(indexFile);
const isAdapter = (files: readonly string[]) => files.includes(adapterConfigFile) && !holdsWeights(files);

/** Python leaves snapshots with only the files it was asked for, and so does an interrupted download. */
async function isComplete(snapshot: string): Promise<boolean> {
  const files = await readdir(snapshot).catch((): string[] => []);
  const haveAll = async (names: string[]) =>
    (await Promise.all(names.map((name) => exists(join(snapshot, name))))).every(Boolean);
  if (isAdapter(files)) return haveAll([adapterConfigFile, adapterWeightsFile]);
  const sharded = !files.includes(weightsFile) && (await haveAll([indexFile]));
  return haveAll(["config.json", "tokenizer.json", ...(sharded ? await readShardNames(snapshot) : [weightsFile])]);
}

async function hasTokenizer(snapshot: string): Promise<boolean> {
  return (await exists(join(snapshot, "config.json"))) && exists(join(snapshot, "tokenizer.json"));
}

/** A commit that is being downloaded. */
interface Download {
  id: string;
  /** What the hub has. */
  files: string[];
  snapshot: string;
  obtain(...names: string[]): Promise<void>;
  /** Notes which of these the hub lacks. */
  markAbsent(names: string[]): Promise<void>;
}

/** The part of a repository that a caller needs. */
interface Part {
  isIn(snapshot: string): Promise<boolean>;
  download(download: Download): Promise<void>;
}

const settingsAmong = (files: string[]) =>
  descriptionFiles.filter((name) => name !== "tokenizer.json" && files.includes(name));

const wholeModel: Part = {
  isIn: isComplete,
  async download({ id, files, snapshot, obtain, markAbsent }) {
    if (isAdapter(files)) return obtain(adapterConfigFile, adapterWeightsFile);
    if (!holdsWeights(files)) throw noWeights(id, files);
    // The weights come last: a model that we refuse costs little, and a snapshot that has them lacks nothing.
    await obtain("config.json", ...settingsAmong(files));
    await readModelConfig(snapshot);
    if (!files.includes("tokenizer.json")) throw unsupported(id, "it has no tokenizer.json");
    const sharded = !files.includes(weightsFile);
    await obtain("tokenizer.json", sharded ? indexFile : weightsFile);
    if (sharded) await obtain(...(await readShardNames(snapshot)));
    await markAbsent([...descriptionFiles, weightsFile]);
  },
};

const tokenizerAlone: Part = {
  isIn: hasTokenizer,
  async download({ files, obtain, markAbsent }) {
    await obtain("config.json", ...settingsAmong(files), "tokenizer.json");
    await markAbsent(descriptionFiles);
  },
};

async function findCached(part: Part, cache: CachedRepository, revision: string): Promise<string | undefined> {
  const commit = await cache.commitOf(revision);
  return commit && (await part.isIn(cache.snapshot(commit))) ? cache.snapshot(commit) : undefined;
}

async function download(
  part: Part,
  id: string,
  revision: string,
  client: HubClient,
  cache: CachedRepository,
  options: DownloadOptions,
): Promise<string> {
  const { commit, files } = await client.listFiles(revision);
  const snapshot = cache.snapshot(commit);
  const obtain = async (...names: string[]) => {
    for (const name of names) {
      if (await exists(join(snapshot, name))) continue;
      if (!files.includes(name)) throw invalid(id, `it has no ${name}`);
      const file = await client.describeFile(commit, name);
      const blob = cache.blob(file.etag);
      if ((await stat(blob).catch(() => undefined))?.size !== file.bytes)
        await downloadBlob(client, file, blob, options);
      await cache.addToSnapshot(commit, name, file.etag);
    }
  };
  const markAbsent = (names: string[]) =>
    cache.markAbsent(
      commit,
      names.filter((name) => !files.includes(name)),
    );

  await part.download({ id, files, snapshot, obtain, markAbsent });
  // Only now, so that the revision cached before stays usable if this one fails half-way, or comes without weights.
  if (part === wholeModel || !(await findCached(wholeModel, cache, revision))) await cache.setCommit(revision, commit);
  return snapshot;
}

async function findFolder(part: Part, folderOrId: string, options: HubOptions): Promise<string> {
  const id = filePath(folderOrId, "the model");
  const revision = revisionName(options.revision ?? "main", "revision");
  throwIfAborted(options.signal);
  const local = await stat(id).catch(() => undefined);
  if (local?.isDirectory()) return id;
  if (local) throw new WhorlError("INVALID_ARGUMENT", `${id} is a file; give the folder that holds the model`);
  if (!isHubId(id))
    throw new WhorlError("INVALID_ARGUMENT", `${describe(id)} is neither a folder nor a hub id such as "owner/model"`);

  const settings = await readHubSettings();
  const cache = new CachedRepository(settings.cache, id);
  const cached = await findCached(part, cache, revision);
  if (cached && (settings.offline || isCommit(revision))) return cached;
  if (settings.offline) {
    const message = `${describe(id)} is not a folder, the cache at ${settings.cache} has no complete copy of its revision ${describe(revision)}, and HF_HUB_OFFLINE forbids a download`;
    throw new WhorlError("IO_FAILED", message);
  }
  try {
    return await download(part, id, revision, new HubClient(settings, id, options.signal), cache, options);
  } catch (error) {
    // Like Python, use the copy at hand whenever the hub cannot or will not answer.
    const unavailable = error instanceof WhorlError && ["IO_FAILED", "INVALID_ARGUMENT"].includes(error.code);
    if (cached && unavailable) return cached;
    throw error;
  }
}

/** The hub may also hold a PEFT adapter under the id, in which case the folder is the adapter's. */
export function findModelFolder(folderOrId: string, options: HubOptions = {}): Promise<string> {
  return findFolder(wholeModel, folderOrId, options);
}

/** A folder with the tokenizer and config.json of a model of any architecture. No weights are downloaded. */
export function findTokenizerFolder(folderOrId: string, options: HubOptions = {}): Promise<string> {
  return findFolder(tokenizerAlone, folderOrId, options);
}
