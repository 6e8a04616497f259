import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { importOptional } from "../../../src/core/imports.js";
import * as library from "../../../src/llm/rewards/library/index.js";
import { sentencesOf } from "../../../src/llm/rewards/library/text.js";
import { RewardScorer } from "../../../src/llm/rewards/scorer.js";
import { builtPackage, expectError, runScript } from "../../support/helpers.js";

const words = (count, word = "word") => Array(count).fill(word).join(" ");
const numbered = (count, stem) => Array.from({ length: count }, (_, index) => `${stem}${index}`);
const score = (reward, completion, more = {}) =>
  reward({ prompt: "", completion, completionIds: new Int32Array(), row: {}, ...more });

/** As a trainer would. */
async function scoreAll(reward, completions, row = {}) {
  const scorer = new RewardScorer({ rewards: { reward }, rewardWeights: {}, concurrency: 1, timeoutSeconds: 60 });
  const samples = completions.map((completion) => ({ prompt: "Why?", completion, completionIds: [], row }));
  return (await scorer.score([samples])).flat();
}

describe("format", () => {
  test.each([
    ["<think>a</think>b", 3, 1],
    ["a</think>b", 3, -0.5],
    ["<think>a", 0, -0.5],
    ["<think><think>a</think></think>", 3, -2],
    ["", 0, -2],
  ])("%j", (completion, exact, approximate) => {
    expect(score(library.formatExact(), completion)).toBe(exact);
    expect(score(library.formatApprox(), completion)).toBe(approximate);
  });

  test("takes other tags, even if one contains the other", () => {
    const options = { reasoningTags: ["PLAN", "END PLAN"] };
    expect(score(library.formatApprox(options), "PLAN a END PLAN b")).toBe(1);
    expect(score(library.formatExact(options), "<think>a</think>")).toBe(0);
  });
});

describe("terminology", () => {
  test.each([
    [["cell", "Cell", "cell wall"], "<think>CELL\n wall</think> cell cell", 0.6],
    [["art", "ion"], "A particular nation", 0],
    [["art"], "partly art.", 0.3],
    [["C++", "a.b"], "C++, axb", 0.3],
    [["caf"], "café", 0],
    [["café", "Ohm's law"], "CAFE\u0301 and Ohm’s law", 0.6],
    [["клетка", "лет"], "Клетка делится", 0.3],
    [["光合作用", "DNA", "세포"], "植物的光合作用和DNA。세포는", 0.9],
    [numbered(7, "t"), numbered(7, "t").join(" "), 2],
  ])("%j in %j", (terms, completion, expected) => {
    expect(score(library.terminology({ terms }), completion)).toBe(expected);
  });
});

describe("interconnectionDepth", () => {
  const stems = { terms: "t", explanations: "x", filler: "f", evidence: "e" };
  const lists = Object.fromEntries(Object.entries(stems).map(([name, stem]) => [name, numbered(10, stem)]));

  test.each([
    [19, { evidence: 1 }, 0],
    [20, { explanations: 1 }, 0],
    [21, { terms: 1 }, 1],
    [20, { terms: 1 }, 0.5],
    [20, { terms: 2 }, 0],
    [20, { terms: 4 }, -0.5],
    [24, { terms: 5 }, -1.5],
    [60, { terms: 6 }, -0.5],
    [100, { terms: 10, explanations: 1 }, 0],
    [20, { terms: 2, explanations: 1 }, 0.5],
    [20, { filler: 2 }, 0],
    [20, { filler: 3 }, -0.3],
    [20, { filler: 10 }, -1.5],
    [20, { evidence: 3 }, 0.9],
    [30, { terms: 1, explanations: 1, evidence: 10 }, 3],
    [20, { terms: 10, filler: 10 }, -2.5],
  ])("%i words with %j", (length, counts, expected) => {
    const used = Object.entries(counts).flatMap(([name, count]) => lists[name].slice(0, count));
    const completion = `<think>t9 e9</think>${used.join(" ")} ${words(length - used.length)}`;
    expect(score(library.interconnectionDepth(lists), completion)).toBe(expected);
  });
});

describe("completeness", () => {
  const reward = library.completeness();

  test("has the bands' edges", () => {
    const lengths = [0, 19, 20, 29, 30, 49, 50, 150, 151, 200, 201];
    const row = { answer: words(100) };
    const scores = lengths.map((length) => score(reward, `<think>a b</think>${words(length)}`, { row }));
    expect(scores).toEqual([-2, -2, -0.5, -0.5, 1, 1, 2, 2, 1, 1, -0.5]);
  });

  test("takes the best of several references, a number, or a blank", () => {
    const scores = [[words(50), "a b"], 42, " "].map((answer) => score(reward, "one", { row: { answer } }));
    expect(scores).toEqual([2, 2, 0]);
  });
});

