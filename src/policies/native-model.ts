// A model spec in the addon: the devices that can run it, and its weights on their way in and out.
import { addon } from "../core/addon/addon.js";
import { checkDevice, chooseDevice, type Device, type DeviceChoice } from "../core/addon/device.js";
import type { NativeModel, StateArray, Weights } from "../core/addon/types.js";
import { refuse } from "../core/errors.js";
import type { Tensor } from "../io/safetensors.js";
import { type ModelSpec, parametersOf } from "./model-spec.js";

/** What the CUDA kernels lack for this model, if anything. */
export function missingOnGpu({ grids, shared = [], actor, head, critic }: ModelSpec): string | undefined {
  const layers = [...shared, ...actor, ...critic];
  if (grids) return "grid observations";
  if (layers.some(({ kind }) => kind !== "dense")) return "recurrent cells";
  if (layers.some((layer) => "norm" in layer)) return "layerNorm";
  return head.kind === "mixed" ? "mixed actions" : undefined;
}

/** As `chooseDevice`. A model that only the CPU can run is refused first, since installing CUDA would not help it. */
export function chooseDeviceFor(spec: ModelSpec, request: Device, againstGpu: string | undefined): DeviceChoice {
  const missing = missingOnGpu(spec);
  if (missing === undefined) return chooseDevice(checkDevice(request, "device"), againstGpu);
  const reason = `the GPU has no kernels for ${missing}`;
  if (request === "cuda") throw refuse("device", `"cpu" or "auto", since ${reason}`, request);
  return chooseDevice(request, reason);
}

export function createModel(spec: ModelSpec, { parameters, moments, ranges }: Weights, threads: number): NativeModel {
  const model = new (addon().Model)(spec, threads);
  model.write(parameters, moments, ranges);
  return model;
}

/** Cuts an array with a number for each parameter into tensors, which are views of it. */
export function namedTensors(spec: ModelSpec, values: StateArray): Map<string, Tensor> {
  return new Map(
    parametersOf(spec).map(({ name, shape, start, end }) => [name, { shape, data: values.subarray(start, end) }]),
  );
}
