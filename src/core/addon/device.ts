import { type Check, integer, oneOf, withDefault } from "../checks.js";
import { addon } from "./addon.js";
import { cudaAddon, cudaStatus } from "./cuda.js";
import { limits } from "./limits.js";
import { availableCores } from "./machine.js";
import type { Addon, CudaAddon } from "./types.js";

/** Where the work runs. "auto" takes the GPU if it is usable and the work is big enough to gain. */
export type Device = "auto" | "cpu" | "cuda";

export type ChosenDevice = Exclude<Device, "auto">;

export interface DeviceChoice {
  device: ChosenDevice;
  /** A clause that goes on from "since". */
  reason: string;
}

export const devices = ["auto", "cpu", "cuda"] as const;
export const precisions = ["float32", "bfloat16"] as const;
export const quantizations = ["int8", "int4"] as const;

export const checkDeviceName: Check<Device> = withDefault("auto", oneOf(devices));

/** Also refuses "cuda", with the cause, where it cannot be used. */
export const checkDevice: Check<Device> = (value, name) => {
  const request = checkDeviceName(value, name);
  if (request === "cuda") cudaAddon(`${name} is "cuda"`);
  return request;
};

/** `againstGpu` is why this work would not gain from one, if so. The GPU is then not even started. */
export function chooseDevice(request: Device, againstGpu: string | undefined): DeviceChoice {
  if (request !== "auto") return { device: request, reason: "it was asked for" };
  if (againstGpu !== undefined) return { device: "cpu", reason: againstGpu };
  const { gpu, reason } = cudaStatus();
  if (!gpu) return { device: "cpu", reason: `CUDA is unavailable: ${reason}` };
  return { device: "cuda", reason: `the work is big enough for the ${gpu.name}` };
}

export function addonFor(device: ChosenDevice): Addon | CudaAddon {
  return device === "cuda" ? cudaAddon() : addon();
}

export const chooseThreads: Check<number> = (value, name) =>
  value === undefined ? availableCores() : integer(1, limits.threads)(value, name);
