// Sequences that cross attention's tiles of 1,024 positions.
import { expect, test } from "vitest";
import { heldMemory } from "../../src/core/addon/diagnostics.js";
import { backpropagate, type Sequence } from "../../src/llm/passes.js";
import { giveAdapter, openModel, tinyFolder } from "../support/language.js";
import { randomValues } from "../support/tiny-model.js";

const config = { max_position_embeddings: 8192 };
const randomTokens = (count: number, seed: number) =>
  Array.from(randomValues(count, seed, 1), (value) => Math.floor(128 + 70 * value));

function promptWithBranches(prompt: number, branches: number): Sequence[] {
  return Array.from({ length: branches }, (_, branch) => ({
    tokens: Int32Array.from([...randomTokens(prompt, 0), ...randomTokens(40, 1 + branch)]),
    firstScored: prompt,
  }));
}

/** One forward and backward pass of a fresh model. */
async function train(folder: string, sequences: Sequence[], threads: number) {
  const { engine } = giveAdapter(await openModel(folder, { threads }));
  engine.native.setOptimizer(true);
  const before = heldMemory().cpu.bytes;
  return engine.exclusive(undefined, async () => {
    await backpropagate(engine, sequences, (_, { logprobs }) => logprobs, { temperature: 1, signal: undefined });
    return { bytes: heldMemory().cpu.bytes - before, gradient: engine.native.readGradient() };
  });
}

test("a pass's memory grows linearly with its length", async () => {
  const folder = tinyFolder({ config });
  const bytesAt = async (length: number) => (await train(folder, promptWithBranches(length, 1), 2)).bytes;
  const [short, middle, long] = [await bytesAt(1100), await bytesAt(2200), await bytesAt(4400)];
  // Memory that grew with the square would give 4.
  expect((long - middle) / (middle - short)).toBeCloseTo(2, 1);
});

// Threads take whole heads of keys, or share them, by how many of each there are.
test.each([
  ["llama", 300],
  ["llama", 1010],
  ["gemma3_text", 1010],
] as const)("%s's gradient after %i tokens is the same at any thread count", async (family, prompt) => {
  const [folder, sequences] = [tinyFolder({ family, config }), promptWithBranches(prompt, 3)];
  const { gradient } = await train(folder, sequences, 1);
  expect(gradient.some((value) => value !== 0)).toBe(true);
  for (const threads of [2, 3, 5, 16]) expect((await train(folder, sequences, threads)).gradient).toEqual(gradient);
});
