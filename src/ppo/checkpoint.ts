// What a PPO checkpoint holds. docs/checkpoints.md describes it for other readers.
import { concatenate } from "../arrays.js";
import { checkOptions, integer, nullable, object, oneOf } from "../checks.js";
import { type BuiltinId, builtinIds } from "../envs/builtin.js";
import { spaceFromJson, spaceToJson } from "../envs/space-json.js";
import type { Spaces } from "../envs/spaces.js";
import type { StateArray } from "../native/types.js";
import { blamingFile, type Checkpoint, readCheckpoint } from "../storage/checkpoint.js";
import type { Tensor } from "../storage/safetensors.js";
import type { HostState } from "./host-rollouts.js";
import { modelSpec, parameterShapes } from "./model-spec.js";
import { type Settings, settingChecks } from "./options.js";

export const ppoFormat = { name: "whorl-ppo", version: 1 };

/** All that a trainer needs to go on, as of a completed update. */
export interface PpoState extends Spaces {
  /** Null for a user's own environment. */
  env: BuiltinId | null;
  settings: Settings;
  steps: number;
  updates: number;
  policyDraws: number;
  /** The native trainer's state, by its names. */
  arrays: Map<string, StateArray>;
  host: HostState | undefined;
}

/** The arrays with a number for each parameter, and the prefix of their tensors. */
const perParameter = new Map([
  ["parameters", ""],
  ["adam.first", "adam.first."],
  ["adam.second", "adam.second."],
]);

export function toCheckpoint({ arrays, host, ...run }: PpoState): Checkpoint {
  const tensors = new Map<string, Tensor>();
  const addFlat = (name: string, data: Tensor["data"]) => tensors.set(name, { shape: [data.length], data });
  const shapes = parameterShapes(modelSpec(run, run.settings));
  for (const [name, values] of arrays) {
    const prefix = perParameter.get(name);
    if (prefix === undefined) {
      addFlat(name, values);
      continue;
    }
    let offset = 0;
    for (const [tensor, shape] of shapes) {
      const size = shape.reduce((product, length) => product * length);
      tensors.set(prefix + tensor, { shape, data: values.subarray(offset, offset + size) });
      offset += size;
    }
  }
  if (host) addFlat("host.resets", host.resets);
  if (host?.saved !== undefined) addFlat("host.saved", Buffer.from(host.saved));
  const spaces = { observationSpace: spaceToJson(run.observationSpace), actionSpace: spaceToJson(run.actionSpace) };
  return { run: { ...run, ...spaces }, tensors };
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

function fromCheckpoint({ run: stored, tensors }: Checkpoint): PpoState {
  const run = checkOptions<Omit<PpoState, "arrays" | "host">>(stored, {
    env: nullable(oneOf(builtinIds)),
    observationSpace: spaceFromJson,
    actionSpace: spaceFromJson,
    settings: (value, name) => checkOptions(object(value, name), settingChecks),
    steps: integer(0),
    updates: integer(0),
    policyDraws: integer(0),
  });
  const take = <T>(name: string, type: new () => T, shape?: number[]): T => {
    const tensor = tensors.get(name);
    if (!(tensor?.data instanceof type) || (shape && String(shape) !== String(tensor.shape))) {
      throw new Error(`the tensor ${name} is missing, or of the wrong type or shape`);
    }
    tensors.delete(name);
    return tensor.data;
  };

  const arrays = new Map<string, StateArray>();
  const shapes = [...parameterShapes(modelSpec(run, run.settings))];
  for (const [name, prefix] of perParameter) {
    const parts = shapes.map(([tensor, shape]) => take(prefix + tensor, Float32Array, shape));
    arrays.set(name, concatenate(Float32Array, parts));
  }
  const saved = tensors.has("host.saved") ? new TextDecoder().decode(take("host.saved", Uint8Array)) : undefined;
  const host = run.env === null ? { resets: take("host.resets", Float64Array), saved } : undefined;
  for (const [name, { data }] of tensors) {
    if (!(data instanceof Uint8Array)) arrays.set(name, data);
  }
  refuseNegativeSquares(arrays);
  return { ...run, arrays, host };
}

export async function readPpoState(path: string): Promise<PpoState> {
  const checkpoint = await readCheckpoint(path, ppoFormat);
  return blamingFile(path, () => fromCheckpoint(checkpoint));
}
