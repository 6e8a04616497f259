// GGUF's Q8_0: each 32 neighbouring weights are a float16 scale, and a signed byte each.
import { fromFloat32, overflowsAt } from "../files/dtypes.js";
import { requireBelow } from "../files/merged-rows.js";

export const q8BlockSize = 32;
export const q8BlockBytes = 2 + q8BlockSize;

/** Rounds as llama-quantize does, in float32 and with ties away from zero, so that the two give the same bytes. */
export function quantizeQ8(values: Float32Array, tensor: string): Uint8Array {
  requireBelow(127 * overflowsAt.F16, values, tensor, "Q8_0");
  const scales = new Float32Array(values.length / q8BlockSize);
  const bytes = new Uint8Array(scales.length * q8BlockBytes);
  for (let block = 0; block < scales.length; block++) {
    const [from, to] = [block * q8BlockSize, block * q8BlockBytes + 2];
    let largest = 0;
    for (let index = 0; index < q8BlockSize; index++)
      largest = Math.max(largest, Math.abs(values[from + index] as number));
    scales[block] = largest / 127;
    const inverse = largest === 0 ? 0 : Math.fround(1 / (scales[block] as number));
    for (let index = 0; index < q8BlockSize; index++) {
      const scaled = Math.fround((values[from + index] as number) * inverse);
      // Storing drops the fraction.
      bytes[to + index] = scaled + 0.5 * Math.sign(scaled);
    }
  }
  const halves = fromFloat32(scales, "F16");
  for (let block = 0; block < scales.length; block++) {
    bytes[block * q8BlockBytes] = halves[2 * block] as number;
    bytes[block * q8BlockBytes + 1] = halves[2 * block + 1] as number;
  }
  return bytes;
}
