import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, renameSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname, join, resolve } from "node:path";
import { nvcc } from "./nvcc.js";
import { isInstalled, root, runPackage } from "./run.js";

const jobs = String(availableParallelism());

/** Points node-gyp at the headers that came with this Node, where it has them, so that it downloads none. */
export function gypEnvironment() {
  const nodedir = resolve(process.execPath, "../..");
  const bundled = existsSync(join(nodedir, "include/node/common.gypi"));
  return { ...process.env, JOBS: jobs, ...(bundled && { npm_config_nodedir: nodedir }) };
}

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

/**
 * Replaces by renaming, since a running process may have the old addon mapped.
 * @param {string} source
 * @param {string} target
 */
function place(source, target) {
  mkdirSync(dirname(target), { recursive: true });
  copyFileSync(source, `${target}.new`);
  renameSync(`${target}.new`, target);
}

function buildWithGyp() {
  runPackage("node-gyp/bin/node-gyp.js", ["configure", "build", "--loglevel=warn"], { env: gypEnvironment() });
}

const inCi = process.env.CI === "true";

/** Brings build/Release/whorl.node up to date. When `strict`, warnings are errors. */
export function buildAddon({ strict = inCi } = {}) {
  if (!isInstalled("cmake")) return buildWithGyp();
  const folder = buildWithCmake(strict ? "strict" : "addon", { WHORL_WERROR: strict });
  place(join(folder, "Release/whorl.node"), join(root, "build/Release/whorl.node"));
}

/** Not in build/Release, where node-gyp-build would take it for the CPU's. */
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
