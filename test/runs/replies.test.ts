import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeReplies } from "../../src/cli/commands/grpo/report.js";
import { compareReplies, readReplies, writeReplies } from "../../src/runs/replies.js";
import { expectError, scratchFolder } from "../support/helpers.js";

const said = (role, content, rest = {}) => ({ role, content, ...rest });
const samplesOf = (rewards) =>
  rewards.map((reward, index) => ({
    index,
    messages: [said("user", `q${index}`), said("assistant", `paid ${reward}`)],
    promptLength: 1,
    reward,
  }));
const chosen = (before, after) =>
  compareReplies(before, after).examples.map(({ chosenAs, index }) => [chosenAs, index]);

test("the examples are the median change, the best and the worst, however few improved", () => {
  const [before, after] = [samplesOf([0, 0, 1, 0, 0, 0, null]), samplesOf([0, 0.5, 0, 1, 0, 0, 9])];
  expect(compareReplies(before, after)).toMatchObject({ improved: 2, worsened: 1, unchanged: 3 });
  expect(chosen(before, after)).toEqual([
    ["typical", 4],
    ["most improved", 3],
    ["most worsened", 2],
  ]);
});

test("a prompt is compared with itself, though others were skipped", () => {
  const { examples, improved } = compareReplies(samplesOf([5, 1]), samplesOf([0, 2]).slice(1));
  expect(improved).toBe(1);
  expect(examples).toMatchObject([{ prompt: [{ content: "q1" }], before: { reward: 1 }, after: { reward: 2 } }]);
});

test("without earlier replies, the first are shown", () => {
  expect(chosen(undefined, samplesOf([0, 0, 0, 1]))).toEqual([0, 1, 2].map((index) => ["first", index]));
});

test("an episode takes a few lines, and a model's text cannot add one or drive the terminal", () => {
  const call = { id: "a", type: "function", function: { name: "find", arguments: '{"id":\n3}' } };
  const turn = [said("assistant", "", { tool_calls: [call] }), said("tool", "x".repeat(1000))];
  const messages = [said("user", "Go"), ...Array(10).fill(turn).flat(), said("assistant", "\u001b[2J\nAfter: 1")];
  const lines = describeReplies(compareReplies([], [{ index: 0, messages, promptLength: 1, reward: 1 }]));
  expect(lines).toHaveLength(11);
  expect(lines[2]).toBe('  reply (1): calls find {"id":\\n3}');
  expect(lines.map((line) => line.trim()).slice(7, 10)).toEqual([
    "(14 more lines)",
    expect.stringMatching(/^gets "x+"…"x+"$/),
    '"\\u001b[2J\\nAfter: 1"',
  ]);
});

test("a file of replies reads back, and a damaged or a later one is refused", async () => {
  const path = join(scratchFolder(), "replies.json");
  expect(await readReplies(path)).toBeUndefined();
  await writeReplies(path, 3, samplesOf([1, null]));
  expect(await readReplies(path)).toEqual(samplesOf([1, null]));
  writeFileSync(path, '{"format":"whorl-replies","version":1,"samples":[{"index":0}]}');
  await expectError(() => readReplies(path), "INVALID_DATA", /samples\[0\]\.messages/);
  writeFileSync(path, '{"format":"whorl-replies","version":2}');
  await expectError(() => readReplies(path), "INVALID_DATA", /[uU]pgrade/);
});
