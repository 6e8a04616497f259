export { exportPolicy } from "./algorithms/ppo/export.js";
export type { PpoMetrics } from "./algorithms/ppo/metrics.js";
export type { PpoHyperparameters, PpoOptions } from "./algorithms/ppo/options.js";
export { presets } from "./algorithms/ppo/presets.js";
export { PpoTrainer } from "./algorithms/ppo/trainer.js";
export type { Device } from "./core/addon/device.js";
export { debugStatus, setDebug } from "./core/debug.js";
export { type ErrorCode, WhorlError } from "./core/errors.js";
export { DeviceArray } from "./core/kernels/device-array.js";
export { tokenEntropy } from "./core/kernels/entropy.js";
export { computeGae, type GaeResult } from "./core/kernels/gae.js";
export { selectTokens } from "./core/kernels/select.js";
export type { Schedule } from "./core/schedule.js";
export type { BuiltinId } from "./envs/builtin.js";
export { checkEnv, type EnvReport } from "./envs/check/check-env.js";
export type { Finding } from "./envs/check/findings.js";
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
export { gymEnv } from "./envs/gym/gym-env.js";
export { openEnv } from "./envs/open.js";
export { compareEnvs, profileEnv } from "./envs/profile/profile-env.js";
export type { EnvProfile } from "./envs/profile/profiler.js";
export { type EnvSource, frameStack, timeLimit } from "./envs/source.js";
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
export { ActorCritic } from "./policies/actor-critic.js";
export type { Policy } from "./policies/policy.js";
export type { Distribution, Episode } from "./policies/policy-types.js";
export { type MemoryUsage, memoryUsage } from "./training/diagnostics/memory.js";
export type {
  Evaluation,
  Listener,
  SavedCheckpoint,
  Table,
  TrainingRun,
  TrainingSummary,
  UpdateMetrics,
} from "./training/events.js";
export { autosave, evaluateEvery, keepBest, stopEarly } from "./training/listeners.js";
export { consoleLogger } from "./training/loggers/console-logger.js";
export { createLoggers } from "./training/loggers/create-loggers.js";
export { jsonlLogger } from "./training/loggers/jsonl-logger.js";
export { type Logger, logTo, type RunStart } from "./training/loggers/logger.js";
export { tensorboardLogger } from "./training/loggers/tensorboard/logger.js";
export { wandbLogger } from "./training/loggers/wandb/logger.js";
export type { TrainOptions } from "./training/loop.js";
