import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { runStep } from "../../bench/gpu/step.js";
import { root, scratchFolder, startProcess } from "../support/helpers.js";

const { WHORL_CUDA_ADDON, LD_PRELOAD, ASAN_OPTIONS, LD_LIBRARY_PATH, CUDA_VISIBLE_DEVICES } = process.env;
const addonInUse = { WHORL_CUDA_ADDON, LD_PRELOAD, ASAN_OPTIONS, LD_LIBRARY_PATH, CUDA_VISIBLE_DEVICES };
let host = "";

beforeAll(() => {
  host = mkdtempSync(join(tmpdir(), "whorl host "));
  const options = { cwd: host, env: { ...process.env, LD_PRELOAD: undefined }, stdio: "pipe" };
  execFileSync(process.execPath, [join(root, "scripts/pack-gpu.js"), "whorl-gpu.tar.gz"], options);
  execFileSync("tar", ["xzf", "whorl-gpu.tar.gz"], options);
  return () => rmSync(host, { recursive: true });
});

/** On a machine with no Node, and with these scripts as its only other programs. */
async function run(args, env, programs = {}) {
  const [bin, out] = [scratchFolder(), scratchFolder()];
  symlinkSync("/usr/bin/dirname", join(bin, "dirname"));
  for (const [name, text] of Object.entries(programs))
    writeFileSync(join(bin, name), `#!/bin/sh\n${text}`, { mode: 0o755 });
  const options = { cwd: bin, env: { PATH: bin, OUT: out, ...env } };
  const { status, stdout } = await startProcess(join(host, "whorl-gpu/run.sh"), args, options).ended;
  const { steps } = JSON.parse(readFileSync(join(out, "report.json"), "utf8"));
  return { status, stdout, steps: Object.fromEntries(steps.map((step) => [step.name, step])) };
}

test("without a GPU, the real addon loads and the report says why nothing ran", async () => {
  const { status, stdout, steps } = await run([], { CUDA_VISIBLE_DEVICES: "" });
  expect([status, Object.keys(steps), steps.doctor.status]).toEqual([1, ["doctor"], "failed"]);
  expect(steps.doctor.result.error.message).toMatch(/no NVIDIA driver|no CUDA device/);
  expect(stdout).toContain(steps.doctor.result.error.message);
});

test("a rehearsal takes every step, and a sanitizer's findings fail it", async () => {
  // A stand-in, since the real one needs a GPU.
  const sanitizer = `[ "$2" != racecheck ] || { echo "========= 1 hazard"; exit "$4"; }`;
  const { status, steps } = await run(["--rehearsal"], addonInUse, { "compute-sanitizer": sanitizer });
  const { racecheck, ...others } = steps;
  expect(Object.values(others).filter((step) => step.status !== "passed")).toEqual([]);
  expect([status, racecheck.status, racecheck.log]).toEqual([1, "failed", "========= 1 hazard"]);
  expect(steps["self-test"].result.selfTest).toMatchObject({ device: "cuda", passed: true });
  expect(steps["language models"].result.findings).toMatchObject([
    { summary: expect.stringMatching(/against the CPU's/) },
  ]);
  expect(steps.presets.result.findings).toHaveLength(5);
  expect(steps["whorl bench"].result.ceilings.bytesPerSecond).toBeGreaterThan(0);
  const speeds = ["speed of PPO", "speed of the kernels"].flatMap((name) => steps[name].result.findings);
  expect(speeds.map(({ figures }) => figures.ours > 0)).toEqual(Array(7).fill(true));
  expect(speeds.filter(({ figures }) => figures.noPeer)).toHaveLength(3);
});

test("a step that hangs is ended with its children, and what it had found is kept", async () => {
  const command = ["sh", "-c", `echo '{"found":1}'; setsid sleep 8 & sleep 600 & wait`];
  expect(await runStep({ name: "hang", seconds: 600, command }, 2)).toMatchObject({
    status: "timed out",
    result: { found: 1 },
    seconds: expect.toSatisfy((seconds) => seconds < 8),
  });
});
