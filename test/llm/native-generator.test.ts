import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { checkGenerator, completeAll } from "../../src/llm/generator.js";
import { LanguageModel } from "../../src/llm.js";
import { expectClose, expectError } from "../support/helpers.js";
import { bigramFolder, giveAdapter, openModel, recitingFolder, tinyFolder } from "../support/language.js";
import { tinyTokens } from "../support/tiny-model.js";

const bytesOf = (text) => [...Buffer.from(text)];
const first = async (model, options) => (await model.generate({ prompts: ["?"], seed: 0, ...options }))[0][0];

async function expectScoredAlike(model, prompts, groups) {
  for (const [index, group] of groups.entries()) {
    const prompt = model.encode(prompts[index]);
    for (const { tokenIds, logprobs } of group)
      expectClose(logprobs, (await model.logprobs([...prompt, ...tokenIds])).slice(prompt.length - 1), 1e-5);
  }
}

test.each([
  ["llama", "BF16"],
  ["qwen2", "F16"],
  ["qwen3", "F32"],
])("%s in %s generates the logprobs that it scores, with an adapter too", async (family, dtype) => {
  const model = await openModel(tinyFolder({ family, dtype }));
  const prompts = ["Hello there", "Hello", [7], [{ role: "user", content: "Hi" }]];
  const generate = () => model.generate({ prompts, samples: 2, maxTokens: 9, seed: 0 });
  const plain = await generate();
  await expectScoredAlike(model, prompts, plain);
  giveAdapter(model);
  const adapted = await generate();
  await expectScoredAlike(model, prompts, adapted);
  expect(adapted).not.toEqual(plain);
});

describe("a completion does not depend on", () => {
  // A twelfth of the tokens stop, so sequences leave at different times.
  const options = { maxTokens: 12, samples: 3, seed: 5, stopTokenIds: Array.from({ length: 22 }, (_, id) => id) };
  const prompts = ["shared start, one", "shared start, two", "shared", "other", "shared start, one", [3]];

  test("the other prompts, or the number of samples", async () => {
    const model = await openModel();
    const together = await model.generate({ ...options, prompts });
    expect(new Set(together.flat().map(({ tokenIds }) => tokenIds.length)).size).toBeGreaterThan(3);
    for (const [index, prompt] of prompts.entries()) {
      const others = [...new Array(index).fill("x"), prompt];
      expect((await model.generate({ ...options, prompts: others, samples: 1 }))[index]).toEqual([together[index][0]]);
    }
  });

  test("how many may run at once", async () => {
    const model = await openModel();
    const many = await model.generate({ ...options, prompts, samples: 40 });
    expect(many.map((group) => group.slice(0, 3))).toEqual(await model.generate({ ...options, prompts }));
  });

  test("the memory budget, down to room for one sequence, or on threads", async () => {
    const folder = tinyFolder();
    const model = await openModel(folder);
    const expected = await model.generate({ ...options, prompts });
    const { cached } = LanguageModel.engineOf(model).native.bytesPerToken();
    const withSlots = (slots) => openModel(folder, { memoryBudgetMb: ((slots + 0.5) * cached) / 1e6 });
    for (const other of [
      await withSlots(29),
      await withSlots(45),
      await withSlots(80),
      await openModel(folder, { threads: 3 }),
    ])
      expect(await other.generate({ ...options, prompts })).toEqual(expected);
    const cramped = await withSlots(28);
    await expectError(() => cramped.generate({ ...options, prompts }), "OUT_OF_MEMORY", /29 tokens.*memoryBudgetMb/);
  });

  test("the steps that a long prompt is read in", async () => {
    const model = await openModel();
    const long = Array.from({ length: 900 }, (_, place) => (place * place) % 251);
    const given = ["short", long, [...long.slice(0, 800), 1, 2], long.slice(0, 769)];
    await expectScoredAlike(model, given, await model.generate({ prompts: given, samples: 2, maxTokens: 3, seed: 0 }));
  });
});

test("a seed repeats, and other seeds, samples and copies of a prompt differ", async () => {
  const model = await openModel();
  const draw = async (seed) =>
    (await model.generate({ prompts: ["a", "a"], samples: 2, maxTokens: 8, seed }))
      .flat()
      .map(({ tokenIds }) => tokenIds.join());
  expect(await draw(1)).toEqual(await draw(1));
  expect(new Set([...(await draw(0)), ...(await draw(1)), ...(await draw(2 ** 32))]).size).toBe(12);
});

