import { isFloat32Array } from "node:util/types";
import { refuseUnknown } from "../checks.js";
import { addon } from "../native/addon.js";
import { availableCores } from "../native/machine.js";

/** Arrays are time-major: the entry for a step and an environment is at `step * envs + env`. */
export interface GaeOptions {
  steps: number;
  envs: number;
  rewards: Float32Array;
  /** The value of the observation that each step began from. */
  values: Float32Array;
  /** Non-zero where the step truly ended its episode. It wins over `truncated`. */
  terminated: Uint8Array;
  /** Non-zero where a time limit cut the episode after the step. Default: nowhere. */
  truncated?: Uint8Array;
  /** The value of the episode's last observation; read only where truncated. */
  finalValues?: Float32Array;
  /** For each environment, the value of the observation after the last step. */
  lastValues: Float32Array;
  /** Default 0.99. */
  gamma?: number;
  /** Default 0.95. */
  lambda?: number;
  /** An earlier result, whose arrays are overwritten and returned. */
  out?: GaeResult;
  /** Default: the cores available. */
  threads?: number;
}

export interface GaeResult {
  advantages: Float32Array;
  /** Advantages plus values: the critic's targets. */
  returns: Float32Array;
}

const optionNames = [
  "steps",
  "envs",
  "rewards",
  "values",
  "terminated",
  "truncated",
  "finalValues",
  "lastValues",
  "gamma",
  "lambda",
  "out",
  "threads",
] satisfies (keyof GaeOptions)[];

/** Generalised advantage estimation (Schulman et al., 2015), with termination and truncation kept apart. */
export function computeGae(options: GaeOptions): GaeResult {
  refuseUnknown(options, optionNames);
  const { steps, envs, rewards, values, terminated, truncated, finalValues, lastValues } = options;
  const { gamma = 0.99, lambda = 0.95, threads = availableCores() } = options;
  // Sized by an array that exists, since `steps` and `envs` are not checked yet.
  const size = isFloat32Array(rewards) ? rewards.length : 0;
  const { out = { advantages: new Float32Array(size), returns: new Float32Array(size) } } = options;
  refuseUnknown(out, ["advantages", "returns"], "out");
  addon().computeGae(
    steps,
    envs,
    rewards,
    values,
    terminated,
    truncated,
    finalValues,
    lastValues,
    gamma,
    lambda,
    out.advantages,
    out.returns,
    threads,
  );
  return out;
}
