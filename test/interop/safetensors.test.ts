import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { pythonEnvironment } from "../../scripts/lib/python.js";
import { PpoTrainer } from "../../src/index.js";
import { tiny, walk } from "../support/envs.js";
import { expectClose, root, scratchFolder } from "../support/helpers.js";

let python = "";
beforeAll(() => {
  python = join(pythonEnvironment("test/interop/requirements.txt"), "python");
});

async function readWithPython(env, observation) {
  const path = join(scratchFolder(), "run.safetensors");
  const trainer = new PpoTrainer({ ...tiny, env, hidden: [20, 7], learningRate: 0.01, normalizeObservations: true });
  await trainer.train({ steps: 320 });
  await trainer.save(path);
  const read = JSON.parse(
    execFileSync(python, [join(root, "test/interop/read_checkpoint.py"), path, JSON.stringify(observation)]),
  );
  expect(read).toMatchObject({ steps: 320, metadata: { format: "whorl-ppo", version: "3", sha256: read.sha256 } });
  expectClose(read.value, [trainer.policy.value(observation)], 1e-5);
  return { ...read, action: trainer.policy.act(observation, { deterministic: true }) };
}

test("the official reader opens a checkpoint, whose tensors give the policy's action and value", async () => {
  const { shapes, policy, action } = await readWithPython("Pendulum-v1", [0.6, -0.8, 1.5]);
  expect(shapes).toMatchObject({
    "actor.1.weight": [7, 20],
    "actor.log_std": [1],
    "adam.second.value_heads.bias": [2],
  });
  // The actor's -1 to 1 stand for the bounds, which are ±2.
  expectClose([2 * policy[0]], action, 1e-5);
});

test("and one that holds a user's environment", async () => {
  const { shapes, policy, action } = await readWithPython(walk, [0.7, 3]);
  expect(shapes["host.saved"][0]).toBeGreaterThan(0);
  expect(policy.indexOf(Math.max(...policy))).toBe(action);
});
