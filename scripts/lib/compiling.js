// What a clone's builds share with the one in an installed package, which ships this file.
import { copyFileSync, existsSync, mkdirSync, renameSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname, join, resolve } from "node:path";
import { root } from "./run.js";

export const jobs = String(availableParallelism());

/** The loader prefers it to any other. */
export const cpuAddon = join(root, "build/Release/whorl.node");

/** Points node-gyp at the headers that came with this Node, where it has them, so that it downloads none. */
export function gypEnvironment() {
  const nodedir = resolve(process.execPath, "../..");
  const bundled = existsSync(join(nodedir, "include/node/common.gypi"));
  return { JOBS: jobs, ...(bundled && { npm_config_nodedir: nodedir }), ...process.env };
}

/**
 * Replaces by renaming, since a running process may have the old addon mapped.
 * @param {string} source
 * @param {string} target
 */
export function place(source, target) {
  mkdirSync(dirname(target), { recursive: true });
  copyFileSync(source, `${target}.new`);
  renameSync(`${target}.new`, target);
}

export const notOnWindows =
  "On Windows npm builds with MSVC, which cannot compile whorl's kernels. Install a release's tarball, or use WSL.";
