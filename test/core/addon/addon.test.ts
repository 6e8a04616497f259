import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { instructionSets, selfTest } from "../../../src/core/addon/diagnostics.js";
import { containerQuota } from "../../../src/core/addon/machine.js";
import { builtPackage, runScript, scratchFolder, startScript } from "../../support/helpers.js";

test("every operation agrees with its reference on every instruction set", () => {
  const { failures, cases } = selfTest("cpu", 3);
  expect(failures).toEqual([]);
  expect(cases).toBeGreaterThan(100 * instructionSets().supported.length);
});

test("WHORL_ISA chooses the kernels, and a wrong one is an error", async () => {
  const script = `
    const model = new whorl.ActorCritic({ observationSpace: whorl.box({ shape: [40] }), actionSpace: whorl.discrete(9) });
    console.log(String(model.forward(new Float32Array(40).fill(0.3)).policy));`;
  const withIsa = (isa) => ({ env: { ...process.env, WHORL_ISA: isa } });
  const { supported } = instructionSets();
  const outputs = await Promise.all(supported.map((isa) => runScript(script, withIsa(isa))));
  // What follows a "+" is for language models alone.
  expect(new Set(outputs).size).toBe(supported.filter((isa) => !isa.includes("+")).length);
  expect((await startScript(script, withIsa("mmx")).ended).stderr).toMatch(
    /WHORL_ISA must be an instruction set of this processor/,
  );
});

test("worker threads each have their own addon, and may be terminated while training", async () => {
  const worker = `
    const { PpoTrainer } = await import("${builtPackage}");
    const { parentPort } = await import("node:worker_threads");
    // Tiny updates, so that termination often lands inside a native call.
    const trainer = new PpoTrainer({ env: "CartPole-v1", rolloutSteps: 2, epochs: 1, hidden: [] });
    await trainer.train({ steps: 1e9, onUpdate: ({ updates }) => updates === 5 && parentPort.postMessage(0) });`;
  const output = await runScript(`
    import { once } from "node:events";
    import { Worker } from "node:worker_threads";
    const start = () => new Worker(new URL(${JSON.stringify(`data:text/javascript,${encodeURIComponent(worker)}`)}), { execArgv: [] });
    for (let round = 0; round < 20; round++) {
      await Promise.all([start(), start()].map(async (worker) => { await once(worker, "message"); await worker.terminate(); }));
    }
    console.log((await new whorl.PpoTrainer({ env: "CartPole-v1" }).train({ steps: 1 })).steps);`);
  expect(output).toBe("2048");
});

test("the process can exit in the middle of an update that would take hours", async () => {
  const script = `
    new whorl.PpoTrainer({ env: "CartPole-v1", rolloutSteps: 1e6, epochs: 10000 }).train({ steps: 1 });
    setTimeout(() => process.exit(7), 50);`;
  expect((await startScript(script).ended).status).toBe(7);
});

test("native memory is reported to V8, which then collects abandoned trainers", async () => {
  const output = await runScript(`
    let collected = 0;
    const registry = new FinalizationRegistry(() => collected++);
    for (let round = 0; round < 30; round++) {
      registry.register(new whorl.PpoTrainer({ env: "CartPole-v1", rolloutSteps: 1e6 }));
      await new Promise(setImmediate);
    }
    console.log(collected);`);
  expect(Number(output)).toBeGreaterThan(5);
});

test.each([
  ["no control groups", {}, 1 / 0],
  ["version 2, unlimited", { "proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n" }, 1 / 0],
  [
    "version 2, limited above this group",
    {
      "proc/self/cgroup": "0::/pod/app\n",
      "sys/fs/cgroup/pod/cpu.max": "250000 100000\n",
      "sys/fs/cgroup/pod/app/cpu.max": "800000 100000\n",
    },
    2.5,
  ],
  [
    "version 1, mounted at the container's own group",
    {
      "proc/self/cgroup": "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n",
      "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "150000\n",
      "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "50000\n",
    },
    3,
  ],
])("the container's quota with %s", (_, files, cores) => {
  const root = scratchFolder();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  expect(containerQuota(root)).toBe(cores);
});
