import { createHash } from "node:crypto";
import { join } from "node:path";
import { cpuAddon, gypEnvironment, jobs, place } from "./compiling.js";
import { nvcc } from "./nvcc.js";
import { isInstalled, root, runPackage } from "./run.js";

/**
 * @param {string} name Of the folder under .build/; node-gyp would delete one under build/.
 * @param {Record<string, string | boolean>} settings CMake's variables.
 * @param {string} [target] Default: all.
 * @returns {string} The folder.
 */
export function buildWithCmake(name, settings, target) {
  const folder = join(root, ".build", name);
  const definitions = Object.entries(settings).map(([key, value]) => `--CD${key}=${value}`);
  const options = ["--out", folder, "--log-level", "warn", "--parallel", jobs, ...(target ? ["--target", target] : [])];
  runPackage("cmake-js/bin/cmake-js", ["build", ...options, ...definitions]);
  return folder;
}

function buildWithGyp() {
  runPackage("node-gyp/bin/node-gyp.js", ["configure", "build", "--loglevel=warn"], { env: gypEnvironment() });
}

const inCi = process.env.CI === "true";

/** Brings `cpuAddon` up to date. When `strict`, warnings are errors. */
export function buildAddon({ strict = inCi } = {}) {
  if (!isInstalled("cmake")) return buildWithGyp();
  const folder = buildWithCmake(strict ? "strict" : "addon", { WHORL_WERROR: strict });
  place(join(folder, "Release/whorl.node"), cpuAddon);
}

/** Not in build/Release, which is the CPU's. */
export const cudaAddon = join(root, "build/cuda/whorl-cuda.node");

/** Brings `cudaAddon` up to date. When `strict`, warnings are errors, and so is a register spill. */
export function buildCudaAddon({ strict = inCi } = {}) {
  if (process.platform !== "linux") throw new Error("The CUDA addon builds on Linux only");
  if (!isInstalled("cmake")) throw new Error("The CUDA addon needs CMake");
  const settings = { WHORL_CUDA: "nvcc", WHORL_WERROR: strict, CMAKE_CUDA_COMPILER: nvcc() };
  // A folder for each compiler, since CMake forgets the other settings when that one changes.
  const compiler = createHash("sha256").update(settings.CMAKE_CUDA_COMPILER).digest("hex").slice(0, 8);
  const folder = buildWithCmake(`cuda-${compiler}${strict ? "-strict" : ""}`, settings);
  place(join(folder, "Release/whorl-cuda.node"), cudaAddon);
}
