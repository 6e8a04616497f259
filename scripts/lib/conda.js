import { join } from "node:path";
import { installOnce } from "./install-once.js";
import { cacheFolder, run } from "./run.js";

/**
 * Makes a new environment of conda-forge's packages with micromamba.
 * @param {string} folder
 * @param {string[]} specifications
 */
export function createCondaEnvironment(folder, specifications) {
  const channel = ["--override-channels", "--channel", "conda-forge"];
  run("micromamba", ["create", "--yes", "--quiet", "--no-pyc", "--prefix", folder, ...channel, ...specifications]);
}

/**
 * Installs a package of conda-forge, or finds it in the cache.
 * @param {string} specification Such as "name=version=build".
 * @returns {string} The folder of its programs.
 */
export function condaPackage(specification) {
  const folder = join(cacheFolder, "conda", specification.replace(/[^\w.]+/g, "-"));
  installOnce(folder, () => createCondaEnvironment(folder, [specification]));
  return join(folder, "bin");
}
