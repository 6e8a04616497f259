import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { readGrpoState } from "../../../src/algorithms/grpo/checkpoint.js";
import { makeTask, taskNames } from "../../../src/algorithms/grpo/tasks.js";
import { LanguageModel } from "../../../src/llm.js";
import { serveEnv } from "../../../src/openenv.js";
import { openCalibration } from "../../../src/runs/problems/calibration.js";
import { openProblem } from "../../../src/runs/problems/problem.js";
import { interrupting, root, scratchFolder, startProcess } from "../../support/helpers.js";
import { writeTinyModel } from "../../support/tiny-model.js";
import { startVllm } from "../../support/vllm.js";

let cwd = "";
const write = (name, text) => writeFileSync(join(cwd, name), text);
const start = (line, env = process.env) =>
  startProcess(process.execPath, [join(root, "dist/cli/main.js"), "grpo", ...line.split(" ")], { cwd, env });
const small = "--model tiny --set maxCompletionLength=4";
const own = `${small} --data rows.csv --fields prompt=text --rewards rewards.mjs`;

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
     export async function watched({ row }) {
       console.log("noise");
       return Number(row.answer);
     }
     export const rewardWeights = { watched: 0 };
     export const options = { learningRate: 0.01 };`,
  );
});

test("a file and a reward module give an adapter that scores better on held-out rows", async () => {
  const result = await json(`${own} --steps 25 --eval-every 10`);
  expect(result.after).toBeGreaterThan(result.before + 0.3);
  expect(result).toMatchObject({
    steps: 25,
    stepsPerSecond: 25 / result.seconds,
    adapter: join("runs", "rows-1", "adapter"),
  });
  expect(result.evaluations.after).toMatchObject({ episodes: 4, rewards: { low: result.after } });
  expect(existsSync(join(cwd, "runs/rows-1/best-adapter/adapter_model.safetensors"))).toBe(true);
  const log = readFileSync(join(cwd, "runs/rows-1/metrics.jsonl"), "utf8").trim().split("\n").map(JSON.parse);
  expect(log.filter(({ type }) => type === "train")).toHaveLength(25);
  const evaluations = log.filter(({ type }) => type === "eval");
  expect(evaluations.map(({ steps }) => steps)).toEqual([0, 10, 20, 25]);
  expect([evaluations[0].meanReturn, evaluations[3].meanReturn]).toEqual([result.before, result.after]);

  using trained = await LanguageModel.load(join(cwd, "tiny"), { adapter: join(cwd, result.adapter) });
  const [[completion]] = await trained.generate({
    prompts: [[{ role: "user", content: "question 99" }]],
    maxTokens: 4,
    temperature: 0,
  });
  expect(completion.tokenIds.filter((id) => id < 64).length).toBeGreaterThan(2);
});

test("after Ctrl-C, a resumed run ends with the adapter and the scores of an unbroken one", async () => {
  const line = `${own} --steps 8`;
  const unbroken = await json(`${line} --out whole`);
  const first = start(`${line} --out parts`, interrupting);
  expect(await first.ended).toMatchObject({ status: 130, stderr: expect.stringMatching(/Add --resume/) });
  expect((await json(`${line} --out parts --resume`)).evaluations).toEqual(unbroken.evaluations);
  const [whole, parts] = ["whole", "parts"].map((run) =>
    readFileSync(join(cwd, run, "adapter/adapter_model.safetensors")),
  );
  expect(parts.equals(whole)).toBe(true);
});

test("a resumed run keeps its problem, its weights and its split, and compares only like with like", async () => {
  const weighted = await json(`${own} --steps 1 --out run --set rewardWeights={"low":2}`);
  expect(weighted.after).toBe(2 * weighted.evaluations.after.rewards.low);
  for (const other of [small, `${small} --data rows.csv --fields prompt=text`]) {
    expect(await start(`${other} --out run --resume`).ended).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(/is a run of "rows.csv with rewards.mjs"/),
    });
  }
  const resumed = await json(`${own} --steps 2 --out run --resume`);
  expect([resumed.before, resumed.after]).toEqual([weighted.before, 2 * resumed.evaluations.after.rewards.low]);
  const fewer = await start(`${own} --steps 3 --out run --resume --eval-rows 2`).ended;
  expect(fewer.stdout).toMatch(/Before: .* on 2 held-out prompts at step 2/);
  expect(fewer.stderr).not.toMatch(/not those of the checkpoint/);
});

test("a row that cannot be used is named before anything is written", async () => {
  write("odd.csv", "prompt,answer\na,1\nb,3/4\nc,2\nd,\ne,5\n");
  expect((await start(`${small} --data odd.csv`).ended).stderr).toMatch(/odd.csv, line 5, graded by numericAnswer/);
  write("long.csv", `prompt,answer\na,1\nrambling${" on".repeat(700)},2\n`);
  expect((await start(`${small} --data long.csv`).ended).stderr).toMatch(/tokens.*It begins "rambling on/);
  expect(existsSync(join(cwd, "runs"))).toBe(false);
});

test("a built-in task is graded strictly and leniently, and rows with answers need no reward module", async () => {
  expect((await json(`${small} --steps 1 --eval-rows 3`)).evaluations.before).toMatchObject({
    episodes: 3,
    rewards: { correct: 0, lenient: 0 },
  });
  expect(
    Object.keys((await json(`${small} --steps 1 --data rows.csv --fields prompt=text`)).evaluations.after.rewards),
  ).toEqual(["correct"]);
});

test("--tree trains on trees, and a resumed run keeps their shape", async () => {
  const line = `${own} --tree --out run`;
  await json(`${line} --steps 1 --set tree={"numTrees":2}`);
  await json(`${line} --steps 2 --resume`);
  expect((await readGrpoState(join(cwd, "run/checkpoint.safetensors"))).settings.numGenerations).toBe(10);
  await json(`${own} --tree --out usual --steps 1`);
  expect((await readGrpoState(join(cwd, "usual/checkpoint.safetensors"))).settings.numGenerations).toBe(30);
});

test("--vllm generates on a server, and takes its last adapter away", async () => {
  const server = await startVllm(join(cwd, "tiny"));
  await json(`${own} --steps 2 --vllm ${server.url} --adapter-dir shared`);
  expect(server.requests.filter(({ path }) => path === "/v1/load_lora_adapter")).toHaveLength(2);
  expect([server.adapters.size, readdirSync(join(cwd, "shared"))]).toEqual([0, []]);
});

test("--env gives the same adapter from a module as from a server of it", async () => {
  write(
    "game.mjs",
    `export const env = () => {
       let turns = 0;
       return {
         reset: ({ seed }) => ((turns = 0), { observation: { prompt: "Game " + (seed % 5) } }),
         step: (reply) => ({ observation: { prompt: "Again" }, reward: reply.length, terminated: ++turns === 2, info: { turns } }),
       };
     };`,
  );
  await using server = await serveEnv((await import(join(cwd, "game.mjs"))).env, { port: 0 });
  const results = [];
  for (const env of ["game.mjs", server.url])
    results.push(await json(`--model tiny --env ${env} --steps 2 --eval-rows 5 --set maxReplyLength=3`));
  expect(results[0].evaluations.after).toMatchObject({ episodes: 5, info: { turns: 1.5 } });
  const [local, remote] = results.map(({ adapter }) => readFileSync(join(cwd, adapter, "adapter_model.safetensors")));
  expect(remote.equals(local)).toBe(true);
});

test("calibration is scored after its warm-up and at the end, with a diagram of each, and resumes", async () => {
  const line = `--model tiny --task calibration --data rows.csv --fields question=text --fields answer=answer --eval-rows 6 --set supervisedSteps=2 --set promptsPerStep=1`;
  const whole = await json(`${line} --steps 3 --out whole --set learningRate=0.01`);
  expect(whole.evaluations).toMatchObject({
    before: { steps: 2, calibration: { count: 6 } },
    after: { steps: 3, calibration: { count: 6, malformedRate: 1 } },
  });
  for (const when of ["before", "after"]) {
    expect(readFileSync(join(cwd, `whole/reliability-${when}.svg`), "utf8")).toContain(`${when} training`);
    const figures = JSON.parse(readFileSync(join(cwd, `whole/reliability-${when}.json`), "utf8"));
    expect(figures).toEqual({ format: "whorl-reliability", version: 1, ...whole.evaluations[when].calibration });
  }
  await json(`${line} --steps 2 --out parts --set learningRate=0.01`);
  expect((await json(`${line} --steps 3 --out parts --resume`)).evaluations).toEqual(whole.evaluations);
});

test("calibration refuses text after the tags in training only", async () => {
  const { env } = (await openCalibration({})).resources;
  const reward = (evaluation, tail) => {
    const quiz = env({ evaluation });
    quiz.reset({ seed: 1 });
    return quiz.step(`<answer>nonsense</answer><confidence>50</confidence>${tail}`).reward;
  };
  expect([reward(false, ""), reward(false, " So"), reward(true, " So")]).toEqual([-0.25, -1, -0.25]);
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
  ["--task sum --data rows.csv", 2, /--task must be calibration or left out/],
  ["--task calibration --rewards exactMatch", 2, /left out of calibration/],
  ["--env rewards.mjs", 2, /The export "env" of rewards.mjs must be a function/],
  ["--task calibration --tree", 2, /tree must be left out/],
  ["--adapter-dir shared", 2, /--vllm must be given/],
  ["--data absent.jsonl", 1, /absent.jsonl/],
  ["--data rows.csv --fields prompt=txt", 1, /"txt"/],
  ["--data rows.csv --fields prompt=text --rewards absent.ts", 2, /a module that exists/],
  ["--data rows.csv --fields prompt=text --rewards numeric", 2, /Did you mean "numericAnswer"/],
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

test("a dotted name changes one field of the module's option, or of the checkpoint's", async () => {
  write(
    "rewards.mjs",
    `export const first = ({ completionIds }) => completionIds[0] % 2;
     export const options = { promptsPerStep: 1, lora: { targets: ["v_proj"] }, tree: { numTrees: 1, forksPerTree: 1 } };`,
  );
  const stateAfter = async (flags) => readGrpoState(join(cwd, (await json(`${own} --out a ${flags}`)).checkpoint));
  const { adapter, settings } = await stateAfter("--steps 1 --set lora.rank=4 --set tree.forksPerTree=3");
  expect(adapter).toMatchObject({ rank: 4, targets: [0, 1].map((layer) => ({ layer, linear: "v_proj" })) });
  expect(settings.tree).toMatchObject({ numTrees: 1, forksPerTree: 3 });
  const tree = { ...settings.tree, numTrees: 2 };
  expect((await stateAfter("--steps 2 --resume --set tree.numTrees=2")).settings.tree).toEqual(tree);
  expect((await stateAfter("--steps 3 --resume --set tree=true")).settings.tree).toEqual(tree);
});

test.each([
  ["multipleChoice", ["A", "C"]],
  ["numericAnswer", ["7 (beads)", "$18"]],
  ["numericAnswer", ["\\frac{1}{2}", "\\sqrt{2}"]],
  ["numericAnswer", ["2 + 2 = 4\n#### 4", "#### 1,200"]],
  ["exactMatch", ["Paris", "Route 66"]],
])("%s is the grader of the answers %j", async (grader, answers) => {
  write("rows.jsonl", answers.map((answer, row) => `${JSON.stringify({ prompt: `q${row}`, answer })}\n`).join(""));
  expect((await openProblem({ data: join(cwd, "rows.jsonl") }, String)).description).toBe(`rows.jsonl with ${grader}`);
});

test("the scores say how many replies were cut off", async () => {
  const { stdout } = await start(`${own} --steps 1`).ended;
  expect(stdout).toMatch(/After: .*; [\d.]+% of replies were cut off/);
});

test("a resumed run keeps its precision and its quantised weights", async () => {
  const flags = `${own} --precision bfloat16 --quantize int4`;
  await json(`${flags} --steps 2 --out whole`);
  await json(`${flags} --steps 1 --out part`);
  await json(`${own} --resume --steps 2 --out part`);
  const [whole, part] = await Promise.all(
    ["whole", "part"].map((run) => readGrpoState(join(cwd, run, "checkpoint.safetensors"))),
  );
  expect(part).toMatchObject({ precision: "bfloat16", quantize: "int4", progress: { steps: 2 } });
  expect(part.arrays).toEqual(whole.arrays);
});
