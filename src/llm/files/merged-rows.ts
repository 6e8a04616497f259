// Stored weights with an adapter added in, a few rows at a time, for the formats that a model is written in.
import type { Pacer } from "../../core/abort.js";
import { WhorlError } from "../../core/errors.js";
import { linearPath } from "../architecture.js";
import type { LoraAdapter, LoraLayer } from "../lora.js";
import { type Dtype, fromFloat32, overflowsAt, toFloat32 } from "./dtypes.js";
import { readRows, type StoredTensor } from "./tensor-file.js";

/** Small enough to convert between two turns of the event loop. */
const blockBytes = 2 ** 20;

export type Update = LoraLayer & { rank: number; scale: number };

/** By the name of the tensor that each changes. */
export function updatesOf(adapter: LoraAdapter | undefined): Map<string, Update> {
  return new Map(
    adapter?.layers.map((lora) => [
      `${linearPath(lora)}.weight`,
      { ...lora, rank: adapter.rank, scale: adapter.alpha / adapter.rank },
    ]),
  );
}

/** Sets `sums` to one row of b * a. */
function multiplyRow({ a, b, rank }: Update, row: number, sums: Float64Array): void {
  const inputs = sums.length;
  sums.fill(0);
  // Four terms to a pass over the sums. Terms beyond the rank have a factor of zero.
  const factor = (inner: number) => (inner < rank ? (b[row * rank + inner] as number) : 0);
  const start = (inner: number) => (inner < rank ? inner * inputs : 0);
  for (let inner = 0; inner < rank; inner += 4) {
    const [f0, f1, f2, f3] = [factor(inner), factor(inner + 1), factor(inner + 2), factor(inner + 3)];
    const [s0, s1, s2, s3] = [start(inner), start(inner + 1), start(inner + 2), start(inner + 3)];
    for (let input = 0; input < inputs; input++) {
      const first = f0 * (a[s0 + input] as number) + f1 * (a[s1 + input] as number);
      const second = f2 * (a[s2 + input] as number) + f3 * (a[s3 + input] as number);
      sums[input] = (sums[input] as number) + first + second;
    }
  }
}

async function addUpdate(
  values: Float32Array,
  firstRow: number,
  inputs: number,
  update: Update,
  pacer: Pacer,
): Promise<void> {
  const sums = new Float64Array(inputs);
  for (let start = 0, row = firstRow; start < values.length; start += inputs, row++) {
    multiplyRow(update, row, sums);
    for (let input = 0; input < inputs; input++)
      values[start + input] = (values[start + input] as number) + update.scale * (sums[input] as number);
    if (pacer.due) await pacer.pause();
  }
}

/** Each block has a multiple of `groupRows` rows. A vector's rows are its values. */
export async function* mergedRows(
  source: StoredTensor,
  update: Update | undefined,
  pacer: Pacer,
  groupRows = 1,
): AsyncGenerator<Float32Array> {
  const groupBytes = (source.bytes / (source.shape[0] ?? 1)) * groupRows;
  const buffer = new Uint8Array(Math.min(source.bytes, Math.ceil(blockBytes / groupBytes) * groupBytes));
  for await (const { first, rows } of readRows(source, buffer)) {
    if (pacer.due) await pacer.pause();
    const values = toFloat32(rows, source.dtype);
    if (update) await addUpdate(values, first, source.shape[1] as number, update, pacer);
    yield values;
  }
}

/** `limit` is the least magnitude that the format, named `type`, cannot hold. */
export function requireBelow(limit: number, values: Float32Array, tensor: string, type: string): void {
  for (let index = 0; index < values.length; index++) {
    const value = values[index] as number;
    if (Math.abs(value) < limit) continue;
    const advice = Number.isFinite(value) ? '. Use the dtype "bfloat16" or "float32"' : "";
    throw new WhorlError(
      "NON_FINITE",
      `Merging gives ${tensor} the value ${value}, which ${type} cannot hold${advice}`,
    );
  }
}

export function narrow(values: Float32Array, tensor: string, dtype: Dtype): Uint8Array {
  requireBelow(overflowsAt[dtype], values, tensor, dtype);
  return fromFloat32(values, dtype);
}
