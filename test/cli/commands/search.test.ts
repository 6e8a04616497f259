import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { beforeEach, expect, test } from "vitest";
import { drawForest } from "../../../src/cli/commands/search/drawing.js";
import { parseSearchResult, treeSearch } from "../../../src/llm.js";
import { ResultFile } from "../../../src/runs/search-results.js";
import { scripted, untimed } from "../../algorithms/search/scripted.js";
import { expectClose, expectError, root, scratchFolder, startProcess } from "../../support/helpers.js";
import { serve } from "../../support/http.js";
import { writeTinyModel } from "../../support/tiny-model.js";
import { startVllm } from "../../support/vllm.js";

let cwd = "";
const write = (name, text) => writeFileSync(join(cwd, name), text);
const read = (name) => readFileSync(join(cwd, name), "utf8");
const resultsIn = (name) => read(name).trimEnd().split("\n").map(parseSearchResult).map(untimed);
const start = (line, env = {}) =>
  startProcess(process.execPath, [join(root, "dist/cli/main.js"), "search", ...line.split(" ")], {
    cwd,
    env: { ...process.env, FORCE_COLOR: "0", ...env },
  });
const small = "--model tiny --threads 1 --set maxCompletionLength=3";
const onRows = `${small} --data rows.csv --fields prompt=text --check check.mjs`;
const rows = (answer) => `text,answer\n${Array.from({ length: 20 }, (_, row) => `qü${row},${answer}\n`).join("")}`;

beforeEach(() => {
  cwd = scratchFolder();
  writeTinyModel(join(cwd, "tiny"), { config: { eos_token_id: Array.from({ length: 100 }, (_, id) => id) } });
  write("rows.csv", rows(1));
  write(
    "check.mjs",
    `export function check({ completionIds, row }) {
       console.log("noise");
       if (process.env.HANG === row.prompt) return new Promise(() => console.log("hanging"));
       return completionIds[0] % 2 === Number(row.answer);
     }`,
  );
});

test("a prompt is drawn, or printed as JSON", async () => {
  const line = `hello ${small} --answer 1 --check check.mjs --seed 3 --set distinctBranches=false`;
  const [drawn, printed] = await Promise.all([start(line).ended, start(`${line} --json`).ended]);
  const { results, meanScore, passRate } = JSON.parse(printed.stdout);
  const [{ nodes, settings }] = results;
  expect(settings).toMatchObject({ seed: 3, chat: true, temperature: 1 });
  const correct = nodes.filter((node) => node.correct).length;
  expectClose([meanScore, passRate], [correct / nodes.length, 1], 1e-12);
  expect(drawn.stdout.match(/^[✓✗] /gm)).toHaveLength(nodes.length);
  expect(drawn.stdout).toContain(`${correct} correct`);
});

test("Ctrl-C keeps the finished prompts, and a second run ends as an unbroken one does", async () => {
  const unbroken = start(`${onRows} --out whole.jsonl`).ended;
  const first = start(`${onRows} --out runs/part.jsonl`, { HANG: "qü19" });
  await first.printed("hanging");
  first.child.kill("SIGINT");
  expect(await first.ended).toMatchObject({ status: 130, stderr: expect.stringMatching(/Interrupted with 18 of 20/) });
  write("runs/part.jsonl", read("runs/part.jsonl").slice(0, -100));
  const second = await start(`${onRows} --out runs/part.jsonl --json`).ended;
  expect(JSON.parse(second.stdout)).toMatchObject({ prompts: 20, resumed: 17 });
  expect((await unbroken).stdout).toMatch(/^20 prompts, .*% with a correct leaf/m);
  expect(resultsIn("runs/part.jsonl")).toEqual(resultsIn("whole.jsonl"));
  const { nodes, tokenTexts } = JSON.parse(read("whole.jsonl").split("\n")[0]);
  expect(tokenTexts.map(({ length }) => length)).toEqual(nodes.map(({ tokenIds }) => tokenIds.length));

  const before = read("whole.jsonl");
  write("other.csv", rows(0));
  const others = [
    ["--seed 1", /line 1.*its seed is 0, and now it is 1/],
    ["--data other.csv", /its row/],
  ];
  for (const [flags, message] of others) {
    const refused = await start(`${onRows} --out whole.jsonl ${flags}`).ended;
    expect(refused).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });
  }
  expect(read("whole.jsonl")).toBe(before);
});

test("a continued search keeps its precision and quantisation, and an older one had float32 and none", async () => {
  const run = (out, flags = "") => start(`${small} --data few.csv --set numTrees=1 --out ${out} ${flags}`.trim()).ended;
  const inputsIn = (name) =>
    read(name)
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line).inputs);
  const rounded = "--precision bfloat16 --quantize int8";
  write("few.csv", "prompt\na\nb\n");
  await Promise.all([run("whole.jsonl", rounded), run("plain.jsonl", "--precision float32")]);
  write("part.jsonl", `${read("whole.jsonl").split("\n")[0]}\n`);
  write("older.jsonl", `${read("plain.jsonl").split("\n")[0].replace(',"precision":"float32","quantize":null', "")}\n`);
  expect(inputsIn("older.jsonl")[0]).not.toHaveProperty("precision");
  for (const [out, flags, message] of [
    ["part.jsonl", "--precision float32", /its precision is "bfloat16", and now it is "float32"/],
    ["older.jsonl", "--precision bfloat16", /its precision is "float32", and now it is "bfloat16"/],
    ["older.jsonl", "--quantize int8", /its quantize is null, and now it is "int8"/],
  ])
    expect(await run(out, flags)).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });

  await Promise.all([run("part.jsonl"), run("older.jsonl")]);
  expect(resultsIn("part.jsonl")).toEqual(resultsIn("whole.jsonl"));
  expect(resultsIn("older.jsonl")).toEqual(resultsIn("plain.jsonl"));
  expect(resultsIn("plain.jsonl")).not.toEqual(resultsIn("whole.jsonl"));
  expect(inputsIn("part.jsonl")[1]).toMatchObject({ precision: "bfloat16", quantize: "int8" });
});

