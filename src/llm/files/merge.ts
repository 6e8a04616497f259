// Writes a model with its adapter added into the weights, as a Hugging Face folder of the same layout as the source.
import { randomBytes } from "node:crypto";
import { mkdir, open, readdir, readFile, realpath, rm, rmdir } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { type AbortOptions, Pacer, throwIfAborted } from "../../core/abort.js";
import { abortSignal, type Checks, defined, isObject, oneOf, optional } from "../../core/checks.js";
import { ioFailure, WhorlError } from "../../core/errors.js";
import { isMissing, rename, writeAtomically } from "../../io/disk.js";
import { encodeHeader } from "../../io/safetensors.js";
import { type Architecture, lmHeadName } from "../architecture.js";
import type { LoraAdapter } from "../lora.js";
import { type Dtype, dtypeBytes, dtypesByName } from "./dtypes.js";
import {
  descriptionFiles,
  exists,
  indexFile,
  type Json,
  processorFiles,
  readJson,
  readOptionalJson,
  toolTemplateFile,
  weightsFile,
  writeJson,
} from "./folder.js";
import { mergedRows, narrow, type Update, updatesOf } from "./merged-rows.js";
import { checkAdapter } from "./peft.js";
import { type PromptingOptions, promptingChecks, shippedTemplate } from "./shipped-template.js";
import type { StoredTensor } from "./tensor-file.js";
import { Tokenizer } from "./tokenizer.js";
import { listVisionWeights, listWeights, type NamedTensor } from "./weights.js";

/** Other programs read these, and a licence travels with the weights. */
const otherCompanions = /^(vocab\.json|merges\.txt|tokenizer\.model|added_tokens\.json|(LICEN[CS]E|NOTICE)(\.\w+)?)$/;

export interface MergeOptions extends PromptingOptions, AbortOptions {
  /**
   * The type of the weights written. The smaller two halve the size, but round away much of a light training.
   * Default "float32", or the stored type if there is no adapter.
   */
  dtype?: keyof typeof dtypesByName;
}

export const mergeChecks: Checks<MergeOptions> = {
  dtype: optional(oneOf(["float32", "float16", "bfloat16"] as const)),
  ...promptingChecks,
  signal: optional(abortSignal),
};

/** A tensor as it will be written. */
interface MergedTensor {
  name: string;
  dtype: Dtype;
  shape: number[];
  bytes: number;
  source: StoredTensor;
  update: Update | undefined;
}

async function writeShard(
  path: string,
  tensors: readonly MergedTensor[],
  signal: AbortSignal | undefined,
): Promise<void> {
  // The widest elements first, so that every tensor is aligned.
  const ordered = tensors.toSorted((a, b) => dtypeBytes[b.dtype] - dtypeBytes[a.dtype]);
  const pacer = new Pacer(signal);
  const output = await open(path, "wx");
  try {
    await output.writeFile(encodeHeader({ format: "pt" }, ordered));
    for (const { name, dtype, source, update } of ordered) {
      for await (const values of mergedRows(source, update, pacer)) await output.writeFile(narrow(values, name, dtype));
    }
    await output.sync();
  } finally {
    await output.close();
  }
}

async function writeWeights(
  folder: string,
  weights: ReadonlyMap<string, NamedTensor>,
  adapter: LoraAdapter | undefined,
  { dtype: wanted, signal }: MergeOptions,
): Promise<void> {
  const updates = updatesOf(adapter);
  const tensors = [...weights].map(([name, source]): MergedTensor => {
    const dtype = wanted ? dtypesByName[wanted] : source.dtype;
    const bytes = (source.bytes / dtypeBytes[source.dtype]) * dtypeBytes[dtype];
    return { name: source.storedName, dtype, shape: source.shape, bytes, source, update: updates.get(name) };
  });
  const files = [...new Set(tensors.map(({ source }) => source.file))];
  for (const file of files) {
    const held = tensors.filter(({ source }) => source.file === file);
    await writeShard(join(folder, files.length > 1 ? basename(file) : weightsFile), held, signal);
  }
  if (files.length === 1) return;
  const index = {
    metadata: { total_size: tensors.reduce((sum, { bytes }) => sum + bytes, 0) },
    weight_map: Object.fromEntries(tensors.map(({ name, source }) => [name, basename(source.file)])),
  };
  await writeJson(join(folder, indexFile), index);
}

