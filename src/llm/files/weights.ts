// Finds a model's tensors, in one safetensors file or several, and checks them against its architecture.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { isObject } from "../../core/checks.js";
import { describe, type WhorlError } from "../../core/errors.js";
import { type Architecture, embeddingName, lmHeadName, tensorSpecs } from "../architecture.js";
import { dtypeBytes, toFloat32 } from "./dtypes.js";
import { exists, indexFile, invalid, readJson, unsupported, weightsFile } from "./folder.js";
import { listTensors, readTensor, requireShape, type StoredTensor } from "./tensor-file.js";

/** The files that a folder's index names. */
export async function readShardNames(folder: string): Promise<string[]> {
  const path = join(folder, indexFile);
  const { weight_map: shardOf } = await readJson(path);
  if (!isObject(shardOf)) throw invalid(path, "it has no weight_map");
  return [...new Set(Object.values(shardOf))].map((name) => {
    if (typeof name === "string" && /^[^/\\:\0]+\.safetensors$/.test(name)) return name;
    throw invalid(path, `a shard must be a .safetensors file in the same folder; got ${describe(name)}`);
  });
}

/** The error for a folder or repository whose files hold no weights that we read. */
export function noWeights(where: string, files: readonly string[]): WhorlError {
  const other = files.find((name) => /\.(gguf|pth?|onnx)$|^(pytorch_)?model.*\.bin$/.test(name));
  if (other === undefined) return invalid(where, `it has neither ${weightsFile} nor ${indexFile}`);
  const advice = other.endsWith(".bin")
    ? "Load the model in transformers and call save_pretrained to convert it"
    : "Use the model that this one was converted from";
  return unsupported(where, `its weights are in ${other}, and only safetensors can be read. ${advice}`);
}

async function listStored(folder: string): Promise<Map<string, StoredTensor>> {
  if (await exists(join(folder, weightsFile))) return listTensors(join(folder, weightsFile));
  if (!(await exists(join(folder, indexFile)))) throw noWeights(folder, await readdir(folder).catch(() => []));
  const stored = new Map<string, StoredTensor>();
  for (const shard of await readShardNames(folder)) {
    for (const [name, tensor] of await listTensors(join(folder, shard))) {
      if (stored.has(name)) throw invalid(tensor.file, `tensor ${name} is also in ${stored.get(name)?.file}`);
      stored.set(name, tensor);
    }
  }
  return stored;
}

/** A name within the vision tower of a multimodal model. */
export const visionName = /^(model\.)?(vision_tower|multi_modal_projector)\./;

/**
 * A name within the text model of a multimodal one, as the text model alone would have it. Published files begin with
 * `language_model.model`, and transformers' modules since 4.52 with `model.language_model`.
 */
export function textModelName(name: string): string {
  return name.replace(/^(language_model\.model|model\.language_model)\./, "model.").replace(/^language_model\./, "");
}

/** A tensor, and its name in its file. */
export type NamedTensor = StoredTensor & { storedName: string };

async function listParts(folder: string, { multimodal }: Architecture) {
  const [text, vision] = [new Map<string, NamedTensor>(), new Map<string, NamedTensor>()];
  for (const [storedName, tensor] of await listStored(folder)) {
    const name = multimodal ? textModelName(storedName) : storedName;
    const twin = text.get(name)?.storedName;
    if (twin) throw invalid(tensor.file, `tensor ${storedName} is also there as ${twin}`);
    (multimodal && visionName.test(name) ? vision : text).set(name, { ...tensor, storedName });
  }
  return { text, vision };
}

/** The tensors that whorl does not compute with, and a merged model keeps. */
export async function listVisionWeights(folder: string, architecture: Architecture): Promise<Map<string, NamedTensor>> {
  return (await listParts(folder, architecture)).vision;
}

async function haveEqualValues(one: StoredTensor, other: StoredTensor): Promise<boolean> {
  if (one.shape.join() !== other.shape.join()) return false;
  const [count, most] = [one.bytes / dtypeBytes[one.dtype], 2 ** 18];
  for (let start = 0; start < count; start += most) {
    const read = async ({ offset, dtype, ...tensor }: StoredTensor) => {
      const [skipped, bytes] = [start * dtypeBytes[dtype], Math.min(most, count - start) * dtypeBytes[dtype]];
      return toFloat32(await readTensor({ ...tensor, dtype, offset: offset + skipped, bytes }), dtype);
    };
    const [first, second] = [await read(one), await read(other)];
    if (!first.every((value, index) => value === second[index])) return false;
  }
  return true;
}

/**
 * Exactly the tensors that the model needs, layer by layer. As in transformers, tied embeddings may be stored under
 * either name, and are untied if both are stored and differ: only then, or if never tied, is there an LM head.
 */
export async function listWeights(folder: string, architecture: Architecture): Promise<Map<string, NamedTensor>> {
  const { text: stored } = await listParts(folder, architecture);
  const head = stored.get(lmHeadName);
  let { tiedEmbeddings } = architecture;
  if (tiedEmbeddings && head) {
    const embedding = stored.get(embeddingName);
    if (embedding) tiedEmbeddings = await haveEqualValues(embedding, head);
    else
      stored.set(embeddingName, {
        ...head,
        storedName: (architecture.multimodal ? "language_model." : "") + embeddingName,
      });
    if (tiedEmbeddings) stored.delete(lmHeadName);
  }
  const weights = new Map<string, NamedTensor>();
  for (const { name, shape } of tensorSpecs({ ...architecture, tiedEmbeddings })) {
    const tensor = stored.get(name);
    if (!tensor) throw invalid(folder, `tensor ${name} is missing`);
    requireShape(name, tensor, shape, "config.json");
    weights.set(name, tensor);
  }
  for (const [name, { file, storedName }] of stored) {
    if (!weights.has(name) && !name.endsWith(".rotary_emb.inv_freq"))
      throw invalid(file, `tensor ${storedName} has no place in the model that config.json describes`);
  }
  return weights;
}
