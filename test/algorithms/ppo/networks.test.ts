// Training, saving and resuming the networks that are more than two MLPs.
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ppoFormat } from "../../../src/algorithms/ppo/checkpoint.js";
import { trainedSpec } from "../../../src/algorithms/ppo/value-heads.js";
import { heldMemory } from "../../../src/core/addon/diagnostics.js";
import { batchedEnv, box, dict, discrete, grid, PpoTrainer } from "../../../src/index.js";
import { readCheckpoint, writeCheckpoint } from "../../../src/io/checkpoint.js";
import { namedTensors } from "../../../src/policies/native-model.js";
import { expectClose, expectError, metricsOf, scratchFolder, stateOf } from "../../support/helpers.js";
import { board, mixed, networks, scene } from "../../support/networks.js";

// An epoch's last minibatch is smaller than the others.
const brief = { numEnvs: 13, rolloutSteps: 18, minibatchSize: 150, epochs: 2, learningRate: 0.003 };
const update = brief.numEnvs * brief.rolloutSteps;

async function trained(options, updates) {
  using trainer = new PpoTrainer({ ...brief, ...options });
  if (updates > 0) await trainer.train({ steps: updates * update });
  const path = join(scratchFolder(), "run.safetensors");
  await trainer.save(path);
  return { path, state: await stateOf(trainer) };
}

/** Its copies throw once, when they have made `failAt` steps between them. */
function failing(env, failAt) {
  let steps = 0;
  return () => {
    const inner = env();
    return { ...inner, step: (action) => (++steps === failAt ? expect.unreachable("on purpose") : inner.step(action)) };
  };
}

describe.each(networks)("$name", ({ spaces, options: network }) => {
  const options = { ...network, env: scene(spaces), threads: 1 };

  test("threads, a resume and an update that failed change no bit", async () => {
    const { state: expected } = await trained(options, 3);
    const { path, state: early } = await trained({ ...options, threads: 2 }, 1);
    const [before, after] = [early, expected].map(({ model, settings, arrays }) =>
      namedTensors(trainedSpec(model, settings), arrays.get("parameters")),
    );
    for (const [name, tensor] of after) expect(tensor, name).not.toEqual(before.get(name));

    const env = failing(options.env, update + 100);
    using resumed = await PpoTrainer.load(path, { env, overrides: { threads: 3 } });
    await expectError(() => resumed.train({ steps: 2 * update }), "ENV_FAILED", /on purpose/);
    await resumed.train({ steps: update });
    expect(await stateOf(resumed)).toEqual(expected);
  });
});

const everything = networks.at(-1);
const rich = { ...everything.options, env: scene(everything.spaces) };

test.each([
  ["shared", true],
  ["separate", false],
])("threads change no bit of %s networks whose minibatches are cut into many shards", async (_, shareEncoder) => {
  const wide = {
    conv: [{ channels: 8, kernel: 3, residual: true }],
    hidden: [16],
    recurrent: { cell: "gru", size: 24, sequenceLength: 3 },
  };
  const options = { ...rich, ...wide, shareEncoder, minibatchSize: update, epochs: 1 };
  const { state: expected } = await trained({ ...options, threads: 1 }, 2);
  for (const threads of [2, 3]) expect((await trained({ ...options, threads }, 2)).state).toEqual(expected);
});

test("aborts at any moment change nothing that is learned", async () => {
  const options = { ...rich, epochs: 12 };
  using trainer = new PpoTrainer({ ...brief, ...options, totalSteps: 3 * update });
  let aborts = 0;
  for (let delay = 0; trainer.updates < 3; delay += 1 + (delay >> 2))
    await trainer.train({ signal: AbortSignal.timeout(delay) }).catch(() => aborts++);
  expect(aborts).toBeGreaterThan(0);
  expect((await stateOf(trainer)).arrays).toEqual((await trained(options, 3)).state.arrays);
});

