import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ppoFormat } from "../../src/algorithms/ppo/checkpoint.js";
import { exportPolicy, PpoTrainer } from "../../src/index.js";
import { loadPolicy } from "../../src/infer.js";
import { encodeCheckpoint, readCheckpoint, writeCheckpoint } from "../../src/io/checkpoint.js";
import { policyFormat } from "../../src/policies/export.js";
import { mlpSpec, parametersOf } from "../../src/policies/model-spec.js";
import { expectError } from "../support/helpers.js";
import { cases, train } from "./support.js";

const [plain, continuous] = cases;

const dense = (name, inputs, outputs, activation) => ({
  kind: "dense",
  inputs,
  outputs,
  activation,
  weight: `${name}.weight`,
  bias: `${name}.bias`,
});

test("settings stand for the spec that stored files rely on, with tensors in the addon's order", () => {
  const spec = mlpSpec(3, 2, [], { hidden: [4], activation: "relu", normalizeObservations: true });
  expect(spec).toEqual({
    inputs: 3,
    normalizer: { kind: "standard", moments: "moments.observations" },
    actor: [dense("actor.0", 3, 4, "relu"), dense("actor.1", 4, 2, "none")],
    head: { kind: "gaussian", size: 2, logStd: "actor.log_std", normalizeActions: false },
    critic: [dense("critic.0", 3, 4, "relu"), dense("critic.1", 4, 1, "none")],
  });
  expect(parametersOf(spec).map(({ name, start, end }) => [name, start, end])).toEqual([
    ["actor.0.weight", 0, 12],
    ["actor.0.bias", 12, 16],
    ["actor.1.weight", 16, 24],
    ["actor.1.bias", 24, 26],
    ["actor.log_std", 26, 28],
    ["critic.0.weight", 28, 40],
    ["critic.0.bias", 40, 44],
    ["critic.1.weight", 44, 48],
    ["critic.1.bias", 48, 49],
  ]);
});

test.each(cases)("$name: a file without a spec exports and answers as one with it", async (setting) => {
  const { checkpoint, folder, observations } = await train(setting, 32);
  const out = join(folder, "policy.safetensors");
  const answersOf = async (path) => {
    const policy = await loadPolicy(readFileSync(path));
    return observations.map((each) => [policy.act(each, { deterministic: true }), policy.value(each)]);
  };
  const answers = await answersOf(checkpoint);
  const { run, tensors } = await readCheckpoint(checkpoint, ppoFormat);
  const { model, ...withoutModel } = run;
  await writeCheckpoint(checkpoint, ppoFormat, { run: withoutModel, tensors });
  expect(await answersOf(checkpoint)).toEqual(answers);

  await exportPolicy(checkpoint, out);
  expect(model.actor.length).toBeGreaterThan(0);
  expect((await readCheckpoint(out, policyFormat)).run.model).toEqual(model);
  expect(await answersOf(out)).toEqual(answers);
});

test("whorl/infer follows a stored spec that no settings describe", async () => {
  const tensor = (...values) => ({ shape: [values.length], data: Float32Array.from(values) });
  const run = {
    observationSpace: { kind: "box", shape: [1], low: null, high: null },
    actionSpace: { kind: "discrete", n: 2 },
    model: {
      inputs: 1,
      normalizer: null,
      actor: [dense("sides", 1, 2, "none")],
      head: { kind: "categorical", choices: [2] },
      critic: [dense("sides", 1, 2, "relu"), dense("sum", 2, 1, "tanh")],
    },
  };
  const tensors = new Map([
    ["sides.weight", tensor(-1, 1)],
    ["sides.bias", tensor(0, 0)],
    ["sum.weight", tensor(1, 2)],
    ["sum.bias", tensor(0.25)],
  ]);
  const policy = await loadPolicy(encodeCheckpoint(policyFormat, { run, tensors }));
  expect([[-0.5], [0.5]].map((each) => policy.act(each, { deterministic: true }))).toEqual([0, 1]);
  expect(policy.value([-0.5])).toBeCloseTo(Math.tanh(0.75), 6);
  expect(policy.value([0.5])).toBeCloseTo(Math.tanh(1.25), 6);
});

describe("a damaged spec is corrupt to every reader", () => {
  test.each([
    [/kind must be dense or .*; got "conv"/, plain, ({ actor }) => Object.assign(actor[0], { kind: "conv" })],
    [/activation .*"__proto__"/, plain, ({ actor }) => Object.assign(actor[0], { activation: "__proto__" })],
    [/inputs of actor.2.weight must be 20/, plain, ({ actor }) => actor.splice(1, 1)],
    [/outputs must be 1; got 7/, plain, ({ critic }) => critic.pop()],
    [/critic.0.weight must be/, plain, ({ critic }) => Object.assign(critic[0], { outputs: 2 ** 40 })],
    [/absent must be/, plain, ({ critic }) => Object.assign(critic[0], { bias: "absent" })],
    [/model's inputs must be 5/, plain, (model) => Object.assign(model, { inputs: 2 ** 40 })],
    [/normaliser must be/, plain, ({ normalizer }) => Object.assign(normalizer, { kind: "batch" })],
    [/head does not fit/, plain, ({ head }) => Object.assign(head, { choices: [2, 2] })],
    [/head does not fit/, continuous, ({ head }) => Object.assign(head, { kind: "categorical", choices: [4] })],
  ])("%s", async (message, setting, change) => {
    const { checkpoint, folder } = await train(setting, 0);
    const contents = await readCheckpoint(checkpoint, ppoFormat);
    change(contents.run.model);
    await writeCheckpoint(checkpoint, ppoFormat, contents);
    await expect(loadPolicy(readFileSync(checkpoint))).rejects.toMatchObject({
      code: "CHECKPOINT_CORRUPT",
      message: expect.stringMatching(message),
    });
    await expectError(() => PpoTrainer.load(checkpoint), "CHECKPOINT_CORRUPT", /its model is not/);
    await expectError(() => exportPolicy(checkpoint, join(folder, "p.onnx")), "CHECKPOINT_CORRUPT", /its model is not/);
  });
});
