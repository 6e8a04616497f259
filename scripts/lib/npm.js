import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { installOnce } from "./install-once.js";
import { cacheFolder, run } from "./run.js";

/**
 * Installs, or finds in the cache, a package that is too large to be a development dependency.
 * @param {string} name
 * @param {string} version An exact one.
 * @returns {string} The folder whose node_modules holds it.
 */
export function npmEnvironment(name, version) {
  const folder = join(cacheFolder, "npm", `${name.replace("@", "").replace("/", "-")}-${version}`);
  installOnce(folder, () => {
    mkdirSync(folder, { recursive: true });
    run("npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder, `${name}@${version}`]);
  });
  return folder;
}
