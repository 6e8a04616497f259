import { checkGenerator, completeAll, type Sampling } from "../../src/llm/generator.js";

export const greedy: Sampling = { temperature: 0, topK: 0, topP: 1, stopTokenIds: [], stopStrings: [] };

/** One completion of each prompt, from any generator's handle. A prompt's place is its seed. */
export function sample(handle: object, prompts: ArrayLike<number>[], options = {}) {
  const { maxTokens, signal, ...sampling } = { ...greedy, maxTokens: 8, signal: undefined, ...options };
  const requests = prompts.map((prompt, seed) => ({ prompt: Int32Array.from(prompt), seed, maxTokens }));
  return completeAll(checkGenerator(handle, "generator"), requests, sampling, signal);
}

export const idsOf = (completions: { tokenIds: Int32Array }[]) => completions.map(({ tokenIds }) => [...tokenIds]);

/** In the tiny model's vocabulary. */
export const bytesOf = (text: string) => [...Buffer.from(text)];
