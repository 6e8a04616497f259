import { join } from "node:path";
import { expect, test } from "vitest";
import { GrpoTrainer, LanguageModel, treeSearch } from "../../../src/llm.js";
import { expectError, metricsOf, scratchFolder } from "../../support/helpers.js";
import { adapterOf, bigramFolder, openModel, toyTask } from "../../support/language.js";
import { tinyTokens } from "../../support/tiny-model.js";

const tree = { numTrees: 2, forksPerTree: 2, branchesPerFork: 2, truncationPenalty: "none" };
const options = { ...toyTask, tree, promptsPerStep: 2, maxCompletionLength: 6, learningRate: 0.02 };

test.each([false, true])(
  "a policy learns from trees, whose prefixes are generated once (distinct: %s)",
  async (distinctBranches) => {
    const trainer = new GrpoTrainer({ ...options, tree: { ...tree, distinctBranches }, model: await openModel() });
    expect(trainer.options).toMatchObject({ numGenerations: 10, lossType: "grpo", epsilonHigh: 0.26 });
    const steps = await metricsOf(trainer, { steps: 30 });
    expect(steps[0].rewardMean).toBeLessThan(0.7);
    expect(steps.at(-1).rewardMean).toBeGreaterThan(0.9);
    expect(steps[0].generatedTokens).toBeLessThan(0.9 * 20 * steps[0].completionLengthMean);
  },
);

const [a, b, c] = [97, 98, 99];

/** One step of a model to which "a" is certain, and then "b" or "c", so that every fork is at the second token. */
async function stepOnOneFork(logitOfB, more = {}) {
  const [ending, choice] = [{ [tinyTokens.eos]: 0 }, { [b]: logitOfB, [c]: 0 }];
  const model = await openModel(await bigramFolder({ [a]: 0 }, { [a]: choice, [b]: ending, [c]: ending }));
  const said = [];
  const trainer = new GrpoTrainer({
    model,
    dataset: [{ prompt: "?" }],
    rewards: { b: ({ completion }) => Number(said[said.push(completion) - 1] === "ab") },
    tree: {
      numTrees: 1,
      forksPerTree: 1,
      branchesPerFork: 7,
      advantageMode: "global",
      valueWeighting: "none",
      ...more,
    },
    promptsPerStep: 1,
    topK: 2,
  });
  const { native } = LanguageModel.engineOf(model);
  const [score, backward, gradients] = [native.score.bind(native), native.backward.bind(native), {}];
  let targets = [];
  Object.defineProperty(native, "score", {
    value: (tokenTree, ...rest) => {
      targets = tokenTree.targetTokens;
      return score(tokenTree, ...rest);
    },
  });
  Object.defineProperty(native, "backward", {
    value: (byLogprobs) => {
      for (const [index, token] of targets.entries()) gradients[token] = byLogprobs[index];
      return backward(byLogprobs);
    },
  });
  await trainer.train({ steps: 1 });
  return { said, gradients };
}

test("each token gets its own segment's advantage", async () => {
  const { said, gradients } = await stepOnOneFork(0);
  // A right leaf is worth 1 less the mean of the other seven, and the loss is a mean over 8 traces of 3 tokens.
  const right = said.filter((text) => text === "ab").length;
  expect(right % 8).not.toBe(0);
  expect(gradients[b]).toBeCloseTo((-right * (1 - (right - 1) / 7)) / 24, 6);
  expect(gradients[c]).toBeCloseTo(-gradients[b], 6);
  expect(gradients[a]).toBeCloseTo(0, 6);
});

test("a distinct branch is compared and trained on by its probability", async () => {
  const { said, gradients } = await stepOnOneFork(Math.log(4), { distinctBranches: true });
  expect(said.toSorted()).toEqual(["ab", "ac"]);
  // The baseline is b's 0.8. The trunk counts once more for itself, and the loss is a mean over 2 traces of 3 tokens.
  const trunk = Number(said[0] === "ab");
  expect(gradients[b]).toBeCloseTo((-(0.8 + trunk) * (1 - 0.8)) / 6, 4);
  expect(gradients[c]).toBeCloseTo((-(0.2 + 1 - trunk) * (0 - 0.8)) / 6, 4);
});

test("leaves that no reward scores are dropped, even all of them", async () => {
  const trainer = new GrpoTrainer({ ...options, model: await openModel(), rewards: { none: () => null } });
  expect(await metricsOf(trainer, { steps: 1 })).toMatchObject([{ gradientNorm: 0, rewardMean: null }]);
});

test.each([false, true])(
  "a resumed run equals an unbroken one, and may drop its trees (distinct: %s)",
  async (distinctBranches) => {
    const asked = { ...options, tree: { ...tree, distinctBranches } };
    const [unbroken, first, second] = [await openModel(), await openModel(), await openModel()];
    await new GrpoTrainer({ ...asked, model: unbroken }).train({ steps: 4 });
    const [trainer, path] = [new GrpoTrainer({ ...asked, model: first }), join(scratchFolder(), "run.safetensors")];
    await trainer.train({ steps: 2 });
    await trainer.save(path);
    const resumed = await GrpoTrainer.load(path, { ...toyTask, model: second });
    await resumed.train({ steps: 2 });
    expect(adapterOf(second)).toEqual(adapterOf(unbroken));
    resumed.dispose();
    const plain = await GrpoTrainer.load(path, { ...toyTask, model: second, overrides: { tree: null } });
    expect(plain.options).toMatchObject({ tree: null, numGenerations: 8, scaleRewards: "group" });
  },
);

test("a search after training uses the new adapter", async () => {
  const model = await openModel();
  const search = async () =>
    (await treeSearch({ generator: model, prompts: ["one"], maxCompletionLength: 4 }))[0].nodes;
  const before = await search();
  await new GrpoTrainer({ ...options, model }).train({ steps: 1 });
  expect(await search()).not.toEqual(before);
});

test.each([
  [{ numGenerations: 8 }, /numGenerations must be left out or 10, since tree/],
  [{ algorithm: "rloo" }, /algorithm must be left out or "grpo"/],
  [{ scaleRewards: "group" }, /scaleRewards must be left out or "none"/],
  [{ importanceSamplingLevel: "sequence" }, /importanceSamplingLevel must be left out or "token"/],
  [{ tree: { numTrees: 1, rounds: 0 } }, /leaves must be an integer from 2/],
  [{ tree: { balanceRatio: 0.6 } }, /tree.balanceRatio/],
])("%j is refused", async (more, message) => {
  const model = await openModel();
  await expectError(() => new GrpoTrainer({ ...options, ...more, model }), "INVALID_ARGUMENT", message);
});