/** whorl has ignored this field of YaRN's. Without it, the versions of vLLM that would apply it compute the same. */
function dropAttnFactor(config: Json): void {
  for (const rope of [config.rope_scaling, config.rope_parameters].filter(isObject))
    if (!rope.attention_factor) delete rope.attn_factor;
}

/** Other programs go by the config: they cast weights to its type, and some drop a head that it calls tied. */
async function describeWeights(folder: string, dtype: MergeOptions["dtype"], hasHead: boolean): Promise<void> {
  const path = join(folder, "config.json");
  const config = await readJson(path);
  const textParts = [config, config.text_config].filter(isObject);
  for (const part of [...textParts, config.vision_config].filter(isObject)) {
    // transformers 4 knows the type as torch_dtype.
    if (dtype) Object.assign(part, { dtype, torch_dtype: dtype });
    // It also notes where it loaded the model from, which those who are handed the folder need not learn.
    delete part._name_or_path;
  }
  for (const part of textParts) {
    if (hasHead) part.tie_word_embeddings = false;
    dropAttnFactor(part);
  }
  await writeJson(path, config);
}

async function copyCompanions(source: string, target: string): Promise<void> {
  for (const name of await readdir(source)) {
    if (descriptionFiles.includes(name) || processorFiles.includes(name) || otherCompanions.test(name))
      await writeAtomically(join(target, name), await readFile(join(source, name)));
  }
}

/** In each place that holds one, since programs differ in where they look first. */
async function replaceTemplate(folder: string, template: string): Promise<void> {
  const ownFile = join(folder, "chat_template.jinja");
  if (await exists(ownFile)) await writeAtomically(ownFile, Buffer.from(template));
  for (const path of [join(folder, "tokenizer_config.json"), join(folder, "chat_template.json")]) {
    const config = await readOptionalJson(path);
    if (config?.chat_template) await writeJson(path, { ...config, chat_template: template });
  }
}

async function requireVacant(folder: string): Promise<void> {
  const held = await readdir(folder).catch((cause) => {
    if (cause.code === "ENOENT") return [];
    throw ioFailure("write a folder at", folder, cause);
  });
  if (held.length > 0)
    throw new WhorlError("INVALID_ARGUMENT", `${folder} is not empty; a merged model needs a new or empty folder`);
}

/** Without an adapter this is a copy. The target appears only when all of it has been written. */
export async function writeMergedModel(
  sourceFolder: string,
  targetFolder: string,
  adapter: LoraAdapter | undefined,
  architecture: Architecture,
  { dtype = adapter && "float32", signal, ...prompting }: MergeOptions = {},
): Promise<void> {
  throwIfAborted(signal);
  if (adapter) checkAdapter(adapter, architecture);
  await requireVacant(targetFolder);
  const isCopy = !adapter && Object.keys(defined(prompting)).length === 0;
  const template = isCopy ? undefined : shippedTemplate(await Tokenizer.load(sourceFolder), prompting);
  const weights = new Map([
    ...(await listWeights(sourceFolder, architecture)),
    ...(await listVisionWeights(sourceFolder, architecture)),
  ]);
  const target = await realpath(targetFolder).catch(() => resolve(targetFolder));
  const staging = `${target}.${randomBytes(4).toString("hex")}.tmp`;
  try {
    await mkdir(staging, { recursive: true });
    await writeWeights(staging, weights, adapter, { dtype, signal });
    await copyCompanions(sourceFolder, staging);
    // A template that replaces the model's has the one for tools within it.
    if (template !== undefined) await replaceTemplate(staging, template);
    else if (await exists(join(sourceFolder, toolTemplateFile)))
      await writeAtomically(join(staging, toolTemplateFile), await readFile(join(sourceFolder, toolTemplateFile)));
    await describeWeights(staging, dtype, weights.has(lmHeadName));
    throwIfAborted(signal);
    // Windows cannot rename onto a folder. This also fails if the folder has been filled meanwhile.
    await rmdir(target).catch((cause) => (isMissing(cause) ? undefined : Promise.reject(cause)));
    await rename(staging, target);
  } catch (cause) {
    await Promise.allSettled([rm(staging, { recursive: true, force: true })]);
    throw cause instanceof WhorlError ? cause : ioFailure("write", targetFolder, cause);
  }
}
