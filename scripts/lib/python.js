import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cacheFolder, root, run } from "./run.js";

/**
 * Makes, or finds in the cache, a virtual environment with exactly these requirements.
 * @param {string} requirements A requirements file, relative to the project's root.
 * @returns {string} The folder of the environment's programs.
 */
export function pythonEnvironment(requirements) {
  const file = join(root, requirements);
  const digest = createHash("sha256").update(readFileSync(file)).digest("hex").slice(0, 16);
  const folder = join(cacheFolder, "python", digest);
  const programs = join(folder, process.platform === "win32" ? "Scripts" : "bin");
  const finished = join(folder, "installed");
  if (!existsSync(finished)) {
    run(process.env.PYTHON ?? "python3", ["-m", "venv", "--clear", folder]);
    run(join(programs, "python"), ["-m", "pip", "install", "--quiet", "--requirement", file]);
    writeFileSync(finished, "");
  }
  return programs;
}
