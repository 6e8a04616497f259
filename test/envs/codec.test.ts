import { join } from "node:path";
import { expect, test } from "vitest";
import { ppoFormat } from "../../src/algorithms/ppo/checkpoint.js";
import { Codec } from "../../src/envs/codec.js";
import { dict } from "../../src/envs/spaces.js";
import { ActorCritic, batchedEnv, box, discrete, multiDiscrete, PpoTrainer } from "../../src/index.js";
import { readCheckpoint } from "../../src/io/checkpoint.js";
import { remoteEnv } from "../../src/openenv.js";
import { served } from "../servers/openenv/support.js";
import { bandit, tiny } from "../support/envs.js";
import { expectError, scratchFolder, stateOf } from "../support/helpers.js";

const arm = dict({ grip: discrete(3), joints: multiDiscrete([2, 2]) });
const observationSpace = dict({ position: box({ low: 0, shape: [2] }), arm });
const actionSpace = discrete(3);
const observe = (seed) => ({
  arm: { joints: [1, seed % 2], grip: seed % 3 },
  position: Float32Array.of(0.5, seed % 5),
});
const rowOf = ({ position, arm }) => [...position, arm.grip, ...arm.joints];
const env = bandit({ observationSpace, actionSpace, observe, pay: (action, { arm }) => Number(action === arm.grip) });
const batch = batchedEnv(({ numEnvs }) => ({
  observationSpace,
  actionSpace,
  reset: ({ seed }) => ({ observations: Array.from({ length: numEnvs }, () => rowOf(observe(seed))).flat() }),
  step: () => ({ observations: [0, 0, 0, 0, 0, 0, 0, 3, 0, 0], rewards: [0, 0], terminated: [0, 0] }),
}));

test("parts reach the network in the order of the space's keys, from an object or a flat row", () => {
  const codec = new Codec({ observationSpace, actionSpace });
  const rows = new Float32Array(18).fill(9);
  codec.encodeObservation(observe(2), rows, 0);
  codec.encodeRow([9, ...rowOf(observe(3))], 1, rows, 1, "observations");
  expect([...rows]).toEqual([0.5, 2, 0, 0, 1, 0, 1, 1, 0, 0.5, 3, 1, 0, 0, 0, 1, 0, 1]);

  const flat = new ActorCritic({ observationSpace: box({ shape: [9] }), actionSpace });
  const given = Float32Array.from([2, 3].flatMap((seed) => rowOf(observe(seed))));
  expect(new ActorCritic({ observationSpace, actionSpace }).forward(given)).toEqual(flat.forward(rows));
});

test("a policy learns from a nested part, and its checkpoint keeps the space", async () => {
  using trainer = new PpoTrainer({ ...tiny, env, learningRate: 0.01 });
  await trainer.train({ steps: 3000 });
  const path = join(scratchFolder(), "run.safetensors");
  await trainer.save(path);
  expect((await readCheckpoint(path, ppoFormat)).run.observationSpace).toEqual({
    kind: "dict",
    spaces: { position: { kind: "box", shape: [2], low: 0, high: null }, arm },
  });
  using loaded = await PpoTrainer.load(path, { env });
  expect([0, 1, 2].map((seed) => loaded.policy.act(observe(seed), { deterministic: true }))).toEqual([0, 1, 2]);

  const reordered = bandit({ observationSpace: dict({ arm, position: box({ shape: [2] }) }), actionSpace });
  await expectError(() => PpoTrainer.load(path, { env: reordered }), "INVALID_ENV", /must be dict\({ position: a box/);
});

test.each([
  [[1, 2], "INVALID_ARGUMENT", /observation must be an object with the keys position, arm; got an array/],
  [{ position: [0, 0] }, "INVALID_ARGUMENT", /observation\.arm must be an object .* got undefined/],
  [{ ...observe(0), speed: 1 }, "INVALID_ARGUMENT", /only the keys position, arm; got "speed"/],
  [{ ...observe(0), position: [0] }, "INVALID_ARGUMENT", /observation\.position must be a flat array of length 2/],
  [{ ...observe(0), position: [0, Number.NaN] }, "NON_FINITE", /observation\.position\[1\] must be finite/],
  [{ ...observe(0), arm: { grip: 3, joints: [0, 0] } }, "INVALID_ARGUMENT", /observation\.arm\.grip must be an int/],
])("an error names the key of %j", async (observation, code, message) => {
  using trainer = new PpoTrainer({ ...tiny, env });
  await expectError(() => trainer.policy.act(observation), code, message);
});

test("an error names the key in a batch's flat rows", async () => {
  using trainer = new PpoTrainer({ ...tiny, env: batch });
  await expectError(() => trainer.train({ steps: 1 }), "INVALID_ENV", /observations\[7\] \(arm\.grip\) must be an int/);
});

const endless = { kind: "dict", spaces: {} };
endless.spaces.again = endless;

test.each([
  [() => dict({}), /number of keys in spaces must be at least 1/],
  [() => dict([discrete(2)]), /spaces must be an object/],
  [() => dict({ arm: { kind: "dict", spaces: { grip: 3 } } }), /spaces\.arm\.grip must be made by/],
  [() => dict({ a: discrete(2 ** 20), b: discrete(1) }), /size of spaces must be at most 1048576/],
  [() => dict({ endless }), /depth of .* at most 16/],
])("refuses %s", (make, message) => expectError(make, "INVALID_ARGUMENT", message));

test("a server publishes the space, and trains the same weights", async () => {
  const remote = await remoteEnv((await served(env)).url);
  const [there, here] = await Promise.all(
    [remote, env].map(async (env) => {
      await using trainer = new PpoTrainer({ ...tiny, env });
      await trainer.train({ steps: 64 });
      return await stateOf(trainer);
    }),
  );
  expect(there).toEqual(here);
});

test("a served batch gives objects", async () => {
  const copy = (await remoteEnv((await served(batch)).url))({ index: 0, evaluation: false });
  expect((await copy.reset({ seed: 4 })).observation).toEqual({ position: [0.5, 4], arm: { grip: 1, joints: [1, 0] } });
  await copy.close();
});
