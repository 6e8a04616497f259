// What a program does with whorl, on a platform's own Node: see scripts/test-platforms.js.
// It runs in an empty folder, and takes the names of the parts to run.
import assert from "node:assert/strict";
import { closeSync, openSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout } from "node:timers/promises";
import { exportPolicy, jsonlLogger, logTo, openEnv, PpoTrainer, presets } from "whorl";
import { openEmbeddedJobs } from "whorl/service";

const folder = resolve("a run, 100% ü#1");
const checkpoint = resolve(folder, "checkpoint.safetensors");
const small = { numEnvs: 2, rolloutSteps: 32, minibatchSize: 32, epochs: 1, hidden: [8], totalSteps: 128 };

async function learnsAndResumes() {
  const trainer = new PpoTrainer({ ...presets["CartPole-v1"], totalSteps: 8192, threads: 2, seed: 1 });
  await trainer.train({ listeners: [logTo(jsonlLogger(resolve(folder, "metrics.jsonl")))] });
  const evaluation = await trainer.evaluate({ episodes: 10 });
  // A random policy gets about 22.
  assert(evaluation.meanReturn > 80, `It learned a return of only ${evaluation.meanReturn}`);
  await trainer.save(checkpoint);

  // Windows refuses to replace a file for as long as anything has it open.
  const reader = openSync(checkpoint, "r");
  await Promise.all([trainer.save(checkpoint), setTimeout(500).then(() => closeSync(reader))]);

  const resumed = await PpoTrainer.load(checkpoint);
  assert.deepEqual(await resumed.evaluate({ episodes: 10 }), evaluation);
  await exportPolicy(checkpoint, resolve(folder, "policy.onnx"));
  for (const each of [trainer, resumed]) each.dispose();
}

async function trainsInWorkers() {
  const module = resolve(folder, "coin.js");
  writeFileSync(
    module,
    `import { discrete } from "whorl";
    export const env = () => ({
      observationSpace: discrete(1),
      actionSpace: discrete(2),
      reset: () => ({ observation: 0 }),
      step: (action) => ({ observation: 0, reward: action, terminated: true, truncated: false }),
    });`,
  );
  const trainer = new PpoTrainer({ ...small, env: await openEnv(module), vectorize: "workers", workers: 1 });
  assert.equal((await trainer.train()).steps, 128);
  trainer.dispose();
}

async function runsJobs() {
  const jobs = await openEmbeddedJobs({ dir: resolve(folder, "service") });
  const { id } = await jobs.start({ kind: "ppo", env: "CartPole-v1", options: small });
  for await (const _ of jobs.watch(id));
  const { state, error } = await jobs.get(id);
  assert.deepEqual({ state, error }, { state: "succeeded", error: null });
  await jobs.close();
}

async function locksAFolder() {
  const dir = resolve(folder, "locked");
  const jobs = await openEmbeddedJobs({ dir });
  await assert.rejects(openEmbeddedJobs({ dir }), { code: "BUSY" });
  await jobs.close();
}

const parts = { learnsAndResumes, trainsInWorkers, runsJobs, locksAFolder };
for (const name of process.argv.slice(2)) await parts[name]();
