import fc from "fast-check";
import { expect, test } from "vitest";
import { deriveSeed } from "../../src/core/seeds.js";
import { Scheduler } from "../../src/llm/scheduler.js";

const stop = { hasStopped: (tokens) => tokens.at(-1) === 0, textOf: () => "" };
const next = (history, seed) => deriveSeed(seed, ...history) % 4;

/** Plays the model: each slot remembers the history that it was filled from, and every read checks that. */
function runAll(scheduler, mostRows, slots = new Map()) {
  let rowsRead = 0;
  while (!scheduler.idle) {
    const step = scheduler.plan(mostRows);
    const { tokens, spanRows, pathLengths, paths } = step.batch;
    expect(tokens.length).toBeGreaterThan(0);
    expect(tokens.length).toBeLessThanOrEqual(mostRows);
    const [histories, written] = [[], new Set()];
    let start = 0;
    for (const [span, length] of pathLengths.entries()) {
      const path = [...paths.subarray(start, start + length)];
      start += length;
      for (let place = length - spanRows[span]; place < length; place++) {
        const history = slots.get(path[place - 1]) ?? [];
        expect(path.slice(0, place).map((slot) => slots.get(slot).join())).toEqual(
          history.map((_, end) => history.slice(0, end + 1).join()),
        );
        expect(written.has(path[place])).toBe(false);
        written.add(path[place]);
        histories.push([...history, tokens[histories.length]]);
        slots.set(path[place], histories.at(-1));
      }
    }
    rowsRead += tokens.length;
    const drawn = step.drawing.map(({ pending }, draw) => next(histories[step.rows[draw]], pending.request.seed));
    scheduler.append(step, { tokens: drawn, logprobs: drawn, entropies: drawn });
  }
  return rowsRead;
}

function alone({ prompt, seed, maxTokens }) {
  const history = [...prompt];
  do history.push(next(history, seed));
  while (history.at(-1) !== 0 && history.length < prompt.length + maxTokens);
  return history.slice(prompt.length);
}

test("every sequence reads its own history, however small the cache and the steps", () => {
  const request = fc.record({
    prompt: fc.array(fc.integer({ min: 1, max: 2 }), { minLength: 1, maxLength: 6 }),
    seed: fc.nat(3),
    maxTokens: fc.integer({ min: 1, max: 12 }),
  });
  fc.assert(
    fc.property(fc.array(request, { maxLength: 30, size: "max" }), fc.nat(30), fc.nat(20), (requests, spare, rows) => {
      const scheduler = new Scheduler(17 + spare);
      const [results, slots] = [[], new Map()];
      for (const [index, request] of requests.entries()) {
        scheduler.add({ request, stop, resolve: ({ tokenIds }) => results.push([index, [...tokenIds]]) });
      }
      runAll(scheduler, rows + 1, slots);
      expect(results.sort(([one], [other]) => one - other)).toEqual(
        requests.map((each, index) => [index, alone(each)]),
      );
      expect(Math.max(0, ...slots.keys())).toBeLessThan(17 + spare);
    }),
    { seed: 1, numRuns: 100 },
  );
});

test("a group reads its prompt once, and a later fork reads only the token that it draws after", () => {
  const [scheduler, slots] = [new Scheduler(100), new Map()];
  const add = (prompt, seed) => scheduler.add({ request: { prompt, seed, maxTokens: 1 }, stop, resolve() {} });
  for (const seed of [0, 1, 2]) add([1, 2, 3, 1, 2], seed);
  expect(runAll(scheduler, 50, slots)).toBe(5);
  for (const seed of [0, 1]) add([1, 2, 3], seed);
  expect(runAll(scheduler, 50, slots)).toBe(1);
});
