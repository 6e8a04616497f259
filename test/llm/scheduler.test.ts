import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { deriveSeed } from "../../src/core/seeds.js";
import { LiveScheduler } from "../../src/llm/live-scheduler.js";
import { Scheduler } from "../../src/llm/scheduler.js";

const stop = { hasStopped: (tokens) => tokens.at(-1) === 0, textOf: () => "" };
const next = (history, seed) => deriveSeed(seed, ...history) % 4;

/** Plays the model: each slot remembers the history that it was filled from, and every read checks that. */
function compute(step, mostRows, slots) {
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
  const drawn = step.drawing.map(({ pending }, draw) => next(histories[step.rows[draw]], pending.request.seed));
  return { tokens: drawn, logprobs: drawn, entropies: drawn };
}

function runAll(scheduler, mostRows, slots = new Map()) {
  let rowsRead = 0;
  while (!scheduler.idle) {
    const step = scheduler.plan(mostRows);
    rowsRead += step.batch.tokens.length;
    scheduler.append(step, compute(step, mostRows, slots));
  }
  return rowsRead;
}

function alone({ prompt, seed, maxTokens }) {
  const history = [...prompt];
  do history.push(next(history, seed));
  while (history.at(-1) !== 0 && history.length < prompt.length + maxTokens);
  return history.slice(prompt.length);
}

const request = fc.record({
  prompt: fc.array(fc.integer({ min: 1, max: 2 }), { minLength: 1, maxLength: 6 }),
  seed: fc.nat(3),
  maxTokens: fc.integer({ min: 1, max: 12 }),
});

test("every sequence reads its own history, however small the cache and the steps", () => {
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

describe("a live batch", () => {
  test("every sequence reads its own history, whenever others come, are cancelled or are interrupted", () => {
    const moment = fc.record({
      arriving: fc.array(request, { maxLength: 3 }),
      cancelled: fc.option(fc.nat(5)),
      interrupted: fc.nat(7).map((draw) => draw === 1),
    });
    const moments = fc.array(moment, { maxLength: 30, size: "max" });
    fc.assert(
      fc.property(moments, fc.nat(30), fc.nat(17), fc.nat(20), (script, spare, usual, rows) => {
        const [scheduler, slots, underWay] = [new LiveScheduler(17 + spare, usual), new Map(), new Set()];
        const cancel = (requests) => {
          scheduler.cancel(new Set(requests));
          for (const pending of requests) underWay.delete(pending);
        };
        for (const { arriving, cancelled, interrupted } of script) {
          for (const request of arriving) {
            const resolve = ({ tokenIds }) => {
              expect(underWay.delete(pending)).toBe(true);
              expect([...tokenIds]).toEqual(alone(request));
            };
            const pending = { request, stop, resolve };
            underWay.add(pending);
            scheduler.add(pending);
          }
          if (scheduler.idle) continue;
          const step = scheduler.plan(rows + 1);
          if (interrupted) {
            const { paths, pathLengths, spanRows } = step.batch;
            let end = 0;
            for (const [span, length] of pathLengths.entries()) {
              end += length;
              for (const slot of paths.subarray(end - spanRows[span], end)) slots.set(slot, ["half written"]);
            }
            cancel([...underWay]);
            scheduler.discard(step);
            continue;
          }
          const drawn = compute(step, rows + 1, slots);
          if (cancelled !== null) cancel([...underWay].slice(cancelled, cancelled + 1));
          scheduler.append(step, drawn);
        }
        runAll(scheduler, rows + 1, slots);
        expect(underWay.size).toBe(0);
        expect(Math.max(0, ...slots.keys())).toBeLessThan(17 + spare);
      }),
      { seed: 1, numRuns: 100 },
    );
  });

  /** Requests that share no prefix and run to their limits. */
  function live(capacity, usual = capacity) {
    const scheduler = new LiveScheduler(capacity, usual);
    const counts = { requests: 0, rows: 0, highestSlot: 0 };
    const add = (promptLength, maxTokens) => {
      const [prompt, state] = [Array(promptLength).fill(++counts.requests), { written: 0, ended: false }];
      const request = { prompt, maxTokens, seed: 0, onToken: () => state.written++ };
      scheduler.add({ request, stop, resolve: () => Object.assign(state, { ended: true }) });
      return state;
    };
    const step = () => {
      const planned = scheduler.plan(768);
      counts.rows += planned.batch.tokens.length;
      counts.highestSlot = planned.batch.paths.reduce((most, slot) => Math.max(most, slot), counts.highestSlot);
      const ones = planned.drawing.map(() => 1);
      scheduler.append(planned, { tokens: ones, logprobs: ones, entropies: ones });
    };
    const stepsUntil = (isDone, beforeEach = () => {}) => {
      let steps = 0;
      for (; !isDone() && steps < 5000; steps++) {
        beforeEach();
        step();
      }
      return steps;
    };
    return { add, stepsUntil, counts };
  }

  test("a short request overtakes the prefill of a long prompt", () => {
    const { add, stepsUntil, counts } = live(20_000);
    const [long, short] = [add(8000, 5), add(20, 5)];
    expect(stepsUntil(() => short.ended)).toBeLessThanOrEqual(6);
    expect(counts.rows).toBeLessThan(800);
    expect(long.written).toBe(0);
  });

  test.each([
    ["as many run as can", 200_000, 100, 1, 1000],
    ["the cache is full", 1000, 4, 150, 700],
  ])("a short request does not wait for long ones when %s", (_, capacity, count, promptLength, maxTokens) => {
    const { add, stepsUntil } = live(capacity);
    const longs = Array.from({ length: count }, () => add(promptLength, maxTokens));
    stepsUntil(() => longs[0].written === 90);
    const short = add(100, 5);
    expect(stepsUntil(() => short.ended)).toBeLessThanOrEqual(7);
    expect(longs.some(({ ended }) => ended)).toBe(false);
  });

  test("requests that could each fill the cache run together", () => {
    const { add, stepsUntil } = live(8 * 8192);
    const all = Array.from({ length: 64 }, () => add(1, 8191));
    expect(stepsUntil(() => all.every(({ written }) => written > 0))).toBe(1);
  });

  test("a long request ends, though short ones never stop coming", () => {
    const { add, stepsUntil } = live(1000);
    const longs = [add(700, 100), add(700, 100)];
    const steps = stepsUntil(
      () => longs.every(({ ended }) => ended),
      () => add(64, 2),
    );
    expect(steps).toBeLessThan(300);
  });

  test("what has ended takes only the usual part of the cache, and what runs may take it all", () => {
    const { add, stepsUntil, counts } = live(10_000, 1000);
    for (let turn = 0; turn < 50; turn++) {
      const request = add(100, 2);
      stepsUntil(() => request.ended);
    }
    expect(counts.highestSlot).toBe(999);
    const all = Array.from({ length: 30 }, () => add(100, 60));
    expect(stepsUntil(() => all.every(({ ended }) => ended))).toBeLessThan(120);
    expect(counts.highestSlot).toBeGreaterThan(3000);
  });
});
