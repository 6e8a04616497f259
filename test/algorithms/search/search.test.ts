import { setTimeout } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { passAtK } from "../../../src/algorithms/search/result.js";
import {
  batched,
  exactMatch,
  LanguageModel,
  numericAnswer,
  parseSearchResult,
  treeSearch,
  VllmGenerator,
} from "../../../src/llm.js";
import { expectClose, expectError } from "../../support/helpers.js";
import { bigramFolder, giveAdapter, openModel, recitingFolder, tinyFolder } from "../../support/language.js";
import { startVllm } from "../../support/vllm.js";
import { babble, endsEven, scripted, untimed } from "./scripted.js";

async function searchOne(options = {}, script = babble) {
  const [result] = await treeSearch({ generator: scripted(script), prompts: ["q"], check: endsEven, ...options });
  return result;
}

const forksOf = ({ nodes }) =>
  nodes.filter(({ parent }) => parent !== null).map(({ parent, split }) => [parent, split]);
const oneTree = { numTrees: 1, branchesPerFork: 1 };

/** The root, then each branch in turn. */
function reciting(...logprobLists) {
  return () => {
    const logprobs = logprobLists.shift() ?? [0];
    return { tokens: logprobs.map(() => 1001), logprobs };
  };
}

function wholeIds(nodes, id, end = undefined) {
  const { parent, split, tokenIds } = nodes[id];
  return [...(parent === null ? [] : wholeIds(nodes, parent, split)), ...tokenIds.slice(0, end)];
}

describe("the defects of the reference code", () => {
  test.each([false, true])("1: too few candidates are each taken once, with diverse %s", async (diverse) => {
    const few = await searchOne({ ...oneTree, diverse, forksPerTree: 5 }, reciting([-1, -2]));
    expect(forksOf(few)).toEqual([
      [0, 1],
      [0, 0],
    ]);
    const none = await searchOne({ ...oneTree, diverse, rounds: 3 }, reciting([Number.NaN]));
    expect(none.nodes).toHaveLength(1);
  });

  test("2: diverse picks are apart in the whole response, and not within their nodes", async () => {
    const script = reciting([-8, 0, 0, 0, 0, -7], [0, -9], [0, -6]);
    const result = await searchOne({ ...oneTree, diverse: true, diverseUpsampling: 1, rounds: 2 }, script);
    expect(forksOf(result)).toEqual([
      [0, 0],
      [0, 5],
      [1, 1],
      [2, 1],
    ]);
  });

  test("3: ties go to the older node, then the lower position", async () => {
    const script = reciting([0, -2, -2], [0, -2, -2], [0, -2], [0, -2]);
    const result = await searchOne({ ...oneTree, forksPerTree: 3, rounds: 2 }, script);
    expect(forksOf(result).slice(3)).toEqual([
      [0, 1],
      [0, 2],
      [1, 1],
    ]);
  });

  test("4: a branch from a root's first token cannot fork at its own first", async () => {
    const result = await searchOne({ ...oneTree, forksPerTree: 1, rounds: 2 }, reciting([-1, 0], [-9, -2]));
    expect(forksOf(result)).toEqual([
      [0, 0],
      [1, 1],
    ]);
  });

  test("5: a branch's prefix counts against the length, however long that is", async () => {
    const generator = scripted(({ maxTokens }) => {
      const logprobs = Array.from({ length: maxTokens }, (_, place) => -place);
      return { tokens: logprobs.map(() => 1001), logprobs, finish: "length" };
    });
    await treeSearch({ generator, prompts: ["q"], ...oneTree });
    expect(generator.requests.map(({ maxTokens }) => maxTokens)).toEqual([8192, 1, 2]);
  });

  test("6: overlapping searches share nothing", async () => {
    const generator = scripted();
    const check = ({ completionIds, row }) => completionIds.at(-1) % 2 === row.answer;
    const run = async (answer) =>
      (await treeSearch({ generator, prompts: [{ prompt: "q", answer }], check })).map(untimed);
    const apart = [await run(0), await run(1)];
    expect(await Promise.all([run(0), run(1)])).toEqual(apart);
    expect(apart[0][0].meanScore + apart[1][0].meanScore).toBeCloseTo(1);
  });

  test("7: a lone leaf, more traces than leaves, a ratio above a half, and a very negative output", async () => {
    const lone = await searchOne({ numTrees: 1, rounds: 0 });
    expect(lone.traces).toEqual([{ node: 0, segments: [0], advantages: [0] }]);
    for (const numTraces of [1000, "all"]) {
      const { traces, nodes } = await searchOne({ numTraces });
      expect(new Set(traces.map(({ node }) => node)).size).toBe(nodes.length);
    }
    await expectError(() => searchOne({ balanceRatio: 0.6 }, expect.unreachable), "INVALID_ARGUMENT", /balanceRatio/);
    expect((await searchOne({ scoring: "rewardModel", rewardModel: () => -1e308 })).meanScore).toBe(0);
  });

  test("8: centering moves childMean values together, so that each stays its children's mean", async () => {
    const { segments, root } = await searchOne({ valueBackup: "childMean", valueCentering: "step" });
    for (const [id, { value }] of [...segments.entries(), [null, root]]) {
      const children = segments.filter(({ parent }) => parent === id);
      if (children.length > 0)
        expect(value).toBeCloseTo(children.reduce((sum, child) => sum + child.value, 0) / children.length, 12);
    }
    const rootTerm = root.value * segments.filter(({ parent }) => parent === null).reduce((n, s) => n + s.leaves, 0);
    expect(segments.reduce((sum, { value, leaves }) => sum + value * leaves, rootTerm)).toBeCloseTo(0, 12);
  });

  test("9: a branch that fails rejects the search", async () => {
    const failure = new Error("gone");
    const script = (request) => (request.prompt.length > 1 ? Promise.reject(failure) : babble(request));
    await expect(searchOne({}, script)).rejects.toBe(failure);
  });

  test("10: every request has the system prompt, and all of a long prompt", async () => {
    const [generator, prompt] = [scripted(), "p".repeat(3000)];
    const [{ nodes }] = await treeSearch({ generator, prompts: [prompt], chat: true, systemPrompt: "Be brief" });
    const opening = `<system>Be brief<user>${prompt}`;
    const asked = generator.requests.map((request) => String.fromCharCode(...request.prompt.slice(0, opening.length)));
    expect(asked).toEqual(nodes.map(() => opening));
  });

  test("11: there is one mode, and options that contradict each other are refused", async () => {
    await expectError(() => searchOne({ advantageMode: ["local", "global"] }), "INVALID_ARGUMENT", /one of/);
    await expectError(() => searchOne({ normalizeSteps: true }), "UNKNOWN_OPTION");
    await expectError(() => searchOne({ scoring: "mixed" }), "INVALID_ARGUMENT", /rewardModel must be given/);
    await expectError(() => searchOne({ check: undefined, rewardModel: () => 0 }), "INVALID_ARGUMENT", /scoring/);
  });
});

