// A user's project, and commands run in it with nothing of this checkout in their environment.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";
import { root } from "../../scripts/lib/run.js";

export const scratch = realpathSync(mkdtempSync(join(tmpdir(), "whorl-install-")));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

const fromNpmRun =
  /^(npm_(command|package|lifecycle|execpath|node_execpath|config_(local_prefix|node_gyp))|WHORL_|NODE_TEST)/;
const PATH = (process.env.PATH ?? "").split(delimiter).filter((folder) => !folder.endsWith("node_modules/.bin"));

export const withCompiler = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !fromNpmRun.test(name))),
  PATH: PATH.join(delimiter),
  npm_config_audit: "false",
  npm_config_fund: "false",
  npm_config_prefer_offline: "true",
  npm_config_update_notifier: "false",
};

/**
 * An environment whose PATH holds only a shell, this Node and its npm.
 * @param {string} node
 */
export function withoutCompiler(node) {
  const bin = mkdtempSync(join(scratch, "bin-"));
  const programs = { node, npm: join(dirname(node), "npm"), npx: join(dirname(node), "npx"), sh: "/bin/sh" };
  for (const [name, path] of Object.entries(programs)) symlinkSync(path, join(bin, name));
  return { ...withCompiler, PATH: bin };
}

/** @typedef {(command: string, ...args: string[]) => Promise<string>} Shell Gives the output, or rejects with all of it. */

/**
 * @param {string} cwd
 * @param {NodeJS.ProcessEnv} env
 * @returns {Shell}
 */
export function shellIn(cwd, env) {
  return async (command, ...args) => {
    const { stdout } = await promisify(execFile)(command, args, { cwd, env }).catch((error) => {
      throw new Error(`${error.message}\n${error.stdout}`);
    });
    return stdout.trim();
  };
}

/**
 * @param {string} name
 * @param {NodeJS.ProcessEnv} env
 */
export function newProject(name, env) {
  const folder = join(scratch, name);
  mkdirSync(folder);
  writeFileSync(join(folder, "package.json"), '{ "type": "commonjs" }');
  cpSync(join(root, "test/install/project"), folder, { recursive: true });
  return { folder, installed: join(folder, "node_modules/whorl"), shell: shellIn(folder, env) };
}

/** @param {string} output */
export function assertSolved(output) {
  const { meanReturn } = JSON.parse(output).evaluation;
  assert.ok(meanReturn >= 475, `CartPole's mean return is ${meanReturn}`);
}

/** @param {Shell} shell */
export async function trainThreeWays(shell) {
  assertSolved(await shell("npx", "--no", "--", "whorl", "train", "CartPole-v1", "--seed", "1", "--json"));
  assertSolved(await shell("node", "train.mjs"));
  await shell("node", join(root, "node_modules/typescript/bin/tsc"));
  assertSolved(await shell("node", "typed.mjs"));
}
