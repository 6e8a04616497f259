// npm runs this to pack, to install a git URL or a clone's folder, and for `npm install` in a clone. Never for a tarball.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { buildAddon } from "./lib/addon.js";
import { cpuAddon, notOnWindows, place } from "./lib/compiling.js";
import { buildDist } from "./lib/dist.js";
import { installPackages } from "./lib/install.js";
import { hidePrepare } from "./lib/prepare-script.js";
import { problemWithPrebuilds } from "./lib/release.js";
import { root, stop } from "./lib/run.js";

const command = process.env.npm_command;

async function prepareRelease() {
  const problem = problemWithPrebuilds(process.env.WHORL_PARTIAL_PACK === "1");
  if (problem) stop(problem);
  installPackages();
  await buildDist();
  // npm 10 comes here even under --ignore-scripts, and then runs no postpack.
  if (process.env.npm_config_ignore_scripts !== "true") hidePrepare();
}

async function prepareForThisMachine() {
  installPackages();
  try {
    // A newer compiler's warnings must not fail an install in somebody's CI.
    buildAddon({ strict: false });
  } catch (error) {
    const needs =
      "It needs GCC or Clang with C++20, and CMake or else Python 3 and make. A release's tarball needs none.";
    stop(
      `${error}\nwhorl's addon did not compile, for the reason above. ${process.platform === "win32" ? notOnWindows : needs}`,
    );
  }
  await buildDist();
  // A git install keeps only what would be packed. A release does not get this copy, since packing clears dist/.
  place(cpuAddon, join(root, "dist/whorl.node"));
}

// `npx whorl` in a clone comes here each time, and must not clear dist/ under a run that is using it.
const isReadyToRun = command === "exec" && existsSync(join(root, "dist/cli/main.js"));
if (command === "pack" || command === "publish") await prepareRelease();
else if (!isReadyToRun) await prepareForThisMachine();
