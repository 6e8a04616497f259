// Exports whatever a command names as a language model, as GGUF or as a Hugging Face folder. No weights are loaded.
import { readdir, stat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { Pacer } from "../core/abort.js";
import { defined, localPath } from "../core/checks.js";
import { describe, refuse } from "../core/errors.js";
import { isS3 } from "../io/locations.js";
import { readModelConfig } from "../llm/files/config.js";
import { fingerprintOf } from "../llm/files/fingerprint.js";
import { writeMergedModel } from "../llm/files/merge.js";
import { readAdapter } from "../llm/files/peft.js";
import { roundingWarnings } from "../llm/files/rounding.js";
import type { PromptingOptions } from "../llm/files/shipped-template.js";
import { Tokenizer } from "../llm/files/tokenizer.js";
import { listWeights } from "../llm/files/weights.js";
import type { GgufOptions, SavedGguf } from "../llm/gguf/options.js";
import { writeGguf } from "../llm/gguf/save.js";
import { findModelFolder } from "../llm/hub/find-model.js";
import { type LoraAdapter, splitAdapter } from "../llm/lora.js";
import type { LoadModelOptions } from "../llm/model.js";
import { runFiles } from "./folder.js";
import { type FoundModel, findModel, requireBaseModel, type StoredRun } from "./open-model.js";

/** The flags of `whorl export`. */
export interface ModelExportRequest extends Pick<GgufOptions, "dtype" | "adapterOnly" | "baseOnly"> {
  out?: string;
  model?: string;
}

export interface ExportedModel extends Omit<SavedGguf, "dtype">, Pick<GgufOptions, "dtype"> {
  checkpoint: string | undefined;
  out: string;
  format: "gguf" | "huggingface";
}

/** Beside a run's checkpoint, or else in the working folder. Its name tells it from the run's other exports. */
function defaultOut(source: string, { run }: FoundModel, { adapterOnly, baseOnly, dtype }: ModelExportRequest): string {
  const own = run ? basename(run.checkpoint) : basename(resolve(source));
  const stem = own === runFiles.checkpoint ? "model" : own.replace(/\.safetensors$/, "");
  const name = [stem, adapterOnly && "adapter", baseOnly && "base", dtype].filter(Boolean).join("-");
  return join(run && !isS3(run.checkpoint) ? dirname(run.checkpoint) : ".", `${name}.gguf`);
}

/** A name such as model.onnx is not meant for a folder. */
function checkFolderRequest(out: string, { dtype, adapterOnly, baseOnly }: ModelExportRequest) {
  if (/\.(onnx|safetensors|ggml|bin)$/i.test(out))
    throw refuse("--out", "a .gguf file or a folder, for a language model", out);
  if (adapterOnly || baseOnly || dtype === "q8_0")
    throw refuse("--out", "a .gguf file, with --adapter-only, --base-only or --dtype q8_0", out);
  return dtype;
}

async function readAnyAdapter({ model, run, adapter }: FoundModel, folder: string): Promise<LoraAdapter | undefined> {
  const { architecture } = await readModelConfig(folder);
  if (!run) return adapter === undefined ? undefined : readAdapter(adapter, architecture);
  const fingerprint = await fingerprintOf(await listWeights(folder, architecture), architecture);
  requireBaseModel(run, model, { fingerprint, architecture });
  return splitAdapter(run.state.adapter, run.state.arrays.get("parameters") as Float32Array, architecture);
}

function promptingOf(run: StoredRun | undefined): PromptingOptions {
  const { systemPrompt, templateOptions } = run?.state.settings ?? {};
  return defined({ systemPrompt: systemPrompt ?? undefined, templateOptions: templateOptions ?? undefined });
}

/** What training did that the export cannot carry. */
function warningsAbout(run: StoredRun | undefined, { adapterOnly }: ModelExportRequest): string[] {
  if (!run) return [];
  const { quantize, settings } = run.state;
  const stops = settings.stopStrings.map((text) => describe(text)).join(", ");
  return [
    quantize && `The adapter learned beside ${quantize} weights, and now goes on the original ones, so score it again`,
    settings.chat === false && "The model was trained on plain prompts, so send it those, and not chats",
    stops && `In training, replies ended at ${stops}. Give that as the stop text wherever the model runs`,
    adapterOnly &&
      Object.keys(promptingOf(run)).length > 0 &&
      "An adapter has no chat template. The run's system prompt and template options are in the file of --base-only",
  ].filter((warning) => typeof warning === "string" && warning !== "") as string[];
}

async function sizeOfFolder(folder: string): Promise<number> {
  const files = await Promise.all((await readdir(folder)).map((name) => stat(join(folder, name))));
  return files.reduce((sum, { size }) => sum + size, 0);
}

export async function exportModel(
  source: string,
  request: ModelExportRequest,
  { signal, onProgress }: Pick<LoadModelOptions, "signal" | "onProgress"> = {},
): Promise<ExportedModel> {
  const found = await findModel(source, { model: request.model });
  const { dtype, adapterOnly, baseOnly } = request;
  const out = localPath(request.out ?? defaultOut(source, found, request), "--out");
  const isGguf = /\.gguf$/i.test(out);
  const folderDtype = isGguf ? undefined : checkFolderRequest(out, request);
  const folder = await findModelFolder(found.model, { signal, onProgress });
  const adapter = await readAnyAdapter(found, folder);
  const prompting = adapterOnly ? {} : promptingOf(found.run);
  const [checkpoint, warnings] = [found.run?.checkpoint, warningsAbout(found.run, request)];
  if (isGguf) {
    const model = { source: found.model, folder, tokenizer: await Tokenizer.load(folder) };
    const saved = await writeGguf(out, model, adapter, { dtype, adapterOnly, baseOnly, ...prompting, signal });
    return { checkpoint, out, format: "gguf", ...saved, warnings: [...warnings, ...saved.warnings] };
  }
  const { architecture } = await readModelConfig(folder);
  await writeMergedModel(folder, out, adapter, architecture, { dtype: folderDtype, ...prompting, signal });
  if (adapter && folderDtype)
    warnings.push(
      ...(await roundingWarnings(await listWeights(folder, architecture), adapter, folderDtype, new Pacer(signal))),
    );
  const written = { contents: adapter ? "merged" : "base", dtype: dtype ?? (adapter && "float32") } as const;
  return { checkpoint, out, format: "huggingface", ...written, bytes: await sizeOfFolder(out), warnings };
}
