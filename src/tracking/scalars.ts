// The names under which TensorBoard, W&B and the dashboard show a run's numbers.
import { isObject } from "../checks.js";

export type Scalars = Map<string, number>;

/** They place a row, and are no curves themselves. */
const counters = ["steps", "updates"];

/** Groups of an update's metrics that get a section of their own. */
const sections = ["info", "timing", "memory"];

function addNumbers(scalars: Scalars, prefix: string, values: unknown): void {
  if (!isObject(values)) return;
  for (const [key, value] of Object.entries(values)) {
    if (typeof value === "number") scalars.set(`${prefix}/${key}`, value);
    else addNumbers(scalars, `${prefix}/${key}`, value);
  }
}

function addReward(scalars: Scalars, name: string, { mean, min, max }: Record<string, unknown>): void {
  addNumbers(scalars, "rewards", { [name]: mean, [`${name}_min`]: min, [`${name}_max`]: max });
}

const without = (values: object, names: readonly string[]) =>
  Object.fromEntries(Object.entries(values).filter(([name]) => !names.includes(name)));

/** Nulls and text are left out. NaN and the infinities are kept. */
export function trainingScalars(metrics: object): Scalars {
  const all = metrics as Record<string, unknown>;
  const scalars: Scalars = new Map();
  const breakdown = isObject(all.rewards) ? ["rewards", "rewardMean", "rewardMin", "rewardMax"] : [];
  addNumbers(scalars, "train", without(all, [...counters, ...sections, ...breakdown]));
  if (isObject(all.rewards)) {
    for (const [name, statistics] of Object.entries(all.rewards)) {
      if (isObject(statistics)) addReward(scalars, name, statistics);
    }
    addReward(scalars, "total", { mean: all.rewardMean, min: all.rewardMin, max: all.rewardMax });
  }
  for (const section of sections) addNumbers(scalars, section, all[section]);
  return scalars;
}

export function evaluationScalars(evaluation: object): Scalars {
  const scalars: Scalars = new Map();
  addNumbers(scalars, "eval", without(evaluation, counters));
  return scalars;
}
