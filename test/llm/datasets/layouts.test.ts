import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { areMostlyNumbers } from "../../../src/io/tables/spreadsheet.js";
import { readDataset } from "../../../src/llm/datasets/dataset.js";
import { checkRows, placeOfRow } from "../../../src/llm/datasets/rows.js";
import { readQuestions } from "../../../src/tasks/calibration/files/read.js";
import { expectError, scratchFolder } from "../../support/helpers.js";

/** Rows become JSON Lines, and text a CSV file. */
function fileOf(content) {
  const path = join(scratchFolder(), Array.isArray(content) ? "a.jsonl" : "a.csv");
  writeFileSync(path, Array.isArray(content) ? content.map((row) => JSON.stringify(row)).join("\n") : content);
  return path;
}
const read = (content, options) => readDataset(fileOf(content), options);

const turn = (role) => (content) => ({ role, content });
const [system, user, assistant, tool] = ["system", "user", "assistant", "tool"].map(turn);
const said = (from, value) => ({ from, value });
const part = (text) => ({ type: "text", text });
const call = { role: "assistant", tool_calls: [{ id: "1" }] };

// biome-ignore format: a case to a line
test.each([
  ["OpenAI", { messages: [system("S"), user("Q"), assistant("A")] }, [system("S"), user("Q")], "A"],
  ["several rounds", { messages: [user("P"), assistant("B"), user("Q"), assistant("A")] }, [user("P"), assistant("B"), user("Q")], "A"],
  ["an answer in two turns", { prompt: [user("Q"), assistant("So:"), assistant("A")] }, [user("Q")], "So:\n\nA"],
  ["tools", { messages: [user("Q"), call, tool("T"), assistant("A")] }, [user("Q"), { ...call, content: "" }, tool("T")], "A"],
  ["a list of tools", { messages: [system("S"), user("Q")], tools: [{ name: "f" }] }, [system('S\n\nYou can call these tools:\n[{"name":"f"}]'), user("Q")], undefined],
  ["a call at the end", { messages: [user("Q"), { ...call, content: null }] }, [user("Q")], undefined],
  ["other names of roles", { messages: [turn("developer")("S"), turn("User")("Q"), turn("ASSISTANT")("A")] }, [system("S"), user("Q")], "A"],
  ["ShareGPT", { system: "S", conversations: [said("human", "Q"), said("gpt", "A")] }, [system("S"), user("Q")], "A"],
  ["Gemini", { systemInstruction: { parts: [{ text: "S" }] }, contents: [{ role: "user", parts: [{ text: "Q" }] }, { role: "model", parts: [{ text: "A" }] }] }, [system("S"), user("Q")], "A"],
  ["parts of text", { messages: [user([part("One"), part("Two, "), part("three")]), assistant([part("A")])] }, [user("One\nTwo, three")], "A"],
  ["messages in a cell of JSON", { messages: JSON.stringify([user("Q"), assistant("A")]) }, [user("Q")], "A"],
  ["messages in an input", { input: { messages: [user("Q")] } }, [user("Q")], undefined],
  ["a completion as messages", { prompt: [user("Q")], completion: [assistant("A")] }, [user("Q")], "A"],
  ["a completion that repeats the prompt", { prompt: "Q", completion: [user("Q"), assistant("A")] }, "Q", "A"],
  ["a completion by way of a tool", { prompt: "Q", completion: [assistant("B"), tool("T"), assistant("A")] }, [user("Q"), assistant("B"), tool("T")], "A"],
  ["capitals", { Prompt: "Q", Completion: "A" }, "Q", "A"],
  ["Alpaca", { instruction: "I", input: "Q", output: "A", text: "I Q ### Response: A" }, "I\n\nQ", "A"],
  ["Alpaca with no input", { Instruction: "I", Input: "", Output: "A" }, "I", "A"],
  ["Alpaca with a history", { instruction: "I", history: [["P", "B"]], system: "S", output: 5 }, [system("S"), user("P"), assistant("B"), user("I")], "5"],
  ["Dolly", { instruction: "I", context: "C", response: "A" }, "I\n\nC", "A"],
  ["OpenOrca", { system_prompt: "S", question: "Q", response: "A" }, [system("S"), user("Q")], "A"],
  ["SVAMP", { Body: "B.", Question: "Q?" }, "B.\n\nQ?", undefined],
  ["passages", { question: "Q?", contexts: [{ title: "T", text: "C" }, "D"] }, "T\nC\nD\n\nQ?", undefined],
  ["a passage that is quoted", { question: "The sky was very blue that day. Q?", passage: "The sky was very blue that day." }, "The sky was very blue that day. Q?", undefined],
  ["code and its input", { code: "def f(x)", input: "3", output: "4" }, "def f(x)\n\n3", "4"],
  ["a transcript", { text: "<s>[INST] Q [/INST] A</s>" }, "<s>[INST] Q [/INST]", " A"],
  ["columns for the rewards", { prompt: "Q", context: "C", output: [{ type: "PER" }], history: [{ price: 1 }] }, "Q", undefined],
  ["options that no answer means", { prompt: "Q", options: [3, 5, 7], answer: 15 }, "Q", undefined],
  ["options with no answer", { prompt: "Q", options: ["--fast", "--safe"], history: [[1, 2]] }, "Q", undefined],
  ["coefficients", { prompt: "Q", A: 1, B: 2, C: 3, answer: 6 }, "Q", undefined],
  ["choices beside a prompt", { prompt: "Q", options: ["x", "y"], answer: "y" }, "Q\n(A) x\n(B) y", undefined],
  ["choices in one text", { problem: "Q", options: "a ) 1 , b ) 2" }, "Q\na ) 1 , b ) 2", undefined],
])("the prompt and completion of %s", async (_, row, prompt, completion) => {
  const [found] = await read([row]);
  expect([found.prompt, found.completion]).toEqual([prompt, completion]);
});

