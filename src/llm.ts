export { CalibrationEnv } from "./calibration/env.js";
export type { CalibrationEvaluation, CalibrationPolicy } from "./calibration/evaluate.js";
export { readQuestions } from "./calibration/files/read.js";
export type { CalibrationMetrics } from "./calibration/metrics.js";
export type { Question } from "./calibration/question.js";
export type { CalibrationObservation } from "./calibration/types.js";
export { readDataset } from "./data/dataset.js";
export type { DatasetRow } from "./data/rows.js";
export type {
  TextEnv,
  TextEnvFactory,
  TextObservation,
  TextResetOptions,
  TextResetResult,
  TextStepResult,
} from "./envs/text.js";
export { LlamaCppGenerator } from "./generators/llama-cpp.js";
export { VllmGenerator } from "./generators/vllm.js";
export type { GrpoEvaluation } from "./grpo/evaluation.js";
export type { GrpoMetrics } from "./grpo/learner.js";
export type { GrpoHyperparameters, GrpoOptions } from "./grpo/options.js";
export { GrpoTrainer } from "./grpo/trainer.js";
export { llmExtractor } from "./judges/extractor.js";
export { llmJudge } from "./judges/judge.js";
export { rewardModel } from "./judges/reward-model.js";
export { type Completion, LanguageModel } from "./llm/model.js";
export type { ChatMessage, Prompt } from "./llm/types.js";
export { exactMatch, multipleChoice, numericAnswer } from "./rewards/correctness.js";
export { hasTags, matchesPattern } from "./rewards/format.js";
/** Rewards for prose answers: their form, their vocabulary and their agreement with a reference. */
export * as rewardLibrary from "./rewards/library/components.js";
export { batched, type Reward, type RewardBatch, type RewardInput } from "./rewards/types.js";
export { parseSearchResult } from "./search/parse-result.js";
export type { SearchNode, SearchResult } from "./search/result.js";
export { treeSearch } from "./search/search.js";
export type { TreeSearchOptions } from "./search/settings.js";
