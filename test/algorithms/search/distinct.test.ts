// Branches drawn without replacement. Expectations are exact: every way that a small model's search can go is run.
import { describe, expect, test } from "vitest";
import { growForests, responseOf } from "../../../src/algorithms/search/grow.js";
import { presets } from "../../../src/algorithms/search/options.js";
import { evaluateForest } from "../../../src/algorithms/search/values.js";
import { deriveSeed } from "../../../src/core/seeds.js";
import { sum } from "../../../src/core/statistics.js";
import { parseSearchResult, treeSearch } from "../../../src/llm.js";
import { expectClose, expectError } from "../../support/helpers.js";
import { bigramFolder, openModel, tinyFolder } from "../../support/language.js";
import { asGenerated, endsEven, growSettings, scripted, scriptedFacts, untimed, valueSettings } from "./scripted.js";

const normalized = (weights) => weights.map((weight) => weight / sum(weights));

/** After i tokens it chooses among `widths[i]`, by seeded probabilities. A first token of 0 ends the response. */
function smallModel(seed, widths, topP = 1) {
  const draw = (...path) => deriveSeed(seed, ...path) / 2 ** 32;
  const whole = (prefix) =>
    normalized(Array.from({ length: widths[prefix.length] }, (_, token) => Math.exp(3 * draw(0, token, ...prefix))));
  const limited = (prefix) =>
    normalized(whole(prefix).map((own, _, all) => (sum(all.filter((other) => other > own)) < topP ? own : 0)));
  const ended = (tokens) => tokens.length === widths.length || tokens[0] === 0;
  const score = (tokens) => draw(1, ...tokens);
  const value = (prefix) =>
    ended(prefix) ? score(prefix) : sum(limited(prefix).map((chance, token) => chance * value([...prefix, token])));
  return { whole, limited, ended, score, value, length: widths.length };
}

function generatorOf(model, choose, entropyAfter) {
  async function complete({ prompt, maxTokens, excluded }) {
    const [response, own] = [[...prompt.slice(1)], { tokens: [], logprobs: [], entropies: [] }];
    let remaining = 1;
    while (own.tokens.length < maxTokens && !model.ended(response)) {
      let chances = model.limited(response);
      if (excluded && own.tokens.length === 0) {
        chances = chances.map((chance, token) => (excluded.includes(token) ? 0 : chance));
        remaining = sum(chances);
      }
      const token = remaining > 0 ? choose(normalized(chances)) : 0;
      own.tokens.push(token);
      own.logprobs.push(Math.log(model.whole(response)[token]));
      own.entropies.push(entropyAfter(response));
      response.push(token);
    }
    return { ...asGenerated({ ...own, finish: model.ended(response) ? "stop" : "length" }), remaining };
  }
  return { info: { kind: "native", entropies: true }, facts: scriptedFacts(), generating: (_, work) => work(complete) };
}

/** Every forest that can grow, with its probability. The choices count up like an odometer's digits. */
async function everyForest(
  model,
  options,
  entropyAfter = (prefix) => sum(model.whole(prefix).map((p) => -p * Math.log(p))),
) {
  const growth = growSettings({ numTrees: 1, distinctBranches: true, forkStopWords: [], ...options });
  const [forests, choices] = [[], []];
  do {
    let [made, chance] = [0, 1];
    const choose = (chances) => {
      choices[made] ??= [...chances.keys()].filter((token) => chances[token] > 0);
      const [token] = choices[made++];
      chance *= chances[token];
      return token;
    };
    const root = { prompt: Int32Array.of(9), seed: 0, maxCompletionLength: model.length };
    const [nodes] = await growForests(generatorOf(model, choose, entropyAfter), [root], growth, {}, undefined);
    const responses = nodes.map((_, id) => [...responseOf(nodes, id).tokenIds]);
    const scores = responses.map((response) => ({ score: model.score(response), correct: false }));
    const evaluate = (more = {}, shapes = nodes) =>
      evaluateForest(shapes, scores, { ...growth, ...valueSettings({ valueBackup: "childMean", ...more }) }, 0);
    forests.push({ chance, nodes, responses, scores, evaluate });
    while (choices.at(-1)?.length === 1) choices.pop();
    choices.at(-1)?.shift();
  } while (choices.length > 0);
  expect(sum(forests.map(({ chance }) => chance))).toBeCloseTo(1, 12);
  return forests;
}

