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

/** Why package.json must not be committed as it is, if so. */
export function problemWithPrepare() {
  if (JSON.parse(readFileSync(join(root, "package.json"), "utf8")).scripts.prepare) return undefined;
  return 'package.json has no "prepare" script, so a git install would build nothing. If "npm pack" was cut short, run: npm run postpack';
}
