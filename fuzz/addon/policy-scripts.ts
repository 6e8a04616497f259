// The lives of a model and of a PPO trainer.
import { checkPpoOptions, nativeConfig } from "../../src/algorithms/ppo/options.js";
import { type DenseLayer, parameterCount, stateSize } from "../../src/policies/model-spec.js";
import { drawModel } from "./model-specs.js";
import { call, drawing, type Script } from "./script.js";

const defaults = nativeConfig("CartPole-v1", checkPpoOptions({ env: "CartPole-v1" }).settings);

const normalizations = ["off", "on", "unitFree"];

export const model: Script = (random) => {
  const { size, threads, maybe, floats, positives, flags } = drawing(random);
  const { env, spec, features, channels, logits, outputs, dimensions } = drawModel(random);
  const rows = size();
  const [observations, state] = [floats(rows * spec.inputs), floats(rows * stateSize(spec))];
  const masks = maybe(flags(rows * logits, 0.8));
  return [
    call("Model", spec, threads()),
    call("Model.initialize", 1, 0),
    call("Model.write", floats(parameterCount(spec)), positives(1 + 2 * features), floats(2 * channels)),
    call("Model.read"),
    call("Model.forward", observations, maybe(floats(rows * outputs)), maybe(floats(rows)), state),
    call("Model.act", observations, masks, 1, 2, random.chance(0.5), floats(rows * dimensions), state),
    ...(env ? [call("Model.evaluate", env, size(), size(), 1, random.chance(0.5))] : []),
    call("Model.dispose"),
  ];
};

export const trainer: Script = (random) => {
  const { size, threads, maybe, floats, positives, flags } = drawing(random);
  const { env, spec, features, channels, logits, dimensions } = drawModel(random);
  const [numEnvs, rolloutSteps] = random.pick([
    [size(), random.between(1, 3)],
    [random.between(1, 3), size()],
  ] as const);
  const samples = numEnvs * rolloutSteps;
  const config = {
    ...defaults,
    ...{ builtin: env, numEnvs, rolloutSteps, minibatchSize: 2 * size(), epochs: random.between(1, 2) },
    sequenceLength: size(),
    ...Object.fromEntries(["valueClipRange", "targetKl", "noiseCorrelation"].map((key) => [key, maybe(0.5) ?? 0])),
    ...{ normalizeRewards: random.pick(normalizations), normalizeAdvantages: random.chance(0.5) },
  };
  const masks = (rows: number) => maybe(flags(rows * logits, 1));
  // A grid is kept as bytes until it holds anything else.
  const observe = (rows: number) =>
    random.chance(0.7) ? Float32Array.from(flags(rows * spec.inputs)) : floats(rows * spec.inputs);
  const outcomes = [floats(samples), flags(samples), flags(samples), maybe(flags(samples))];
  const rollout = [
    ...Array.from({ length: rolloutSteps }, (_, step) => [
      call("Trainer.act", step, observe(numEnvs), masks(numEnvs), floats(numEnvs * dimensions), flags(numEnvs)),
      call("Trainer.storeFinals", step, flags(numEnvs), observe(numEnvs)),
    ]).flat(),
    call("Trainer.store", ...outcomes, observe(numEnvs), flags(numEnvs)),
  ];
  const estimates = Array.from({ length: 4 }, () => floats(samples));
  const batch = [observe(samples), new Float32Array(samples * dimensions), ...estimates, masks(samples)];
  const centers = config.normalizeRewards === "unitFree";
  const trained = parameterCount(spec) + (centers ? 1 + (spec.critic.at(-1) as DenseLayer).inputs : 0);
  const state = {
    parameters: floats(trained),
    "adam.second": Float32Array.from(positives(trained)),
    ...(centers && { reward_centering: positives(8) }),
    "adam.steps": Float64Array.of(3),
    "env.episodes": positives(3 * numEnvs),
    ...(env && { "env.states": positives(6 * numEnvs) }),
    ...(spec.normalizer && { "moments.observations": positives(1 + 2 * features) }),
    ...(spec.ranges && { "ranges.observations": floats(2 * channels) }),
    ...(stateSize(spec) > 0 && { "env.recurrent_state": floats(numEnvs * stateSize(spec)) }),
    ...(config.normalizeRewards !== "off" && { "moments.returns": positives(3) }),
  };
  const [name, values] = random.pick(Object.entries(state));
  return [
    call("Trainer", spec, config, threads()),
    call("Trainer.initialize", 0),
    call("Trainer.write", name, values),
    call("Trainer.begin", 0, 1e-3, 0.2, 0.01),
    ...(env ? [] : rollout),
    call("Trainer.learn"),
    call(random.pick(["Trainer.commit", "Trainer.rollBack", "Trainer.forgetEpisodes"])),
    call("Trainer.stateNames"),
    call("Trainer.read", name),
    call("Trainer.optimizeBatch", ...batch, flags(samples), floats(samples * stateSize(spec))),
    call("Trainer.dispose"),
  ];
};
