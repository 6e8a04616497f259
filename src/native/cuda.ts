import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf, WhorlError } from "../errors.js";
import type { CudaAddon, Gpu } from "./types.js";

export interface CudaStatus {
  built: boolean;
  available: boolean;
  /** Why it is not available, as a clause. */
  reason: string | null;
  gpu: Gpu | null;
}

let loaded: CudaAddon | undefined;
let usable: CudaAddon | undefined;

function load(path: string): CudaAddon {
  const fresh: CudaAddon = createRequire(import.meta.url)(path);
  if (!("findGpu" in fresh)) throw new Error(`${path} is something else`);
  fresh.configure(WhorlError, "", Number.MAX_SAFE_INTEGER);
  process.on("exit", () => fresh.stopWork());
  return fresh;
}

/** Loads the CUDA addon and starts the GPU, which can take a second. */
export function cudaStatus(): CudaStatus {
  const unavailable = (built: boolean, reason: string) => ({ built, available: false, reason, gpu: null });
  const chosen = process.env.WHORL_CUDA_ADDON;
  const path = chosen ? resolve(chosen) : fileURLToPath(new URL("../../build/cuda/whorl-cuda.node", import.meta.url));
  if (!loaded && !existsSync(path)) {
    const remedy = chosen ? `WHORL_CUDA_ADDON names ${path}` : 'in a clone, run "npm run build:cuda"';
    return unavailable(false, `the CUDA addon is not built (${remedy})`);
  }
  try {
    loaded ??= load(path);
    return { built: true, available: true, reason: null, gpu: loaded.findGpu() };
  } catch (error) {
    return unavailable(true, loaded ? messageOf(error) : `the CUDA addon did not load (${messageOf(error)})`);
  }
}

/** The CUDA addon, with a GPU that works. `demand` begins the error if there is none. */
export function cudaAddon(demand = "This needs a GPU"): CudaAddon {
  if (!usable) {
    const { reason } = cudaStatus();
    if (reason !== null) throw new WhorlError("DEVICE_UNAVAILABLE", `${demand}, but CUDA is unavailable: ${reason}`);
    usable = loaded as CudaAddon;
  }
  return usable;
}

/** The CUDA addon, if anything has used it. */
export function cudaAddonInUse(): CudaAddon | undefined {
  return usable;
}

/** Why cuBLAS, which only language models need, cannot be used beside a GPU that works; or undefined. */
export function cublasProblem(): string | undefined {
  try {
    cudaAddon().requireCublas();
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}
