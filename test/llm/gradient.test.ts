import { describe, expect, test } from "vitest";
import { splitAdapter } from "../../src/llm/lora.js";
import { backpropagate, scoreSequences } from "../../src/llm/passes.js";
import { expectClose, expectError } from "../support/helpers.js";
import { giveAdapter, onNativeCall, openModel, tinyFolder } from "../support/language.js";
import { randomValues } from "../support/tiny-model.js";

const sequence = (prompt, completion) => ({
  tokens: Int32Array.from(Buffer.from(prompt + completion)),
  firstScored: prompt.length,
});
// Forks at several depths, a duplicate, a prefix, and a token that one sequence scores and another only reads.
const sequences = [
  ...["the cat sat", "the cat ran", "the dog", "a bird", "the cat sat", "the"].map((text) =>
    sequence("Say something short: ", text),
  ),
  sequence("Say some", "thing else"),
  sequence("Another prompt", "!"),
];
const slopes = sequences.map(({ tokens, firstScored }, index) => randomValues(tokens.length - firstScored, index, 1));
const pass = { temperature: 0.7, signal: undefined };
const dot = (one, other) => one.reduce((total, value, index) => total + value * other[index], 0);

/** Each batch lists sequences that may share a pass. */
async function gradientOf(engine, batches = [[...sequences.keys()]]) {
  engine.native.setOptimizer(true);
  for (const batch of batches) {
    const chosen = batch.map((index) => sequences[index]);
    await engine.exclusive(undefined, () => backpropagate(engine, chosen, (nth) => slopes[batch[nth]], pass));
  }
  return engine.native.readGradient();
}

function expectSameGradient(actual, expected) {
  const difference = actual.map((value, index) => value - expected[index]);
  expect(Math.sqrt(dot(difference, difference) / dot(expected, expected))).toBeLessThan(1e-5);
}

describe.each(["llama", "qwen2", "qwen3", "smollm3", "gemma3_text"])("%s", (family) => {
  test("a tree gives the gradient of its sequences one by one", async () => {
    const { engine } = giveAdapter(await openModel(tinyFolder({ family })));
    expectSameGradient(
      await gradientOf(engine),
      await gradientOf(
        engine,
        sequences.map((_, index) => [index]),
      ),
    );
  });

  test.each([[undefined], [["k_proj", "down_proj"]]])(
    "each factor's gradient agrees with finite differences (targets %j)",
    async (targets) => {
      const { engine, shape, parameters } = giveAdapter(await openModel(tinyFolder({ family })), targets);
      const gradient = await gradientOf(engine);
      const lossAt = async (direction, distance) => {
        engine.setAdapter(
          shape,
          parameters.map((value, index) => value + distance * direction[index]),
        );
        const scores = await engine.exclusive(undefined, () =>
          scoreSequences(engine, sequences, { ...pass, adapted: true }),
        );
        return scores.reduce((total, { logprobs }, index) => total + dot(logprobs, slopes[index]), 0);
      };
      const direction = new Float32Array(parameters.length);
      const factors = splitAdapter(shape, direction, engine.facts.architecture).layers.flatMap(({ a, b }) => [a, b]);
      const [measured, computed] = [[], []];
      for (const [index, factor] of factors.entries()) {
        direction.fill(0);
        factor.set(randomValues(factor.length, 100 + index, 1));
        measured.push(((await lossAt(direction, 1e-3)) - (await lossAt(direction, -1e-3))) / 2e-3);
        computed.push(dot(gradient, direction));
      }
      expect(Math.max(...computed.map(Math.abs))).toBeGreaterThan(10);
      expectClose(
        measured.map((slope) => slope / 10),
        computed.map((slope) => slope / 10),
        5e-3,
      );
    },
  );

  test("every memory budget gives the same gradient, in several passes and with recomputation too", async () => {
    const folder = tinyFolder({ family });
    const { engine } = giveAdapter(await openModel(folder));
    const [whole, { everything, layerInputs }] = [await gradientOf(engine), engine.native.bytesPerToken()];
    // The longest sequence has 31 rows.
    for (const [bytes, keep, leastPasses] of [
      [45 * everything, "everything", 2],
      [38 * everything, "layerInputs", 1],
      [31.5 * layerInputs, "layerInputs", 2],
    ]) {
      const small = giveAdapter(await openModel(folder, { memoryBudgetMb: bytes / 1e6 })).engine;
      const [kept, { score }] = [[], small.native];
      const value = (...args) => kept.push([args[3], args[0].tokens.length]) && score.apply(small.native, args);
      Object.defineProperty(small.native, "score", { value });
      expectSameGradient(await gradientOf(small), whole);
      expect(kept.length).toBeGreaterThanOrEqual(leastPasses);
      expect(kept.map(([used]) => used)).toContain(keep);
      for (const [used, rows] of kept) {
        expect(rows * { everything, layerInputs }[used]).toBeLessThanOrEqual(bytes);
      }
    }
  });
});

test("threads change no bit of the gradient", async () => {
  const folder = tinyFolder();
  const [one, three] = [await openModel(folder), await openModel(folder, { threads: 3 })];
  expect(await gradientOf(giveAdapter(three).engine)).toEqual(await gradientOf(giveAdapter(one).engine));
});

test("a sequence that no pass has room for names the budget", async () => {
  const { engine } = giveAdapter(await openModel(tinyFolder(), { memoryBudgetMb: 0.01 }));
  await expectError(() => gradientOf(engine), "OUT_OF_MEMORY", /31 tokens needs 0\.\d+ MB.*memoryBudgetMb is 0\.01\./);
});

test("an aborted backward pass leaves nothing behind once it is rolled back", async () => {
  const [model, controller] = [await openModel(), new AbortController()];
  const { engine } = giveAdapter(model);
  await gradientOf(engine);
  onNativeCall(model, "backward", 1, () => controller.abort());
  const work = () => backpropagate(engine, sequences, (index) => slopes[index], { ...pass, signal: controller.signal });
  await expectError(() => engine.exclusive(undefined, work), "ABORTED");
  engine.native.rollBack();
  expect(new Set(engine.native.readGradient())).toEqual(new Set([0]));
});
