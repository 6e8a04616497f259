import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readQuestions } from "../../../src/tasks/calibration/files/read.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { play, reply } from "./support.js";

function read(name, content, options) {
  const path = join(scratchFolder(), name);
  writeFileSync(path, Array.isArray(content) ? content.map((row) => JSON.stringify(row)).join("\n") : content);
  return readQuestions(path, options);
}

const question = "Which is red?";
const planets = ["Venus", "Mars", "Earth", "Pluto"];
const arcChoices = planets.map((text, index) => ({ text, label: "ABCD"[index] }));
const medical = { question, opa: "Venus", opb: "Mars", opc: "Earth", opd: "Pluto", subject_name: "Surgery" };
const sciQ = { question, correct_answer: "Mars", distractor1: "Venus", distractor2: "Earth", distractor3: "Pluto" };

test.each([
  ["ARC-Easy.jsonl", [{ question: { stem: question, choices: arcChoices }, answerKey: "B" }], "ARC logic easy"],
  [
    "ARC-Challenge.jsonl",
    [{ question, choices: { text: planets, label: [..."1234"] }, answerKey: "2" }],
    "ARC logic hard",
  ],
  ["a.jsonl", [{ question, answer: { value: "Planet Mars", aliases: ["Mars", ""] } }], "TriviaQA factual medium"],
  ["a.json", [{ Data: [{ Question: question, Answer: { Value: "Mars", Aliases: [] } }] }], "TriviaQA factual easy"],
  ["a.jsonl", [sciQ], "SciQ science easy"],
  ["a.jsonl", [1, 0].map((cop) => ({ ...medical, cop })), "MedMCQA medical hard"],
  ["a.jsonl", [2, 4].map((cop) => ({ ...medical, cop })), "MedMCQA medical hard"],
  ["a.csv", `Question,Best Answer,Incorrect Answers\n${question},Mars,Venus; Earth`, "TruthfulQA factual medium"],
  ["a.csv", `Question;Answer;Aliases;Difficulty;Domain\r\n${question};Ares;Mars | x;Hard;sky`, "a.csv sky hard"],
  ["a.csv", `prompt,answer,options,domain\n${question},B,"[""Venus"",""Mars""]",`, "a.csv general medium"],
  ["a.json", JSON.stringify([{ question, answers: ["Ares", "Mars"], note: 1 }]), "a.json general medium"],
])("%s with %j", async (name, content, labels) => {
  const [first] = await read(name, content);
  expect([first.source, first.domain, first.difficulty].join(" ")).toBe(labels);
  expect(first.question.split("\n")[0]).toBe(question);
  expect(planets.filter((planet) => play(first, reply(planet, 50)).info.correct)).toEqual(["Mars"]);
});

test("SciQ's right choice takes every place, the same at each reading", async () => {
  const rows = Array.from({ length: 40 }, (_, index) => ({ ...sciQ, question: `Question ${index}` }));
  const questions = await read("a.jsonl", rows);
  expect(new Set(questions.map(({ answer }) => answer))).toEqual(new Set("ABCD"));
  expect(await read("a.jsonl", rows)).toEqual(questions);
});

test.each([
  [
    { question, answer: "One. Two. Three. Four.\n#### 1,200" },
    { answer: "1,200", difficulty: "medium" },
  ],
  [
    { problem: question, solution: "So.", answer: "\\pi", level: 4 },
    { answer: "\\pi", difficulty: "hard" },
  ],
  [{ input: "not True is", target: "False" }, { question: "not True is\nTrue or False?" }],
  [
    { QUESTION: "Does it?", CONTEXTS: ["It may."], final_decision: "maybe" },
    { question: "It may.\nDoes it?\nYes, no or maybe?" },
  ],
  [
    { problem_text: "How far?", answer_number: " 0.0250", unit: " km" },
    { question: "How far?\nGive only the number, to 3 significant figures, in units of km." },
  ],
  [
    { code: "def f():\n  return ''", input: "", output: "''" },
    { answer: "''", grading: "python" },
  ],
  [
    {
      prompt: 'def twice(n):\n  """twice(1) is 2"""\n',
      canonical_solution: "  return 2 * n",
      entry_point: "twice",
      test: 'assert candidate(1) == 2\nassert candidate(n) == 0\nassert candidate(4) == 8, "hint"',
    },
    { question: expect.stringContaining("What does twice(4) return?"), answer: "8" },
  ],
])("%j is posed", async (row, expected) => expect(await read("a.jsonl", [row])).toMatchObject([expected]));

test("options name the columns, the format and the labels", async () => {
  const options = { fields: { question: "q", answer: "a" }, format: "tsv", domain: "sky", difficulty: "easy" };
  expect(await read("a.txt", "q\ta\tdifficulty\nWhy?\t0\t7", options)).toMatchObject([
    { id: "a.txt:1", question: "Why?", answer: "0", domain: "sky", difficulty: "easy" },
  ]);
  expect(await read("a.jsonl", [{ ...medical, cop: 2 }], { firstChoice: 1 })).toMatchObject([{ answer: "B" }]);
  await expectError(() => read("a.txt", "x"), "INVALID_ARGUMENT", /set format to one of/);
  await expectError(() => read("a.csv", "x", { signal: AbortSignal.abort() }), "ABORTED");
});

test.each([
  ["a.csv", "question,answer\nWhy?,x\nHow?,", /a.csv, line 3: answer must be text/],
  ["a.csv", "question,answer,difficulty\nWhy?,x,hardd", /line 2: difficulty .* Did you mean "hard"/],
  ["a.csv", "question,answer,aliases\nWhy?,x,['y']", /line 2: aliases must be an array/],
  ["a.csv", "question,reply\nWhy?,x", /no column "answer"; its columns are "question", "reply". Name one/],
  ["a.csv", "prompt,query,answer\na,b,c", /any of "prompt", "query" could be the question/],
  ["a.csv", "question,answer\n", /has no rows/],
  ["a.jsonl", [{ question, answer: 1 }, 7], /line 2: A row must be an object/],
  ["a.jsonl", [{ ...medical, cop: 2 }], /counts from 0 or from 1; set firstChoice/],
  ["a.jsonl", [{ ...medical, cop: -1 }], /has no answers/],
  ["a.jsonl", [{ question, answer: { value: "<unk>" } }], /test split/],
  ["a.jsonl", [{ question: { stem: question, choices: arcChoices }, answerKey: "E" }], /answerKey must be one of/],
])("%s with %j is refused", (name, content, message) =>
  expectError(() => read(name, content), "INVALID_DATA", message),
);

test("an answer that is an object is refused, whatever its keys", async () => {
  const rows = [{ question, answer: [{ toString: 0 }], domain: "math" }];
  await expectError(() => read("a.jsonl", rows), "INVALID_DATA", /answer/);
});
