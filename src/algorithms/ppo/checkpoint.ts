// What a PPO checkpoint holds. docs/reference/formats.md describes it for other readers.

import type { StateArray } from "../../core/addon/types.js";
import { concatenate } from "../../core/arrays.js";
import {
  boolean,
  type Check,
  checkOptions,
  integer,
  nullable,
  object,
  oneOf,
  optional,
  text,
} from "../../core/checks.js";
import { type BuiltinId, builtinIds } from "../../envs/builtin.js";
import type { StateOutline } from "../../envs/saved-state.js";
import { gridsOf, type Spaces, spaceFromJson, spaceToJson } from "../../envs/spaces.js";
import { blamingFile, type Checkpoint, readCheckpoint } from "../../io/checkpoint.js";
import type { Tensor } from "../../io/safetensors.js";
import { checkStoredSpec } from "../../policies/build-spec.js";
import { type ModelSpec, parametersOf } from "../../policies/model-spec.js";
import { namedTensors } from "../../policies/native-model.js";
import { networkSettings } from "../../policies/networks.js";
import type { CollectorState } from "../../training/collector.js";
import { type Settings, settingChecks } from "./options.js";
import { foldValueHeads, hasValueHeads, trainedSpec } from "./value-heads.js";

export const ppoFormat = { name: "whorl-ppo", version: 3 };

/** All that a trainer needs to go on, as of a completed update. */
export interface PpoState extends Spaces {
  /** Null for a user's own environment. */
  env: BuiltinId | null;
  settings: Settings;
  model: ModelSpec;
  steps: number;
  updates: number;
  policyDraws: number;
  /** The native trainer's state, by its names. */
  arrays: Map<string, StateArray>;
  host: CollectorState | undefined;
}

/** The arrays with a number for each parameter, and the prefix of their tensors. */
export const perParameter = new Map([
  ["parameters", ""],
  ["adam.first", "adam.first."],
  ["adam.second", "adam.second."],
]);

/** The parameters that `model` names, from those that are trained. */
export function policyParameters(model: ModelSpec, { arrays, settings }: PpoState): StateArray {
  const read = (name: string) => arrays.get(name) as StateArray;
  return hasValueHeads(settings) ? foldValueHeads(model, read) : read("parameters");
}

export function toCheckpoint(state: PpoState): Checkpoint {
  const { arrays, host, model, ...run } = state;
  const tensors = new Map<string, Tensor>();
  const addFlat = (name: string, data: Tensor["data"]) => tensors.set(name, { shape: [data.length], data });
  const addNamed = (prefix: string, spec: ModelSpec, values: StateArray) => {
    for (const [name, tensor] of namedTensors(spec, values)) tensors.set(prefix + name, tensor);
  };
  for (const [name, values] of arrays) {
    const prefix = perParameter.get(name);
    if (name === model.ranges) tensors.set(name, { shape: [values.length / 2, 2], data: values });
    else if (prefix === undefined) addFlat(name, values);
    else addNamed(prefix, trainedSpec(model, run.settings), values);
  }
  addNamed("", model, policyParameters(model, state));
  if (host) addFlat("host.resets", host.resets);
  if (host?.saved !== undefined) addFlat("host.saved", Buffer.from(host.saved));
  const spaces = { observationSpace: spaceToJson(run.observationSpace), actionSpace: spaceToJson(run.actionSpace) };
  return { run: { ...run, ...spaces, model, masked: host?.masked, firstState: host?.firstState }, tensors };
}

/** Their square roots are taken, so a negative one would turn actions or weights into NaN. */
function refuseNegativeSquares(arrays: Map<string, StateArray>): void {
  const isNegative = (value: number) => value < 0;
  for (const [name, values] of arrays) {
    // Moments are a count, the means, and as many variances.
    const found = name.startsWith("moments.")
      ? isNegative(values[0] ?? 0) || values.subarray((values.length + 1) / 2).some(isNegative)
      : name === "adam.second" && values.some(isNegative);
    if (found) throw new Error(`${name} holds a negative count or variance`);
  }
}

const checkOutline: Check<StateOutline> = (value, name) =>
  Object.fromEntries(Object.entries(object(value, name)).map(([path, entry]) => [path, text(entry, name)]));

interface StoredRun
  extends Omit<PpoState, "arrays" | "host" | "model" | "settings">,
    Pick<CollectorState, "masked" | "firstState"> {
  model: unknown;
  settings: Record<string, unknown>;
}

function fromCheckpoint(stored: Checkpoint): PpoState {
  const {
    masked,
    firstState,
    model,
    settings: given,
    ...rest
  } = checkOptions<StoredRun>(stored.run, {
    env: nullable(oneOf(builtinIds)),
    observationSpace: spaceFromJson,
    actionSpace: spaceFromJson,
    settings: object,
    model: (value) => value,
    steps: integer(0),
    updates: integer(0),
    policyDraws: integer(0),
    masked: optional(boolean),
    firstState: optional(checkOutline),
  });
  // Version 1 scaled no actions.
  const checked = checkOptions({ normalizeActions: false, ...given }, settingChecks);
  const network = networkSettings(gridsOf(rest.observationSpace), checked);
  // A null means the convolutions in the stored spec, and not today's defaults.
  const run = { ...rest, settings: { ...checked, ...network, conv: checked.conv ? network.conv : null } };
  const spec = checkStoredSpec(model, run, run.settings);
  const tensors = new Map(stored.tensors);
  const take = <T>(name: string, type: new () => T, shape?: number[]): T => {
    const tensor = tensors.get(name);
    if (!(tensor?.data instanceof type) || (shape && String(shape) !== String(tensor.shape))) {
      throw new Error(`the tensor ${name} is missing, or of the wrong type or shape`);
    }
    tensors.delete(name);
    return tensor.data;
  };

  const arrays = new Map<string, StateArray>();
  const trained = parametersOf(trainedSpec(spec, run.settings));
  for (const [name, prefix] of perParameter) {
    const parts = trained.map((part) => take(prefix + part.name, Float32Array, part.shape));
    arrays.set(name, concatenate(Float32Array, parts));
  }
  if (hasValueHeads(run.settings)) {
    for (const { name } of parametersOf(spec)) tensors.delete(name);
    arrays.set("moments.returns", take("moments.returns", Float64Array, [3]));
    arrays.set("reward_centering", take("reward_centering", Float64Array, [8]));
  }
  const saved = tensors.has("host.saved") ? new TextDecoder().decode(take("host.saved", Uint8Array)) : undefined;
  const host = run.env === null ? { resets: take("host.resets", Float64Array), saved, masked, firstState } : undefined;
  for (const [name, { data }] of tensors) {
    if (!(data instanceof Uint8Array)) arrays.set(name, data);
  }
  refuseNegativeSquares(arrays);
  return { ...run, model: spec, arrays, host };
}

/** `path` is where the checkpoint was read from, for errors. */
export function ppoStateOf(checkpoint: Checkpoint, path: string): PpoState {
  return blamingFile(path, () => fromCheckpoint(checkpoint));
}

export async function readPpoState(path: string): Promise<PpoState> {
  return ppoStateOf(await readCheckpoint(path, ppoFormat), path);
}
