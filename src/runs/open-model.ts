// Opens whatever a command names as a language model: a GRPO run's folder, one of its checkpoints, an adapter's folder,
// a model's folder or a hub id.
import { dirname, isAbsolute, join, resolve } from "node:path";
import { checkFit, type GrpoState, readGrpoState } from "../algorithms/grpo/checkpoint.js";
import { isObject } from "../core/checks.js";
import { describe, refuse, WhorlError } from "../core/errors.js";
import { tryParseJson } from "../core/json.js";
import { blamingFile } from "../io/checkpoint.js";
import { isFile } from "../io/disk.js";
import { isS3 } from "../io/locations.js";
import type { ModelFacts } from "../llm/engine.js";
import { adapterConfigFile, readOptionalText } from "../llm/files/folder.js";
import { defaultModel, LanguageModel, type LoadModelOptions } from "../llm/model.js";
import { localFolderOf, runFiles } from "./folder.js";
import { savedCheckpointAt } from "./kind.js";
import { recordBeside } from "./record.js";

export interface OpenModelOptions extends LoadModelOptions {
  /** Where the base model of a run or an adapter is now, if it cannot be found. A command's `--model`. */
  model?: string;
  /** Leaves the adapter off, to show the model as it was. */
  base?: boolean;
}

/** A checkpoint, and what it holds. Its settings say how the model was prompted in training. */
export interface StoredRun {
  checkpoint: string;
  state: GrpoState;
}

/** It has at most one of `run` and `adapter`. */
export interface FoundModel {
  /** The base model's folder or hub id. */
  model: string;
  run?: StoredRun;
  /** A PEFT adapter's folder. */
  adapter?: string;
}

const holdsModel = (folder: string) => isFile(join(folder, "config.json"));
const modelAdvice = "Give that model's folder or hub id as --model";

/**
 * A run names its model as its command did, perhaps by a path from a working folder that is not this one. That folder
 * is most often above the run's own, and stays so when a project is moved.
 */
function findBaseModel(source: string, near: string, recorded: readonly string[] = []): string {
  // What lies by the run comes first, since a copy of a project must not use the original's files.
  const candidates = recorded.toReversed().map((path) => resolve(localFolderOf(near), path));
  if (!isAbsolute(source) && !isS3(near))
    for (let folder = resolve(near); folder !== dirname(folder); folder = dirname(folder))
      candidates.push(resolve(folder, source));
  return [...candidates, source].find(holdsModel) ?? source;
}

/** The folder or hub id of the model that a checkpoint was trained on. */
export async function baseModelOf({ checkpoint, state: { model } }: StoredRun): Promise<string> {
  const recorded = (await recordBeside(checkpoint))?.inputs?.model?.paths;
  const place = findBaseModel(model.source, dirname(checkpoint), recorded);
  if (holdsModel(place) || !(recorded || /^[./]|\\/.test(place))) return place;
  throw new WhorlError("IO_FAILED", `${checkpoint} was trained on ${describe(place)}, which is gone. ${modelAdvice}`);
}

/** The model that a PEFT adapter says that it is for. */
async function baseOfAdapter(folder: string): Promise<string> {
  const config = tryParseJson((await readOptionalText(join(folder, adapterConfigFile))) ?? "");
  const name = isObject(config) ? config.base_model_name_or_path : undefined;
  if (typeof name === "string" && name !== "") return findBaseModel(name, folder);
  throw refuse("--model", `given, since the adapter in ${folder} does not name its model`, undefined);
}

/** Says what a source is made of. It loads and downloads no weights. */
export async function findModel(
  source = defaultModel,
  { model, adapter }: Pick<OpenModelOptions, "model" | "adapter"> = {},
): Promise<FoundModel> {
  const isRun =
    isS3(source) ||
    source.endsWith(".safetensors") ||
    [runFiles.checkpoint, runFiles.record].some((name) => isFile(join(source, name)));
  if (!isRun && (holdsModel(source) || !isFile(join(source, adapterConfigFile)))) {
    if (model !== undefined) throw refuse("--model", `left out, since ${source} is not a run or an adapter`, model);
    return { model: source, adapter };
  }
  if (adapter !== undefined) throw refuse("--adapter", `left out, since ${source} has its own`, adapter);
  if (!isRun) return { model: model ?? (await baseOfAdapter(source)), adapter: source };
  const checkpoint = await savedCheckpointAt(source);
  const run = { checkpoint, state: await readGrpoState(checkpoint) };
  return { model: model ?? (await baseModelOf(run)), run };
}

/** Refuses a model, found at `place`, that is not the one that the run was trained on. */
export function requireBaseModel(
  { checkpoint, state }: StoredRun,
  place: string,
  { fingerprint, architecture }: Pick<ModelFacts, "fingerprint" | "architecture">,
): void {
  if (fingerprint !== state.model.fingerprint) {
    const problem = `${checkpoint} was trained on ${describe(state.model.source)}, and ${describe(place)} has other weights`;
    throw new WhorlError("INVALID_ARGUMENT", `${problem}. ${modelAdvice}`);
  }
  blamingFile(checkpoint, () => checkFit(state, architecture));
}

/** A run's model has the run's adapter, precision and quantisation, unless `options` names others. */
export async function openModel(
  source?: string,
  { model: given, base, ...loading }: OpenModelOptions = {},
): Promise<{ model: LanguageModel; run?: StoredRun }> {
  const { model: place, run, adapter } = await findModel(source, { model: given, adapter: loading.adapter });
  if (!run) return { model: await LanguageModel.load(place, { ...loading, adapter: base ? undefined : adapter }) };

  const { state } = run;
  const model = await LanguageModel.load(place, { ...loading, ...loadingOf(state, loading) });
  const engine = LanguageModel.engineOf(model);
  requireBaseModel(run, place, engine.facts);
  engine.setPrecision(engine.precisionToResume(state.precision));
  if (!base) engine.setAdapter(state.adapter, state.arrays.get("parameters") as Float32Array);
  return { model, run };
}

/** How to load a checkpoint's model as it was in training, but for what is asked. */
export function loadingOf(state: GrpoState, { precision = "auto", quantize }: LoadModelOptions): LoadModelOptions {
  return {
    precision: precision === "auto" ? (state.precision ?? "auto") : precision,
    quantize: quantize ?? state.quantize ?? undefined,
  };
}
