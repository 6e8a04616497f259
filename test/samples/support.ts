import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import type { Jobs } from "../../src/service.js";
import { root, scratchFolder, startProcess } from "../support/helpers.js";
import { eventsOf, expectGapless, statesIn, untilEnded } from "../support/jobs.js";

/** A copy of the samples of version 1, in a project that has whorl installed. */
export function copySamples() {
  const folder = scratchFolder();
  cpSync(join(root, "test/fixtures/samples/v1"), folder, { recursive: true });
  const at = (path: string) => join(folder, path);
  const read = (path: string) => readFileSync(at(path), "utf8");
  const edit = (path: string, from: string, to: string) => writeFileSync(at(path), read(path).replaceAll(from, to));
  for (const path of readdirSync(folder, { recursive: true, encoding: "utf8" }))
    if (/(job\.json|commands\.jsonl)$/.test(path)) edit(path, "/srv/whorl", folder.replaceAll("\\", "/"));
  mkdirSync(at("node_modules"));
  symlinkSync(root, at("node_modules/whorl"), "junction");

  /** Runs a command there, and parses its JSON. */
  async function whorl(...args: string[]) {
    const line = [join(root, "dist/cli/main.js"), ...args, "--json"];
    const { stdout, stderr } = await startProcess(process.execPath, line, { cwd: folder }).ended;
    return { ...JSON.parse(stdout), stderr };
  }
  const rows = (path: string) =>
    read(path)
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line));
  return { folder, at, edit, rows, json: (path: string) => JSON.parse(read(path)), whorl };
}

/** The two jobs that both services' samples hold read whole, and the failed one goes on from its checkpoint. */
export async function expectSampleJobs(jobs: Jobs, succeeded: string, failed: string): Promise<void> {
  const job = await jobs.get(succeeded);
  expect(job).toMatchObject({
    requestId: "first",
    spec: { kind: "ppo", env: "CartPole-v1", options: { hidden: [2], totalSteps: 128 } },
    state: "succeeded",
    steps: 128,
    result: { files: { checkpoint: expect.stringMatching(/checkpoint-128/) } },
  });
  expect((await jobs.start(job.spec, { requestId: "first" })).id).toBe(succeeded);
  expect((await eventsOf(jobs, succeeded)).at(-1)).toMatchObject({ sequence: job.sequence, state: "succeeded" });

  expect((await jobs.get(failed)).error).toEqual({
    code: "ENV_FAILED",
    message: expect.stringMatching(/out of order/),
  });
  expect(await jobs.checkpoints(failed)).toMatchObject([{ steps: 64, bytes: 3794 }]);
  await jobs.resume(failed);
  expect(await untilEnded(jobs, failed)).toMatchObject({ state: "succeeded", steps: 192, attempts: 2 });
  const events = await eventsOf(jobs, failed);
  expectGapless(events);
  expect(statesIn(events)).toEqual(["queued", "running", "failed", "queued", "running", "succeeded"]);
  expect(events.filter(({ type }) => type === "update" || type === "warning")).toMatchObject([
    { attempt: 1, steps: 64, metrics: { "train/episodeReturn": -5.790516381979817 } },
    { attempt: 2, steps: 128 },
    { attempt: 2, steps: 192 },
  ]);
}