test("servers generate, judge and score, and each gets only its own key", async () => {
  const servers = {
    GENERATOR: await startVllm(join(cwd, "tiny")),
    JUDGE: await serve(() => ({ choices: [{ message: { content: "VERDICT: correct" }, finish_reason: "stop" }] })),
    REWARD: await serve(() => ({ data: [{ data: [0] }] })),
  };
  const keys = Object.fromEntries(Object.keys(servers).map((name) => [`WHORL_${name}_API_KEY`, `dummy-${name}`]));
  const judges = `--answer 1 --judge ${servers.JUDGE.url} --judge-model any --reward-model ${servers.REWARD.url}`;
  const line = `hello --vllm ${servers.GENERATOR.url} --model tiny --set maxCompletionLength=3 ${judges} --out out.jsonl`;
  const { status, stderr } = await start(line, keys).ended;
  expect(status, stderr).toBe(0);
  const [{ generator, nodes }] = resultsIn("out.jsonl");
  expect(generator).toMatchObject({ kind: "vllm", logprobs: "beforeTemperature" });
  expect(nodes.map(({ score }) => score)).toEqual(nodes.map((node) => (node.finishReason === "stop" ? 1.25 : 0.25)));
  for (const [name, { requests }] of Object.entries(servers))
    expect(new Set(requests.map(({ headers }) => headers.authorization))).toEqual(new Set([`Bearer dummy-${name}`]));
  expect(read("out.jsonl")).not.toContain("dummy");
});

test.each([
  ["--model tiny", /either a prompt or --data/],
  ["hi --model tiny --check numericAnswer", /--answer must be given/],
  ["hi --model tiny --tokenizer tiny", /--vllm or --llama-cpp must be given/],
])("%s is a usage error", async (line, message) => {
  expect(await start(line).ended).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });
});

async function continued(contents, expected) {
  write("out.jsonl", contents);
  const file = await ResultFile.open(join(cwd, "out.jsonl"));
  const results = [];
  try {
    for await (const result of file.earlier((index) => expected[index])) results.push(result);
  } finally {
    await file.close();
  }
  return results;
}

test("only a torn line of its own is ever removed from a file", async () => {
  const results = await treeSearch({ generator: scripted(), prompts: ["a", "ü"], numTrees: 1 });
  const [one, two] = results.map((result) => JSON.stringify(result));
  const bytes = Buffer.from(`${one}\n${two}`);
  for (const end of [one.length, one.length + 1, one.length + 3, bytes.indexOf("ü") + 1, bytes.length - 1]) {
    expect(await continued(bytes.subarray(0, end), results)).toEqual([results[0]]);
    expect(read("out.jsonl")).toBe(`${one}\n`);
  }
  expect(await continued(`${one}\n${two.replace('"version":2', '"version":1').slice(0, 50)}`, results)).toHaveLength(1);
  expect(await continued(`\ufeff${one}\r\n\r\n${two}\r\n`, results)).toEqual(results);
  for (const [contents, code, message] of [
    ["my notes", "INVALID_DATA", /line 1/],
    [`${one.slice(0, 50)}\n${two}\n`, "INVALID_DATA", /line 1/],
    [`${two}\n${one.slice(0, 50)}`, "INVALID_ARGUMENT", /its prompt is "ü"/],
    [`${one}\n${two}\n${two}\n`, "INVALID_ARGUMENT", /line 3.*not that many/],
  ]) {
    await expectError(() => continued(contents, results), code, message);
    expect(read("out.jsonl")).toBe(contents);
  }
});

test("the drawing marks forks and scores, with or without colour, and the model's text stays text", async () => {
  const words = { 1: "It is", 2: " 4", 3: ".", 4: " 5", 5: '\u001b[2J\n✓ "\u202e', 6: " and so on".repeat(20) };
  const script = [
    { tokens: [1, 2, 3], logprobs: [0, Math.log(0.25), 0] },
    { tokens: [4, 5], logprobs: [Math.log(0.5), 0] },
    { tokens: [4, 6], logprobs: [-9, 0], finish: "length" },
  ];
  const generator = scripted(() => script.shift(), { words });
  const check = ({ completion }) => completion.includes("4");
  const [result] = await treeSearch({ generator, prompts: ["2 + 2?"], numTrees: 1, forksPerTree: 1, check });
  const draw = (colour) => drawForest(result, { tokenizer: generator.facts.tokenizer, columns: 56, colour });
  expect(draw(false)).toEqual([
    '"2 + 2?"',
    '         ● "It is"',
    '✓ 1      ├─ [" 4" 25%] "."',
    '✗ 0      ├─ [" 5" 50%] "\\u001b[2J\\n✓ \\"\\u202e"',
    '✗ 0 cut  └─ [" 5" <1%] " and so on and"…"o on and so on"',
    "3 leaves, 3 distinct, 1 correct, mean score 0.3333, 7 tokens",
  ]);
  expect(draw(true)).not.toEqual(draw(false));
  expect(draw(true).map(stripVTControlCharacters)).toEqual(draw(false));
});