test("a prompt keeps its other parts when it is named, but for those that are named too", async () => {
  const row = { instruction: "I", input: "Q", choices: ["x", "y"], target: 0 };
  const [whole] = await read([row], { fields: { prompt: "instruction", answer: "target" } });
  expect([whole.prompt, whole.answer]).toEqual(["I\n\nQ\n(A) x\n(B) y", "A"]);
  expect(await read([row], { fields: { mine: "choices" } })).toMatchObject([{ prompt: "I\n\nQ" }]);
});

test("a prompt under an unusual name gains no other column, and still loses its answer", async () => {
  const row = { chat: [user("Q"), assistant("A")], system: "S", choices: ["x", "y"], answer: 1 };
  expect(await read([row], { fields: { prompt: "Chat" } })).toEqual([{ ...row, prompt: [user("Q")], completion: "A" }]);
});

test("an answer that is copied under another name still becomes a letter", async () => {
  const rows = await read([{ question: "Q", choices: ["x", "y"], answer: 0 }], { fields: { index: "answer" } });
  expect(rows).toMatchObject([{ answer: "A", index: 0 }]);
});

test("rows in code may not end with the answer", () =>
  expectError(() => checkRows([{ prompt: [user("Q"), assistant("A")] }], "dataset"), "INVALID_DATA", /completion/));

test("dotted names reach nested fields, and verl's answer is found", async () => {
  const row = { prompt: [user("Q")], reward_model: { ground_truth: "7" }, extra: { tags: ["t"] }, "a.b": 1 };
  const fields = { tag: "extra.tags.0", flat: "a.b", truth: "reward_model.ground_truth" };
  expect(await read([row], { fields })).toMatchObject([{ tag: "t", flat: 1, truth: "7" }]);
  expect(await read([row])).toMatchObject([{ answer: "7" }]);
  expect(await read('prompt,meta\nQ,"{""y"": 7}"', { fields: { answer: "meta.y" } })).toMatchObject([{ answer: 7 }]);
  expect(await readQuestions(fileOf([row]))).toMatchObject([{ question: "Q", answer: "7" }]);
  const misspelt = () => read([row], { fields: { answer: "reward_model.truth" } });
  await expectError(misspelt, "INVALID_DATA", /its columns are .*"reward_model.ground_truth"/);
});

test("a row knows its line", async () => {
  const rows = await read('prompt\n"a\nb"\n\nc');
  expect(rows.map((row) => placeOfRow(row).replace(/.*a.csv/, ""))).toEqual([", line 2", ", line 5"]);
});

