// Opens whatever a command names as a language model: a GRPO run's folder, one of its checkpoints, an adapter's folder,
// a model's folder or a hub id.
import { dirname, isAbsolute, join, resolve } from "node:path";
import { checkFit, type GrpoState, readGrpoState } from "../algorithms/grpo/checkpoint.js";
import { defined, isObject } from "../core/checks.js";
import { describe, refuse, WhorlError } from "../core/errors.js";
import { parseJson } from "../core/json.js";
import { blamingFile } from "../io/checkpoint.js";
import { isFile } from "../io/disk.js";
import { isS3 } from "../io/locations.js";
import { adapterConfigFile, readOptionalText } from "../llm/files/folder.js";
import { defaultModel, LanguageModel, type LoadModelOptions } from "../llm/model.js";
import { checkpointAt, runFiles } from "./folder.js";
import { recordBeside } from "./record.js";

export interface OpenModelOptions extends LoadModelOptions {
  /** Where a run's base model is now, if it is no longer where the run found it. A command's `--model`. */
  model?: string;
  /** Leaves a run's adapter off, to show the model as it was. */
  base?: boolean;
}

export interface OpenedModel {
  model: LanguageModel;
  /** Of a run: the file that was read, and what it holds. Its settings say how the model was prompted in training. */
  run?: { checkpoint: string; state: GrpoState };
}

const holdsModel = (folder: string) => isFile(join(folder, "config.json"));

/**
 * A run names its model as its command did, perhaps by a path from a working folder that is not this one. That folder
 * is most often above the run's own, and stays so when a project is moved.
 */
function findBaseModel(source: string, near: string, recorded: readonly string[] = []): string {
  const candidates = recorded.map((path) => resolve(isS3(near) ? "." : near, path));
  if (!isAbsolute(source) && !isS3(near))
    for (let folder = resolve(near); folder !== dirname(folder); folder = dirname(folder))
      candidates.push(resolve(folder, source));
  return [source, ...candidates].find(holdsModel) ?? source;
}

/** The model that a checkpoint was trained on, loaded as it was then, and with no adapter. */
export async function loadBaseModel(
  checkpoint: string,
  state: GrpoState,
  { model: given, ...loading }: Omit<OpenModelOptions, "base" | "adapter">,
): Promise<LanguageModel> {
  const { source, fingerprint } = state.model;
  const recorded = (await recordBeside(checkpoint))?.inputs?.model?.paths;
  const place = given ?? findBaseModel(source, dirname(checkpoint), recorded);
  const advice = "Give the folder or the hub id of that model as --model";
  if (given === undefined && !holdsModel(place) && (recorded || /^[./]|\\/.test(source)))
    throw new WhorlError("IO_FAILED", `${checkpoint} was trained on ${describe(source)}, which is gone. ${advice}`);

  const precisionIsGiven = (loading.precision ?? "auto") !== "auto";
  const model = await LanguageModel.load(place, {
    quantize: state.quantize ?? undefined,
    ...defined(loading),
    precision: precisionIsGiven ? loading.precision : (state.precision ?? "auto"),
  });
  const engine = LanguageModel.engineOf(model);
  if (engine.facts.fingerprint !== fingerprint) {
    model.dispose();
    const problem = `${checkpoint} was trained on ${describe(source)}, and ${describe(place)} has other weights`;
    throw new WhorlError("INVALID_ARGUMENT", `${problem}. ${advice}`);
  }
  engine.setPrecision(engine.precisionToResume(state.precision));
  return model;
}

async function openCheckpoint(checkpoint: string, { base, adapter, ...loading }: OpenModelOptions) {
  if (adapter !== undefined) throw refuse("--adapter", "left out with a run, which has its own", adapter);
  const state = await readGrpoState(checkpoint);
  const model = await loadBaseModel(checkpoint, state, loading);
  const engine = LanguageModel.engineOf(model);
  blamingFile(checkpoint, () => checkFit(state, engine.facts.architecture));
  if (!base) engine.setAdapter(state.adapter, state.arrays.get("parameters") as Float32Array);
  return { model, run: { checkpoint, state } };
}

/** The model that a PEFT adapter says that it is for. */
async function baseOfAdapter(folder: string): Promise<string> {
  const config = parseJson((await readOptionalText(join(folder, adapterConfigFile))) ?? "");
  const name = isObject(config) ? config.base_model_name_or_path : undefined;
  if (typeof name === "string" && name !== "") return findBaseModel(name, folder);
  throw refuse("--model", `given, since the adapter in ${folder} does not name its model`, undefined);
}

/** A run's model has the run's adapter, precision and quantisation, unless `options` names others. */
export async function openModel(source = defaultModel, options: OpenModelOptions = {}): Promise<OpenedModel> {
  const isRun = [runFiles.checkpoint, runFiles.record].some((name) => isFile(join(source, name)));
  if (isRun || isS3(source) || source.endsWith(".safetensors"))
    return openCheckpoint(await checkpointAt(source, "The run"), options);

  const { model, base, ...loading } = options;
  if (isFile(join(source, adapterConfigFile)) && !holdsModel(source)) {
    if (loading.adapter !== undefined) throw refuse("--adapter", `left out, since ${source} is one`, loading.adapter);
    const adapter = base ? undefined : source;
    return { model: await LanguageModel.load(model ?? (await baseOfAdapter(source)), { ...loading, adapter }) };
  }
  if (model !== undefined) throw refuse("--model", `left out, since ${source} is not a run or an adapter`, model);
  return { model: await LanguageModel.load(source, base ? { ...loading, adapter: undefined } : loading) };
}
