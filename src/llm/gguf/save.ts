// Writes a model, an adapter or the two merged as a GGUF file. It reads the model's folder, and needs no engine.
import { open, stat } from "node:fs/promises";
import { basename, resolve } from "node:path";
import { Pacer, throwIfAborted } from "../../core/abort.js";
import { ioFailure, refuse, WhorlError } from "../../core/errors.js";
import { isMissing, readInto, writeAtomically } from "../../io/disk.js";
import type { ModelFacts } from "../engine.js";
import { readModelConfig } from "../files/config.js";
import { dtypesByName } from "../files/dtypes.js";
import { checkAdapter } from "../files/peft.js";
import { roundingWarnings } from "../files/rounding.js";
import { shippedTemplate } from "../files/shipped-template.js";
import { listWeights } from "../files/weights.js";
import type { LoraAdapter } from "../lora.js";
import { describeArchitecture } from "./architecture.js";
import { encodeGguf, fileTypes, type GgufTensor, type Metadata } from "./format.js";
import type { GgufOptions, SavedGguf } from "./options.js";
import { adapterTensors, modelTensors } from "./tensors.js";
import { describeVocabulary } from "./vocabulary.js";

/** The second key of each file, by which a later export knows that it may replace it. */
const ownKey = "whorl.contents";

async function requireReplaceable(path: string): Promise<void> {
  let start: Buffer;
  try {
    const file = await open(path);
    start = await readInto(file, Buffer.alloc(128), 0).finally(() => file.close());
  } catch (cause) {
    if (isMissing(cause)) return;
    throw ioFailure("write", path, cause);
  }
  if (start.length > 0 && !(start.indexOf("GGUF") === 0 && start.includes(ownKey)))
    throw new WhorlError(
      "INVALID_ARGUMENT",
      `${path} is not an earlier export of whorl's. Remove it, or choose another name`,
    );
}

function contentsOf(adapter: LoraAdapter | undefined, options: GgufOptions): SavedGguf["contents"] {
  if (!options.adapterOnly) return adapter && !options.baseOnly ? "merged" : "base";
  if (options.baseOnly) throw refuse("baseOnly", "left out with adapterOnly", true);
  if (!adapter) throw new WhorlError("INVALID_ARGUMENT", "This model has no adapter to save: load or train one first");
  for (const name of ["systemPrompt", "templateOptions"] as const)
    if (options[name] !== undefined)
      throw refuse(
        name,
        "left out with adapterOnly, since the chat template is in the base model's file",
        options[name],
      );
  return "adapter";
}

const under = (prefix: string, keys: Metadata): Metadata =>
  Object.fromEntries(Object.entries(keys).map(([key, value]) => [`${prefix}.${key}`, value]));

/** The file appears only when all of it has been written. */
export async function writeGguf(
  path: string,
  { source, folder, tokenizer }: Pick<ModelFacts, "source" | "folder" | "tokenizer">,
  adapter: LoraAdapter | undefined,
  options: GgufOptions = {},
): Promise<SavedGguf> {
  throwIfAborted(options.signal);
  const contents = contentsOf(adapter, options);
  const { dtype = contents === "adapter" ? "float32" : "float16" } = options;
  const { architecture, stopTokenIds } = await readModelConfig(folder);
  if (adapter) checkAdapter(adapter, architecture);
  const gguf = describeArchitecture(architecture);
  const layout = { architecture, gguf, type: dtype === "q8_0" ? ("Q8_0" as const) : dtypesByName[dtype] };
  await requireReplaceable(path);

  const pacer = new Pacer(options.signal);
  const general: Metadata = {
    "general.architecture": gguf.name,
    [ownKey]: contents,
    "general.type": contents === "adapter" ? "adapter" : "model",
    "general.name": basename(resolve(source)),
    "general.file_type": fileTypes[layout.type],
    "general.quantization_version": 2,
  };
  const write = async (metadata: Metadata, tensors: GgufTensor[], warnings: string[]) => {
    await writeAtomically(path, encodeGguf({ ...general, ...metadata }, tensors)).catch((error) => {
      // An abort, or a value that does not fit, is no fault of the disk's.
      throw error.cause instanceof WhorlError ? error.cause : error;
    });
    return { contents, dtype, bytes: (await stat(path)).size, warnings };
  };
  if (adapter && contents === "adapter") {
    const metadata = { "adapter.type": "lora", "adapter.lora.alpha": { float: adapter.alpha } };
    return write(metadata, adapterTensors(adapter, layout, pacer), []);
  }
  const vocabulary = await describeVocabulary(folder, tokenizer, architecture.vocab, stopTokenIds);
  const metadata = {
    ...under(gguf.name, gguf.hyperparameters),
    ...under("tokenizer.ggml", vocabulary.keys),
    "tokenizer.chat_template": shippedTemplate(tokenizer, options),
  };
  const weights = await listWeights(folder, architecture);
  const merged = contents === "merged" ? adapter : undefined;
  // Q8_0's steps are its own, so its rounding adds noise but takes no side.
  const rounding = merged && dtype !== "q8_0" ? await roundingWarnings(weights, merged, dtype, pacer) : [];
  const warnings = [...rounding, ...gguf.warnings, ...vocabulary.warnings];
  return write(metadata, modelTensors(weights, merged, layout, pacer), warnings);
}
