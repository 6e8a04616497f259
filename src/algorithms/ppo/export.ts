// Takes the policy out of a PPO checkpoint.

import { boolean, checkOptions, optional } from "../../core/checks.js";
import { WhorlError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { stateFromText } from "../../envs/saved-state.js";
import { corrupt, readCheckpoint } from "../../io/checkpoint.js";
import { checkFileLocation } from "../../io/locations.js";
import { featureCount } from "../../policies/build-spec.js";
import { type Exported, type ExportOptions, formatOf, policyFormat, writePolicy } from "../../policies/export.js";
import { namedTensors } from "../../policies/native-model.js";
import type { TrainedPolicy } from "../../policies/policy.js";
import { type PpoState, policyParameters, ppoFormat, ppoStateOf } from "./checkpoint.js";

const traderAdvice =
  "is of a trading run, whose policy needs the features that whorl/trading computes from bars. " +
  "Open the run's trader.safetensors with Trader.load";

const adviceByFormat = {
  "whorl-grpo":
    "is a GRPO checkpoint, and only PPO policies are exported. A language model ships as its PEFT adapter, " +
    "which whorl grpo writes to adapter/ in the run's folder, or as the Hugging Face folder that model.saveMerged writes",
  "whorl-trader": traderAdvice,
  [policyFormat.name]: "is an exported policy already. Export the checkpoint that it came from",
};

function withAdvice(error: unknown, path: string): unknown {
  if (!(error instanceof WhorlError) || error.code !== "CHECKPOINT_FOREIGN") return error;
  const found = Object.entries(adviceByFormat).find(([format]) => error.message.includes(`format is "${format}"`));
  return found ? new WhorlError(error.code, `${path} ${found[1]}`) : error;
}

/** Version 1 does not say, but the environments' saved state holds their last masks. */
function wasMasked({ host }: PpoState): boolean {
  return (
    host?.masked ?? (host?.saved !== undefined && stateFromText<{ masks?: unknown }>(host.saved)?.masks !== undefined)
  );
}

async function readTrainedPolicy(path: string): Promise<TrainedPolicy> {
  const stored = await readCheckpoint(path, ppoFormat).catch((error) => {
    throw withAdvice(error, path);
  });
  // Its networks would export, but they are not those that were backtested, and they take no raw observation.
  if (stored.tensors.has("trading.run")) throw new WhorlError("CHECKPOINT_FOREIGN", `${path} ${traderAdvice}`);

  const state = ppoStateOf(stored, path);
  const { env, steps, observationSpace, actionSpace, model } = state;
  const { hidden, activation, normalizeObservations, normalizeActions } = state.settings;
  const settings = { hidden, activation, normalizeObservations, normalizeActions };
  const tensors = namedTensors(model, policyParameters(model, state));
  const add = (name: string, shape: number[]) => {
    const data = state.arrays.get(name);
    if (data?.length !== shape.reduce((size, length) => size * length))
      throw corrupt(path, `the tensor ${name} is missing, or of the wrong shape`);
    tensors.set(name, { shape, data });
  };
  if (model.normalizer) add(model.normalizer.moments, [1 + 2 * featureCount(model)]);
  if (model.ranges) add(model.ranges, [sum((model.grids ?? []).map(({ channels }) => channels)), 2]);
  return { env, steps, observationSpace, actionSpace, settings, model, tensors, masked: wasMasked(state) };
}

/**
 * Writes a PPO checkpoint's policy, with its normaliser and without the state of training. The extension of `out`
 * chooses the format: `.onnx`, or `.safetensors` for `whorl/infer`. Either path may be an s3:// URL.
 */
export async function exportPolicy(checkpoint: string, out: string, options: ExportOptions = {}): Promise<Exported> {
  checkFileLocation(checkpoint, "checkpoint");
  formatOf(out);
  const given = checkOptions<ExportOptions>(options, { actionMask: optional(boolean) });
  return writePolicy(await readTrainedPolicy(checkpoint), checkpoint, out, given);
}
