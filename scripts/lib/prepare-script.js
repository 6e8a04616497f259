// npm never runs a tarball's `prepare`, yet counts it as an install script: it warns, and --strict-allow-scripts refuses.
// So the script has another name while the package is packed.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "./run.js";

/**
 * @param {string} from
 * @param {string} to
 */
function renameScript(from, to) {
  const path = join(root, "package.json");
  const text = readFileSync(path, "utf8");
  if (text.includes(`"${from}":`)) writeFileSync(path, text.replace(`"${from}":`, `"${to}":`));
}

export const hidePrepare = () => renameScript("prepare", "prepare:clone");
export const restorePrepare = () => renameScript("prepare:clone", "prepare");
