// How much of a training is lost when merged weights are rounded. Stored weights often lie on the new type's own grid, so a
// change of less than half a step is rounded away whole.
import type { Pacer } from "../../core/abort.js";
import type { LoraAdapter } from "../lora.js";
import { type Dtype, dtypesByName, fromFloat32, toFloat32 } from "./dtypes.js";
import { mergedRows, updatesOf } from "./merged-rows.js";
import { readTensor, type StoredTensor } from "./tensor-file.js";

type Weights = ReadonlyMap<string, StoredTensor>;

/** Of each matrix. */
const sampledRows = 8;

/** The slope of the rounded change in a weight against the exact one. */
async function shareKept(weights: Weights, adapter: LoraAdapter, dtype: Dtype, pacer: Pacer): Promise<number> {
  const rounded = (values: Float32Array) => toFloat32(fromFloat32(values, dtype), dtype);
  let [kept, whole] = [0, 0];
  for (const [name, update] of updatesOf(adapter)) {
    const source = weights.get(name) as StoredTensor;
    const [allRows, inputs] = source.shape as [number, number];
    const rows = Math.min(allRows, sampledRows);
    const sample = { ...source, shape: [rows, inputs], bytes: (source.bytes / allRows) * rows };
    const base = toFloat32(await readTensor(sample), sample.dtype);
    // In one block, which is of all the rows.
    for await (const merged of mergedRows(sample, update, pacer, rows)) {
      const [before, after] = [rounded(base), rounded(merged)];
      for (let index = 0; index < base.length; index++) {
        const change = (merged[index] as number) - (base[index] as number);
        kept += ((after[index] as number) - (before[index] as number)) * change;
        whole += change * change;
      }
    }
  }
  return whole === 0 ? 1 : kept / whole;
}

/** A warning if more than a fifth is lost. Replies lose less than weights do, since the largest changes stay. */
export async function roundingWarnings(
  weights: Weights,
  adapter: LoraAdapter,
  dtype: keyof typeof dtypesByName,
  pacer: Pacer,
): Promise<string[]> {
  const share = dtype === "float32" ? 1 : await shareKept(weights, adapter, dtypesByName[dtype], pacer);
  if (!(share < 0.8)) return [];
  const problem = `Training moved the weights so little that ${dtype} keeps only about ${Math.round(100 * share)}% of their change`;
  return [`${problem}. The dtype "float32" keeps it all, at twice the size`];
}
