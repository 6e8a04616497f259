import { isDeepStrictEqual } from "node:util";
import {
  checkPpoOptions,
  type Placement,
  type PpoHyperparameters,
  settingChecks,
} from "../../algorithms/ppo/options.js";
import { boolean, checkOptions, integer, object, optional, refuseUnknown } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import type { Schedule } from "../../core/schedule.js";
import { dataChecks } from "./bars.js";
import type { TradingState } from "./checkpoint.js";
import { marketEnv } from "./env.js";
import { History } from "./history.js";
import { marketChecks, type TradingEnvOptions } from "./options.js";

/** The features have their own normaliser, and the actions are not continuous. */
const inapplicable = ["normalizeObservations", "normalizeActions", "initialLogStd", "noiseCorrelation"] as const;

/** A trader decides from its `window` of bars alone, with a plain MLP. */
const otherNetworks = ["conv", "recurrent", "shareEncoder", "layerNorm", "criticHidden"] as const;

export function refuseOtherNetworks(options: Record<string, unknown>): void {
  for (const name of otherNetworks.filter((name) => options[name] !== undefined))
    throw refuse(name, "left out, since a trader is a plain MLP over its window of bars", options[name]);
}

export interface LearningOptions
  extends Omit<PpoHyperparameters, (typeof inapplicable | typeof otherNetworks)[number]>,
    Pick<Placement, "device" | "threads"> {
  /** The width of each hidden layer. Default [32]. */
  hidden?: readonly number[];
  /** Episodes played side by side. Default 32. */
  numEnvs?: number;
  /** Steps of each between updates. Default 128. */
  rolloutSteps?: number;
  /** Samples in a gradient step. Default 256. */
  minibatchSize?: number;
  /** Passes over each rollout. Default 4. */
  epochs?: number;
  /** The length of the whole run. Default: 400,000, or twice the training part's bars if that is more. */
  totalSteps?: number | null;
  /** Adam's step size. Default 1e-3. */
  learningRate?: number | Schedule;
  /** The discount. Default 0.9. */
  gamma?: number;
  /** How far advantages trust rewards over values. Default 0.8. */
  gaeLambda?: number;
  /** The weight of the entropy bonus. Default 0.03. */
  entropyCoef?: number | Schedule;
  /** Divides rewards by the running deviation of the discounted return. Default true. */
  normalizeRewards?: boolean;
  /** The steps between two validations. Default: a twentieth of `totalSteps`, or the validation part's bars if more. */
  validateEvery?: number;
}

/** The options of a TradingTrainer. */
export interface TradingOptions extends TradingEnvOptions, LearningOptions {}

// Bars are few and noisy: larger networks and longer horizons learn the noise.
export const tuned = {
  hidden: [32],
  numEnvs: 32,
  rolloutSteps: 128,
  minibatchSize: 256,
  epochs: 4,
  learningRate: 1e-3,
  gamma: 0.9,
  gaeLambda: 0.8,
  entropyCoef: 0.03,
  normalizeRewards: true,
} satisfies PpoHyperparameters;

const unscaled = { normalizeObservations: false, normalizeActions: false, initialLogStd: 0 };
const fewestSteps = 400_000;

const marketNames = Object.keys(marketChecks);
const ppoNames = [...Object.keys(settingChecks), "device", "threads"].filter(
  (name) => ![...inapplicable, ...otherNetworks].some((other) => other === name),
);
const settingNames = [...marketNames, ...ppoNames, "validateEvery"];

function pick(options: object, names: readonly string[]): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(options).filter(([name, value]) => names.includes(name) && value !== undefined),
  );
}

export function checkTradingOptions(options: unknown) {
  const dataNames = Object.keys(dataChecks);
  const given = object(options, "options");
  refuseOtherNetworks(given);
  refuseUnknown(options, [...dataNames, ...settingNames]);
  const validateEvery = optional(integer(1))(given.validateEvery, "validateEvery");
  const history = new History(
    checkOptions(pick(given, dataNames), dataChecks),
    checkOptions(pick(given, marketNames), marketChecks),
  );
  // Twice through the training part at least, so that every row is drawn on.
  const totalSteps = Math.max(fewestSteps, 2 * history.parts.training.bars);
  const ppo = checkPpoOptions({ ...tuned, totalSteps, ...pick(given, ppoNames), ...unscaled, env: marketEnv(history) });
  boolean(ppo.settings.normalizeRewards, "normalizeRewards");
  return { ...ppo, history, validateEvery };
}

/** A stored run's options, with the changes that leave its policy and its scores meaningful. */
export function resumedOptions({ ppo, market, validateEvery }: TradingState, overrides: unknown): object {
  refuseOtherNetworks(object(overrides, "overrides"));
  refuseUnknown(overrides, settingNames, "overrides");
  const changes = pick(object(overrides, "overrides"), settingNames);
  const stored: Record<string, unknown> = { ...pick(ppo.settings, ppoNames), ...market, validateEvery };
  for (const name of [...marketNames, "hidden", "activation"]) {
    if (name in changes && !isDeepStrictEqual(changes[name], stored[name]))
      throw refuse(name, `${JSON.stringify(stored[name])}, as in the checkpoint`, changes[name]);
  }
  return { ...stored, ...changes };
}
