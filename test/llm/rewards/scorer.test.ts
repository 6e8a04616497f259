import { getEventListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { numericAnswer } from "../../../src/llm/rewards/built-in.js";
import { batched } from "../../../src/llm/rewards/reward.js";
import { RewardScorer } from "../../../src/llm/rewards/scorer.js";
import { expectError } from "../../support/helpers.js";

const scorerOf = (rewards, options = {}) =>
  new RewardScorer({ rewards, rewardWeights: undefined, concurrency: 4, timeoutSeconds: 30, ...options });

const samplesOf = (count, overrides = {}) =>
  Array.from({ length: count }, (_, id) => ({
    prompt: `question ${id}`,
    completion: `reply ${id}`,
    completionIds: Int32Array.of(id, 2),
    finishReason: "stop",
    row: { id },
    ...overrides,
  }));

const never = () => new Promise(() => {});

test("scores keep their places, whichever call ends first", async () => {
  const scorer = scorerOf(
    {
      plain: ({ row }) => (row.id === 1 ? null : row.id),
      late: ({ row }) => sleep(9 - 3 * row.id, row.id + 10),
      constructor: batched(async ({ rows }) => Float64Array.from(rows, ({ id }) => id + 20)),
    },
    { rewardWeights: { late: 0, plain: -0.5 } },
  );
  expect(scorer.names).toEqual(["plain", "late", "constructor"]);
  expect(scorer.weights).toEqual([-0.5, 0, 1]);
  expect(await scorer.score([samplesOf(3)])).toEqual([
    [0, 10, 20],
    [null, 11, 21],
    [2, 12, 22],
  ]);
});

test("a batch gets every field, and no reward can change the trainer's token ids", async () => {
  const samples = samplesOf(2);
  const batches = [];
  await scorerOf({
    vandal: ({ completionIds }) => completionIds.fill(9).length,
    batchVandal: batched(({ completionIds }) => completionIds.map((ids) => ids.fill(9).length)),
    witness: batched((batch) => batches.push(batch) && [0, 0]),
  }).score([samples]);
  expect(batches).toEqual([
    {
      prompts: ["question 0", "question 1"],
      completions: ["reply 0", "reply 1"],
      completionIds: [Int32Array.of(0, 2), Int32Array.of(1, 2)],
      finishReasons: ["stop", "stop"],
      rows: [{ id: 0 }, { id: 1 }],
      signal: expect.any(AbortSignal),
    },
  ]);
});

test("a batched reward can be called like any other", async () => {
  const reward = batched(({ rows }) => rows.map(({ id }) => id + 1));
  expect(await scorerOf({ doubled: async (input) => 2 * (await reward(input)) }).score([samplesOf(2)])).toEqual([
    [2],
    [4],
  ]);
});

test("as many calls run at once as are allowed, over all the functions", async () => {
  let [running, most] = [0, 0];
  const slow = async () => {
    most = Math.max(most, ++running);
    await sleep(20);
    return --running;
  };
  await scorerOf({ a: slow, b: slow }, { concurrency: 3 }).score([samplesOf(4)]);
  expect(most).toBe(3);
});

test.each([
  ["throws", (fail) => fail()],
  ["rejects", async (fail) => fail()],
])("a function that %s is named, and nothing starts after it", async (kind, wrap) => {
  const cause = new Error("judge is down");
  const started = [];
  const judge = ({ row }) =>
    wrap(() => {
      started.push(row.id);
      if (row.id === 1) throw cause;
      return 1;
    });
  const scorer = scorerOf({ judge }, { concurrency: kind === "throws" ? 4 : 1 });
  const message = /"judge" failed on the prompt "question 1": judge is down/;
  expect((await expectError(() => scorer.score([samplesOf(9)]), "REWARD_FAILED", message)).cause).toBe(cause);
  await sleep(10);
  expect(started).toEqual([0, 1]);
});

test("a time-out aborts the running calls, and their late rejections go unheard", async () => {
  const signals = [];
  const slow = ({ signal }) => signals.push(signal) && sleep(60_000, 1, { signal });
  const scorer = scorerOf({ slow }, { concurrency: 2, timeoutSeconds: 0.1 });
  const message = /"slow" took more than 0.1 s \(scoringTimeoutSeconds\) on the prompt "question 0"/;
  expect((await expectError(() => scorer.score([samplesOf(5)]), "REWARD_FAILED", message)).cause.name).toBe(
    "TimeoutError",
  );
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
});

test("the time-out is each call's own, and does not count its wait for a turn", async () => {
  const scorer = scorerOf({ steady: () => sleep(30, 1) }, { concurrency: 1, timeoutSeconds: 0.5 });
  expect((await scorer.score([samplesOf(20)])).flat()).toEqual(new Array(20).fill(1));
});

test("an abort does not wait for a call that ignores it, and leaves no listener", async () => {
  const controller = new AbortController();
  await scorerOf({ one: () => 1 }).score([samplesOf(2)], controller.signal);
  expect(getEventListeners(controller.signal, "abort")).toEqual([]);
  const scoring = scorerOf({ never }).score([samplesOf(2)], controller.signal);
  controller.abort();
  await expectError(() => scoring, "ABORTED");
  await expectError(() => scorerOf({ one: () => 1 }).score([samplesOf(1)], controller.signal), "ABORTED");
});

test.each([
  [Number.NaN, "NON_FINITE"],
  [-Infinity, "NON_FINITE"],
  [undefined, "REWARD_FAILED"],
  [true, "REWARD_FAILED"],
  ["1", "REWARD_FAILED"],
  [1n, "REWARD_FAILED"],
])("a score of %s is an error that names the function and the prompt", async (score, code) => {
  for (const odd of [({ row }) => [1, score][row.id], batched(() => [1, score])]) {
    await expectError(() => scorerOf({ odd }).score([samplesOf(2)]), code, /"odd" returned .* the prompt "question 1"/);
  }
});

test.each([[[1]], [1], ["ab"]])("a batch of two is not scored by %j", (result) =>
  expectError(() => scorerOf({ all: batched(() => result) }).score([samplesOf(2)]), "REWARD_FAILED", /a batch of 2/),
);

test("messages name any kind of prompt, briefly and without control characters", async () => {
  const scorer = scorerOf({
    echo: ({ completion }) => {
      throw new Error(completion);
    },
  });
  const messageFor = async (overrides) =>
    (await expectError(() => scorer.score([samplesOf(1, overrides)]), "REWARD_FAILED")).message;
  const chat = [
    { role: "system", content: "Be brief." },
    { role: "user", content: "Why?" },
  ];
  expect(await messageFor({ prompt: chat })).toContain('the prompt "Why?"');
  expect(await messageFor({ prompt: Int32Array.of(5, 6) })).toContain("the prompt [5, 6]");
  const hostile = "\u001b[2J\u009b\u202e".repeat(10_000);
  const message = await messageFor({ prompt: hostile, completion: hostile });
  expect(message).toMatch(/^[ -~]+$/);
  expect(message.length).toBeLessThan(3000);
});

test("options are checked", async () => {
  const one = () => 1;
  for (const rewards of [undefined, {}, one, [one], batched(one)]) {
    await expectError(() => scorerOf(rewards), "INVALID_ARGUMENT", /rewards must be an object of one or more named/);
  }
  await expectError(() => scorerOf({ format: 1 }), "INVALID_ARGUMENT", /rewards.format must be a function/);
  const weighted = (rewardWeights) => () => scorerOf({ format: one }, { rewardWeights });
  await expectError(weighted({ fromat: 1 }), "UNKNOWN_OPTION", /Did you mean "format"/);
  await expectError(weighted({ format: Number.NaN }), "INVALID_ARGUMENT", /rewardWeights.format/);
  await expectError(weighted([1]), "INVALID_ARGUMENT", /rewardWeights/);
  await expectError(weighted(new Map([["format", 2]])), "INVALID_ARGUMENT", /rewardWeights/);
  await expectError(() => scorerOf({ one }, { concurrency: 0 }), "INVALID_ARGUMENT", /scoringConcurrency/);
  await expectError(() => scorerOf({ one }, { timeoutSeconds: Infinity }), "INVALID_ARGUMENT", /scoringTimeoutSeconds/);
  await expectError(
    () => scorerOf({ numericAnswer }).score([samplesOf(1)]),
    "REWARD_FAILED",
    /call it: numericAnswer\(/,
  );
});

test("a batched reward gets every group at once, with their calls, reasoning and transcripts", async () => {
  const batches = [];
  const scorer = scorerOf({ all: batched((batch) => (batches.push(batch) ? batch.rows.map(({ id }) => id) : [])) });
  const transcript = [{ role: "user", content: "Hi" }];
  const [first, second] = samplesOf(2, { toolCalls: [], transcript });
  expect(await scorer.score([[first], [{ ...second, reasoning: "Hm." }]])).toEqual([[0], [1]]);
  expect(batches).toMatchObject([
    { toolCalls: [[], []], reasonings: ["", "Hm."], transcripts: [transcript, transcript] },
  ]);
});
