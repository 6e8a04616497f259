// All that defining an environment takes, for any JavaScript runtime. It is bundled into one file that imports nothing.

export type {
  ActionMask,
  BatchedEnv,
  BatchedEnvFactory,
  BatchedResetResult,
  BatchedStepResult,
  Env,
  EnvContext,
  EnvFactory,
  ResetResult,
  StepResult,
} from "./envs/env.js";
export { batchedEnv, defineEnv } from "./envs/env.js";
export {
  type Action,
  type Box,
  box,
  type Dict,
  type Discrete,
  dict,
  discrete,
  type Frame,
  type Grid,
  grid,
  type MultiDiscrete,
  multiDiscrete,
  type Observation,
  type Space,
} from "./envs/spaces.js";
export { frameStack, timeLimit } from "./envs/wrappers.js";
