import { checkDeviceName, chooseThreads, type Device } from "../../core/addon/device.js";
import { limits } from "../../core/addon/limits.js";
import type { TrainerConfig } from "../../core/addon/types.js";
import {
  boolean,
  type Checks,
  checkOptions,
  defined,
  integer,
  nullable,
  number,
  satisfying,
  withDefault,
} from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import { type Schedule, scheduled } from "../../core/schedule.js";
import { checkEnvSource, type EnvSource } from "../../envs/source.js";
import { type VectorizeOptions, type VectorizeSettings, vectorizeChecks } from "../../envs/vector/vectorizer.js";
import type { GridInput } from "../../policies/model-spec.js";
import { defaultsFor } from "../../policies/network-defaults.js";
import { type NetworkOptions, type NetworkSettings, networkChecks, networkSettings } from "../../policies/networks.js";

/** The weights mean nothing under other values of these. */
export const fixedSettings = [
  "hidden",
  "criticHidden",
  "activation",
  "conv",
  "layerNorm",
  "recurrent",
  "shareEncoder",
  "normalizeObservations",
  "normalizeActions",
] as const;

/**
 * The options that decide what is learned. Checkpoints store them. With a grid or a recurrent cell some have other
 * defaults, which a trainer's `options` shows.
 */
export interface PpoHyperparameters extends NetworkOptions {
  /** Environments stepped side by side. Default 1. */
  numEnvs?: number;
  /** Steps of each environment between updates. Default 2048, or fewer if that would run well past `totalSteps`. */
  rolloutSteps?: number;
  /** Samples in a gradient step; an epoch's last minibatch may have fewer. Default 64. */
  minibatchSize?: number;
  /** Passes over each rollout. Default 10. */
  epochs?: number;
  /** The length of the whole run, which schedules span and `train()` runs to by default. Default null. */
  totalSteps?: number | null;
  /** Adam's step size. Default 3e-4. */
  learningRate?: number | Schedule;
  /** The discount. Default 0.99. */
  gamma?: number;
  /** How far advantages trust rewards over values. Default 0.95. */
  gaeLambda?: number;
  /** How far from 1 the probability ratio may go and still be rewarded. Default 0.2. */
  clipRange?: number | Schedule;
  /** How far a value may move from its estimate at collection. Default null: any distance. */
  valueClipRange?: number | null;
  /** The weight of the value loss. Default 0.5. */
  valueCoef?: number;
  /** The weight of the entropy bonus. Default 0.01. */
  entropyCoef?: number | Schedule;
  /** Clips the norm of the whole gradient; null does not. Default 0.5. */
  maxGradNorm?: number | null;
  /** Ends an update once a minibatch's approximate KL passes 1.5 times this. Default null. */
  targetKl?: number | null;
  /** Added to the divisor of Adam's step. Default 1e-5. */
  adamEpsilon?: number;
  /** Standardises the advantages of each minibatch. Default true. */
  normalizeAdvantages?: boolean;
  /** Standardises observations: "auto" at any scale, and true as Stable-Baselines3 does. Default "auto". */
  normalizeObservations?: boolean | "auto";
  /**
   * "auto" learns alike from rewards of any scale and offset. True divides them by the deviation of the discounted
   * return and clips them, as Stable-Baselines3 does, and values are then in those units. Default "auto".
   */
  normalizeRewards?: boolean | "auto";
  /** Lets the actor treat each bounded continuous action as if it lay from -1 to 1. Default true. */
  normalizeActions?: boolean;
  /** The log of continuous actions' first deviation, in their own units. Default null: half of each one's range. */
  initialLogStd?: number | null;
  /** The correlation of continuous actions' noise from one step to the next, below 1. Default 0. */
  noiseCorrelation?: number;
}

/** The options that decide only where the work runs. */
export interface Placement extends VectorizeOptions {
  /** Default "auto": the GPU, if it is usable and the work is big enough to gain. */
  device?: Device;
  /** Default: the cores available. It never changes the result. */
  threads?: number;
}

/** The options of a PpoTrainer. */
export interface PpoOptions<Source = EnvSource> extends PpoHyperparameters, Placement {
  /** A built-in id, a function that makes an environment, or a `batchedEnv`. */
  env: Source;
}

type LearningSettings = Required<Omit<PpoHyperparameters, keyof NetworkSettings>>;

export type Settings = LearningSettings & NetworkSettings;

const coefficient = number(0, limits.coefficient);
const threshold = nullable(number(1e-12, limits.coefficient));

const normalization = satisfying<boolean | "auto">(
  'true, false or "auto"',
  (value) => value === "auto" || typeof value === "boolean",
);
const longestRollout = 2048;

