// What a run leaves in its folder, as the dashboard and a resumed command read it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { benchFormat, readSavedRun } from "../../src/cli/commands/bench/saved-run.js";
import { LanguageModel, parseSearchResult, type SearchResult, treeSearch } from "../../src/llm.js";
import { readRecord } from "../../src/runs/record.js";
import { readReplies } from "../../src/runs/replies.js";
import { ResultFile } from "../../src/runs/search-results.js";
import { Folder } from "../../src/servers/dashboard/folder.js";
import { Routes } from "../../src/servers/dashboard/routes.js";
import { jsonlLogger } from "../../src/training/loggers/jsonl-logger.js";
import { backtestFormat, reliabilityFormat } from "../../src/training/report-formats.js";
import { mutateJson, mutateJsonLines } from "../mutations/json.js";
import { mutateText } from "../mutations/text.js";
import { fileSample, jsonBytes, sample, timeless } from "../sample.js";
import { tinyModel } from "../tiny-model.js";

const words = ["start", "train", "eval", "finish", "table", "warning", "NaN", "-Infinity", "steps", "time"];

/** The page's questions about the one file in a folder. Each answer goes out as JSON. */
async function show(path: string, ...questions: string[]): Promise<boolean> {
  const routes = new Routes(await Folder.open(dirname(path)));
  try {
    for (const question of ["listing?", ...questions]) {
      const [route = "", query] = question.split("?");
      const parameters = new URLSearchParams(`id=${path.split("/")[1]}&${query}`);
      const answer = await routes.answer(route, parameters, new AbortController().signal);
      if (!answer || JSON.stringify(answer).includes('"trees":"')) return false;
    }
    return true;
  } finally {
    routes.close();
  }
}

const metrics = await timeless(async () => {
  const logger = jsonlLogger("metrics.jsonl");
  await logger.start?.({ steps: 0, targetSteps: 24, config: { trainer: "ppo", env: "CartPole-v1", hidden: [4] } });
  for (const steps of [8, 16, 24]) {
    const update = { steps, updates: steps / 8, stepsPerSecond: 1e3, timing: {}, entropy: 0.5, info: { a: -1e-7 } };
    logger.logTraining(update as never);
  }
  const returns = { meanReturn: 1, stdReturn: Number.NaN, minReturn: 0, maxReturn: 2 };
  logger.logEvaluation({ steps: 24, episodes: 2, meanLength: 3, ...returns });
  const call = { id: "1", type: "function", function: { name: "add", arguments: "{}" } } as const;
  const transcript = [
    { role: "assistant", content: "", reasoning_content: "Hm.", tool_calls: [call] },
    { role: "tool", content: "2", tool_call_id: "1" },
  ];
  logger.logTable?.({
    name: "samples",
    steps: 24,
    columns: ["text", "reward"],
    rows: [["a", 1]],
    transcripts: [transcript],
  });
  logger.warn?.("Mind this");
  await logger.finish({ outcome: "completed", steps: 24, updates: 3, seconds: 1, stepsPerSecond: 24 });
  return readFileSync("metrics.jsonl");
});

const [result] = (await timeless(async () => {
  using generator = await LanguageModel.load(tinyModel("model"), { device: "cpu", threads: 1 });
  const shape = { numTrees: 1, forksPerTree: 1, maxCompletionLength: 3 };
  return await treeSearch({ generator, prompts: [[{ role: "user", content: "a" }]], check: () => 1, ...shape });
})) as [SearchResult];
const inputs = { row: { answer: 1 } };
const line = `${JSON.stringify({ ...result, inputs, tokenTexts: [["a", "b", "c"]] })}\n`;

async function resumeSearch(path: string): Promise<void> {
  const { prompt, promptIds, generator, settings } = result;
  const file = await ResultFile.open(path);
  try {
    for await (const earlier of file.earlier(() => ({ prompt, promptIds, generator, settings, inputs })))
      assert.deepEqual(earlier.promptIds, promptIds);
  } finally {
    await file.close();
  }
}

const bins = [{ low: 0, high: 1, count: 2, accuracy: 0.5, meanConfidence: 0.7 }];
const backtest = { summary: { return: 0.1 }, time: [1, 2, 3], equity: [1, 1.2, 1.1], buyAndHold: [1, 1, 1] };
const before = { meanReturn: 1, rewards: { correct: 1 } };
const record = {
  format: "whorl-grpo-run",
  version: 1,
  problem: "a",
  rewardWeights: { correct: 1 },
  beforeDigest: "b",
  before,
};

const runRecord = {
  format: "whorl-run",
  version: 2,
  kind: "grpo",
  inputs: { data: { name: "a.csv", paths: ["/a.csv", "../a.csv"], digest: "c" } },
  flags: { evalEvery: 10, reading: { fields: { prompt: "text" } } },
  options: { "lora.rank": 4 },
  moduleOptions: { temperature: 1 },
  scoring: "b",
  before,
  warmedUp: before,
  finished: true,
};

const call = { id: "a", type: "function", function: { name: "f", arguments: "{}" } };
const messages = [
  { role: "user", content: "a" },
  { role: "assistant", content: "", tool_calls: [call] },
];
const replies = {
  format: "whorl-replies",
  version: 1,
  steps: 0,
  samples: [{ index: 0, messages, promptLength: 1, reward: 1 }],
};

const kernels = [{ name: "gae", seconds: 1e-6 }];
const benchmark = { device: "cpu", isa: "avx2", threads: 1, kernels, ppo: [{ name: "a", stepsPerSecond: 1e5 }] };

export const samples = [
  fileSample("bench.json", jsonBytes({ ...benchFormat, ...benchmark }), mutateJson(), readSavedRun),
  sample("the page's query", "from=8&to=16", mutateText(["&id=", "../", "%00"]), (query) =>
    show("run/metrics.jsonl", `run?${query}`),
  ),
  fileSample("run/metrics.jsonl", metrics, mutateJsonLines(words), (path) =>
    show(path, "run?", "run?from=8&to=16", "table?"),
  ),
  fileSample("search/trees.jsonl", line, mutateJsonLines(), (path) => show(path, "trees?")),
  fileSample("resumed/trees.jsonl", line, mutateJsonLines(), resumeSearch),
  sample("a search's result", line, mutateJson(), (input) => {
    const json = JSON.stringify(parseSearchResult(input.toString()));
    assert.equal(JSON.stringify(parseSearchResult(json)), json);
  }),
  fileSample("quiz/reliability.json", jsonBytes({ ...reliabilityFormat, ece: 0.2, bins }), mutateJson(), (path) =>
    show(path, "reliability?"),
  ),
  fileSample("trade/backtest.json", jsonBytes({ ...backtestFormat, ...backtest }), mutateJson(), (path) =>
    show(path, "backtest?"),
  ),
  fileSample("train/run.json", jsonBytes(runRecord), mutateJson(), readRecord),
  fileSample("grpo/replies-before.json", jsonBytes(replies), mutateJson(), readReplies),
  fileSample("grpo/run.json", jsonBytes(record), mutateJson(), readRecord),
];
