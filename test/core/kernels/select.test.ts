import fc from "fast-check";
import { expect, test } from "vitest";
import { selectTokens } from "../../../src/index.js";
import { expectError } from "../../support/helpers.js";

const tokenLists = fc.array(
  fc.record({ score: fc.integer({ min: -4, max: 4 }), allowed: fc.boolean(), group: fc.nat(3), position: fc.nat(20) }),
  { maxLength: 40, size: "max" },
);

const optionsFor = (tokens, count) => ({
  scores: Float32Array.from(tokens, (token) => token.score),
  mask: Uint8Array.from(tokens, (token) => token.allowed),
  count,
});

const eligible = (tokens) => tokens.map((token, index) => ({ ...token, index })).filter((token) => token.allowed);

test("the plain pick is a stable sort of the eligible tokens", () => {
  const property = fc.property(tokenLists, fc.nat(45), (tokens, count) => {
    const best = eligible(tokens)
      .sort((a, b) => b.score - a.score)
      .slice(0, count);
    expect([...selectTokens(optionsFor(tokens, count))]).toEqual(best.map((token) => token.index));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test.each([
  ["rising", (index) => index],
  ["falling", (index) => -index],
  ["scattered", (index) => Math.sin(index)],
  ["extreme", (index) => [-1 / 0, 0, -0, 1e-45, 1 / 0, -1e-45, -3e38][index % 7]],
  ["all -Infinity", () => -1 / 0],
])("it is that for many scores too: %s", (_, scoreAt) => {
  for (const period of [1, 3, 97]) {
    const tokens = Array.from({ length: 9013 }, (_, index) => ({
      score: scoreAt(index),
      allowed: index % period === 0,
    }));
    const ranked = eligible(tokens).sort((a, b) => (a.score === b.score ? 0 : b.score - a.score));
    for (const count of [1, 2, 16, 500, 9013]) {
      const options = { ...optionsFor(tokens, count), ...(period === 1 && { mask: undefined }) };
      expect([...selectTokens(options)]).toEqual(ranked.slice(0, count).map((token) => token.index));
    }
  }
});

function pickDiversely(tokens, count, upsampling) {
  const ranked = eligible(tokens).sort((a, b) => b.score - a.score || a.group - b.group || a.position - b.position);
  const pool = ranked.filter(
    (token) => ranked.filter((other) => other.group === token.group).indexOf(token) < count * upsampling,
  );
  const picks = [];
  while (picks.length < count && pool.length > 0) {
    const distances = pool.map((token) => Math.min(...picks.map((pick) => Math.abs(pick.position - token.position))));
    picks.push(...pool.splice(distances.indexOf(Math.max(...distances)), 1));
  }
  return picks.map((token) => token.index);
}

test("the diverse pick follows its definition", () => {
  const property = fc.property(tokenLists, fc.nat(6), fc.integer({ min: 1, max: 3 }), (tokens, count, upsampling) => {
    const [positions, groups] = ["position", "group"].map((key) => Int32Array.from(tokens, (token) => token[key]));
    const picks = selectTokens({ ...optionsFor(tokens, count), diverse: { positions, groups, upsampling } });
    expect([...picks]).toEqual(pickDiversely(tokens, count, upsampling));
  });
  fc.assert(property, { seed: 2, numRuns: 300 });
});

test("by default the pool is twice the count, and positions are indices", () => {
  const scores = Float32Array.of(9, 8, 7, 0, 0, 6, 0, 5);
  expect([...selectTokens({ scores, count: 2 })]).toEqual([0, 1]);
  expect([...selectTokens({ scores, count: 2, diverse: {} })]).toEqual([0, 5]);
});

test("NaN is refused only where it could be picked", async () => {
  const scores = Float32Array.of(Number.NaN, -1 / 0);
  expect([...selectTokens({ scores, count: 2, mask: Uint8Array.of(0, 1) })]).toEqual([1]);
  await expectError(() => selectTokens({ scores, count: 1 }), "NON_FINITE", /scores\[0\]/);
});

test.each([0, 1])("NaN is found wherever it stands, with a count of %i", async (count) => {
  for (let index = 0; index < 70; index++) {
    const scores = new Float32Array(70).fill(1 / 0).with(index, Number.NaN);
    await expectError(() => selectTokens({ scores, count }), "NON_FINITE", new RegExp(`scores\\[${index}\\]`));
    expect(selectTokens({ scores, count, mask: new Uint8Array(70).fill(255).with(index, 0) })).toHaveLength(count);
  }
});