describe("sampling", () => {
  const probabilities = [0.5, 0.25, 0.15, 0.1];
  const ids = [200, 3, 260, 97];
  const weighted = async () =>
    openModel(await bigramFolder(Object.fromEntries(ids.map((id, rank) => [id, Math.log(probabilities[rank])]))));
  const normalized = (weights) => weights.map((weight) => weight / weights.reduce((a, b) => a + b));

  test.each([
    [{}, 4],
    [{ temperature: 0.5 }, 4],
    [{ topK: 2 }, 2],
    [{ topK: 1000 }, 4],
    [{ topP: 0.8 }, 3],
    [{ topP: 0 }, 1],
    [{ topP: 0.8, temperature: 0.5 }, 2],
    [{ topP: 0.6, topK: 3 }, 2],
    [{ temperature: 0 }, 1],
  ])("%j draws among the likeliest %i, and scores over all", async (options, kept) => {
    const [group] = await (await weighted()).generate({
      prompts: ["?"],
      samples: 80,
      maxTokens: 25,
      seed: 0,
      ...options,
    });
    const all = normalized(probabilities.map((share) => share ** (1 / (options.temperature || 1))));
    const drawn = group.flatMap(({ tokenIds }) => [...tokenIds]);
    expect(new Set(drawn)).toEqual(new Set(ids.slice(0, kept)));
    const shares = ids.slice(0, kept).map((id) => drawn.filter((token) => token === id).length / drawn.length);
    expectClose(shares, normalized(all.slice(0, kept)), 0.035);

    const [{ tokenIds, logprobs, entropies }] = group;
    expectClose(
      logprobs,
      Array.from(tokenIds, (id) => Math.log(all[ids.indexOf(id)])),
      1e-4,
    );
    expectClose(entropies, new Array(25).fill(-all.reduce((total, share) => total + share * Math.log(share), 0)), 1e-4);
  });

  test.each([
    [{}, [200, 260], [0, 0.25, 0, 0.1]],
    [{ temperature: 0.5 }, [200], [0, 625 / 3450, 225 / 3450, 100 / 3450]],
    [{ topK: 2 }, [200, 97], [0, 1 / 3, 0, 0]],
    [{ topP: 0.8 }, [3], [5 / 9, 0, 1.5 / 9, 0]],
    [{ topP: 0.7 }, [200, 3], [0, 0, 0, 0]],
    [{ temperature: 0 }, [200], [0, 0, 0, 0]],
  ])("%j without %j first draws among the others that the limits allow", async (options, without, expected) => {
    const generator = checkGenerator(await weighted(), "model");
    const sampling = { temperature: 1, topK: 0, topP: 1, stopTokenIds: [], stopStrings: [], ...options };
    const free = Array.from({ length: 500 }, (_, seed) => ({ prompt: Int32Array.of(63), seed, maxTokens: 2 }));
    const mixed = free.map((request, seed) =>
      seed % 5 ? { ...request, excluded: Int32Array.from(without) } : request,
    );
    const results = await completeAll(generator, mixed, sampling);
    const fifths = (all) => all.filter((_, seed) => seed % 5 === 0);
    expect(fifths(results)).toEqual(await completeAll(generator, fifths(free), sampling));

    const drawn = results.filter((_, seed) => seed % 5);
    const left = expected.reduce((a, b) => a + b);
    for (const { remaining } of drawn) expect(remaining).toBeCloseTo(left, left ? 4 : 50);
    if (left === 0) return;
    const shares = ids.map((id) => drawn.filter(({ tokenIds }) => tokenIds[0] === id).length / drawn.length);
    expect(shares.map(Boolean)).toEqual(expected.map(Boolean));
    expectClose(shares, normalized(expected), 0.06);
    expect(drawn.some(({ tokenIds }) => tokenIds[1] === without[0])).toBe(true);
    const all = normalized(probabilities.map((share) => share ** (1 / sampling.temperature)));
    for (const { tokenIds, logprobs } of drawn)
      expect(logprobs[0]).toBeCloseTo(Math.log(all[ids.indexOf(tokenIds[0])]), 4);
  });

  // The native sampler sorts only the band of like probabilities that a limit falls in.
  const rising = Object.fromEntries([10, 11, 12, 13, 14, 15].map((id) => [id, id / 1000]));
  const tied = { 260: 0, 0: 0, 31: 0, 32: 0 };
  test.each([
    ["within a band", rising, { topK: 2 }, [14, 15]],
    ["within a band", rising, { topP: 0.45 }, [13, 14, 15]],
    ["within a band", rising, { topK: 4, topP: 0.45 }, [14, 15]],
    ["among ties", tied, { topK: 3 }, [0, 31, 32]],
    ["among ties", tied, { topP: 0.3 }, [0, 31]],
    ["at a band's end", { ...tied, 7: -1 }, { topK: 4 }, [0, 31, 32, 260]],
    ["at a certain token", { 260: 0 }, { topP: 0.999 }, [260]],
    ["past all possible tokens", { 5: 0, 260: 0 }, { topK: 9, temperature: 0.01 }, [5, 260]],
    ["past what rounding leaves", { 5: 0, 6: 0, 260: 0 }, { topP: 1 - 2 ** -53, temperature: 0.01 }, [5, 6, 260]],
  ])("a limit %s (%#) keeps just the likeliest", async (_, logits, options, kept) => {
    const model = await openModel(await bigramFolder(logits));
    const [group] = await model.generate({
      prompts: ["?"],
      samples: 30,
      maxTokens: 5,
      stopTokenIds: [],
      seed: 0,
      ...options,
    });
    expect(new Set(group.flatMap(({ tokenIds }) => [...tokenIds]))).toEqual(new Set(kept));
  });

  test.each([5, 144, 145])(
    "%i draws that share rows, and differ in their settings, equal the same draws alone",
    async (count) => {
      const { native } = LanguageModel.engineOf(await openModel());
      native.beginGeneration(3, 3, 3, count, 0, 0);
      const [tokens, paths, three] = [Int32Array.of(7, 8, 9), Int32Array.of(0, 1, 2), Int32Array.of(3)];
      const batch = { tokens, paths, spanRows: three, pathLengths: three };
      const draw = (rows, seeds) => {
        const excluded = Array.from(seeds, (seed) => Int32Array.from({ length: seed % 50 }, (_, token) => token));
        const settings = Array.from(seeds, (seed) => ({
          temperature: [1, 1, 0.5, 0][seed % 4],
          topK: seed % 7 ? 0 : 60,
          topP: 0.9,
        }));
        return native.extend(batch, { rows, seeds, settings, excluded }).result;
      };
      const seeds = Int32Array.from({ length: count }, (_, index) => index);
      const rows = seeds.map((index) => [2, 2, 0, 2, 0, 1][index % 6]);
      const together = await draw(rows, seeds);
      for (const index of seeds) {
        const alone = await draw(rows.slice(index, index + 1), Int32Array.of(index));
        for (const key of ["tokens", "logprobs", "entropies", "remaining"])
          expect(together[key][index]).toBe(alone[key][0]);
      }
    },
  );

  test("logits of 2 and 0 at a temperature of 0.5 give -0.0181", async () => {
    const { logprobs } = await first(await openModel(await bigramFolder({ 0: 2, 1: 0 })), {
      temperature: 0.5,
      topK: 1,
      maxTokens: 1,
    });
    expect(logprobs[0]).toBeCloseTo(-0.01815, 4);
  });
});

