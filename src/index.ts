export { debugStatus, setDebug } from "./diagnostics/debug.js";
export { type MemoryUsage, memoryUsage } from "./diagnostics/memory.js";
export type { BuiltinId } from "./envs/builtin.js";
export { checkEnv, type EnvReport } from "./envs/check/check-env.js";
export type { Finding } from "./envs/check/findings.js";
export { gymEnv } from "./envs/gym/index.js";
export { batchedEnv, defineEnv, type EnvSource } from "./envs/source.js";
export {
  type Action,
  type Box,
  box,
  type Dict,
  type Discrete,
  dict,
  discrete,
  type MultiDiscrete,
  multiDiscrete,
  type Observation,
  type Space,
} from "./envs/spaces.js";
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
} from "./envs/types.js";
export { frameStack, timeLimit } from "./envs/wrappers.js";
export { type ErrorCode, WhorlError } from "./errors.js";
export { exportPolicy } from "./export/export-policy.js";
export { DeviceArray } from "./kernels/device-array.js";
export { tokenEntropy } from "./kernels/entropy.js";
export { computeGae, type GaeResult } from "./kernels/gae.js";
export { selectTokens } from "./kernels/select.js";
export type { Device } from "./native/device.js";
export { ActorCritic } from "./ppo/actor-critic.js";
export type { PpoMetrics } from "./ppo/metrics.js";
export type { PpoHyperparameters, PpoOptions } from "./ppo/options.js";
export type { Policy } from "./ppo/policy.js";
export { presets } from "./ppo/presets.js";
export { PpoTrainer } from "./ppo/trainer.js";
export { openEnv } from "./problems/open-env.js";
export { compareEnvs, profileEnv } from "./profile/profile-env.js";
export type { EnvProfile } from "./profile/types.js";
export type { Schedule } from "./schedule.js";
export { consoleLogger } from "./tracking/console-logger.js";
export { createLoggers } from "./tracking/create-loggers.js";
export type {
  Evaluation,
  Listener,
  SavedCheckpoint,
  Table,
  TrainingRun,
  TrainingSummary,
  UpdateMetrics,
} from "./tracking/events.js";
export { jsonlLogger } from "./tracking/jsonl-logger.js";
export { autosave, evaluateEvery, keepBest, stopEarly } from "./tracking/listeners.js";
export { type Logger, logTo, type RunStart } from "./tracking/logger.js";
export type { TrainOptions } from "./tracking/loop.js";
export { tensorboardLogger } from "./tracking/tensorboard/logger.js";
export { wandbLogger } from "./tracking/wandb/logger.js";
