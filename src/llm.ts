export type { GrpoEvaluation, GrpoMetrics } from "./algorithms/grpo/metrics.js";
export type { GrpoHyperparameters, GrpoOptions } from "./algorithms/grpo/options.js";
export type { Rollout } from "./algorithms/grpo/rollout/types.js";
export { GrpoTrainer } from "./algorithms/grpo/trainer.js";
export type { TreeSearchOptions } from "./algorithms/search/options.js";
export type { SearchNode, SearchResult } from "./algorithms/search/result.js";
export { parseSearchResult } from "./algorithms/search/result.js";
export { treeSearch } from "./algorithms/search/search.js";
export type {
  TextEnv,
  TextEnvFactory,
  TextObservation,
  TextResetOptions,
  TextResetResult,
  TextStepResult,
} from "./envs/text.js";
export { readDataset, readRows } from "./llm/datasets/dataset.js";
export type { DatasetRow } from "./llm/datasets/rows.js";
export { LlamaCppGenerator } from "./llm/generators/llama-cpp.js";
export { VllmGenerator } from "./llm/generators/vllm.js";
export { llmExtractor, llmJudge } from "./llm/judges/judge.js";
export { rankingJudge } from "./llm/judges/ranking.js";
export { rewardModel } from "./llm/judges/reward-model.js";
export { type Completion, LanguageModel } from "./llm/model.js";
export { exactMatch, hasTags, matchesPattern, multipleChoice, numericAnswer } from "./llm/rewards/built-in.js";
export { matchesJson } from "./llm/rewards/json/matches-json.js";
/** Rewards for prose answers: their form, their vocabulary and their agreement with a reference. */
export * as rewardLibrary from "./llm/rewards/library/index.js";
export { batched, type Reward, type RewardBatch, type RewardInput } from "./llm/rewards/reward.js";
export type { ChatMessage, CheckedPrompt, Prompt, Tool, ToolCall } from "./llm/types.js";
export { type ModelServer, type ServeModelOptions, serveModel } from "./servers/model/server.js";
export { CalibrationEnv } from "./tasks/calibration/env.js";
export type { CalibrationEvaluation, CalibrationPolicy } from "./tasks/calibration/evaluate.js";
export { readQuestions } from "./tasks/calibration/files/read.js";
export type { CalibrationMetrics } from "./tasks/calibration/metrics.js";
export type { Question } from "./tasks/calibration/question.js";
export type { CalibrationObservation } from "./tasks/calibration/types.js";
