import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { installOnce } from "./install-once.js";
import { cacheFolder, run } from "./run.js";

/**
 * Installs, or finds in the cache, a package that is too large to be a development dependency.
 * @param {string} name
 * @param {string} version An exact one.
 * @param {Record<string, string>} [companions] The exact versions of packages to install beside it, such as its peers.
 * @returns {string} The folder whose node_modules holds it.
 */
export function npmEnvironment(name, version, companions = {}) {
  const packages = Object.entries({ [name]: version, ...companions }).map((each) => each.join("@"));
  const folder = join(
    cacheFolder,
    "npm",
    packages.map((each) => each.replace(/^@/, "").replace(/[@/]/g, "-")).join("+"),
  );
  installOnce(folder, () => {
    mkdirSync(folder, { recursive: true });
    run("npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder, ...packages]);
  });
  return folder;
}
