import { existsSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { cacheFolder } from "../scripts/lib/run.js";
import { deriveSeed } from "../src/core/seeds.js";
import type { LoadModelOptions } from "../src/llm/model.js";
import { GrpoTrainer, LanguageModel } from "../src/llm.js";
import { writeTinyModel } from "../test/support/tiny-model.js";

/** SmolLM2-135M's. */
export const shape = {
  vocab_size: 49_152,
  hidden_size: 576,
  intermediate_size: 1536,
  num_hidden_layers: 30,
  num_attention_heads: 9,
  num_key_value_heads: 3,
  tie_word_embeddings: true,
};

export const [threads, newTokens, promptsPerStep, numGenerations, rank] = [2, 32, 4, 8, 16];

/** Random weights, so that no completion ends early and none begins like another. */
export function randomModel(): string {
  const folder = join(cacheFolder, "random-135m");
  if (!existsSync(folder)) {
    rmSync(`${folder}.new`, { recursive: true, force: true });
    writeTinyModel(`${folder}.new`, { config: shape });
    renameSync(`${folder}.new`, folder);
  }
  return folder;
}

/** Each letter is a token, and the tokenizer adds one. */
export function randomPrompts(count: number, tokens: number): string[] {
  const letter = (prompt: number, place: number) => String.fromCharCode(97 + (deriveSeed(prompt, place) % 26));
  return Array.from({ length: count }, (_, prompt) =>
    Array.from({ length: tokens - 1 }, (_, place) => letter(prompt, place)).join(""),
  );
}

/** The matrix products of a GRPO step on token trees, without attention: generation, the LM head again, and a backward pass. */
export function stepFlops(promptTokens: number): number {
  const { hidden_size: hidden, intermediate_size: intermediate, num_hidden_layers: layers } = shape;
  const keys = (hidden / shape.num_attention_heads) * shape.num_key_value_heads;
  const widths = [hidden, keys, keys, hidden, intermediate, intermediate, intermediate];
  const perLayer = widths.reduce((sum, width) => sum + 2 * hidden * width + 3 * rank * (hidden + width), 0);
  const rows = promptsPerStep * (promptTokens + numGenerations * (newTokens - 1));
  return 2 * (rows * layers * perLayer + 3 * promptsPerStep * numGenerations * newTokens * hidden * shape.vocab_size);
}

export async function benchmarkTrainer(
  folder: string,
  promptTokens: number,
  loading: LoadModelOptions,
  llm = { GrpoTrainer, LanguageModel },
) {
  return new llm.GrpoTrainer({
    model: await llm.LanguageModel.load(folder, { threads, ...loading }),
    dataset: randomPrompts(promptsPerStep, promptTokens).map((prompt) => ({ prompt })),
    // It never ties, so no completion is spared its passes.
    rewards: { sum: ({ completionIds }) => completionIds.reduce((sum, id) => sum + id) },
    chat: false,
    promptsPerStep,
    numGenerations,
    maxCompletionLength: newTokens,
    lora: { rank },
  });
}
