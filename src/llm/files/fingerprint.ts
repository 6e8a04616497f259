import { createHash } from "node:crypto";
import { type Architecture, type TensorSpec, tensorSpecs } from "../architecture.js";
import { toFloat32 } from "./dtypes.js";
import { readTensor, type StoredTensor } from "./tensor-file.js";

/** Checkpoints store the fingerprint, so this order is fixed. */
function inFingerprintOrder(one: TensorSpec, other: TensorSpec): number {
  const kinds = ["matrix", "bias", "norm"];
  return (one.layer ?? -1) - (other.layer ?? -1) || kinds.indexOf(one.kind) - kinds.indexOf(other.kind);
}

/**
 * A digest of the vectors and of each matrix's first row. It tells one model from another, and from itself with an
 * adapter merged in, in any precision that holds them. `declared` is the config's, so an LM head that it calls tied is
 * left out.
 */
export async function fingerprintOf(
  tensors: ReadonlyMap<string, StoredTensor>,
  declared: Architecture,
): Promise<string> {
  const digest = createHash("sha256");
  for (const { name, kind } of tensorSpecs(declared).sort(inFingerprintOrder)) {
    const tensor = tensors.get(name) as StoredTensor;
    const bytes = kind === "matrix" ? tensor.bytes / (tensor.shape[0] as number) : tensor.bytes;
    digest.update(toFloat32(await readTensor({ ...tensor, bytes }), tensor.dtype));
  }
  return digest.digest("hex");
}
