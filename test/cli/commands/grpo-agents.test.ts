// `whorl grpo` on an agent, with a warm-up or a judge, and by imitation alone.
import { once } from "node:events";
import { readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { describeScores } from "../../../src/cli/commands/grpo/report.js";
import { openProblem } from "../../../src/runs/problems/problem.js";
import { agentModule, chatsJsonl, cli, jsonLines, project } from "../../runs/support.js";
import { expectError, interrupting, startProcess } from "../../support/helpers.js";

const files = {
  "rows.csv": "",
  "agent.mjs": agentModule(),
  "orders.jsonl": jsonLines(20, (id) => ({ id })),
  "chats.jsonl": chatsJsonl,
};
const agent = "grpo --model tiny --threads 1 --rollout agent.mjs --data orders.jsonl";

test("an agent is scored before, after its warm-up and at the end, once each, and the same after Ctrl-C", async () => {
  const { start, json, cwd, at, rows, read } = project(files);
  const line = `${agent} --demonstrations chats.jsonl --steps 12 --set supervisedLearningRate=0.02`;
  const { stdout, stderr } = await start(`${line} --out whole`).ended;
  expect((stdout + stderr).match(/^.*held-out.*$/gm)).toEqual([
    expect.stringMatching(/^Before: reward [\d.]+ on 2 held-out episodes at step 0(;|$)/),
    expect.stringMatching(/^After the warm-up: reward .* at step 6(;|$)/),
    expect.stringMatching(/^After: reward .* at step 12(;|$)/),
  ]);
  expect(stdout).toMatch(/^Change: \S+ \(the warm-up \+[1-9].*, GRPO \S+\)\. Of 2 episodes/m);
  expect(stdout).toMatch(/^A typical change: "Order \d+"\n {2}before \(.*\n +user: "Go on"\n/m);
  expect(stderr).not.toMatch(/return/);
  const logged = rows("whole/metrics.jsonl").filter(({ type }) => type === "eval");
  expect(logged.map(({ steps, samples }) => [steps, samples])).toEqual([0, 6, 12].map((steps) => [steps, undefined]));

  const stopped = startProcess(process.execPath, [cli, ...`${line} --out parts`.split(" ")], {
    cwd,
    env: interrupting,
  });
  expect(await stopped.ended).toMatchObject({ status: 130 });
  await json(`${agent} --out parts --resume --steps 7`);
  const parts = await json(`${agent} --out parts --resume --steps 12`);
  expect([parts.before, parts.warmedUp, parts.after]).toEqual(logged.map(({ meanReturn }) => meanReturn));
  expect(parts.replies.examples[0]).toMatchObject({ chosenAs: "typical", before: { messages: { length: 3 } } });
  for (const name of ["replies-before.json", "replies-after.json"])
    expect(read(`parts/${name}`)).toBe(read(`whole/${name}`));
  const [one, other] = ["whole", "parts"].map((run) => readFileSync(at(`${run}/adapter/adapter_model.safetensors`)));
  expect(one.equals(other)).toBe(true);
  rmSync(at("chats.jsonl"));
  expect(await json("eval parts")).toMatchObject({ ...parts.evaluations.after, replies: parts.replies });
});

test("a judge scores an agent that returns nothing, and a module's warm-up can be skipped", async () => {
  const asked: string[] = [];
  const judge = createServer(async (request, response) => {
    const { content } = JSON.parse(await text(request)).messages.at(-1);
    asked.push(content);
    const [, label, form] = /"(SCORES[^:]*): (1=score[^"]*)"/.exec(content) ?? [];
    const message = { role: "assistant", content: `${label}: ${form?.replaceAll("score", "40")}` };
    response.end(JSON.stringify({ choices: [{ message, finish_reason: "stop" }] }));
  });
  await once(judge.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void judge.close().closeAllConnections());
  const url = `http://127.0.0.1:${(judge.address() as AddressInfo).port}/v1`;
  const more = `export const dataset = [{ id: 1 }, { id: 2 }], demonstrations = [{ prompt: "a", completion: "b" }];
    Object.assign(options, { supervisedSteps: 5, supervisedBatchSize: 1, systemPrompt: "a" });
    // A judge gives 0 to a reply that is cut off, and this model soon writes a broken character.
    Object.assign(options, { maxReplyLength: 50, stopStrings: ["\\ufffd"] });`;
  const { json, refused } = project({ ...files, "agent.mjs": agentModule(more).replace("return (", "void (") });

  const line = "grpo --model tiny --threads 1 --rollout agent.mjs";
  const result = await json(`${line} --judge ${url} --judge-model wise --steps 1 --set supervisedSteps=0`);
  expect(result).toMatchObject({
    out: expect.stringMatching(/agent-1$/),
    evaluations: { after: { rewards: { judge: 0.4 } } },
  });
  expect(asked.length).toBeGreaterThan(2);
  await refused(`${line} --resume`, /--judge must be given, as the URL that serves the judge "wise"/);
});

