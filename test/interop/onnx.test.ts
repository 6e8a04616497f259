import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { pythonEnvironment } from "../../scripts/lib/python.js";
import { ppoFormat } from "../../src/algorithms/ppo/checkpoint.js";
import { exportPolicy } from "../../src/algorithms/ppo/export.js";
import { actionPartsOf } from "../../src/envs/codec.js";
import { partsOf, widthOf } from "../../src/envs/spaces.js";
import { PpoTrainer, presets } from "../../src/index.js";
import { readCheckpoint } from "../../src/io/checkpoint.js";
import { cases, listed, networks, stackedFrames, train } from "../policies/support.js";
import { expectClose, root, scratchFolder } from "../support/helpers.js";

let python = "";
beforeAll(() => {
  python = join(pythonEnvironment("test/interop/onnx-requirements.txt"), "python");
});

async function runOnnx(checkpoint, inputs) {
  const model = join(scratchFolder(), "policy.onnx");
  const actionMask = Object.keys(inputs).some((name) => name.startsWith("action_mask"));
  const { inputs: declared, outputs } = await exportPolicy(checkpoint, model, { actionMask });
  const { status, stdout, stderr } = spawnSync(python, [join(root, "test/interop/run_onnx.py"), model], {
    input: JSON.stringify(inputs),
    encoding: "utf8",
  });
  expect(status, stderr).toBe(0);
  // onnxruntime warns of unused constants and of shapes that were declared wrongly.
  expect(stderr).not.toMatch(/graph\.cc|execution_frame\.cc/);
  const result = JSON.parse(stdout);
  expect(result.shapes).toEqual(Object.fromEntries([...declared, ...outputs].map(({ name, shape }) => [name, shape])));
  return result;
}

const pick = (value, path) =>
  path
    .split(".")
    .slice(1)
    .reduce((part, key) => part[key], value);

/** A batch for each part of the observations. */
function inputsOf(space, observations) {
  return Object.fromEntries(
    partsOf(space).map(({ path }) => [`observation${path}`, observations.map((each) => pick(each, path))]),
  );
}

function expectAgreement({ all, first }, native, observations, masks = []) {
  const actions = observations.map((each, row) => native.act(each, { deterministic: true, actionMask: masks[row] }));
  expectClose(listed(all.action), listed(actions), 2e-5, "action");
  expectClose(listed(first.action), listed(actions[0]), 2e-5, "a batch of one");
  expectClose(
    all.value,
    observations.map((each) => native.value(each)),
    2e-5,
    "value",
  );
}

test.each(cases)("onnxruntime gives the native policy's actions and values: $name", async (setting) => {
  const { checkpoint, native, observations, masks } = await train(setting);
  const inputs = inputsOf(setting.observationSpace, observations);
  const plain = await runOnnx(checkpoint, inputs);
  expectAgreement(plain, native, observations);

  if (setting.actionSpace.kind === "box") {
    const { low, high } = setting.actionSpace;
    const bounded = plain.all.mean.flatMap((row) => row.map((mean, i) => Math.min(Math.max(mean, low[i]), high[i])));
    expect(plain.all.mean).not.toEqual(plain.all.action);
    expectClose(bounded, plain.all.action.flat(), 1e-7);
    return;
  }
  const masked = await runOnnx(checkpoint, { ...inputs, action_mask: masks });
  expectAgreement(masked, native, observations, masks);
  expect(masked.all.logits).toEqual(
    plain.all.logits.map((logits, row) => logits.map((logit, i) => (masks[row][i] ? logit : -Infinity))),
  );
});

test.each(networks)("onnxruntime follows a native episode: $name", async (setting) => {
  const { checkpoint, native, observations, masks } = await train(setting, 128);
  const frames = observations.slice(85, 115);
  const parts = actionPartsOf(setting.actionSpace);
  const inputs = inputsOf(setting.observationSpace, stackedFrames(setting, frames));
  for (const { path, space, output } of parts.filter(({ space }) => space.kind !== "box"))
    inputs[`action_mask${path}`] = frames.map((_, step) => masks[step].slice(output, output + widthOf(space)));
  const { all, first, metadata } = await runOnnx(checkpoint, inputs);

  const episode = native.startEpisode();
  const steps = frames.map((frame, step) => {
    const actionMask = masks[step].length > 0 ? masks[step] : undefined;
    return {
      value: episode.value(frame),
      distribution: episode.distribution(frame, { actionMask }),
      action: episode.act(frame, { deterministic: true, actionMask }),
    };
  });
  const expectSame = (found, of, label) => expectClose(listed(found), listed(steps.map(of)), 2e-5, label);
  expectSame(all.value, ({ value }) => value, "value");
  expectClose(first.value, [steps[0].value], 2e-5, "a batch of one");
  for (const { path, space } of parts) {
    expectSame(all[`action${path}`], ({ action }) => pick(action, path), `action${path}`);
    if (space.kind === "box") {
      expectSame(all[`mean${path}`], ({ distribution }) => pick(distribution, path).mean, `mean${path}`);
      expectClose(pick(JSON.parse(metadata.action_std), path), pick(steps[0].distribution, path).std, 1e-6);
    } else if (space.kind === "discrete") {
      const weights = all[`logits${path}`].map((logits) => logits.map(Math.exp));
      const probabilities = weights.map((row) => row.map((weight) => weight / row.reduce((a, b) => a + b)));
      expectSame(probabilities, ({ distribution }) => pick(distribution, path).probabilities, `logits${path}`);
    }
  }
  expect("next_state" in all).toBe("recurrent" in setting.options);
  expect(metadata.frame_stack).toBe(setting.frames?.toString());
});

test("a normaliser that has seen nothing only clips", async () => {
  const { checkpoint, native, observations } = await train(cases[1], 0);
  expectAgreement(await runOnnx(checkpoint, { observation: observations }), native, observations);
});

test("a preset's policy agrees over its whole state space, and its metadata says what it is", async () => {
  const trainer = new PpoTrainer(presets["MountainCarContinuous-v0"]);
  await trainer.train();
  const checkpoint = join(scratchFolder(), "run.safetensors");
  await trainer.save(checkpoint);
  const observations = Array.from({ length: 2500 }, (_, cell) => [
    -1.2 + (1.8 * (cell % 50)) / 49,
    -0.07 + (0.14 * Math.floor(cell / 50)) / 49,
  ]);
  const result = await runOnnx(checkpoint, { observation: observations });
  expectAgreement(result, trainer.policy, observations);

  const { env, steps, action_space, action_std } = result.metadata;
  expect([env, Number(steps)]).toEqual(["MountainCarContinuous-v0", trainer.steps]);
  expect(JSON.parse(action_space)).toEqual({ kind: "box", shape: [1], low: -1, high: 1 });
  const { tensors } = await readCheckpoint(checkpoint, ppoFormat);
  expectClose(JSON.parse(action_std).map(Math.log), tensors.get("actor.log_std").data, 1e-9);
});
