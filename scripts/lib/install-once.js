import { existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";

// A claim this old is a dead process's, even if another process has its id by now.
const longestInstall = 30 * 60_000;
const givenUp = "given up";

/** @param {unknown} error */
const codeOf = (error) => /** @type {NodeJS.ErrnoException} */ (error).code;

/** @param {string} claim */
function take(claim) {
  try {
    writeFileSync(claim, String(process.pid), { flag: "wx" });
    return true;
  } catch (error) {
    if (codeOf(error) === "EEXIST") return false;
    throw error;
  }
}

/** @param {string} claim */
function isHeld(claim) {
  const owner = readFileSync(claim, "utf8");
  if (owner === givenUp || Date.now() - statSync(claim).mtimeMs > longestInstall) return false;
  try {
    // It is empty for an instant, while its owner writes it.
    return owner === "" || process.kill(Number(owner), 0);
  } catch (error) {
    return codeOf(error) !== "ESRCH";
  }
}

/**
 * Fills a folder of the cache, unless that is done. Of processes that ask at once, one installs and the rest wait;
 * if it fails or dies, the next starts afresh.
 * @param {string} folder It does not exist when `install` is called.
 * @param {() => void} install
 */
export function installOnce(folder, install) {
  const finished = join(folder, "installed");
  if (existsSync(finished)) return;
  // Claims are numbered and never removed, so two that find the same one abandoned cannot both take over.
  const claims = `${folder}.claims`;
  mkdirSync(claims, { recursive: true });
  let turn = 0;
  const claim = () => join(claims, String(turn));
  while (!take(claim())) {
    if (existsSync(finished)) return;
    if (isHeld(claim())) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
    else turn++;
  }
  try {
    if (existsSync(finished)) return;
    rmSync(folder, { recursive: true, force: true });
    install();
    writeFileSync(finished, "");
  } finally {
    writeFileSync(claim(), givenUp);
  }
}
