import { spawn } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { expect, onTestFinished } from "vitest";
import { WhorlError } from "../../src/index.js";
import { readPpoState } from "../../src/ppo/checkpoint.js";

export const root = fileURLToPath(new URL("../..", import.meta.url));
/** What scripts in other processes import. */
export const builtPackage = pathToFileURL(join(root, "dist/index.js")).href;

export function loadFixture(name) {
  return JSON.parse(
    readFileSync(join(process.env.WHORL_FIXTURES ?? join(root, "test/fixtures"), `${name}.json`), "utf8"),
  );
}

export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), "whorl-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Each number within `tolerance * max(1, |expected|)`. NaN never passes. */
export function expectClose(actual, expected, tolerance, label = "") {
  expect(actual.length, label).toBe(expected.length);
  for (let index = 0; index < expected.length; index++) {
    const [found, wanted] = [actual[index], expected[index]];
    if (found === wanted) continue;
    const error = Math.abs(found - wanted) / Math.max(1, Math.abs(wanted));
    expect(error, `${label}[${index}] is ${found}, not ${wanted}`).toBeLessThanOrEqual(tolerance);
  }
}

/** The action, synchronous or not, fails with a WhorlError of this code and message. */
export async function expectError(action, code, message = /./) {
  const error = await (async () => action())().then(
    () => undefined,
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(WhorlError);
  expect(error.message).toMatch(message);
  expect(error.code).toBe(code);
  return error;
}

/** All that the trainer would save. */
export async function stateOf(trainer) {
  const path = join(scratchFolder(), "state.safetensors");
  await trainer.save(path);
  return readPpoState(path);
}

export async function metricsOf(trainer, options) {
  const updates = [];
  await trainer.train({ ...options, onUpdate: (metrics) => updates.push(metrics) });
  return updates;
}

export function startProcess(command, args, options = {}) {
  const child = spawn(command, args, options);
  onTestFinished(() => void child.kill("SIGKILL"));
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  return {
    child,
    ended: new Promise((resolve) => child.on("close", (status, signal) => resolve({ status, signal, ...output }))),
    printed: (pattern) =>
      expect.poll(() => output.stdout + output.stderr, { timeout: 30_000, interval: 5 }).toMatch(pattern),
  };
}

/** Starts a module in a new Node, with the built package as `whorl`. */
export function startScript(source, options = {}) {
  return startProcess(
    process.execPath,
    ["--input-type=module", "--eval", `import * as whorl from "${builtPackage}";${source}`],
    options,
  );
}

export async function runScript(source, options = {}) {
  const { status, stdout, stderr } = await startScript(source, options).ended;
  expect(stderr).toBe("");
  expect(status).toBe(0);
  return stdout.trim();
}
