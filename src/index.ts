export { type DebugLevel, debugStatus, setDebug } from "./diagnostics/debug.js";
export { type MemoryUsage, memoryUsage } from "./diagnostics/memory.js";
export type { BuiltinId } from "./envs/builtin.js";
export { openEnv } from "./envs/open.js";
export { batchedEnv, defineEnv, type EnvSource } from "./envs/source.js";
export {
  type Action,
  type Box,
  box,
  type Discrete,
  discrete,
  type MultiDiscrete,
  multiDiscrete,
  type Observation,
  type Space,
} from "./envs/spaces.js";
export type { BatchedEnv, Env, EnvContext, EnvFactory } from "./envs/types.js";
export { type ErrorCode, WhorlError } from "./errors.js";
export { DeviceArray } from "./kernels/device-array.js";
export { tokenEntropy } from "./kernels/entropy.js";
export { computeGae, type GaeResult } from "./kernels/gae.js";
export { selectTokens } from "./kernels/select.js";
export { ActorCritic } from "./ppo/actor-critic.js";
export type { PpoMetrics } from "./ppo/metrics.js";
export type { Hyperparameters, PpoOptions } from "./ppo/options.js";
export type { Policy } from "./ppo/policy.js";
export { presets } from "./ppo/presets.js";
export { PpoTrainer, type TrainOptions } from "./ppo/trainer.js";
export { consoleLogger } from "./tracking/console-logger.js";
export type { Evaluation, Listener, TrainingRun, TrainingSummary, UpdateMetrics } from "./tracking/events.js";
export { jsonlLogger } from "./tracking/jsonl-logger.js";
export { autosave, evaluateEvery, keepBest, stopEarly } from "./tracking/listeners.js";
export { type Logger, logTo } from "./tracking/logger.js";
