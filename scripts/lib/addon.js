import { copyFileSync, existsSync, mkdirSync, renameSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname, join, resolve } from "node:path";
import { isInstalled, root, runPackage } from "./run.js";

const jobs = String(availableParallelism());

/** Points node-gyp at the headers that came with this Node, where it has them, so that it downloads none. */
export function gypEnvironment() {
  const nodedir = resolve(process.execPath, "../..");
  const bundled = existsSync(join(nodedir, "include/node/common.gypi"));
  return { ...process.env, JOBS: jobs, ...(bundled && { npm_config_nodedir: nodedir }) };
}

/** @param {boolean} strict Whether warnings are errors. */
function buildWithCmake(strict) {
  // Not under build/, which node-gyp deletes.
  const folder = join(root, ".build", strict ? "strict" : "addon");
  const options = ["--out", folder, "--log-level", "warn", `--CDWHORL_WERROR=${strict ? "ON" : "OFF"}`];
  runPackage("cmake-js/bin/cmake-js", ["build", ...options, "--parallel", jobs]);

  // Replaced by renaming, since a running process may have the old one mapped.
  const target = join(root, "build/Release/whorl.node");
  mkdirSync(dirname(target), { recursive: true });
  copyFileSync(join(folder, "Release/whorl.node"), `${target}.new`);
  renameSync(`${target}.new`, target);
}

function buildWithGyp() {
  runPackage("node-gyp/bin/node-gyp.js", ["configure", "build", "--loglevel=warn"], { env: gypEnvironment() });
}

/** Brings build/Release/whorl.node up to date. */
export function buildAddon({ strict = process.env.CI === "true" } = {}) {
  if (isInstalled("cmake")) buildWithCmake(strict);
  else buildWithGyp();
}