describe("growing", () => {
  test("a prompt's result depends neither on timing nor on other prompts", async () => {
    const jittery = (request) => setTimeout(request.seed % 4).then(() => babble(request));
    const options = { rounds: 2, ranking: "random" };
    const among = await treeSearch({
      ...options,
      generator: scripted(jittery),
      prompts: ["a", "q", "q"],
      check: endsEven,
    });
    expect(untimed(among[1])).toEqual(untimed(await searchOne(options)));
    expect(among[2].nodes).not.toEqual(among[1].nodes);
    expect((await searchOne({ ...options, seed: 1 })).nodes).not.toEqual(among[1].nodes);
  });

  test("a slow tree holds up no other, and the sequences in flight are bounded", async () => {
    let [running, most, release] = [0, 0, () => {}];
    const generator = scripted(async (request) => {
      most = Math.max(most, ++running);
      if (request === generator.requests[0])
        await new Promise((resolve) => {
          release = resolve;
        });
      if (generator.requests.length > 400) release();
      await setTimeout(1);
      running--;
      return babble(request);
    });
    const prompts = Array.from({ length: 40 }, (_, index) => `q${index}`);
    expect((await treeSearch({ generator, prompts })).map(({ prompt }) => prompt)).toEqual(prompts);
    expect(most).toBeGreaterThan(50);
    expect(most).toBeLessThan(230);
  });

  test("entropy ranks by the whole distribution, where the generator gives it", async () => {
    const script = () => ({ tokens: [1, 2, 3], logprobs: [-3, -1, -2], entropies: [1, 3, 2] });
    expect(forksOf(await searchOne({ ...oneTree, ranking: "entropy" }, script))).toEqual([
      [0, 1],
      [0, 2],
    ]);
    const generator = scripted(script, { entropies: false });
    await expectError(() => searchOne({ generator, ranking: "entropy" }), "INVALID_ARGUMENT", /vllm.*surprisal/);
  });

  test("random forks fall evenly on the eligible tokens", async () => {
    const script = () => ({ tokens: [1, 2, 3, 4], logprobs: [-9, -1, Number.NaN, 0] });
    const result = await searchOne({ ...oneTree, numTrees: 600, forksPerTree: 1, ranking: "random" }, script);
    const counts = [0, 1, 2, 3].map((position) => forksOf(result).filter(([, split]) => split === position).length);
    expectClose(counts, [200, 200, 0, 200], 0.2);
  });

  test("each distinct token is decoded once for the stop words, whatever their case", async () => {
    const generator = scripted(babble, { words: { 1003: " So" } });
    const decode = vi.spyOn(generator.facts.tokenizer, "decode");
    const { nodes } = await searchOne({ generator, forkStopWords: ["SO"], rounds: 3 });
    expect(decode.mock.calls.length).toBeLessThanOrEqual(11 + nodes.length);
    const stopped = nodes.filter(({ tokenIds }) => tokenIds.slice(0, -1).includes(1003));
    expect(new Set(stopped.map(({ mask, tokenIds }) => mask[tokenIds.indexOf(1003) + 1]))).toEqual(new Set([0]));
  });

  test("a default length shrinks to fit, and an explicit one must fit", async () => {
    const generator = scripted(babble, { positions: 8192 });
    expect((await searchOne({ generator, prompts: ["abc"] })).settings).toMatchObject({
      maxCompletionLength: 8189,
      temperature: 1.2,
    });
    expect((await searchOne({ generator, preset: "small", rounds: 0 })).settings).toMatchObject({
      maxCompletionLength: 128,
      temperature: 1,
    });
    await expectError(() => searchOne({ generator, maxCompletionLength: 8192 }), "INVALID_ARGUMENT", /limit of 8192/);
    await expectError(
      () => searchOne({ generator, prompts: ["q", "p".repeat(8192)] }),
      "INVALID_ARGUMENT",
      /prompts\[1\]/,
    );
  });

  test.each([
    [{ generator: {} }, /generator must be/],
    [{ prompts: "q" }, /prompts must be an array/],
    [{ prompts: [{ question: "q" }] }, /prompts\[0\]\.prompt must be/],
    [{ prompts: [""] }, /at least one token/],
    [{ numTrees: 1000, rounds: 1000 }, /number of leaves/],
    [{ forkStopWords: [""] }, /forkStopWords\[0\]/],
    [{ stopTokenIds: [2000] }, /token id/],
    [{ preset: "smal" }, /Did you mean "small"/],
  ])("refuses %j", (options, message) => expectError(() => searchOne(options), "INVALID_ARGUMENT", message));

  test.each(["growing", "judging"])("an abort ends %s", async (stage) => {
    const controller = new AbortController();
    const script = (request) => {
      if (stage === "growing") controller.abort();
      return babble(request);
    };
    const check = () => new Promise(() => controller.abort());
    await expectError(() => searchOne({ signal: controller.signal, check, judgeFailures: "skip" }, script), "ABORTED");
  });
});

