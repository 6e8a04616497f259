// What holds of any forest.
import fc from "fast-check";
import { expect, test } from "vitest";
import { growForests, responseOf } from "../../../src/algorithms/search/grow.js";
import { mostLeaves } from "../../../src/algorithms/search/options.js";
import {
  chooseLeaves,
  evaluateChosen,
  evaluateForest,
  tokenAdvantages,
} from "../../../src/algorithms/search/values.js";
import { deriveSeed } from "../../../src/core/seeds.js";
import { expectClose } from "../../support/helpers.js";
import { growSettings, scripted, valueSettings } from "./scripted.js";

const upTo = (max) => fc.integer({ min: 1, max });
const growing = fc.record({
  numTrees: upTo(4),
  forksPerTree: upTo(3),
  rounds: fc.nat(3),
  branchesPerFork: upTo(2),
  distinctBranches: fc.boolean(),
  diverse: fc.boolean(),
  ranking: fc.constantFrom("surprisal", "entropy", "random"),
  forkStopWords: fc.constantFrom([], ["3"]),
});
const valuing = fc.record({
  numTraces: fc.oneof(upTo(20), fc.constant("all")),
  balanceRatio: fc.constantFrom(0, 0.25, 0.5),
  truncationPenalty: fc.constantFrom("trace", "leaf", "none"),
  valueBackup: fc.constantFrom("leafMean", "childMean"),
  valueCentering: fc.constantFrom("none", "step", "token"),
  valueWeighting: fc.constantFrom("sqrt", "uniform", "none"),
  advantageMode: fc.constantFrom("globalLocal", "local", "global", "outcome", "localOutcome", "ancestors", "paper"),
});

function forAnyForest(holds) {
  const property = fc.asyncProperty(growing, valuing, fc.nat(), upTo(14), async (grow, value, seed, longest) => {
    const [generator, growth] = [scripted(), growSettings(grow)];
    const root = { prompt: Int32Array.of(7), seed, maxCompletionLength: longest };
    const [nodes] = await growForests(generator, [root], growth, {}, undefined);
    const scores = nodes.map((_, id) => {
      const draw = deriveSeed(seed, id) / 2 ** 32;
      return draw < 0.2 ? null : { score: draw, correct: draw > 0.7 };
    });
    holds({ nodes, scores, settings: { ...growth, ...valueSettings(value) }, seed, longest, growth, generator });
  });
  return fc.assert(property, { seed: 1, numRuns: 100 });
}

test("each branch continues an eligible token's exact prefix, within the length", () =>
  forAnyForest(({ nodes, longest, growth, generator }) => {
    expect(nodes.length).toBeLessThanOrEqual(mostLeaves(growth));
    const prompts = nodes.map(({ parent, split, prefixLength }, id) => {
      const { tokenIds, logprobs, entropies } = responseOf(nodes, id);
      expect(tokenIds.length).toBeLessThanOrEqual(longest);
      if (parent !== null) {
        expect([parent < id, nodes[parent].mask[split]]).toEqual([true, 1]);
        const above = responseOf(nodes, parent);
        expect([...logprobs]).toEqual([...above.logprobs.slice(0, prefixLength), ...nodes[id].logprobs]);
        expect([...entropies]).toEqual([...above.entropies.slice(0, prefixLength), ...nodes[id].entropies]);
      }
      return String([7, ...tokenIds.slice(0, prefixLength)]);
    });
    if (growth.distinctBranches) return; // which ask for a branch's first token by itself
    expect(generator.requests.map(({ prompt }) => String(prompt)).sort()).toEqual(prompts.sort());
    expect(new Set(generator.requests.map(({ seed }) => seed)).size).toBe(nodes.length);
  }));

test("a trace's segments spell its response, and each token has its segment's finite advantage", () =>
  forAnyForest(({ nodes, scores, settings, seed }) => {
    const evaluation = evaluateForest(nodes, scores, settings, seed);
    for (const trace of evaluation.traces) {
      const pieces = trace.segments
        .map((segment) => evaluation.segments[segment])
        .map(({ node, start, end }) => [...nodes[node].tokenIds.slice(start, end)]);
      expect(pieces.flat()).toEqual([...responseOf(nodes, trace.node).tokenIds]);
      const advantages = pieces.flatMap((piece, index) => piece.map(() => trace.advantages[index]));
      expect([...tokenAdvantages(evaluation, trace)]).toEqual(advantages);
      expect(advantages.every(Number.isFinite)).toBe(true);
    }
  }));

test("adding to every score changes no advantage, and equal scores give exactly none", () =>
  forAnyForest(({ nodes, scores, settings, seed }) => {
    const advantages = (rescore, options = {}) =>
      evaluateForest(
        nodes,
        scores.map((leaf) => leaf && { ...leaf, score: rescore(leaf.score) }),
        { ...settings, ...options },
        seed,
      ).traces.flatMap((trace) => trace.advantages);
    expectClose(
      advantages((score) => score + 5),
      advantages((score) => score),
      1e-9,
    );
    expect(advantages(() => 0.7, { truncationPenalty: "none" }).filter((advantage) => advantage !== 0)).toEqual([]);
  }));

test("a dropped leaf that nothing continues might never have grown", () =>
  forAnyForest(({ nodes, scores, settings, seed }) => {
    if (settings.distinctBranches) return; // where its share would pass to its parent
    const [last, others] = [nodes.length - 1, scores.slice(0, -1)];
    const chosen = chooseLeaves(others, settings, seed);
    expect(evaluateChosen(nodes, [...others, null], settings, chosen)).toEqual(
      evaluateChosen(nodes.slice(0, last), others, settings, chosen),
    );
  }));

test("the chosen leaves are distinct, scored, as many as wanted, and balanced", () =>
  forAnyForest(({ scores, settings, seed }) => {
    const chosen = chooseLeaves(scores, settings, seed);
    const [all, picked] = [scores.filter(Boolean), chosen.map((id) => scores[id])];
    const wanted = settings.numTraces === "all" ? all.length : settings.numTraces;
    expect([new Set(chosen).size, picked.filter(Boolean).length]).toEqual(Array(2).fill(Math.min(wanted, all.length)));
    for (const correct of [true, false]) {
      const count = (leaves) => leaves.filter((leaf) => leaf.correct === correct).length;
      const quota = settings.balanceRatio === 0 ? Number(correct) : Math.floor(wanted * settings.balanceRatio);
      expect(count(picked)).toBeGreaterThanOrEqual(Math.min(quota, count(all)));
    }
  }));

test("leaves are drawn uniformly: one correct, then any of the rest", () => {
  const scores = [true, true, false, false].map((correct) => ({ score: 0, correct }));
  const draws = Array.from({ length: 3000 }, (_, seed) => chooseLeaves(scores, valueSettings({ numTraces: 2 }), seed));
  const counts = scores.map((_, id) => draws.filter((chosen) => chosen.includes(id)).length);
  expectClose(counts, [2000, 2000, 1000, 1000], 0.08);
});