describe("a grid's bytes", () => {
  const spaces = { observationSpace: board, actionSpace: discrete(3) };
  const options = { conv: [{ channels: 4, kernel: 3 }], hidden: [8] };

  test.each([0.5, -1, 256])("learn as floats do, before and after a first %d", async (odd) => {
    const alter = (cells, steps) => (steps === 25 ? cells.with(9, odd) : Uint8Array.from(cells));
    const { state: expected } = await trained({ ...options, env: scene(spaces, alter) }, 3);

    // A rollout that is thrown away makes this trainer hold floats from the start.
    let isSpoilt = true;
    const spoilt = scene(spaces, (cells, steps) => (isSpoilt && steps > 0 ? cells.with(0, 0.5) : alter(cells, steps)));
    using floats = new PpoTrainer({ ...brief, ...options, env: failing(spoilt, 100) });
    await expectError(() => floats.train({ steps: update }), "ENV_FAILED");
    isSpoilt = false;
    await floats.train({ steps: 3 * update });
    expect(await stateOf(floats)).toEqual(expected);

    // And this one holds bytes again for the last rollout.
    const { path } = await trained({ ...options, env: scene(spaces, alter) }, 2);
    using bytes = await PpoTrainer.load(path, { env: scene(spaces, alter) });
    await bytes.train({ steps: update });
    expect(await stateOf(bytes)).toEqual(expected);
  });

  test("are nearly all that a rollout of images takes, even if every step is truncated", async () => {
    const [numEnvs, size] = [2, 4 * 84 * 84];
    const measure = async (rolloutSteps) => {
      const buffers = [];
      const observations = Uint8Array.from({ length: numEnvs * size }, (_, index) => index % 251);
      const result = { observations, finalObservations: observations, rewards: [0, 1], terminated: [0, 0] };
      const env = batchedEnv(() => ({
        observationSpace: grid({ channels: 4, height: 84, width: 84, low: 0, high: 255 }),
        actionSpace: discrete(2),
        reset: () => ({ observations }),
        step: () => buffers.push(process.memoryUsage().arrayBuffers) && { ...result, truncated: [1, 1] },
      }));
      const before = heldMemory().cpu.bytes;
      const network = { conv: [{ channels: 2, kernel: 8, stride: 8 }], hidden: [4] };
      using trainer = new PpoTrainer({ env, numEnvs, rolloutSteps, minibatchSize: 16, epochs: 1, ...network });
      await trainer.train({ steps: 1 });
      return { native: heldMemory().cpu.bytes - before, javascript: buffers.at(-1) - buffers[0] };
    };
    const [short, long] = [await measure(64), await measure(192)];
    const added = 128 * numEnvs * size;
    expect((long.native - short.native) / added).toBeGreaterThan(0.99);
    expect((long.native - short.native) / added).toBeLessThan(1.2);
    expect(long.javascript / added).toBeLessThan(0.1);
  });
});

test.each([
  ["a cell", {}, { recurrent: { cell: "gru", size: 3 } }, ["actor.0.weight", "critic.0.weight"]],
  ["a shared encoder", { board }, { conv: [] }, ["shared.1.weight"]],
  ["shared convolutions", { board }, { conv: [], criticHidden: [5] }, ["actor.0.weight", "critic.0.weight"]],
])("a number that has never varied has no weights in %s", async (_, grids, options, names) => {
  const observationSpace = dict({ level: box({ shape: [1] }), ...grids, speed: box({ shape: [1] }) });
  const env = scene({ observationSpace, actionSpace: discrete(2) }, (observation) => ({ ...observation, level: [3] }));
  const { model, arrays } = (await trained({ env, hidden: [4], ...options }, 1)).state;
  for (const name of names) {
    const { data, shape } = namedTensors(model, arrays.get("parameters")).get(name);
    const silent = [...data.keys()].filter((index) => data[index] === 0);
    expect(silent).toEqual(Array.from({ length: shape[0] }, (_, row) => (row + 1) * shape[1] - 2));
  }
});

test("a mixed action's deviations and entropy are in the environment's units", async () => {
  const env = scene({ observationSpace: box({ shape: [1] }), actionSpace: mixed });
  const unmasked = () => {
    const inner = env();
    const strip = ({ actionMask, ...result }) => result;
    return { ...inner, reset: (options) => strip(inner.reset(options)), step: (action) => strip(inner.step(action)) };
  };
  using trainer = new PpoTrainer({ ...brief, env: unmasked, hidden: [4], learningRate: 0, initialLogStd: -2 });
  const [{ entropy }] = await metricsOf(trainer, { steps: 1 });
  expectClose([entropy], [Math.log(3 * 2 * 4) + 2 * (-2 + 0.5 * Math.log(2 * Math.PI * Math.E))], 1e-3);
});

