// Writes a trained policy as an ONNX model, or as a file for whorl/infer.
import { stat } from "node:fs/promises";
import { extname } from "node:path";
import { refuse, WhorlError } from "../core/errors.js";
import { spaceToJson } from "../envs/spaces.js";
import { readCheckpoint, writeCheckpoint } from "../io/checkpoint.js";
import { checkFileLocation, isS3 } from "../io/locations.js";
import { isStored, readLocation, writeLocation } from "../io/storage.js";
import { policyFormat } from "./infer/file.js";
import type { Port } from "./onnx-graph.js";
import type { TrainedPolicy } from "./policy.js";

export { policyFormat };

export interface ExportOptions {
  /** Gives an ONNX model inputs for action masks, which it then requires. Default: whether training had masks. */
  actionMask?: boolean;
}

export type Exported =
  | {
      /** A model for any ONNX runtime. */
      format: "onnx";
      /** What the model must be fed. */
      inputs: Port[];
      /** What it gives. */
      outputs: Port[];
    }
  | {
      /** A policy for `whorl/infer`. */
      format: "safetensors";
    };

async function isSameFile(...locations: [string, string]): Promise<boolean> {
  if (locations.some(isS3)) return locations[0] === locations[1];
  const [first, second] = await Promise.all(
    locations.map((path) => stat(path, { bigint: true }).catch(() => undefined)),
  );
  return first !== undefined && first.dev === second?.dev && first.ino === second.ino;
}

async function isExport(location: string, format: Exported["format"]): Promise<boolean> {
  if (format === "safetensors")
    return readCheckpoint(location, policyFormat).then(
      () => true,
      () => false,
    );
  const { signature } = await import("./onnx-graph.js");
  return (await readLocation(location, ({ readStart }) => readStart(signature.length))).equals(signature);
}

/** Only an earlier export can be made again: a checkpoint or another tool's model cannot. */
async function refuseToLose(checkpoint: string, out: string, format: Exported["format"]): Promise<void> {
  if (await isSameFile(checkpoint, out)) throw refuse("out", "a file other than the checkpoint", out);
  if (!(await isStored(out)) || (await isExport(out, format))) return;
  const message = `${out} exists and is not an exported policy, so it is left alone. Choose another file, or delete it`;
  throw new WhorlError("INVALID_ARGUMENT", message);
}

export function formatOf(out: string): Exported["format"] {
  const format = extname(checkFileLocation(out, "out")).slice(1).toLowerCase();
  if (format === "onnx" || format === "safetensors") return format;
  throw refuse("out", "a file whose name ends in .onnx, or in .safetensors for whorl/infer", out);
}

/** `checkpoint` is where the policy came from, which is never written over. */
export async function writePolicy(
  policy: TrainedPolicy,
  checkpoint: string,
  out: string,
  { actionMask = policy.masked }: ExportOptions,
): Promise<Exported> {
  const format = formatOf(out);
  if (actionMask && policy.model.head.kind === "gaussian")
    throw refuse("actionMask", "false, since the actions are continuous", actionMask);
  await refuseToLose(checkpoint, out, format);
  if (format === "safetensors") {
    const { env, steps, settings, model, tensors } = policy;
    const [observationSpace, actionSpace] = [policy.observationSpace, policy.actionSpace].map(spaceToJson);
    const run = { env, steps, observationSpace, actionSpace, settings, model };
    await writeCheckpoint(out, policyFormat, { run, tensors });
    return { format };
  }
  const { toOnnx } = await import("./onnx.js");
  const { bytes, inputs, outputs } = toOnnx(policy, actionMask);
  await writeLocation(out, bytes);
  return { format, inputs, outputs };
}
