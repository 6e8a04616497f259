export { type LlmExtractorOptions, llmExtractor } from "./extractor.js";
export { type LlmJudgeOptions, llmJudge } from "./judge.js";
export { type RewardModelOptions, rewardModel } from "./reward-model.js";