describe("a checkpoint", () => {
  test.each([
    [{ conv: [{ channels: 4, kernel: 3 }] }, /conv must be \[{"channels":4,"kernel":3,"stride":2/],
    [{ recurrent: "gru" }, /recurrent must be {"cell":"lstm","size":7/],
    [{ recurrent: { cell: "lstm", size: 8 } }, /recurrent must be/],
    [{ recurrent: null }, /recurrent must be/],
    [{ criticHidden: [9] }, /criticHidden must be \[9,5\]/],
    [{ layerNorm: false }, /layerNorm must be true/],
    [{ shareEncoder: false }, /shareEncoder must be true/],
  ])("refuses %j", async (overrides, message) => {
    const [{ path }, { env }] = [await trained(rich, 0), rich];
    await expectError(() => PpoTrainer.load(path, { env, overrides }), "INVALID_ARGUMENT", message);
    await expectError(() => PpoTrainer.from(path, { env, ...overrides }), "INVALID_ARGUMENT", message);
  });

  test("takes its own network in other words, and another sequenceLength", async () => {
    const { path, state } = await trained(rich, 1);
    const { env, ...own } = rich;
    using same = await PpoTrainer.load(path, { env, overrides: { ...own, criticHidden: [9, 5], recurrent: "lstm" } });
    expect(same.options).toEqual(state.settings);

    using longer = await PpoTrainer.load(path, { env, overrides: { recurrent: { sequenceLength: 8 } } });
    expect(longer.options.recurrent).toEqual({ cell: "lstm", size: 7, sequenceLength: 8 });

    const changes = { recurrent: { cell: "lstm", sequenceLength: 9 }, numEnvs: 3, learningRate: 0 };
    using fresh = await PpoTrainer.from(path, { env, ...changes });
    expect(fresh.options.recurrent).toEqual({ cell: "lstm", size: 7, sequenceLength: 9 });
    const { arrays } = await stateOf(fresh);
    for (const name of ["parameters", "ranges.observations"]) expect(arrays.get(name)).toEqual(state.arrays.get(name));
    expect(arrays.get("env.recurrent_state")).toEqual(new Float32Array(3 * 14));
    expect(await fresh.train({ steps: 1 })).toMatchObject({ updates: 1 });
  });

  test("keeps its own convolutions and bounds, whatever the defaults and the environment now say", async () => {
    const spacesOf = (high) => ({
      observationSpace: dict({ board, dot: grid({ channels: 1, height: 2, width: 2, low: 0, high }) }),
      actionSpace: discrete(2),
    });
    const conv = [{ channels: 2, kernel: 1, residual: true }];
    const { path, state } = await trained({ env: scene(spacesOf(3)), conv, hidden: [4] }, 1);
    const contents = await readCheckpoint(path, ppoFormat);
    contents.run.settings.conv = null;
    await writeCheckpoint(path, ppoFormat, contents);
    using trainer = await PpoTrainer.from(path, { env: scene(spacesOf(9)) });
    await trainer.train({ steps: 1 });
    expect((await stateOf(trainer)).model).toEqual(state.model);
  });

  test("that learned from a box goes on with the grid that has replaced it", async () => {
    const flat = () => ({ ...scene({ observationSpace: board, actionSpace: discrete(2) })(), observationSpace });
    const observationSpace = box({ low: 0, high: 3, shape: [3, 7, 6] });
    const { path } = await trained({ env: flat, hidden: [4] }, 1);
    using trainer = await PpoTrainer.load(path, { env: () => ({ ...flat(), observationSpace: board }) });
    await trainer.train({ steps: 1 });
    expect(await stateOf(trainer)).toEqual((await trained({ env: flat, hidden: [4] }, 2)).state);
  });

  const damaged = /its model is not/;
  test.each([
    [damaged, ({ run }) => Object.assign(run.model.shared[0].stacks[1][0], { stride: 1 })],
    [damaged, ({ run }) => Object.assign(run.model.shared[2], { kind: "gru" })],
    [damaged, ({ run }) => Object.assign(run.model.grids[1], { start: 0 })],
    [damaged, ({ run }) => Object.assign(run.model.grids[0], { high: 0 })],
    [damaged, ({ run }) => Object.assign(run.model, { shared: 5 })],
    [damaged, ({ run }) => Object.assign(run, { model: null })],
    [/recurrent.size/, ({ run }) => Object.assign(run.settings.recurrent, { size: 2 ** 40 })],
    [/shared.2.state_bias/, ({ tensors }) => tensors.delete("shared.2.state_bias")],
    [/ranges.observations/, ({ tensors }) => tensors.delete("ranges.observations")],
    [/ranges.observations/, ({ tensors }) => tensors.get("ranges.observations").data.fill(Number.NaN)],
    [/env.recurrent_state/, ({ tensors }) => tensors.set("env.recurrent_state", tensors.get("shared.1.bias"))],
  ])("is corrupt when damaged (%#)", async (message, damage) => {
    const { path } = await trained(rich, 0);
    const contents = await readCheckpoint(path, ppoFormat);
    damage(contents);
    await writeCheckpoint(path, ppoFormat, contents);
    await expectError(() => PpoTrainer.load(path, { env: rich.env }), "CHECKPOINT_CORRUPT", message);
  });
});

test("a trainer's options make the same trainer again", async () => {
  const env = scene({ observationSpace: board, actionSpace: discrete(2) });
  using first = new PpoTrainer({ env, numEnvs: 2, hidden: [4], recurrent: "gru" });
  using second = new PpoTrainer({ env, ...first.options });
  expect(first.options.conv.length).toBeGreaterThan(0);
  expect(first.deviceReason).toBe("the GPU has no kernels for grid observations");
  expect(await stateOf(second)).toEqual(await stateOf(first));
});

test("a rollout of images that cannot fit is refused, with what to lower", () => {
  const observationSpace = grid({ channels: 4, height: 84, width: 84 });
  const options = { env: scene({ observationSpace, actionSpace: discrete(2) }), rolloutSteps: 2 ** 27 };
  return expectError(() => new PpoTrainer(options), "OUT_OF_MEMORY", /rolloutSteps, hidden or the channels in conv/);
});