export const settingChecks: Checks<LearningSettings & NetworkOptions> = {
  ...networkChecks,
  numEnvs: withDefault(1, integer(1, limits.envs)),
  rolloutSteps: withDefault(longestRollout, integer(1, limits.rolloutSamples)),
  minibatchSize: withDefault(64, integer(1, limits.rolloutSamples)),
  epochs: withDefault(10, integer(1, limits.epochs)),
  totalSteps: withDefault(null, nullable(integer(1))),
  learningRate: withDefault(3e-4, scheduled(number(0, 100))),
  gamma: withDefault(0.99, number(0, 1)),
  gaeLambda: withDefault(0.95, number(0, 1)),
  clipRange: withDefault(0.2, scheduled(number(0, 100))),
  valueClipRange: withDefault(null, threshold),
  valueCoef: withDefault(0.5, coefficient),
  entropyCoef: withDefault(0.01, scheduled(coefficient)),
  maxGradNorm: withDefault(0.5, threshold),
  targetKl: withDefault(null, threshold),
  adamEpsilon: withDefault(1e-5, number(1e-12, 1)),
  normalizeAdvantages: withDefault(true, boolean),
  normalizeObservations: withDefault("auto", normalization),
  normalizeRewards: withDefault("auto", normalization),
  normalizeActions: withDefault(true, boolean),
  initialLogStd: withDefault(null, nullable(number(-20, 20))),
  noiseCorrelation: withDefault(0, number(0, 0.9999)),
};

/** Where the work runs, with the defaults filled in. */
export interface PlacementSettings extends VectorizeSettings {
  device: Device;
  threads: number;
}

export const placementChecks = { device: checkDeviceName, threads: chooseThreads, ...vectorizeChecks };

/** A run is whole rollouts, so with many environments the usual one would overshoot a short run, in very few updates. */
export function defaultRolloutSteps(grids: readonly GridInput[], { numEnvs, totalSteps, recurrent }: Settings): number {
  const usual = defaultsFor(grids, recurrent !== null, numEnvs).ppo.rolloutSteps ?? longestRollout;
  if (totalSteps === null) return usual;
  // A run shorter than one environment's rollout is a trial, which may be resumed for much longer.
  const stepsEach = Math.max(totalSteps, longestRollout) / numEnvs;
  const longUpdates = Math.ceil(stepsEach / usual);
  if (longUpdates * usual <= 1.05 * stepsEach) return usual;
  const updates = Math.max(longUpdates, Math.min(10, Math.floor(totalSteps / longestRollout)));
  return Math.ceil(stepsEach / updates);
}

/** Checks the hyperparameters, and fills in the defaults that suit an observation with these grids. */
export function settingsFor(grids: readonly GridInput[], given: PpoHyperparameters): Settings {
  const { numEnvs, recurrent } = checkOptions(given, settingChecks);
  const checked = checkOptions({ ...defaultsFor(grids, !!recurrent, numEnvs).ppo, ...defined(given) }, settingChecks);
  const settings = { ...checked, ...networkSettings(grids, checked) };
  if (given.rolloutSteps === undefined) settings.rolloutSteps = defaultRolloutSteps(grids, settings);
  integer(1, limits.rolloutSamples)(settings.numEnvs * settings.rolloutSteps, "numEnvs x rolloutSteps");
  for (const name of ["learningRate", "clipRange", "entropyCoef"] as const) {
    if (typeof settings[name] === "object" && settings.totalSteps === null) {
      throw refuse("totalSteps", `given, since ${name} has a schedule`, undefined);
    }
  }
  return settings;
}

/** Checks all that it can before an environment has shown its spaces. `settings` hold only if they have no grid. */
export function checkPpoOptions(options: unknown) {
  const { env, device, threads, vectorize, workers, workerTimeoutSeconds, ...checked } = checkOptions(options, {
    ...settingChecks,
    ...placementChecks,
    env: checkEnvSource,
  });
  const isGiven = ([name]: [string, unknown]) => Reflect.get(options as object, name) !== undefined;
  const given: PpoHyperparameters = Object.fromEntries(Object.entries(checked).filter(isGiven));
  const placement = { device, threads, vectorize, workers, workerTimeoutSeconds };
  return { env, placement, given, settings: settingsFor([], given) };
}

export function nativeConfig(env: EnvSource, settings: Settings): TrainerConfig {
  return {
    ...settings,
    sequenceLength: Math.min(settings.recurrent?.sequenceLength ?? 1, settings.rolloutSteps),
    builtin: typeof env === "string" ? env : undefined,
    maxGradNorm: settings.maxGradNorm ?? 0,
    valueClipRange: settings.valueClipRange ?? 0,
    targetKl: settings.targetKl ?? 0,
    normalizeRewards: settings.normalizeRewards === "auto" ? "unitFree" : settings.normalizeRewards ? "on" : "off",
    adamBeta1: 0.9,
    adamBeta2: 0.999,
  };
}
