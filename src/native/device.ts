import { type Check, integer, oneOf, withDefault } from "../checks.js";
import { WhorlError } from "../errors.js";
import { limits } from "./limits.js";
import { availableCores } from "./machine.js";

/** Where the work runs. "auto" takes the fastest device that is usable. */
export type Device = "auto" | "cpu" | "cuda";

export const devices = ["auto", "cpu", "cuda"] as const;

export function cudaStatus(): { built: boolean; available: boolean; reason: string } {
  return { built: false, available: false, reason: "this build of whorl has no CUDA backend" };
}

/** Turns a request into the device that will be used, or says why there is none. */
export const chooseDevice: Check<Exclude<Device, "auto">> = (value, name) => {
  if (withDefault("auto", oneOf(devices))(value, name) === "cuda") {
    throw new WhorlError("DEVICE_UNAVAILABLE", `${name} is "cuda", but ${cudaStatus().reason}`);
  }
  return "cpu";
};

export const chooseThreads: Check<number> = (value, name) =>
  value === undefined ? availableCores() : integer(1, limits.threads)(value, name);
