export { readDataset } from "./data/dataset.js";
export type { GrpoEvaluation, GrpoMetrics } from "./grpo/learner.js";
export type { GrpoHyperparameters, GrpoOptions } from "./grpo/options.js";
export { GrpoTrainer } from "./grpo/trainer.js";
export type { Completion } from "./llm/generation.js";
export { type GenerateOptions, LanguageModel } from "./llm/model.js";
export type { ChatMessage, Prompt } from "./llm/types.js";
export * from "./rewards/index.js";