const expectation = (forests, of) =>
  sum(forests.map((forest) => forest.chance * of(forest))) / sum(forests.map(({ chance }) => chance));

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) if (!groups.get(keyOf(item))?.push(item)) groups.set(keyOf(item), [item]);
  return [...groups.values()];
}

describe("where the forks' places do not depend on what is drawn there or later", () => {
  const earliest = (prefix) => 9 - prefix.length;

  test.each([
    [[4, 3], 1, { forksPerTree: 2, branchesPerFork: 2 }],
    [[5, 4], 0.8, { forksPerTree: 2, branchesPerFork: 2 }],
    [[3, 3], 0.9, { forksPerTree: 2, branchesPerFork: 5 }],
    [[3, 3, 2], 0.7, { forksPerTree: 3, branchesPerFork: 1 }],
    [[4, 3], 1, { forksPerTree: 3, branchesPerFork: 1, rounds: 2 }],
    [[5, 1], 1, { forksPerTree: 1, branchesPerFork: 1, rounds: 3 }],
    [[3, 2], 1, { forksPerTree: 1, branchesPerFork: 1, numTrees: 2 }],
  ])("every value is unbiased: widths %j, top-p %d, %j", async (widths, topP, shape) => {
    for (const seed of [1, 2]) {
      const model = smallModel(seed, widths, topP);
      const forests = await everyForest(model, { ...shape, ranking: "entropy" }, earliest);
      const estimates = forests.flatMap(({ chance, nodes, responses, evaluate }) => {
        const forks = nodes
          .slice(shape.numTrees ?? 1)
          .map(({ parent, split, tokenIds }) => [parent, split, tokenIds[0]]);
        const taken = forks.map(([parent, split]) => [parent, split, nodes[parent].tokenIds[split]].join());
        expect(new Set([...forks.map(String), ...taken]).size).toBe(forks.length + new Set(taken).size);
        const { segments, meanScore } = evaluate();
        const below = segments.map(({ node, end, value }) => {
          const prefix = responses[node].slice(0, nodes[node].prefixLength + end);
          return { chance, prefix, key: String([node < (shape.numTrees ?? 1), prefix]), estimate: meanScore + value };
        });
        return [{ chance, prefix: [], key: "root", estimate: meanScore }, ...below];
      });
      for (const group of groupedBy(estimates, ({ key }) => key))
        expect(expectation(group, ({ estimate }) => estimate)).toBeCloseTo(model.value(group[0].prefix), 12);
    }
  });

  test("the leaves' plain mean is not", async () => {
    const model = smallModel(1, [4, 3]);
    const forests = await everyForest(model, { ranking: "entropy" }, earliest);
    const plain = expectation(forests, ({ scores }) => sum(scores.map(({ score }) => score)) / scores.length);
    expect(Math.abs(plain - model.value([]))).toBeGreaterThan(0.005);
  });
});

describe.each(["surprisal", "entropy", "random"])("whichever trunk %s forks", (ranking) => {
  const model = smallModel(3, [4, 4], 0.97);
  async function eachTrunk(check) {
    const forests = await everyForest(model, { ranking, forksPerTree: 1, branchesPerFork: 2 });
    const trunks = groupedBy(forests, ({ responses }) => String(responses[0]));
    expect(trunks.length).toBeGreaterThan(8);
    for (const group of trunks) {
      const [{ responses, nodes }] = group;
      const [trunk, { split }] = [responses[0], nodes[1]];
      check(group, trunk, split, model.limited(trunk.slice(0, split)));
    }
  }

  test("its token counts by its probability, and the branches are unbiased for all the others", () =>
    eachTrunk((group, trunk, split, chances) => {
      const after = (token) =>
        token === trunk[split] ? model.score(trunk) : model.value([...trunk.slice(0, split), token]);
      const estimate = expectation(group, ({ evaluate }) => evaluate().meanScore);
      expect(estimate).toBeCloseTo(sum(chances.map((chance, token) => chance * after(token))), 12);
    }));

  test("each token there is trained on as often as independent branches would draw it", () =>
    eachTrunk((group, trunk, split, chances) => {
      for (const [token, chance] of chances.entries()) {
        const weight = expectation(group, ({ nodes, responses, evaluate }) => {
          // A trace that is cut off has the advantage -1, times its weight.
          const { traces } = evaluate(
            {},
            nodes.map((node) => ({ ...node, finishReason: "length" })),
          );
          return -sum(
            traces.filter(({ node }) => responses[node][split] === token).map(({ advantages }) => advantages[0]),
          );
        });
        expect(weight).toBeCloseTo(Number(token === trunk[split]) + (group[0].nodes.length - 1) * chance, 12);
      }
    }));
});