// biome-ignore format: a case to a line
test.each([
  [[{ messages: [user([part("Q"), { type: "image_url" }])] }], /line 1: messages\[0\].content must be text alone; got "image_url"/],
  [[{ messages: [user(null), assistant("A")] }], /line 1: has no text in the user's turn/],
  [[{ messages: [assistant("A")] }], /line 1: has the assistant's turns alone/],
  [[{ conversations: [said("human", "Q"), said("teacher", "A")] }], /line 1: ends with a turn of "teacher"/],
  [`messages\n"[{'role': 'user', 'content': 'Q'}]"`, /line 2: messages holds messages as Python prints them/],
  [[{ body: "B", question: "" }], /line 1: the prompt must be .* not empty/],
  ["prompt,answer\n#NAME?,5", /line 2: the prompt is "#NAME\?", a spreadsheet's error/],
])("%j is refused", (content, message) => expectError(() => read(content), "INVALID_DATA", message));

describe.each([
  ["a dataset", readDataset, "prompt"],
  ["questions", readQuestions, "question"],
])("%s", (_, reader, asked) => {
  const answers = async (content, options) => (await reader(fileOf(content), options)).map(({ answer }) => answer);
  const digits = ["1", "2", "3", "4"];
  const posed = (choices, ...given) => given.map((answer) => ({ question: "Q", choices, answer }));

  test.each([
    [posed(digits, 2, 0), "C A"],
    [posed(digits, 2, 4), "B D"],
    [posed(digits, "2"), "B"],
    [posed([..."wxyz"], "2", "0"), "C A"],
    [posed(["2", "x", "7"], 2, "x"), "A B"],
    [posed([10, 2, 30], 2, 30), "B C"],
    [posed([..."wxyz"], "b", "(C)", "z"), "B C D"],
    [posed({ text: ["x", "y"], label: ["1", "2"] }, "1"), "A"],
    [posed({ A: "x", B: "y" }, "y"), "B"],
    ["question,A,B,C,D,answer\nQ,w,x,y,z,3\nR,w,x,y,,0", "D A"],
    ["question,a,b,c,answer\nQ,x,y,z,b", "B"],
    ["question,a,b,c,answer\nQ,1,2,3,2", "2"],
    ["question,Option 1,Option 2,answer\nQ,x,y,2", "B"],
  ])("the choices %j", async (content, expected) => expect((await answers(content)).join(" ")).toBe(expected));

  test("choices and a body are a part of what is asked", async () => {
    const [row] = await reader(fileOf([{ body: "B.", question: "Q?", choices: ["x", "y"], answer: 0 }]));
    expect(row[asked]).toBe("B.\n\nQ?\n(A) x\n(B) y");
  });

  test.each([
    ["question;answer\nQ;1,125\nR;3,5\nS;1.200\nT;-1.234,5 €\nU;a, b", ["1.125", "3.5", "1200", "-1234.5 €", "a, b"]],
    ["question;answer;weight\nQ;1,125;0,5", ["1.125"]],
    ["question;answer\nQ;1,125\nR;3.5", ["1,125", "3.5"]],
    ['question,answer\nQ,"1,125"\nR,7', ["1,125", "7"]],
    ['question,answer\nQ,"3,5"\nR,x^2', ["3,5", "x^2"]],
    ["question,answer\nQ,#DIV/0!\nR,n/a\nS,Paris", ["#DIV/0!", "n/a", "Paris"]],
  ])("the answers of %j", async (content, expected) => expect(await answers(content)).toEqual(expected));

  // biome-ignore format: a case to a line
  test.each([
    [posed(digits, 2), /line 1: the answer 2 could be C, if answers count from 0, or B/, { firstChoice: 0 }, ["C"]],
    ["question,choices,answer\nQ,2|3|4,2", /line 2: .* firstChoice \(--first-choice\) to 0 or 1 or "text"/, { firstChoice: "text" }, ["A"]],
    ["question;answer\nQ;7\nR;1,125", /line 3: the answer "1,125" .*decimalMark/, { decimalMark: "," }, ["7", "1.125"]],
    ["question;answer\nQ;3,5\nR;2.5", /line 2: .*decimalMark/, { decimalMark: "." }, ["3,5", "2.5"]],
    ["question\tanswer\nQ\t3,5\nR\t1,125", /line 2: .*decimalMark/, { decimalMark: "," }, ["3.5", "1.125"]],
  ])("%j stops, and an option settles it", async (content, message, options, expected) => {
    await expectError(() => answers(content), "INVALID_DATA", message);
    expect(await answers(content, options)).toEqual(expected);
  });

  test.each([
    [posed([..."wxyz"], 0, 4), /line 2: the answer 4 is none of the choices, if answers count from 0/],
    ["question,answer\nQ,5\nR,#DIV/0!", /line 3: .*"#DIV\/0!"/],
    ["question,answer\nQ,5\nR,(7)", /line 3: the answer "\(7\)" may be a negative number/],
    ["question;answer\nQ;5\nR;#WERT!", /line 3: .*"#WERT!"/],
  ])("%j is refused", (content, message) => expectError(() => answers(content), "INVALID_DATA", message));
});

test("a question's answer may not be missing among numbers", async () => {
  const reading = () => readQuestions(fileOf("question,answer\nQ,5\nR,n/a"));
  await expectError(reading, "INVALID_DATA", /line 3: answer must be a number/);
});

test("an answer with a key named toString is kept", async () => {
  const answer = { toString: 1 };
  expect(
    await read([
      { prompt: "Q", options: ["a", "b"], answer },
      { prompt: "Q", options: ["a", "b"], answer },
    ]),
  ).toHaveLength(2);
  expect((await read([{ prompt: "Q", answer }]))[0].answer).toEqual(answer);
});

test("an answer with a key named toString is no number", () => {
  expect(areMostlyNumbers([{ toString: 1 }, "a", "1"])).toBe(false);
});
