import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { makeTask, taskNames } from "../../src/grpo/tasks.js";
import { LanguageModel } from "../../src/llm.js";
import { root, scratchFolder, startProcess } from "../support/helpers.js";
import { writeTinyModel } from "../support/tiny-model.js";

let cwd = "";
const write = (name, text) => writeFileSync(join(cwd, name), text);
const start = (line) =>
  startProcess(process.execPath, [join(root, "dist/cli/main.js"), "grpo", ...line.split(" ")], { cwd });
const small = "--model tiny --set maxCompletionLength=4";
const own = `${small} --data rows.csv --column prompt=text --rewards rewards.mjs`;

async function json(line) {
  const { status, stdout, stderr } = await start(`${line} --json`).ended;
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

beforeEach(() => {
  cwd = scratchFolder();
  writeTinyModel(join(cwd, "tiny"));
  write("rows.csv", `text,answer\n${Array.from({ length: 40 }, (_, row) => `question ${row},${row}\n`).join("")}`);
  write(
    "rewards.mjs",
    `export const low = ({ completionIds }) => completionIds.filter((id) => id < 64).length / 4;
     export const watched = ({ row }) => (console.log("noise"), Number(row.answer));
     export const rewardWeights = { watched: 0 };
     export const options = { learningRate: 0.01 };`,
  );
});

test("a file and a reward module give an adapter that scores better on held-out rows", async () => {
  const result = await json(`${own} --steps 25 --eval-every 10`);
  expect(result.after).toBeGreaterThan(result.before + 0.3);
  expect(result).toMatchObject({ steps: 25, adapter: join("runs", "rows-1", "adapter") });
  expect(result.evaluations.after).toMatchObject({ episodes: 4, rewards: { low: result.after } });
  expect(existsSync(join(cwd, "runs/rows-1/best.safetensors"))).toBe(true);
  const log = readFileSync(join(cwd, "runs/rows-1/metrics.jsonl"), "utf8").trim().split("\n").map(JSON.parse);
  expect(log.filter(({ type }) => type === "train")).toHaveLength(25);

  using trained = await LanguageModel.load(join(cwd, "tiny"), { adapter: join(cwd, result.adapter) });
  const [[completion]] = await trained.generate({
    prompts: [[{ role: "user", content: "question 99" }]],
    maxTokens: 4,
    temperature: 0,
  });
  expect(completion.tokenIds.filter((id) => id < 64).length).toBeGreaterThan(2);
});

test("after Ctrl-C, a resumed run ends with the adapter and the scores of an unbroken one", async () => {
  const line = `${own} --steps 40`;
  const unbroken = await json(`${line} --out whole`);
  write(
    "slow.mjs",
    `export { rewardWeights, options, watched } from "./rewards.mjs"; import { low as quick } from "./rewards.mjs";
    export const low = async (input) => (await new Promise((done) => setTimeout(done, 30)), quick(input));`,
  );
  const first = start(`${line.replace("rewards.mjs", "slow.mjs")} --out parts`);
  await first.printed(/ 4 steps/);
  first.child.kill("SIGINT");
  expect(await first.ended).toMatchObject({ status: 130, stderr: expect.stringMatching(/Add --resume/) });
  expect((await json(`${line} --out parts --resume`)).evaluations).toEqual(unbroken.evaluations);
  const [whole, parts] = ["whole", "parts"].map((run) =>
    readFileSync(join(cwd, run, "adapter/adapter_model.safetensors")),
  );
  expect(parts.equals(whole)).toBe(true);
});

test("a built-in task is graded strictly and leniently, and rows with answers need no reward module", async () => {
  expect((await json(`${small} --steps 1 --eval-rows 3`)).evaluations.before).toMatchObject({
    episodes: 3,
    rewards: { correct: 0, lenient: 0 },
  });
  expect(
    Object.keys((await json(`${small} --steps 1 --data rows.csv --column prompt=text`)).evaluations.after.rewards),
  ).toEqual(["correct"]);
});

test.each(taskNames)("the task %s pays for its own answers, and holds its held-out prompts out", (name) => {
  const { dataset, evalDataset, rewards } = makeTask(name);
  expect(new Set([...dataset, ...evalDataset].map(({ prompt }) => prompt)).size).toBe(
    dataset.length + evalDataset.length,
  );
  for (const row of evalDataset) {
    const grades = (completion) => [rewards.correct, rewards.lenient].map((reward) => reward({ completion, row }));
    expect([row.answer, `The answer is ${row.answer}.`, row.prompt.slice(0, 20)].map(grades)).toEqual([
      [1, 1],
      [0, 1],
      [0, 0],
    ]);
  }
});

test.each([
  ["--task biggest", 2, /--task must be one of/],
  ["--task sum --data rows.csv", 2, /cannot be used with/],
  ["--data absent.jsonl", 1, /absent.jsonl/],
  ["--data rows.csv --column prompt=txt", 1, /"txt"/],
  ["--data rows.csv --column prompt=text --rewards absent.ts", 2, /a module that exists/],
  ["--data rows.csv --column prompt=text --rewards numeric", 2, /Did you mean "numericAnswer"/],
  ["--set learningRat=1", 2, /Did you mean "learningRate"/],
  ["--device cuda", 1, /CUDA is unavailable/],
  ["--resume", 1, /nothing to resume/],
])("whorl grpo %s exits with %i, and leaves nothing behind", async (line, status, message) => {
  expect(await start(`--model tiny ${line}`).ended).toMatchObject({
    status,
    stdout: "",
    stderr: expect.stringMatching(message),
  });
  expect(existsSync(join(cwd, "runs"))).toBe(false);
});
