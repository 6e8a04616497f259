import type { Engine } from "../llm/engine.js";
import { NativeGenerator } from "../llm/generation.js";
import { completeAll } from "../llm/generator.js";
import type { Completion } from "../llm/model.js";
import type { RewardScorer } from "../rewards/scorer.js";
import { deriveSeed } from "../seeds.js";
import { totalRewards } from "./advantages.js";
import type { GrpoSettings, PromptRow } from "./options.js";
import type { Example } from "./prompt-set.js";
import { chunksOf } from "./statistics.js";

/** A completion, and what the reward functions made of it. */
export interface Sample extends Completion {
  prompt: Int32Array;
  scores: (number | null)[];
  total: number | null;
}

export interface GroupPlan<Row> {
  examples: { example: Example<Row>; seed: number }[];
  size: number;
  temperature: number;
}

/** Samples a group for each example, and scores it. The model is free meanwhile, so a reward function may use it. */
export async function sampleGroups<Row extends PromptRow>(
  engine: Engine,
  scorer: RewardScorer<Row>,
  { maxCompletionLength: maxTokens, topK, topP, stopStrings }: GrpoSettings,
  { examples, size, temperature }: GroupPlan<Row>,
  signal: AbortSignal,
): Promise<Sample[][]> {
  const requests = examples.flatMap(({ example, seed }) =>
    Array.from({ length: size }, (_, member) => ({ ...example, maxTokens, seed: deriveSeed(seed, member) })),
  );
  const sampling = { temperature, topK, topP, stopStrings, stopTokenIds: engine.facts.stopTokenIds };
  const completions = await completeAll(new NativeGenerator(engine), requests, sampling, signal);
  const samples = requests.map((request, index) => ({ ...request, ...(completions[index] as Completion) }));

  // The ids are copies, since the step trains on the originals.
  const inputs = samples.map(({ row, text, tokenIds, finishReason }) => ({
    prompt: row.prompt,
    completion: text,
    completionIds: tokenIds.slice(),
    finishReason,
    row,
  }));
  const scores = await scorer.score(inputs, signal);
  const totals = totalRewards(scores, scorer.weights);
  return chunksOf(
    samples.map((sample, index) => ({ ...sample, scores: scores[index] ?? [], total: totals[index] ?? null })),
    size,
  );
}
