import { describe, test } from "vitest";
import { checkPpoOptions, nativeConfig } from "../../src/algorithms/ppo/options.js";
import { addon } from "../../src/core/addon/addon.js";
import { box, discrete } from "../../src/index.js";
import { modelSpec } from "../../src/policies/build-spec.js";
import { parametersOf } from "../../src/policies/model-spec.js";
import { expectClose, loadFixture } from "../support/helpers.js";

const tolerance = 1e-5;
const terms = ["policyLoss", "valueLoss", "entropy", "approxKl", "clipFraction"];

function sb3Name(name, depth) {
  const [network, layer, part] = name.split(".");
  if (layer === "log_std") return layer;
  if (Number(layer) === depth) return `${network === "actor" ? "action" : "value"}_net.${part}`;
  return `mlp_extractor.${network === "actor" ? "policy" : "value"}_net.${2 * Number(layer)}.${part}`;
}

describe.each(loadFixture("ppo-update").cases)("a PPO update agrees with Stable-Baselines3: $name", (vector) => {
  const { hyperparameters: given, batch, action } = vector;
  const rows = batch.returns.length;
  const spaces = {
    observationSpace: box({ shape: [vector.observationSize] }),
    actionSpace: action.type === "discrete" ? discrete(action.n) : box({ shape: [action.size] }),
  };
  const spec = modelSpec(spaces, vector);
  const dense = (tensors) =>
    Float32Array.from(parametersOf(spec).flatMap(({ name }) => tensors[sb3Name(name, vector.hidden.length)].data));

  function prepare(epochs) {
    const { env, settings } = checkPpoOptions({
      env: () => {},
      rolloutSteps: rows,
      minibatchSize: given.batchSize,
      epochs,
      valueClipRange: given.clipRangeVf,
      normalizeRewards: false,
      valueCoef: given.vfCoef,
      maxGradNorm: given.maxGradNorm,
      normalizeAdvantages: given.normalizeAdvantage,
      adamEpsilon: given.adamEps,
    });
    const config = { ...nativeConfig(env, settings), adamBeta1: given.adamBeta1, adamBeta2: given.adamBeta2 };
    const trainer = new (addon().Trainer)(spec, config, 2);
    trainer.write("parameters", dense(vector.initialWeights));
    const columns = ["observations", "actions", "oldLogProbs", "oldValues", "advantages", "returns"];
    return (changes = {}) => {
      trainer.begin(0, given.learningRate, given.clipRange, given.entCoef);
      const report = trainer.optimizeBatch(...columns.map((name) => Float32Array.from(changes[name] ?? batch[name])));
      trainer.commit();
      return { ...report, weights: trainer.read("parameters") };
    };
  }

  test("the first forward pass", () => {
    const model = new (addon().Model)(spec, 1);
    model.write(dense(vector.initialWeights));
    const values = new Float32Array(rows);
    model.forward(Float32Array.from(batch.observations), undefined, values);
    expectClose(values, vector.initialForward.values, tolerance, "values");

    // Every ratio is 1 only if every log probability is the same.
    const { logProbs, entropies } = vector.initialForward;
    const { approxKl, entropy } = prepare(1)({ oldLogProbs: logProbs });
    expectClose([approxKl], [0], 1e-7, "approxKl");
    expectClose([entropy], [entropies.reduce((sum, value) => sum + value) / rows], tolerance, "entropy");
  });

  test("each epoch's terms, gradient and weights", () => {
    const runEpoch = prepare(1);
    for (const expected of vector.epochs) {
      const result = runEpoch();
      for (const term of terms) expectClose([result[term]], [expected[term]], tolerance, term);
      expectClose([result.gradientNorm], [expected.gradNormBeforeClip], tolerance, "norm");
      expectClose(result.gradient, dense(expected.gradientsBeforeClip), tolerance, "gradient");
      expectClose(result.weights, dense(expected.weightsAfter), tolerance, "weights");
    }
  });

  test("all epochs in one call", () => {
    const result = prepare(given.epochs)();
    expectClose(result.weights, dense(vector.finalWeights), tolerance, "weights");
    // Stable-Baselines3 logs the last epoch's KL, and whorl the mean.
    for (const term of terms.filter((name) => name !== "approxKl"))
      expectClose([result[term]], [vector.sb3Logged[term]], tolerance, term);
  });
});
