import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pythonEnvironment } from "./python.js";

/** @param {string} nvcc */
function knowsNewestGpu(nvcc) {
  return /^sm_120$/m.test(spawnSync(nvcc, ["--list-gpu-code"], { encoding: "utf8" }).stdout ?? "");
}

function findInstalled() {
  const homes = [process.env.CUDA_HOME, process.env.CUDA_PATH, "/usr/local/cuda"];
  const folders = [...(process.env.PATH ?? "").split(delimiter), ...homes.map((home) => home && join(home, "bin"))];
  return folders.flatMap((folder) => (folder ? [join(folder, "nvcc")] : [])).find(knowsNewestGpu);
}

function install() {
  const libraries = join(pythonEnvironment("scripts/cuda-requirements.txt"), "../lib");
  const [python = ""] = readdirSync(libraries);
  const toolkit = join(libraries, python, "site-packages/nvidia/cu13");
  // Where nvcc looks for the runtime.
  if (!existsSync(join(toolkit, "lib64"))) symlinkSync("lib", join(toolkit, "lib64"));
  return join(toolkit, "bin/nvcc");
}

/** The path of the compiler in CUDACXX, or of one on this machine that is new enough, or of NVIDIA's own from PyPI. */
export function nvcc() {
  return process.env.CUDACXX || (findInstalled() ?? install());
}
