import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createCondaEnvironment } from "./conda.js";
import { installOnce } from "./install-once.js";
import { cacheFolder, root, run } from "./run.js";

const uvVersion = "0.13.8";
const python = process.env.PYTHON ?? "python3";
const wheelCache = join(cacheFolder, "python", "wheels");

/** @param {string} environment */
const programsOf = (environment) => join(environment, process.platform === "win32" ? "Scripts" : "bin");

/** uv installs in a fraction of pip's time, and environments share one copy of each package. */
function uv() {
  const folder = join(cacheFolder, "python", `uv-${uvVersion}`);
  installOnce(folder, () => {
    run(python, ["-m", "venv", folder]);
    run(join(programsOf(folder), "python"), ["-m", "pip", "install", "--quiet", `uv==${uvVersion}`]);
  });
  return join(programsOf(folder), "uv");
}

/**
 * Makes, or finds in the cache, a virtual environment with exactly these requirements.
 * @param {string} requirements A requirements file, relative to the project's root. If it has a line such as
 * "# conda-forge: python=3.11 pytorch", those packages come from there first.
 * @returns {string} The folder of the environment's programs.
 */
export function pythonEnvironment(requirements) {
  const file = join(root, requirements);
  const text = readFileSync(file, "utf8");
  const digest = createHash("sha256").update(text).digest("hex").slice(0, 16);
  const folder = join(cacheFolder, "python", digest);
  installOnce(folder, () => {
    const fromConda = /^# conda-forge: (.+)$/m.exec(text)?.[1];
    if (fromConda) createCondaEnvironment(folder, fromConda.split(" "));
    else run(python, ["-m", "venv", "--without-pip", folder]);
    const target = ["--python", join(programsOf(folder), "python"), "--cache-dir", wheelCache];
    // uv reads none of pip's settings, and waits less long for a slow mirror.
    const env = { UV_DEFAULT_INDEX: process.env.PIP_INDEX_URL, UV_HTTP_TIMEOUT: "180", ...process.env };
    run(uv(), ["pip", "install", "--quiet", ...target, "--requirements", file], { env });
  });
  return programsOf(folder);
}