test.each([false, true])(
  "a ranking that looks ahead biases the root, with distinctBranches %s",
  async (distinctBranches) => {
    const model = smallModel(3, [3, 3]);
    const forests = await everyForest(model, { distinctBranches, forksPerTree: 1, branchesPerFork: 1 });
    expect(Math.abs(expectation(forests, ({ evaluate }) => evaluate().meanScore) - model.value([]))).toBeGreaterThan(
      1e-3,
    );
  },
);

describe("on the native model", () => {
  const options = { distinctBranches: true, temperature: 1, check: endsEven };

  test("a fork that runs out of tokens gives each its probability under the limits", async () => {
    const probabilities = { 97: 0.5, 98: 0.25, 99: 0.15, 100: 0.1 };
    const logits = Object.fromEntries(Object.entries(probabilities).map(([id, chance]) => [id, Math.log(chance)]));
    const generator = await openModel(await bigramFolder(logits));
    const shape = { numTrees: 1, branchesPerFork: 1, rounds: 4, maxCompletionLength: 1, stopTokenIds: [97, 98, 99] };
    const search = async (more) => (await treeSearch({ ...options, ...shape, generator, prompts: ["?"], ...more }))[0];
    const result = await search({ topP: 0.8 });
    const [{ tokenIds }, ...branches] = result.nodes;
    expect([...tokenIds, ...branches.flatMap((branch) => branch.tokenIds)].sort()).toEqual([97, 98, 99]);
    for (const { tokenIds, share, logprobs } of branches)
      expectClose([0.9 * share, Math.exp(logprobs[0])], Array(2).fill(probabilities[tokenIds[0]]), 1e-4);
    expect(result.meanScore).toBeCloseTo(0.25 / 0.9, 4);
    expect(parseSearchResult(JSON.stringify(result))).toStrictEqual(result);
    for (const only of [{ topK: 1 }, { temperature: 0 }]) expect((await search(only)).nodes).toHaveLength(1);
  });

  test("a result depends on neither other prompts nor memory, and its logprobs are its responses'", async () => {
    const folder = tinyFolder();
    const [roomy, cramped] = [await openModel(folder), await openModel(folder, { memoryBudgetMb: 0.03 })];
    const shape = { ...options, maxCompletionLength: 12, rounds: 2, numTrees: 2 };
    const [result] = await treeSearch({ ...shape, generator: roomy, prompts: ["two"] });
    const [, among] = await treeSearch({ ...shape, generator: cramped, prompts: ["one", "two"] });
    expect(untimed(among)).toEqual(untimed(result));
    expect([result.nodes.length, result.settings.valueBackup]).toEqual([18, "childMean"]);
    const idsOf = ({ parent, split, tokenIds }, end = undefined) => [
      ...(parent === null ? result.promptIds : idsOf(result.nodes[parent], split)),
      ...tokenIds.slice(0, end),
    ];
    for (const node of result.nodes)
      expectClose(node.logprobs, (await roomy.logprobs(idsOf(node))).slice(-node.logprobs.length), 1e-4);
  });

  test("a stop string may end with a branch's first token, or its second", async () => {
    const [a, b, c] = [97, 98, 99];
    const generator = await openModel(await bigramFolder({ [a]: 0 }, { [a]: { [b]: 0, [c]: 0 } }));
    const shape = { numTrees: 8, forksPerTree: 1, maxCompletionLength: 6, stopStrings: ["ab", "aca"] };
    const [{ nodes }] = await treeSearch({ ...options, ...shape, generator, prompts: ["?"] });
    const endings = nodes.slice(8).map(({ tokenIds, finishReason }) => String([tokenIds, finishReason]));
    expect(new Set(endings)).toEqual(new Set(["98,stop", "99,97,stop"]));
  });
});

test("a server is refused distinct branches, and follows TreeRL's rule whatever the preset's is", async () => {
  const options = { generator: scripted(undefined, { entropies: false }), prompts: ["q"], preset: "small" };
  await expectError(() => treeSearch({ ...options, distinctBranches: true }), "INVALID_ARGUMENT", /vllm.*top-p/);
  expect(options.generator.requests).toEqual([]);
  expect((await treeSearch(options))[0].settings).toMatchObject(presets.large.forking);
});
