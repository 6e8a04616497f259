import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { pythonEnvironment } from "../../scripts/lib/python.js";
import { nativeConfig, settingsFor } from "../../src/algorithms/ppo/options.js";
import { addon } from "../../src/core/addon/addon.js";
import { gridsOf } from "../../src/envs/spaces.js";
import { featureCount, modelSpec } from "../../src/policies/build-spec.js";
import { parameterCount, parametersOf, stateSize } from "../../src/policies/model-spec.js";
import { expectClose, root } from "../support/helpers.js";
import { networks, nextRandom } from "../support/networks.js";

const [rolloutSteps, numEnvs] = [10, 9];
const samples = rolloutSteps * numEnvs;
const learning = { rolloutSteps, numEnvs, minibatchSize: 1000, epochs: 1, normalizeRewards: false };
const optimizer = { learningRate: 0.01, adamEpsilon: 1e-3, entropyCoef: 0.1 };

/** Random weights, scaling and rollout. Episodes start within sequences, and sequences within episodes. */
function questionOf({ spaces, options: network }, seed) {
  const state = { random: seed };
  const between = (low, high) => Math.fround(low + (high - low) * nextRandom(state));
  const list = (length, low, high) => Array.from({ length }, () => between(low, high));
  const options = settingsFor(gridsOf(spaces.observationSpace), { ...network, ...learning, ...optimizer });
  const spec = modelSpec(spaces, options);
  const { choices = [], size = 0 } = spec.head;
  const tensors = parametersOf(spec).map(({ name, shape, start, end }) => {
    const bound = shape.length > 1 ? Math.sqrt((3 * shape[0]) / (end - start)) : 0.5;
    const middle = name.endsWith("norm.weight") ? 1 : 0;
    return [name, { shape, data: list(end - start, middle - bound, middle + bound) }];
  });
  const picks = Array.from({ length: samples }, () => choices.map((count) => Math.floor(between(0, count))));
  const maskOf = (pick, at) =>
    Array.from({ length: choices[at] }, (_, each) => +(each === pick || between(0, 1) < 0.6));
  const starts = list(samples, 0, 1).map((value) => +(value < 0.2));
  const features = featureCount(spec);
  const channels = (spec.grids ?? []).flatMap((grid) => list(grid.channels, 0, 1));
  const sequenceStarts = { 4: [0, 4, 8], 5: [0, 5] }[options.recurrent?.sequenceLength] ?? [0];
  return {
    spec,
    options,
    sequenceStarts,
    tensors: Object.fromEntries(tensors),
    moments: [100, ...list(features, 0, 2), ...list(features, 0.5, 2)],
    ranges: channels.flatMap((low) => [low, between(2, 5)]),
    batch: {
      // Every other network has whole numbers, which the rollout keeps as bytes.
      observations: list(samples * spec.inputs, 0, 4).map((value) => (seed % 2 ? value : Math.floor(value))),
      actions: picks.flatMap((row) => [...row, ...list(size, -1, 1)]),
      masks: picks.flatMap((row) => row.flatMap(maskOf)),
      starts,
      states: list(samples * stateSize(spec), -0.8, 0.8),
      drifts: list(samples, -0.4, 0.4),
      advantages: list(samples, -1, 2),
      returns: list(samples, -1, 2),
    },
  };
}

const questions = networks.map(questionOf);
let answers = [];

beforeAll(() => {
  const python = join(pythonEnvironment("test/interop/transformers-requirements.txt"), "python");
  const options = { input: JSON.stringify(questions), maxBuffer: 2 ** 28 };
  answers = JSON.parse(execFileSync(python, [join(root, "test/interop/ppo_gradients.py")], options));
});

test.each(networks.map(({ name }, index) => [name, index]))("an update of %s is PyTorch's", (_, index) => {
  const [{ spec, options, tensors, moments, ranges, batch }, theirs] = [questions[index], answers[index]];
  const parameters = parametersOf(spec);
  const trainer = new (addon().Trainer)(
    spec,
    nativeConfig(() => {}, options),
    2,
  );
  trainer.write("parameters", Float32Array.from(parameters.flatMap(({ name }) => tensors[name].data)));
  if (spec.normalizer) trainer.write("moments.observations", Float64Array.from(moments));
  if (spec.ranges) trainer.write("ranges.observations", Float32Array.from(ranges));
  trainer.begin(0, options.learningRate, options.clipRange, options.entropyCoef);
  const { observations, actions, advantages, returns, masks, starts, states } = batch;
  const report = trainer.optimizeBatch(
    ...[observations, actions, theirs.oldLogProbs, returns, advantages, returns].map((each) => Float32Array.from(each)),
    masks.length > 0 ? Uint8Array.from(masks) : undefined,
    Uint8Array.from(starts),
    states.length > 0 ? Float32Array.from(states) : undefined,
  );
  trainer.commit();
  const weights = trainer.read("parameters");
  trainer.dispose();

  expect(report.gradientSteps).toBe(1);
  expect(report.clipFraction).toBeGreaterThan(0.2);
  expect(report.gradient).toHaveLength(parameterCount(spec));
  for (const [term, value] of Object.entries(theirs.terms)) expectClose([report[term]], [value], 1e-5, term);
  for (const { name, start, end } of parameters) {
    const expected = theirs.gradients[name];
    const error = Math.hypot(...expected.map((value, at) => value - report.gradient[start + at]));
    expect(error / Math.hypot(...expected), `the gradient of ${name}`).toBeLessThan(1e-4);
    expectClose(weights.subarray(start, end), theirs.weights[name], 1e-5, name);
  }
});
