export { CalibrationEnv } from "./env.js";
export type { CalibrationEvaluation, CalibrationPolicy } from "./evaluate.js";
export { readQuestions } from "./files/read.js";
export type { CalibrationMetrics } from "./metrics.js";
export type { CalibrationOptions } from "./options.js";
export type { Question } from "./question.js";
export type { CalibrationObservation } from "./types.js";
