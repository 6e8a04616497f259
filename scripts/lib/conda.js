import { join } from "node:path";
import { installOnce } from "./install-once.js";
import { cacheFolder, run } from "./run.js";

/**
 * Installs a package of conda-forge with micromamba, or finds it in the cache.
 * @param {string} specification Such as "name=version=build".
 * @returns {string} The folder of its programs.
 */
export function condaPackage(specification) {
  const folder = join(cacheFolder, "conda", specification.replace(/[^\w.]+/g, "-"));
  installOnce(folder, () => {
    const channel = ["--override-channels", "--channel", "conda-forge"];
    run("micromamba", ["create", "--yes", "--quiet", "--prefix", folder, ...channel, specification]);
  });
  return join(folder, "bin");
}