describe("stopping", () => {
  test("every end-of-sequence id of the model ends a completion, as does the tokenizer's", async () => {
    for (const stop of [106, 1, tinyTokens.eos]) {
      const folder = await recitingFolder([9, stop, 10]);
      writeFileSync(join(folder, "generation_config.json"), JSON.stringify({ eos_token_id: [1, 106] }));
      const model = await openModel(folder);
      // Even as the last token allowed, it counts as finished.
      for (const maxTokens of [2, 5])
        expect(await first(model, { maxTokens })).toMatchObject({
          tokenIds: Int32Array.of(9, stop),
          text: "\t",
          finishReason: "stop",
        });
    }
  });

  test("stopTokenIds replaces the model's own", async () => {
    const model = await openModel(await recitingFolder([97, tinyTokens.eos, 98, 99]));
    expect(await first(model, { stopTokenIds: [5, 99] })).toMatchObject({ text: "ab", finishReason: "stop" });
    expect(await first(model, { stopTokenIds: [], maxTokens: 4 })).toMatchObject({
      text: "abc",
      finishReason: "length",
    });
  });

  test.each([
    [["cd"], "ab", 4],
    [["d", "bcd"], "a", 4],
    [["é"], "abcd", 6],
    [["zz", "é😀x"], "abcd", 11],
    [["a"], "", 1],
  ])("the stop strings %j leave %j, of %i tokens", async (stopStrings, text, length) => {
    const said = bytesOf("abcdé😀xy");
    expect(await first(await openModel(await recitingFolder(said)), { stopStrings })).toMatchObject({
      text,
      tokenIds: Int32Array.from(said.slice(0, length)),
      finishReason: "stop",
    });
  });

  test("a stop string does not begin in the prompt", async () => {
    const model = await openModel(await recitingFolder(bytesOf("abc")));
    expect(await first(model, { stopStrings: ["?a"], maxTokens: 3 })).toMatchObject({
      text: "abc",
      finishReason: "length",
    });
  });

  test("a stop string is found though special tokens lie within it", async () => {
    const said = [120, 97, tinyTokens.user, tinyTokens.system, tinyTokens.bos, 98];
    const model = await openModel(await recitingFolder([...said, 99]));
    expect(await first(model, { stopStrings: ["ab"], maxTokens: 7 })).toMatchObject({
      text: "x",
      tokenIds: Int32Array.from(said),
      finishReason: "stop",
    });
  });
});
