// Datasets in every format, and question files in every layout.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { readDataset, readRows } from "../../src/llm/datasets/dataset.js";
import { rowProblem } from "../../src/llm/datasets/rows.js";
import { promptOf, transcriptOf } from "../../src/llm/datasets/transcripts.js";
import { CalibrationEnv, readQuestions } from "../../src/llm.js";
import { checkQuestion } from "../../src/tasks/calibration/question.js";
import { mutateBytes } from "../mutations/bytes.js";
import { mutateJson, mutateJsonLines } from "../mutations/json.js";
import { mutateText } from "../mutations/text.js";
import { fileSample, jsonBytes } from "../sample.js";

const words = ["prompt", "question", "messages", "id", "choices", "aliases", "python", "math", "sep=;\n", "|", "####"];
const linesOf = (...rows: object[]) => rows.map((row) => `${JSON.stringify(row)}\n`).join("");

async function readPrompts(path: string): Promise<void> {
  const rows = await readDataset(path);
  assert(rows.length > 0, "There are no rows");
  assert.equal(rows.map(rowProblem).find(Boolean), undefined);
  // Rows go to logs, workers and servers.
  if (!path.endsWith(".parquet")) JSON.stringify(rows);
}

async function readTranscripts(path: string): Promise<void> {
  const prompting = { chat: true, systemPrompt: "Help", tools: null, toolsColumn: "tools", templateOptions: null };
  for (const row of await readRows(path)) {
    const transcript = transcriptOf(row, "row", prompting);
    if (transcript) assert.equal(transcript.prompt[transcript.firstLearned]?.role, "assistant");
  }
  for (const row of await readDataset(path)) promptOf(row, "row", prompting);
}

async function ask(path: string): Promise<void> {
  const questions = await readQuestions(path);
  for (const question of questions) assert.deepEqual(checkQuestion(question, ""), question);
  const env = new CalibrationEnv({ questions: questions.slice(0, 2), split: "all" });
  env.reset();
  assert(Number.isFinite(env.step("<confidence>70</confidence><answer>4</answer>").reward));
}

const rows = [
  { prompt: "2 + 2?", answer: 4, tags: ["a"] },
  { prompt: [{ role: "user", content: "Où?" }], answer: 1e21 },
  { prompt: [1, 2], answer: null },
];
const said = (from: string, value: unknown) => ({ from, value });
const exchanges = [
  { system: "Be brief", conversations: [said("human", [{ type: "text", text: "2 + 2?" }]), said("gpt", "4")] },
  { conversations: [said("human", "Où?")], completion: [{ role: "assistant", content: "Là" }] },
];
const turn = (role: string, content: unknown, more = {}) => ({ role, content, ...more });
const called = { name: "f", arguments: '{"a": 1}' };
const transcripts = [
  {
    messages: [turn("user", "?"), turn("assistant", null, { tool_calls: [{ function: called }], weight: 1 })],
    tools: [{ type: "function", function: { name: "f", parameters: { properties: { a: null } } } }],
  },
  {
    system: "Be brief",
    messages: [
      turn("user", "?"),
      turn("assistant", [
        { type: "thinking", thinking: "Hm" },
        { type: "tool_use", id: "1", name: "f", input: {} },
      ]),
      turn("user", [{ type: "tool_result", tool_use_id: "1", content: "2" }]),
      turn("assistant", null, { function_call: called }),
      turn("tool", [{ type: "tool-result", toolCallId: "2", output: { type: "json", value: [3] } }]),
      said("function_call", JSON.stringify(called)),
    ],
    tools: '[{"name": "f", "input_schema": {}}]',
  },
];
const quiz = [
  { context: ["Sums"], question: "2 + 2?", choices: ["4", "5"], answer: 0, history: [["1 + 1?", "2"]] },
  { question: "Which?", choices: { text: ["x", "y"], label: ["A", "B"] }, answer: "B" },
];
const csv = 'question,answer,aliases,choices\n"2 + 2, or ""two""?",4,four|IV,\n"Two\nlines",B,,"[""x"",""y""]"\n';
const parquet = readFileSync(new URL("../../test/fixtures/rows.parquet", import.meta.url));

const layouts = {
  own: { question: "2 + 2?", answer: "\\frac{8}{2}", aliases: ["four"], domain: "math", difficulty: "easy", id: 1 },
  gsm8k: { question: "2 + 2?", answer: "Add them.\n#### 4" },
  math: { problem: "2 + 2?", solution: "\\boxed{4}", answer: "4", level: "Level 2" },
  bigBench: { input: "Is it so?", target: "Yes" },
  truthful: { Type: "Adversarial", Question: "Why?", "Best Answer": "So", "Incorrect Answers": "No; never" },
  sciBench: { problem_text: "How far?", answer_number: "4200", unit: "m" },
  pubMed: { QUESTION: "Does it?", CONTEXTS: ["It does."], final_decision: "yes" },
  crux: { code: "def f(x):\n  return x", input: "1", output: "[1, {'a': (2.5, b'c')}]" },
  humanEval: {
    prompt: "def f(x):\n",
    canonical_solution: "  return x",
    test: "assert candidate(1) == 1",
    entry_point: "f",
  },
  arc: {
    question: { stem: "Which?", choices: ["A", "B"].map((label) => ({ label, text: label + label })) },
    answerKey: "B",
  },
  trivia: { question: "Where?", answer: { value: "Paris", aliases: ["Lutetia", ""] } },
  sciQ: { question: "What?", correct_answer: "a", distractor1: "b", distractor2: "c", distractor3: "d" },
  medMcqa: { question: "What?", opa: "a", opb: "b", opc: "c", opd: "d", cop: 0, subject_name: "Anatomy" },
};

export const samples = [
  fileSample("rows.jsonl", linesOf(...rows), mutateJsonLines(words), readPrompts),
  fileSample("layouts.jsonl", linesOf(...exchanges), mutateJsonLines([...words, "gpt", "assistant"]), readPrompts),
  fileSample(
    "transcripts.jsonl",
    linesOf(...transcripts),
    mutateJsonLines([...words, "tool", "assistant", "tool-call", "weight"]),
    readTranscripts,
  ),
  fileSample("choices.jsonl", linesOf(...quiz), mutateJsonLines([...words, "body", "system", "history"]), readPrompts),
  fileSample(
    "commas.csv",
    "question;answer;weight\na;3,5;1\nb;1,125;0,5\n",
    mutateText([...words, "#REF!"]),
    readPrompts,
  ),
  fileSample("rows.json", jsonBytes(rows), mutateJson(words), readPrompts),
  fileSample("wrapped.json", jsonBytes({ version: 1, data: rows }), mutateJson(words), readPrompts),
  fileSample("by-id.json", JSON.stringify({ ...rows }, null, 1), mutateText(words), readPrompts),
  fileSample("rows.csv", csv, mutateText(words), readPrompts),
  fileSample("rows.tsv", 'prompt\tanswer\nSay "a"\tb\nc\td\n', mutateText(words), readPrompts),
  fileSample("rows.jsonl.gz", gzipSync(linesOf(...rows)), mutateBytes, readPrompts),
  fileSample("rows.parquet", parquet, mutateBytes, readPrompts),
  fileSample("questions.csv", csv, mutateText(words), ask),
  ...Object.entries(layouts).map(([name, row]) =>
    fileSample(`${name}.jsonl`, linesOf(row, row), mutateJsonLines(words), ask),
  ),
];