describe("semanticSimilarity", () => {
  // An answer spells the cosine that it has with the reference.
  const embedder = (texts) =>
    texts.map((text) => (text === "reference" ? [2, 0] : Float32Array.of(+text, Math.sqrt(1 - text ** 2))));
  const row = { answer: "reference" };

  test("has the bands, and asks once about each different answer that is long enough", async () => {
    const spy = vi.fn(embedder);
    const answers = [0.76, 0.74, 0.61, 0.59, 0.46, 0.44, 0.31, 0.29, 0.76].map((cosine) => cosine.toFixed(8));
    const completions = [...answers.map((answer) => `<think>no</think> ${answer}`), "0.9999999", "😀".repeat(9)];
    const scores = await scoreAll(library.semanticSimilarity({ embedder: spy }), completions, row);
    expect(scores).toEqual([5, 3, 3, 1, 1, -1, -1, -3, 5, -3, -3]);
    expect(spy.mock.calls.map(([texts]) => texts.length)).toEqual([9]);
  });

  test.each([
    [() => Promise.reject(new Error("out of order")), /out of order/],
    [() => [[1]], /embedder's result must be an array of length 2/],
    [() => [[1], [Number.NaN]], /Entry 1 of the embedder's result must be a vector of finite numbers/],
    [() => [[], []], /a vector of finite numbers/],
    [() => [[1], [1, 2]], /of length 1; got an array of length 2/],
  ])("a model's failure is an error (%#)", async (broken, message) => {
    const reward = library.semanticSimilarity({ embedder: broken });
    await expectError(() => scoreAll(reward, ["a long enough answer"], row), "REWARD_FAILED", message);
  });
});

describe("nliCoherence", () => {
  test("scores the label, with the answer as the premise", async () => {
    const classifier = (pairs) => pairs.map(({ premise }) => premise.split(" ")[0]);
    const completions = ["entailment", "neutral", "contradiction"].map((label) => `</think>${label} ${words(5)}`);
    const scores = await scoreAll(library.nliCoherence({ classifier }), [...completions, "x".repeat(19)], {
      answer: "b",
    });
    expect(scores).toEqual([3, -1, -3, -2]);
  });

  test("passes 512 whole characters of each, and the signal", async () => {
    const classifier = vi.fn(() => ["neutral"]);
    const { signal } = new AbortController();
    const reward = library.nliCoherence({ classifier, column: "gold" });
    await score(reward, `a${"😀".repeat(600)}`, { row: { gold: "b".repeat(600) }, signal });
    const pair = { premise: `a${"😀".repeat(511)}`, hypothesis: "b".repeat(512) };
    expect(classifier.mock.calls).toEqual([[[pair], { signal }]]);
  });

  test("an unknown label is an error", async () => {
    const reward = library.nliCoherence({ classifier: () => ["LABEL_0"] });
    await expectError(() => score(reward, words(9), { row: { answer: "b" } }), "REWARD_FAILED", /got "LABEL_0"/);
  });
});

describe("selfConsistency", () => {
  const story = (count) => `<think>${numbered(count, "This is claim ").join(". No. ")}.</think>`;

  test("compares each sentence with the next two, ten pairs at most", async () => {
    const classifier = vi.fn((pairs) => pairs.map(() => "neutral"));
    expect(await scoreAll(library.selfConsistency({ classifier }), [story(1), story(9), ""])).toEqual([0, 1, 0]);
    const asked = classifier.mock.calls[0][0].map(({ premise, hypothesis }) => premise.at(-2) + hypothesis.at(-2));
    expect(asked).toEqual(["01", "02", "12", "13", "23", "24", "34", "35", "45", "46"]);
  });

  test("one contradiction is enough", async () => {
    const classifier = (pairs) =>
      pairs.map(({ hypothesis }) => (/3/.test(hypothesis) ? "contradiction" : "entailment"));
    expect(await scoreAll(library.selfConsistency({ classifier }), [story(3), story(4)])).toEqual([1, -2]);
  });
});

describe("sentences", () => {
  test("are found in any script, and not after a title", () => {
    const found = [...sentencesOf("Dr. Ng took 3.5 mg. Был день!\n---\n天亮了。他走了。")];
    expect(found).toEqual(["Dr. Ng took 3.5 mg.", "Был день!", "天亮了。", "他走了。"]);
  });

  test("stay whole in a long text", () => {
    const sentences = numbered(300, "Here is sentence ").map((sentence) => `${sentence}.`);
    expect([...sentencesOf(sentences.join(" "))]).toEqual(sentences);
  });

  test("lose no letter", () => {
    const pieces = fc.constantFrom("a", "𐐀", "Dr. ", ". ", "B", " ", "\n", "。", "x".repeat(700));
    const letters = (text) => text.replace(/\P{L}/gu, "");
    const holds = (parts) => letters([...sentencesOf(parts.join(""))].join("")) === letters(parts.join(""));
    fc.assert(fc.property(fc.array(pieces, { maxLength: 40 }), holds), { seed: 1 });
  });
});

/** Words as "text/pos/dep/head". */
const parse = (line) =>
  line.split(" ").map((word) => {
    const [text, pos, dep, head] = word.split("/");
    return { text, lemma: text, pos, dep, head: Number(head) };
  });

describe("structuralCoherence", () => {
  const terms = ["chlorophyll", "glucose", "oxygen", "carbon dioxide", "energy", "pigment", "Schrödinger"];
  const reward = library.structuralCoherence({ terms, connectives: ["because", "as a result", ...numbered(6, "c")] });

  test.each([
    ["Chlorophyll absorbs energy.", 0.6],
    ["Plants make sugar from carbon dioxide.", 0.3],
    ["Chlorophyll is a pigment.", 0.6],
    ["Chlorophyll, a pigment, is green.", 0.6],
    ["<think>Schrödinger wrote a book.</think>", 0.3],
    ["Leaves grow because glucose provides energy.", 0.8],
    ["The oxygen tank is empty.", 0],
    ["chlorophyll glucose oxygen energy", 0],
    ["Chlorophyll, glucose, oxygen, energy, pigment.", 0],
    [terms.map((term) => `We studied the ${term}.`).join(" "), 1.5],
    [numbered(6, "c").join(" "), 1],
    ["<think> </think> ...", -1],
  ])("%j", async (completion, expected) => {
    expect(await score(reward, completion)).toBe(expected);
  });

  test("takes a parser, and gives it only the sentences with terms", async () => {
    const parser = vi.fn(() => [parse("Вода/NOUN/nsubj/1 кипит/VERB/ROOT/1 быстро/ADV/advmod/1")]);
    const russian = library.structuralCoherence({ terms: ["вода", "кипит", "быстро"], parser });
    expect(await score(russian, "Привет. Вода кипит быстро.")).toBe(0.6);
    expect(parser.mock.calls[0][0]).toEqual(["Вода кипит быстро."]);
  });

  test("a malformed parse is an error", async () => {
    const broken = library.structuralCoherence({ terms: ["a"], parser: () => [parse("a/NOUN/nsubj/1")] });
    await expectError(() => score(broken, "a"), "REWARD_FAILED", /head is an index/);
  });
});

describe("topicRelevance", () => {
  const prompt = "How does inflation affect the wages of workers?";
  const reward = library.topicRelevance();

  test.each([
    [prompt, "Inflation lowers the real wage of a worker.", 2],
    [prompt, "Inflation usually lowers wages.", 1.5],
    [prompt, "Inflation is measured by an index.", 0],
    [prompt, "<think>Inflation lowers wages.</think>Cats sleep for most of the day.", -1.5],
    [prompt, "Inflation, wages.", -1.5],
    [prompt, `${"It is so. ".repeat(200)}Inflation lowers the wages of workers.`, -1.5],
    ["Which gas do plants absorb?", "Plants are found in the garden.", 1],
    ["Why do birds migrate in the autumn?", "Birds follow their food supply.", 2],
    ["The history of Rome", "Rome has a very long history.", 2],
    ["Why?", "Cats chase mice through fields and barns.", 0.5],
    ["Why?", "Cats sleep whenever they can.", 0],
  ])("%j answered by %j", async (question, completion, expected) => {
    expect(await score(reward, completion, { prompt: question })).toBe(expected);
  });

  test("finds the question in a chat or a column", async () => {
    const answer = "Inflation lowers the real wage of a worker.";
    const chat = ["What are cats?", prompt].map((content) => ({ role: "user", content }));
    expect(await score(reward, answer, { prompt: chat })).toBe(2);
    expect(await score(library.topicRelevance({ column: "q" }), answer, { prompt: [1], row: { q: prompt } })).toBe(2);
    await expectError(() => score(reward, answer, { prompt: [1, 2] }), "INVALID_DATA", /column option/);
  });

  test("counts synonyms, and similar topics only when under half match", async () => {
    const answer = "Inflation lowers the salary of an employee.";
    const synonyms = [["Salary", "wage"]];
    const embedder = vi.fn((topics) =>
      topics.map((topic) => [+/wage|salary/.test(topic), +/worker|employee/.test(topic)]),
    );
    expect(await score(reward, answer, { prompt })).toBe(0);
    expect(await score(library.topicRelevance({ synonyms, embedder }), answer, { prompt })).toBe(1.5);
    expect(embedder).not.toHaveBeenCalled();
    expect(await score(library.topicRelevance({ embedder }), answer, { prompt })).toBe(2);
  });
});

describe("every component", () => {
  const embedder = (texts) => texts.map((text) => [text.length, 1]);
  const classifier = (pairs) => pairs.map(() => "neutral");
  const terms = ["a", "cat", "光"];
  const options = {
    semanticSimilarity: { embedder },
    nliCoherence: { classifier },
    selfConsistency: { classifier },
    terminology: { terms },
    interconnectionDepth: { terms },
    structuralCoherence: { terms },
  };
  const rewards = Object.entries(library).map(([name, factory]) => factory(options[name]));
  const scoreWithAll = (completion, prompt) =>
    Promise.all(rewards.map((reward) => score(reward, completion, { prompt, row: { answer: "A cat." } })));

  test("scores any text", async () => {
    const pieces = "a cat is does that because of and , ( ' - . </think> constructor __proto__ isn't \ud800".split(" ");
    const text = fc
      .array(fc.oneof(fc.constantFrom(...pieces), fc.string({ unit: "binary" })))
      .map((all) => all.join(" "));
    const holds = async (completion, prompt) => (await scoreWithAll(completion, prompt)).every(Number.isFinite);
    expect(rewards).toHaveLength(10);
    await fc.assert(fc.asyncProperty(text, text, holds), { seed: 1 });
  });

  // At this size, anything quadratic runs for minutes.
  test.each(["a", " ", "a. Be. ", "<think>", "光", "\u0301\u0323", "A cat sat. "])(
    "scores 1 MB of %j",
    async (unit) => {
      const scores = await scoreWithAll(unit.repeat(2 ** 20 / Buffer.byteLength(unit)), "What is a cat?");
      expect(scores.filter(Number.isFinite)).toHaveLength(10);
    },
  );

  test("parsing stops when the signal aborts", async () => {
    const completion = numbered(20_000, "The cat saw mouse ").join(".\n");
    const signal = AbortSignal.timeout(1);
    await expectError(() => score(library.structuralCoherence({ terms }), completion, { signal }), "ABORTED");
  });

  test.each([
    [() => library.terminology({}), "INVALID_ARGUMENT", /terms must be an array/],
    [() => library.terminology({ terms: ["a", " "] }), "INVALID_ARGUMENT", /terms\[1\] must be text/],
    [() => library.topicRelevance({ synonym: [] }), "UNKNOWN_OPTION", /Did you mean "synonyms"/],
    [() => library.formatExact({ reasoningTags: ["think"] }), "INVALID_ARGUMENT", /two different tags/],
    [() => library.nliCoherence({ classifier: 3 }), "INVALID_ARGUMENT", /a hub id, a folder or a function/],
    [() => score(library.completeness, "a"), "INVALID_ARGUMENT", /so call it/],
    [() => score(library.completeness(), "a"), "INVALID_DATA", /no column "answer"; it has none/],
    [() => score(library.nliCoherence(), "a", { row: { answer: "" } }), "INVALID_DATA", /not blank/],
  ])("refuses bad input (%#)", (action, code, message) => expectError(action, code, message));
});

test("an absent peer gives the command that installs it", async () => {
  const message = /^Testing needs the package absent-peer, which .*Run: npm install absent-peer$/s;
  await expectError(() => importOptional("absent-peer", "Testing"), "PACKAGE_UNAVAILABLE", message);
});

test("the grammar library is loaded only when a sentence is parsed", async () => {
  const hook = `export function resolve(name, context, next) {
    if (name.startsWith("compromise")) throw new Error("loaded");
    return next(name, context);
  }`;
  const output = await runScript(`
    (await import("node:module")).register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)});
    const { rewardLibrary } = await import("${new URL("llm.js", builtPackage)}");
    const reward = rewardLibrary.topicRelevance();
    console.log("made");
    await reward({ prompt: "Why?", completion: "So.", completionIds: [] }).catch((error) => console.log(error.message));
  `);
  expect(output).toBe("made\nloaded");
});

test("reasoning that never closes has no answer, and the prompt may open it", () => {
  const row = { answer: "one two three" };
  const reward = library.completeness();
  expect(reward({ completion: "un deux trois", row })).toBe(2);
  expect(reward({ completion: "<think>un deux trois", row })).toBe(-2);
  expect(reward({ completion: "un deux trois", promptText: "<think>\n", row })).toBe(-2);
  expect(library.formatApprox()({ completion: "a</think>b", promptText: "<think>\n" })).toBe(1);
});
