// Packs all that checks whorl on a GPU host with no Node and no network. An argument is the archive's path.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, realpathSync, rmSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { buildCudaAddon } from "./lib/addon.js";
import { root, run, runPackage } from "./lib/run.js";

const mostMegabytes = 55;
const archive = resolve(process.argv[2] ?? join(root, ".build/whorl-gpu.tar.gz"));
const stage = join(root, ".build/pack/whorl-gpu");

buildCudaAddon();
if (/libnode|libuv/.test(execFileSync("ldd", [process.execPath], { encoding: "utf8" }))) {
  throw new Error("This Node needs libraries that the GPU host may lack. Use an official build, which is one file");
}

rmSync(stage, { recursive: true, force: true });
// src/ stays one level down, like dist/, which is how it finds the addons.
runPackage("typescript/bin/tsc", ["--project", "bench/gpu/tsconfig.json", "--outDir", stage]);
const { dependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const packages = [...Object.keys(dependencies), "tinybench"].map((name) => `node_modules/${name}`);
for (const path of [
  "package.json",
  "build/Release/whorl.node",
  "build/cuda/whorl-cuda.node",
  "bench/peers",
  "test/interop/transformers_model.py",
  ...packages,
]) {
  cpSync(join(root, path), join(stage, path), { recursive: true, dereference: true });
}
cpSync(realpathSync(process.execPath), join(stage, "node"));
cpSync(join(root, "bench/gpu/run.sh"), join(stage, "run.sh"));

mkdirSync(dirname(archive), { recursive: true });
run("tar", [
  "--create",
  "--gzip",
  "--owner=0",
  "--group=0",
  "--file",
  archive,
  "--directory",
  dirname(stage),
  "whorl-gpu",
]);
const megabytes = statSync(archive).size / 1e6;
if (megabytes >= mostMegabytes)
  throw new Error(`${archive} has ${megabytes.toFixed(1)} MB, and may have ${mostMegabytes}`);
console.log(`${archive} (${megabytes.toFixed(1)} MB)\nOn the GPU host: tar xzf whorl-gpu.tar.gz && whorl-gpu/run.sh`);