describe("judges", () => {
  test("they see the whole response and its row, a few at a time, while the generator is free", async () => {
    const generator = scripted();
    const seen = [];
    let [running, most] = [0, 0];
    const check = async ({ completion, completionIds, row }) => {
      seen.push([completion, [...completionIds], row.answer, generator.busy]);
      completionIds.fill(0);
      most = Math.max(most, ++running);
      await setTimeout(1);
      return running-- > 0;
    };
    const { nodes } = await searchOne({
      generator,
      prompts: [{ prompt: "q", answer: 7 }],
      check,
      scoringConcurrency: 3,
    });
    expect(seen).toEqual(nodes.map(({ text }, id) => [text, wholeIds(nodes, id), 7, 0]));
    expect(most).toBe(3);
  });

  test("they are told what the prompt opened, and the share of responses that were cut off is reported", async () => {
    const generator = scripted(babble, { words: { 7: "<think>" } });
    const options = { generator, check: numericAnswer(), numTrees: 40, rounds: 0, maxCompletionLength: 4 };
    const search = (prompt) => searchOne({ ...options, prompts: [{ prompt, answer: [1, 2, 3, 4, 5] }] });
    const [plain, thinking] = [await search([6]), await search([7])];
    expect(plain.meanScore).toBeGreaterThan(0);
    expect(thinking.meanScore).toBe(0);
    const cutOff = plain.nodes.filter(({ finishReason }) => finishReason === "length");
    expect(cutOff.length).toBeGreaterThan(0);
    expect(plain.truncatedFraction).toBe(cutOff.length / 40);
    const { truncatedFraction, ...stored } = plain;
    expect(parseSearchResult(JSON.stringify(stored)).truncatedFraction).toBe(truncatedFraction);
  });

  test("an answer that a built-in checker cannot read is refused before anything is generated", async () => {
    const script = vi.fn(babble);
    const prompts = [7, "#DIV/0!"].map((answer) => ({ prompt: "q", answer }));
    const search = searchOne({ generator: scripted(script), prompts, check: numericAnswer() });
    await expectError(() => search, "INVALID_DATA", /prompts\[1\].*#DIV/);
    expect(script).not.toHaveBeenCalled();
  });

  test("a built-in checker fits, and a batched judge gets a prompt's leaves at once", async () => {
    const scoreBatch = vi.fn(({ completions }) => completions.map(() => 0));
    const { nodes } = await searchOne({
      prompts: [{ prompt: "q", answer: "3" }],
      check: numericAnswer(),
      rewardModel: batched(scoreBatch),
      scoring: "mixed",
      maxCompletionLength: 1,
      numTrees: 200,
    });
    expect(scoreBatch).toHaveBeenCalledOnce();
    const isRight = ({ text, finishReason }) => text === " 3" && finishReason === "stop";
    expect(nodes.some(isRight)).toBe(true);
    expect(nodes.map(({ score }) => score)).toEqual(nodes.map((node) => Number(isRight(node)) + 0.25));
  });

  const failures = {
    throws: [() => Promise.reject(new Error("down")), /prompts\[0\], check failed: down/],
    "returns a fraction": [() => 0.5, /returned 0.5 .* must return 0, 1/],
    "returns nothing": [() => {}, /returned undefined/],
    hangs: [() => new Promise(() => {}), /took more than 0.02 s/],
  };
  test.each(Object.entries(failures))("one that %s is an error, or drops its leaf", async (_, [fail, message]) => {
    const options = { check: (input) => endsEven(input) || fail(), scoringTimeoutSeconds: 0.02 };
    await expectError(() => searchOne(options), "REWARD_FAILED", message);
    const { nodes, traces, meanScore } = await searchOne({ ...options, judgeFailures: "skip", numTraces: "all" });
    const kept = [...nodes.keys()].filter((id) => nodes[id].tokenIds.at(-1) % 2 === 0);
    expect(traces.map(({ node }) => node).sort((a, b) => a - b)).toEqual(kept);
    expect(meanScore).toBe(1);
    expect(nodes.find(({ score }) => score === null).judgeError).toMatch(message);
  });

  test("a reward model's NaN is an error, and alone it stands in for the check", async () => {
    const alone = { check: undefined, scoring: "rewardModel" };
    await expectError(() => searchOne({ ...alone, rewardModel: () => Number.NaN }), "REWARD_FAILED", /returned NaN/);
    const { nodes, passAtK } = await searchOne({ ...alone, rewardModel: () => -2.898 });
    expect([nodes[0].correct, nodes[0].score, passAtK]).toEqual([0.5, 0.5, []]);
  });

  test.each([undefined, () => null])("with the check %s there are trees, and no values", async (check) => {
    const result = await searchOne({ check });
    expect(result).toMatchObject({ segments: [], traces: [], meanScore: null, passAtK: [] });
    expect(forksOf(result)).toEqual(forksOf(await searchOne()));
  });

  test("pass@k is the chance that k leaves hold a correct one", () => {
    expectClose(passAtK(5, 2), [0.4, 0.7, 0.9, 1, 1], 1e-12);
    expect(passAtK(2, 0)).toEqual([0, 0]);
  });
});

describe("the stored result", () => {
  test.each([["q"], [[{ role: "user", content: "q" }]], [Int32Array.of(1, 2)]])(
    "round-trips for %j",
    async (prompt) => {
      const script = (request) => ({
        ...babble(request),
        tokens: [1001, 1002, request.seed % 9],
        logprobs: [-0, Number.NaN, -0.1],
        entropies: [0, 1, 2],
      });
      const result = await searchOne({ prompts: [prompt] }, script);
      expect(result.nodes[0]).toMatchObject({ logprobs: [0, null, Math.fround(-0.1)], mask: [1, 0, 1] });
      expect(parseSearchResult(JSON.stringify({ ...result, addedLater: 1 }))).toStrictEqual(result);
    },
  );

  test.each([
    [(result) => Object.assign(result, { version: 3 }), /version 3.*Upgrade/],
    [(result) => Object.assign(result, { format: "other" }), /result\.format/],
    [(result) => delete result.settings.seed, /settings\.seed must be present/],
    [(result) => delete result.nodes[7].share, /nodes\[7\]\.share must be present/],
    [(result) => result.nodes[1].mask.push(0), /nodes\[1\]\.mask/],
    [(result) => Object.assign(result.nodes[7], { parent: 7 }), /nodes\[7\]\.parent/],
    [(result) => Object.assign(result.nodes[7], { split: 99 }), /nodes\[7\]\.split/],
    [(result) => Object.assign(result.segments[0], { end: 99 }), /segments\[0\]\.end/],
    [(result) => result.traces[0].segments.push(0), /traces\[0\]\.segments/],
    [(result) => result.traces[0].advantages.pop(), /traces\[0\]\.advantages/],
  ])("damage is named: %#", async (damage, message) => {
    const result = await searchOne();
    damage(result);
    await expectError(() => parseSearchResult(JSON.stringify(result)), "INVALID_DATA", message);
  });
});

test("on the native model, a branch's logprobs are those of its whole response, under memory pressure too", async () => {
  const options = { prompts: ["one", "two"], temperature: 1, maxCompletionLength: 12, rounds: 2, numTrees: 2 };
  const folder = tinyFolder();
  const [roomy, cramped] = [await openModel(folder), await openModel(folder, { memoryBudgetMb: 0.03 })];
  for (const model of [roomy, cramped]) giveAdapter(model);
  const results = await treeSearch({ ...options, generator: roomy });
  for (const { nodes, promptIds } of results) {
    expect(nodes).toHaveLength(18);
    for (const [id, { logprobs }] of nodes.entries()) {
      const whole = await roomy.logprobs([...promptIds, ...wholeIds(nodes, id)]);
      expectClose(logprobs, whole.slice(-logprobs.length), 1e-4);
    }
  }
  expect((await treeSearch({ ...options, generator: cramped })).map(untimed)).toEqual(results.map(untimed));
});

test("on the native model, a search reads its prompt once, and then at most a row for each new token", async () => {
  const model = await openModel();
  const { native } = LanguageModel.engineOf(model);
  const extend = native.extend.bind(native);
  const spans = [];
  Object.defineProperty(native, "extend", {
    value: (batch, draws) => {
      spans.push(...batch.spanRows);
      return extend(batch, draws);
    },
  });
  const [{ nodes, promptIds, generatedTokens }] = await treeSearch({
    generator: model,
    prompts: ["a prompt of some length"],
    maxCompletionLength: 24,
    rounds: 2,
  });
  expect(nodes.filter(({ split }) => split > 4).length).toBeGreaterThan(10);
  expect(spans.filter((rows) => rows > 1)).toEqual([promptIds.length]);
  expect(spans.length).toBeLessThan(generatedTokens);
});

describe("stops", () => {
  const [a, b, c] = [97, 98, 99];
  const served = async (folder) =>
    VllmGenerator.connect({ urls: (await startVllm(folder)).url, model: "tiny", tokenizer: folder });

  test.each([
    ["the native model", openModel],
    ["a server", served],
  ])("on %s, a stop string may begin before a fork, but not in the prompt", async (_, open) => {
    // Only the token after "a" is in doubt, so every fork is there.
    const generator = await open(await bigramFolder({ [a]: 0 }, { [a]: { [b]: 0, [c]: 0 } }));
    const options = { generator, numTrees: 2, forksPerTree: 1, maxCompletionLength: 6 };
    const [{ nodes }] = await treeSearch({ ...options, prompts: ["?"], stopStrings: ["ab", "ac", "?a"] });
    expect(nodes.map(({ split }) => split)).toEqual([null, null, 1, 1, 1, 1]);
    for (const [id, { finishReason }] of nodes.entries())
      expect([wholeIds(nodes, id).length, finishReason]).toEqual([2, "stop"]);
  });

  test.each([{ stopStrings: ["bc"] }, { stopTokenIds: [b] }])("a judge does not read the %j", async (stops) => {
    const [{ nodes }] = await treeSearch({
      generator: await openModel(await recitingFolder([a, b, c])),
      prompts: [{ prompt: "?", answer: "a" }],
      check: exactMatch(),
      maxCompletionLength: 6,
      ...oneTree,
      ...stops,
    });
    for (const node of nodes) expect(node).toMatchObject({ text: "a", correct: 1 });
  });
});
