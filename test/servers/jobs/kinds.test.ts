import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { agentModule, chatsJsonl, jsonLines, project } from "../../runs/support.js";
import { loneJob } from "../../support/attempts.js";
import { root, scratchFolder, startProcess } from "../../support/helpers.js";
import { writeTinyModel } from "../../support/tiny-model.js";
import { csvOf, signalled } from "../../tasks/trading/markets.js";

async function command(cwd: string, line: string, options: object) {
  writeFileSync(join(cwd, "options.json"), JSON.stringify(options));
  const args = [
    join(root, "dist/cli/main.js"),
    ...`${line} --config options.json --threads 1 --log none --json`.split(" "),
  ];
  const { status, stdout, stderr } = await startProcess(process.execPath, args, { cwd }).ended;
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** Runs it to its end, and then again from its oldest checkpoint, as if it had crashed there. */
async function resumedResult(spec, catalog) {
  const job = loneJob(spec, { catalog, checkpointSeconds: 0, keepCheckpoints: 2 });
  expect(await job.attempt().outcome).toMatchObject({ type: "succeeded" });
  job.record = { ...job.record, checkpoints: job.record.checkpoints.slice(0, 1) };
  const { result } = await job.attempt().outcome;
  expect(job.eventsOf("update").filter(({ attempt }) => attempt === 2)).toHaveLength(1);
  return { job, result };
}

test("a trading job gives what whorl trade does", async () => {
  const dataRoot = scratchFolder();
  writeFileSync(join(dataRoot, "bars.csv"), csvOf(signalled(1000, 1)));
  const options = { columns: ["signal"], totalSteps: 12_288, fee: 0.002 };
  const { result } = await resumedResult({ kind: "trading", file: "bars.csv", options }, { dataRoot });
  const plain = await command(dataRoot, "trade bars.csv", options);
  expect(result).toMatchObject({ score: plain.validation.return, metrics: { "test/return": plain.test.return } });
  for (const name of ["trader", "chart", "backtest"])
    expect(readFileSync(result.files[name]).equals(readFileSync(join(dataRoot, plain[name]))), name).toBe(true);
});

test.each([{}, { tree: { numTrees: 2, forksPerTree: 1, distinctBranches: true } }])(
  "a GRPO job with %j gives what whorl grpo does",
  async (trees) => {
    const dataRoot = scratchFolder();
    writeTinyModel(join(dataRoot, "tiny"));
    writeFileSync(
      join(dataRoot, "rows.csv"),
      `prompt\n${Array.from({ length: 20 }, (_, row) => `question ${row}\n`).join("")}`,
    );
    const low = join(dataRoot, "low.mjs");
    writeFileSync(
      low,
      `export const low = ({ completionIds }) => completionIds.filter((id) => id < 128).length;
    export const options = { learningRate: 0.01 };`,
    );
    const options = { totalSteps: 3, maxCompletionLength: 4, lora: { rank: 2 }, ...trees };
    const spec = { kind: "grpo", model: "tiny", data: "rows.csv", rewards: "low", options };
    const { job, result } = await resumedResult(spec, { dataRoot, rewards: { low } });
    const plain = await command(dataRoot, "grpo --model tiny --data rows.csv --rewards low.mjs", options);
    const scores = job.eventsOf("evaluation").map(({ steps, metrics }) => [steps, metrics["eval/meanReturn"]]);
    expect(scores).toEqual([
      [0, plain.before],
      [3, plain.after],
      [3, result.score],
    ]);
    const weights = (folder: string) => readFileSync(join(folder, "adapter_model.safetensors"));
    expect(weights(result.files.adapter).equals(weights(join(dataRoot, plain.adapter)))).toBe(true);
  },
);

test.each([
  [
    "--rollout agent.mjs --data orders.jsonl --demonstrations chats.jsonl",
    { rollout: "agent", data: "orders.jsonl", demonstrations: "chats.jsonl" },
    {},
    [0, 2, 3],
  ],
  ["--data chats.jsonl", { data: "chats.jsonl" }, { supervisedOnly: true, maxCompletionLength: 2 }, [0, 3]],
])("a job gives what whorl grpo %s does", async (flags, fields, own, steps) => {
  const orders = jsonLines(9, (id) => ({ id }));
  const { cwd, at } = project({
    "rows.csv": "",
    "agent.mjs": agentModule(),
    "orders.jsonl": orders,
    "chats.jsonl": chatsJsonl,
  });
  const options = { totalSteps: 3, ...own };
  const catalog = { dataRoot: cwd, rollouts: { agent: at("agent.mjs") } };
  const job = loneJob({ kind: "grpo", model: "tiny", ...fields, options }, { catalog });
  const { result } = await job.attempt().outcome;
  const plain = await command(cwd, `grpo --model tiny ${flags}`, options);
  expect([result.score, job.eventsOf("evaluation").map((event) => event.steps)]).toEqual([plain.after, steps]);
  const weights = (folder: string) => readFileSync(join(folder, "adapter_model.safetensors"));
  expect(weights(result.files.adapter).equals(weights(at(plain.adapter)))).toBe(true);
});

test("a calibration job aims past its warm-up, and stores its diagram", async () => {
  const dataRoot = scratchFolder();
  writeTinyModel(join(dataRoot, "tiny"));
  const rows = Array.from({ length: 40 }, (_, row) => `What is ${row}?,${row}\n`);
  writeFileSync(join(dataRoot, "quiz.csv"), `question,answer\n${rows.join("")}`);
  const options = { totalSteps: 2, supervisedSteps: 1, promptsPerStep: 2, maxCompletionLength: 2 };
  const job = loneJob(
    { kind: "grpo", model: "tiny", task: "calibration", data: "quiz.csv", options },
    { catalog: { dataRoot } },
  );
  const targets = new Set();
  const { result } = await job.attempt(({ targetSteps }) => void targets.add(targetSteps)).outcome;
  expect([...targets, ...job.eventsOf("evaluation").map(({ steps }) => steps)]).toEqual([2, 1, 2]);
  expect(result.metrics["eval/calibration/malformedRate"]).toBe(1);
  expect(existsSync(join(result.files.adapter, "../reliability-after.svg"))).toBe(true);
});
