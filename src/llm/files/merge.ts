// Writes a model with its adapter added into the weights, as a Hugging Face folder of the same layout as the source.
import { randomBytes } from "node:crypto";
import { mkdir, open, readdir, readFile, realpath, rm, rmdir } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { type AbortOptions, Pacer, throwIfAborted } from "../../core/abort.js";
import { isObject } from "../../core/checks.js";
import { ioFailure, WhorlError } from "../../core/errors.js";
import { isMissing, rename, writeAtomically } from "../../io/disk.js";
import { encodeHeader } from "../../io/safetensors.js";
import { type Architecture, linearPath, lmHeadName } from "../architecture.js";
import type { LoraAdapter, LoraLayer } from "../lora.js";
import { type Dtype, dtypeBytes, dtypesByName, fromFloat32, overflowsAt, toFloat32 } from "./dtypes.js";
import { descriptionFiles, indexFile, type Json, processorFiles, readJson, weightsFile, writeJson } from "./folder.js";
import { checkAdapter } from "./peft.js";
import { readRows, type StoredTensor } from "./tensor-file.js";
import { listVisionWeights, listWeights, type NamedTensor } from "./weights.js";

/** Small enough to convert between two turns of the event loop. */
const blockBytes = 2 ** 20;

/** Other programs read these, and a licence travels with the weights. */
const otherCompanions = /^(vocab\.json|merges\.txt|tokenizer\.model|added_tokens\.json|(LICEN[CS]E|NOTICE)(\.\w+)?)$/;

export interface MergeOptions extends AbortOptions {
  /**
   * The type of the weights written. The smaller two halve the size, but round away much of a light training.
   * Default "float32", or the stored type if there is no adapter.
   */
  dtype?: keyof typeof dtypesByName;
}

/** A tensor as it will be written. */
interface MergedTensor {
  name: string;
  dtype: Dtype;
  shape: number[];
  bytes: number;
  source: StoredTensor;
  update: Update | undefined;
}

type Update = LoraLayer & { rank: number; scale: number };

/** Sets `sums` to one row of b * a. */
function multiplyRow({ a, b, rank }: Update, row: number, sums: Float64Array): void {
  const inputs = sums.length;
  sums.fill(0);
  // Four terms to a pass over the sums. Terms beyond the rank have a factor of zero.
  const factor = (inner: number) => (inner < rank ? (b[row * rank + inner] as number) : 0);
  const start = (inner: number) => (inner < rank ? inner * inputs : 0);
  for (let inner = 0; inner < rank; inner += 4) {
    const [f0, f1, f2, f3] = [factor(inner), factor(inner + 1), factor(inner + 2), factor(inner + 3)];
    const [s0, s1, s2, s3] = [start(inner), start(inner + 1), start(inner + 2), start(inner + 3)];
    for (let input = 0; input < inputs; input++) {
      const first = f0 * (a[s0 + input] as number) + f1 * (a[s1 + input] as number);
      const second = f2 * (a[s2 + input] as number) + f3 * (a[s3 + input] as number);
      sums[input] = (sums[input] as number) + first + second;
    }
  }
}

async function addUpdate(
  values: Float32Array,
  firstRow: number,
  inputs: number,
  update: Update,
  pacer: Pacer,
): Promise<void> {
  const sums = new Float64Array(inputs);
  for (let start = 0, row = firstRow; start < values.length; start += inputs, row++) {
    multiplyRow(update, row, sums);
    for (let input = 0; input < inputs; input++)
      values[start + input] = (values[start + input] as number) + update.scale * (sums[input] as number);
    if (pacer.due) await pacer.pause();
  }
}

function narrow(values: Float32Array, { name, dtype }: MergedTensor): Uint8Array {
  const limit = overflowsAt[dtype];
  for (let index = 0; index < values.length; index++) {
    if (!(Math.abs(values[index] as number) < limit))
      throw new WhorlError(
        "NON_FINITE",
        `Merging gives ${name} the value ${values[index]}, which ${dtype} cannot hold`,
      );
  }
  return fromFloat32(values, dtype);
}

async function writeShard(
  path: string,
  tensors: readonly MergedTensor[],
  signal: AbortSignal | undefined,
): Promise<void> {
  // The widest elements first, so that every tensor is aligned.
  const ordered = tensors.toSorted((a, b) => dtypeBytes[b.dtype] - dtypeBytes[a.dtype]);
  const pacer = new Pacer(signal);
  const scratch = new Uint8Array(blockBytes);
  const output = await open(path, "wx");
  try {
    await output.writeFile(encodeHeader({ format: "pt" }, ordered));
    for (const tensor of ordered) {
      const { source, update } = tensor;
      for await (const { first, rows } of readRows(source, scratch)) {
        throwIfAborted(signal);
        const values = toFloat32(rows, source.dtype);
        if (update) await addUpdate(values, first, tensor.shape[1] as number, update, pacer);
        await output.writeFile(narrow(values, tensor));
      }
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
  const updates = new Map(
    adapter?.layers.map((lora) => [
      `${linearPath(lora)}.weight`,
      { ...lora, rank: adapter.rank, scale: adapter.alpha / adapter.rank },
    ]),
  );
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
  // transformers 4 knows the type as torch_dtype.
  for (const part of [...textParts, config.vision_config].filter(isObject))
    if (dtype) Object.assign(part, { dtype, torch_dtype: dtype });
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
  { dtype = adapter && "float32", signal }: MergeOptions = {},
): Promise<void> {
  throwIfAborted(signal);
  if (adapter) checkAdapter(adapter, architecture);
  await requireVacant(targetFolder);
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
