import { spawnSync } from "node:child_process";
import { homedir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));

/** Holds what is slow to fetch and can be shared between checkouts. */
export const cacheFolder = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "whorl");

/**
 * Runs a command to its end, and throws if it fails. Its output goes to standard error, so that
 * set-up never mixes with the results of the command that follows it.
 * @param {string} command
 * @param {string[]} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export function run(command, args, options = {}) {
  const { error, status, signal } = spawnSync(command, args, { cwd: root, stdio: ["ignore", 2, 2], ...options });
  if (error) throw new Error(`Could not run ${command}: ${error.message}`);
  if (status !== 0) throw new Error(`${[command, ...args].join(" ")} failed (${signal ?? `status ${status}`})`);
}

/**
 * Runs a script of an installed package with this Node.
 * @param {string} script Its path under node_modules.
 * @param {string[]} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export function runPackage(script, args, options = {}) {
  run(process.execPath, [join(root, "node_modules", script), ...args], options);
}

/** @param {string} command */
export function isInstalled(command) {
  return spawnSync(command, ["--version"]).status === 0;
}

/**
 * Ends the script with a message and no stack, for a fault that its user can mend.
 * @param {string} message
 * @returns {never}
 */
export function stop(message) {
  console.error(message);
  process.exit(1);
}
