// Turns a folder or a hub id into a folder on this machine, downloading what the cache lacks.
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { throwIfAborted } from "../../core/abort.js";
import { filePath, satisfying } from "../../core/checks.js";
import { describe, WhorlError } from "../../core/errors.js";
import { plainText } from "../../core/format.js";
import { readModelConfig } from "../files/config.js";
import {
  adapterConfigFile,
  adapterWeightsFile,
  descriptionFiles,
  exists,
  indexFile,
  invalid,
  processorFiles,
  toolTemplateFile,
  unsupported,
  weightsFile,
} from "../files/folder.js";
import { noWeights, readShardNames } from "../files/weights.js";
import { CachedRepository, type DownloadOptions, downloadBlob } from "./cache.js";
import { HubClient, isCommit, type Listing, readHubSettings } from "./client.js";

export type { DownloadProgress } from "./cache.js";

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

/** A commit that is being downloaded. */
interface Download {
  id: string;
  /** What the hub has. */
  files: string[];
  snapshot: string;
  obtain(...names: string[]): Promise<void>;
}

/** The part of a repository that a caller needs. */
interface Part {
  /** Files that it needs, and those that it needs if the hub has them. */
  filesOf(snapshot: string): Promise<{ required: string[]; optional: string[] }>;
  download(download: Download): Promise<void>;
}

const tokenizerFiles = ["config.json", "tokenizer.json"];
const settingsFiles = descriptionFiles.filter((name) => !tokenizerFiles.includes(name));
const settingsAmong = (files: string[]) => [toolTemplateFile, ...settingsFiles].filter((name) => files.includes(name));

const wholeModel: Part = {
  async filesOf(snapshot) {
    const files = await readdir(snapshot).catch((): string[] => []);
    if (isAdapter(files)) return { required: [adapterConfigFile, adapterWeightsFile], optional: [] };
    const sharded = !files.includes(weightsFile) && (await exists(join(snapshot, indexFile)));
    const weights = sharded ? await readShardNames(snapshot) : [weightsFile];
    return { required: [...tokenizerFiles, ...weights], optional: settingsFiles };
  },
  async download({ id, files, snapshot, obtain }) {
    if (isAdapter(files)) return obtain(adapterConfigFile, adapterWeightsFile);
    if (!holdsWeights(files)) throw noWeights(id, files);
    // The weights come last, so that a model that we refuse costs little.
    await obtain("config.json", ...settingsAmong(files));
    const { architecture } = await readModelConfig(snapshot);
    // A merged model needs them.
    if (architecture.multimodal) await obtain(...processorFiles.filter((name) => files.includes(name)));
    if (!files.includes("tokenizer.json")) throw unsupported(id, "it has no tokenizer.json");
    const sharded = !files.includes(weightsFile);
    await obtain("tokenizer.json", sharded ? indexFile : weightsFile);
    if (sharded) await obtain(...(await readShardNames(snapshot)));
  },
};

const tokenizerAlone: Part = {
  filesOf: async () => ({ required: tokenizerFiles, optional: settingsFiles }),
  download: ({ files, obtain }) => obtain("config.json", ...settingsAmong(files), "tokenizer.json"),
};

const onnxFile = "onnx/model.onnx";
export const onnxModelFiles = [onnxFile, ...tokenizerFiles, "tokenizer_config.json"];

const onnxModel: Part = {
  filesOf: async () => ({ required: onnxModelFiles, optional: [] }),
  // A large model's weights lie beside it. They come first, so that a snapshot with the model has them too.
  download: ({ files, obtain }) =>
    obtain(...files.filter((name) => /^onnx\/model\.onnx_data(_\d+)?$/.test(name)), ...onnxModelFiles),
};

/** A snapshot holds only what someone has asked for. It is whole if it `lacks` nothing. */
async function findCached(part: Part, cache: CachedRepository, revision: string) {
  const commit = await cache.commitOf(revision);
  if (!commit || !(await exists(cache.snapshot(commit)))) return undefined;
  const snapshot = cache.snapshot(commit);
  const { required, optional } = await part.filesOf(snapshot);
  const lacks: string[] = [];
  for (const name of [...required, ...optional]) {
    if (await exists(join(snapshot, name))) continue;
    if (required.includes(name) || !(await cache.isAbsent(commit, name))) lacks.push(name);
  }
  return { snapshot, lacks };
}

/** Few models have a template for tools, and few clients note that there is none. So a copy that may lack it will do offline. */
async function mayLackToolTemplate(cache: CachedRepository, commit: string): Promise<boolean> {
  const has = (name: string) => exists(join(cache.snapshot(commit), name));
  if (!(await has("chat_template.jinja")) || (await has(toolTemplateFile))) return false;
  return !(await cache.isAbsent(commit, toolTemplateFile));
}

/** A sentence for an error, about a snapshot that is not whole. */
function describeGaps({ snapshot, lacks }: { snapshot: string; lacks: string[] }): string {
  const names = plainText(lacks.slice(0, 5).join(", ")) + (lacks.length > 5 ? " and more" : "");
  return `The cached copy lacks ${names}. Load the model once with the hub in reach or, if it has no such files, give the folder ${snapshot}`;
}

async function download(
  part: Part,
  id: string,
  { commit, files }: Listing,
  client: HubClient,
  cache: CachedRepository,
  options: DownloadOptions,
): Promise<string> {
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
  await part.download({ id, files, snapshot, obtain });
  const absent = [...settingsFiles, toolTemplateFile, weightsFile].filter((name) => !files.includes(name));
  await cache.markAbsent(commit, absent);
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
  const whole = cached?.lacks.length === 0 ? cached.snapshot : undefined;
  if (whole && (settings.offline || (isCommit(revision) && !(await mayLackToolTemplate(cache, revision)))))
    return whole;
  try {
    if (settings.offline) {
      const message = `${describe(id)} is not a folder, the cache at ${settings.cache} has no complete copy of its revision ${describe(revision)}, and HF_HUB_OFFLINE forbids a download`;
      throw new WhorlError("IO_FAILED", message);
    }
    const client = new HubClient(settings, id, options.signal);
    // Like Python, do not wait for the hub when there is a copy at hand, and use it if the hub will not answer.
    const listing = await client.listFiles(revision, { retries: !whole });
    const snapshot = await download(part, id, listing, client, cache, options);
    // Only now, so that the revision cached before stays usable if this one fails half-way, or comes without weights.
    const hidesModel = part === tokenizerAlone && (await findCached(wholeModel, cache, revision))?.lacks.length === 0;
    if (!hidesModel) await cache.setCommit(revision, listing.commit);
    return snapshot;
  } catch (error) {
    if (!cached || !(error instanceof WhorlError && ["IO_FAILED", "INVALID_ARGUMENT"].includes(error.code)))
      throw error;
    if (whole) return whole;
    throw new WhorlError(error.code, `${error.message}. ${describeGaps(cached)}`, { cause: error });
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

/** A folder with a model's ONNX export and its tokenizer, as @huggingface/transformers reads them. */
export function findOnnxFolder(folderOrId: string): Promise<string> {
  return findFolder(onnxModel, folderOrId, {});
}
