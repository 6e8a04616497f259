// How a model's weights are stored, and which arithmetic multiplies them.
import { type ChosenDevice, precisions, quantizations } from "../core/addon/device.js";
import { oneOf, optional, withDefault } from "../core/checks.js";
import { type Dtype, dtypeBytes } from "./files/dtypes.js";

export type Precision = (typeof precisions)[number];
export type Quantization = (typeof quantizations)[number];

export interface PrecisionRequest {
  precision: Precision | "auto";
  quantize: Quantization | undefined;
}

export const precisionChecks = {
  precision: withDefault("auto" as const, oneOf(["auto", ...precisions] as const)),
  quantize: optional(oneOf(quantizations)),
};

export type Storage = Dtype | Quantization;

/** Each 32 quantised weights share a scale of two bytes. */
export const bytesPerWeight: Readonly<Record<Storage, number>> = { ...dtypeBytes, int8: 34 / 32, int4: 18 / 32 };

/** For a matrix that its file has in `dtype`. */
export function storageOf(dtype: Dtype, isLmHead: boolean, { precision, quantize }: PrecisionRequest): Storage {
  // Its errors reach the logits directly.
  if (quantize && isLmHead) return "int8";
  return quantize ?? (precision === "bfloat16" ? "BF16" : dtype);
}

/** "auto" never rounds weights: a merged adapter may have moved them by less than bfloat16 can show. */
export const allowsBfloat16 = (storages: readonly Storage[]) =>
  storages.every((storage) => storage !== "F16" && storage !== "F32");

/** Below this width, rounding a row takes about as long as the faster product saves. */
const leastWidthForBfloat16 = 128;

export const gainsFromBfloat16 = (device: ChosenDevice, hidden: number) =>
  device === "cuda" || hidden >= leastWidthForBfloat16;
