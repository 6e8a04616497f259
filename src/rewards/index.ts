export { exactMatch, multipleChoice, numericAnswer } from "./correctness.js";
export { hasTags, matchesPattern } from "./format.js";
export { batched, type Reward, type RewardBatch, type RewardInput } from "./types.js";