test("--supervised lowers the held-out loss, and its replies become the demonstrated ones", async () => {
  const { json } = project(files);
  const line = "grpo --model tiny --threads 1 --data chats.jsonl";
  const first = await json(`${line} --supervised --set learningRate=0.02 --set maxCompletionLength=4`);
  expect(first).toMatchObject({ steps: 4, stderr: expect.stringMatching(/Before: loss [\d.]+ on 1 held-out row /) });
  const { evaluations, replies } = await json(`${line} --resume --steps 30`);
  expect(evaluations.before).toEqual(first.evaluations.before);
  expect(evaluations.after.loss).toBeLessThan(evaluations.before.loss - 1);
  expect(replies.examples).toMatchObject([{ before: { reward: null }, after: { messages: [{ content: "ok" }] } }]);
});

test("a module's rows are split unless it holds some out, and files replace them", async () => {
  const rowsOf = (from) => `Array.from({ length: 20 }, (_, id) => ({ id: ${from} + id }))`;
  const { at } = project({
    "orders.jsonl": files["orders.jsonl"],
    "split.mjs": agentModule(`export const dataset = ${rowsOf(100)};`),
    "own.mjs": agentModule(`export const dataset = ${rowsOf(100)}, evalDataset = ${rowsOf(200)};`),
  });
  const open = async (module, request = {}) =>
    (await openProblem({ rollout: at(module), ...request }, String)).resources;
  const { dataset = [], evalDataset = [] } = await open("split.mjs");
  expect([dataset.length, new Set([...dataset, ...evalDataset]).size]).toEqual([18, 20]);
  expect(await open("own.mjs", { data: at("orders.jsonl") })).toMatchObject({
    dataset: { length: 20, 0: { id: 0 } },
    evalDataset: { 0: { id: 200 } },
  });
  expect((await open("own.mjs", { evalData: at("orders.jsonl"), evalRows: 1 })).evalDataset).toEqual([{ id: 0 }]);
});

test("demonstrations of held-out prompts are left out, with a warning", async () => {
  const { at } = project({
    "chats.jsonl": chatsJsonl,
    "rows.jsonl": jsonLines(3, (id) => ({ prompt: `Order ${id}`, answer: 1 })),
  });
  const request = {
    data: at("rows.jsonl"),
    evalData: at("rows.jsonl"),
    demonstrations: at("chats.jsonl"),
    evalRows: 1,
  };
  expect(await openProblem(request, String)).toMatchObject({
    warning: expect.stringMatching(/leaves out 3 rows/),
    resources: { demonstrations: { length: 7, 0: { prompt: [{ content: "Order 3" }] } } },
  });
});

test("so are a module's own, when it has held out no rows itself", async () => {
  const { at } = project({
    "agent.mjs": agentModule(`export const dataset = ["a", "b", "c"].map((prompt) => ({ prompt }));
      export const demonstrations = dataset.map(({ prompt }) => ({
        messages: [{ role: "user", content: prompt }, { role: "assistant", content: "ok" }],
      }));`),
  });
  const { warning, resources } = await openProblem({ rollout: at("agent.mjs") }, String);
  expect(warning).toMatch(/leaves out 1 row of .*agent.mjs's demonstrations/);
  const asked = resources.demonstrations.map(({ messages }) => ({ prompt: messages[0].content }));
  expect(asked).toEqual(resources.dataset);
});

test("answers that are objects are graded as JSON", async () => {
  const { at } = project({ "rows.jsonl": jsonLines(3, (id) => ({ prompt: `Order ${id}`, answer: { id } })) });
  expect((await openProblem({ data: at("rows.jsonl") }, String)).description).toBe("rows.jsonl with matchesJson");
});

test.each([
  [{ rollout: "agent.mjs" }, /^data must be given, since .*agent.mjs exports no dataset/],
  [{ rollout: "empty.mjs" }, /^The export "rollout" of .*empty.mjs must be a function/],
  [{ rollout: "odd.mjs" }, /^The export "dataset" of .* must be an array of one or more rows/],
  [{ data: "chats.jsonl" }, /no answer column. To imitate their replies instead, give supervised/],
])("%j is refused", async (request, message) => {
  const { at } = project({
    "agent.mjs": agentModule(),
    "empty.mjs": "",
    "odd.mjs": agentModule("export const dataset = ['a', 'b'];"),
    "chats.jsonl": chatsJsonl,
  });
  const located = Object.fromEntries(Object.entries(request).map(([role, name]) => [role, at(name)]));
  await expectError(() => openProblem(located, String), "INVALID_ARGUMENT", message);
});

test("an agent's score tells cut-off replies from episodes that ran out or were unfinished", () => {
  const shares = { truncatedFraction: 0.75, limitedFraction: 0.5, unfinishedFraction: 0.125 };
  expect(describeScores({ steps: 1, episodes: 8, meanReturn: 0, rewards: {}, ...shares }, "episode")).toMatch(
    /; 25% of replies were cut off .*; 50% of episodes ran out of turns or tokens; 12.5% were unfinished$/,
  );
});
