import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { checkMessages } from "../../../src/llm/chat/messages.js";
import { readDataset, readRows } from "../../../src/llm/datasets/dataset.js";
import { hasDemonstration, isLearned, promptOf, transcriptOf } from "../../../src/llm/datasets/transcripts.js";
import { expectError, root, scratchFolder } from "../../support/helpers.js";

const prompting = { chat: true, systemPrompt: null, tools: null, toolsColumn: "tools", templateOptions: null };
const parameters = { type: "object", properties: { city: { type: "string" } } };
const described = { name: "weather", description: "Now", parameters };
const tools = [{ type: "function", function: described }];
const call = { id: "c1", type: "function", function: { name: "weather", arguments: '{"city":"Oslo"}' } };
const [system, user, answer] = [
  { role: "system", content: "Be brief" },
  { role: "user", content: "Cold?" },
  { role: "assistant", content: "Yes" },
];
const calling = { role: "assistant", content: null, tool_calls: [call] };
const result = { role: "tool", tool_call_id: "c1", content: '{"celsius":-3}' };
const messages = [system, user, calling, result, answer];

function fileOf(name: string, text: string): string {
  const path = join(scratchFolder(), name);
  writeFileSync(path, text);
  return path;
}

const read = (row: object, options = {}) => readDataset(fileOf("a.jsonl", JSON.stringify(row)), options);

/** One line for each turn, with a star on those that are learned. */
const linesOf = (chat) =>
  checkMessages(chat, "chat").map((turn) => {
    const calls = (turn.tool_calls ?? []).map(({ function: { name, arguments: given } }) => name + given);
    return `${isLearned(turn) ? "*" : ""}${turn.role}: ${turn.content}${calls.join()}`;
  });
const whole = [
  "system: Be brief",
  "user: Cold?",
  '*assistant: weather{"city":"Oslo"}',
  'tool: {"celsius":-3}',
  "*assistant: Yes",
];

const layouts = {
  OpenAI: { messages, tools, parallel_tool_calls: false },
  "OpenAI's older format": {
    messages: [
      system,
      user,
      { role: "assistant", content: null, function_call: call.function },
      { role: "function", name: "weather", content: result.content },
      answer,
    ],
    functions: [described],
  },
  "JSON in text": { messages: JSON.stringify(messages), tools: JSON.stringify(tools) },
  "Parquet's structs": {
    messages: messages.map((turn) => ({ tool_calls: null, tool_call_id: null, weight: null, ...turn })),
    tools: [
      {
        ...tools[0],
        function: { ...described, parameters: { ...parameters, properties: { ...parameters.properties, day: null } } },
      },
    ],
  },
  ShareGPT: {
    system: "Be brief",
    conversations: [
      { from: "human", value: "Cold?" },
      { from: "function_call", value: '{"name": "weather", "arguments": {"city": "Oslo"}}' },
      { from: "observation", value: result.content },
      { from: "gpt", value: "Yes" },
    ],
    tools: JSON.stringify([described]),
  },
  Anthropic: {
    system: [{ type: "text", text: "Be brief" }],
    messages: [
      user,
      { role: "assistant", content: [{ type: "tool_use", id: "c1", name: "weather", input: { city: "Oslo" } }] },
      { role: "user", content: [{ type: "tool_result", tool_use_id: "c1", content: result.content }] },
      { role: "assistant", content: [{ type: "text", text: "Yes" }] },
    ],
    tools: [{ name: "weather", description: "Now", input_schema: parameters }],
  },
  "the AI SDK": {
    messages: [
      system,
      user,
      {
        role: "assistant",
        content: [{ type: "tool-call", toolCallId: "c1", toolName: "weather", input: { city: "Oslo" } }],
      },
      {
        role: "tool",
        content: [{ type: "tool-result", toolCallId: "c1", output: { type: "json", value: { celsius: -3 } } }],
      },
      answer,
    ],
    tools: [{ type: "function", ...described }],
  },
  "a result that is an object": { messages: messages.with(3, { ...result, content: { celsius: -3 } }), tools },
};

describe.each(Object.entries(layouts))("%s", (_, row) => {
  test("is the same transcript, and the same prompt with the tools apart", async () => {
    const [fromFile] = await read(row);
    for (const given of "functions" in row ? [fromFile] : [fromFile, row]) {
      const transcript = transcriptOf(given, "row", prompting);
      expect(linesOf(transcript.prompt)).toEqual(whole);
      expect(transcript).toMatchObject({ firstLearned: 2 });
      expect(JSON.stringify(transcript.tools)).toBe(JSON.stringify(tools));
    }
    const posed = promptOf(fromFile, "row", prompting);
    expect([linesOf(posed.prompt), posed.tools]).toEqual([whole.slice(0, -1), tools]);
  });
});

test("a file's prompt still describes its tools, for use without its row or without toolsColumn", async () => {
  const [row] = await read({ messages: [user, answer], tools });
  const prompt = [{ role: "system", content: `You can call these tools:\n${JSON.stringify(tools)}` }, user];
  expect(row).toEqual({ messages: [user, answer], tools, prompt, completion: "Yes" });
  expect(promptOf(row, "row", { ...prompting, toolsColumn: null })).toEqual({ prompt, asked: prompt });
  expect(promptOf({ ...row }, "row", prompting)).toEqual({ prompt: [user], asked: [user], tools });
});

test.each([
  ["a transcript", { messages: [user, calling] }, {}],
  ["a prompt and a completion", { prompt: [user], completion: [calling] }, {}],
  ["a column named as the prompt", { dialog: [user, calling] }, { fields: { prompt: "dialog" } }],
])("a last turn that only calls a tool is learned from %s", async (_, given, options) => {
  const [row] = await read({ ...given, tools }, options);
  expect(linesOf(transcriptOf(row, "row", prompting).prompt)).toEqual(whole.slice(1, 3));
});

test("a prompt's own turns are context, as are those of weight 0", async () => {
  const learned = (row) => linesOf(transcriptOf(row, "row", prompting).prompt).filter((line) => line.startsWith("*"));
  const earlier = [user, { role: "assistant", content: "No" }, user];
  expect(learned({ prompt: earlier, completion: "Yes" })).toEqual(["*assistant: Yes"]);
  expect(learned((await read({ messages: earlier, completion: "Yes" }))[0])).toEqual(["*assistant: Yes"]);
  expect(learned({ messages: [...earlier, { ...answer, weight: 0 }] })).toEqual(["*assistant: No"]);
  const [named] = await read({ dialog: [...earlier, answer] }, { fields: { messages: "dialog" } });
  expect(learned(named)).toEqual(["*assistant: No", "*assistant: Yes"]);
});

test("reasoning among a turn's parts is kept apart from its text", () => {
  const content = [
    { type: "thinking", thinking: "Winter" },
    { type: "text", text: "Yes" },
  ];
  const { prompt } = transcriptOf({ messages: [user, { role: "assistant", content }] }, "row", prompting);
  expect(prompt[1]).toEqual({ ...answer, reasoning_content: "Winter" });
});

test("tools may be one alone, each as text, or Gemini's, and keep fields of their own", () => {
  const toolsOf = (cell) => promptOf({ prompt: "q", tools: cell }, "row", prompting).tools;
  for (const cell of [tools[0], [JSON.stringify(described)], [{ functionDeclarations: [described] }]])
    expect(toolsOf(cell)).toEqual(tools);
  expect(toolsOf([{ ...described, results: "text" }])[0].function).toEqual({ ...described, results: "text" });
});

test("an answer in JSON is no call, and a column of other things is no tools", () => {
  const json = { role: "assistant", content: '{"name": "Ada", "arguments": 2}' };
  expect(transcriptOf({ messages: [user, json], tools }, "row", prompting).prompt[1]).toEqual(json);
  const toolsOf = (cell) => promptOf({ prompt: "q", tools: cell }, "row", { ...prompting, tools }).tools;
  for (const cell of [["hammer"], "saw", [{ name: "awl", price: 3 }], null, ""]) expect(toolsOf(cell)).toBe(tools);
  expect(toolsOf([])).toBeUndefined();
});

test.each([
  [{ messages: [user] }, /^row has nothing to imitate/],
  [{ messages: [answer, user] }, /^row.messages has nothing to imitate/],
  [{ messages: [user, { ...answer, weight: 0 }] }, /^row.messages has nothing to imitate/],
  [{ messages: [user, { ...answer, weight: 0.5 }] }, /^row.messages\[1\].weight must be 0 or 1/],
  [{ messages: [user, 7] }, /^row.messages\[1\] must be a chat message/],
  [{ messages: [user, answer], tools: "[{'name': 'f', 'parameters': {}}]" }, /^row.tools is not valid JSON/],
  [{ messages: [user, answer], tools: `<p>${JSON.stringify(tools)}</p>` }, /^row.tools is not valid JSON/],
  [{ messages: [user, answer], tools: [...tools, ...tools] }, /^row.tools has two tools named .* toolsColumn to null$/],
  [{ prompt: 7, completion: "a" }, /^row: the prompt must be/],
  [{ prompt: "q", completion: "" }, /^row.completion must be the text to learn/],
])("%j is refused", async (row, message) => {
  await expectError(() => transcriptOf(row, "row", prompting), "INVALID_DATA", message);
});

test("a row without the assistant's words demonstrates nothing", () => {
  const rows = [{ prompt: "q", answer: 1 }, { messages: [user] }, { messages }, { prompt: "q", completion: "a" }];
  expect(rows.map(hasDemonstration)).toEqual([false, false, true, true]);
});

test("readRows needs no prompt, and adds only the fields", async () => {
  const path = fileOf("a.csv", "city;question;celsius\nOslo;Cold?;-3,5\n");
  const rows = await readRows(path, { fields: { place: "city" } });
  expect(rows).toEqual([{ city: "Oslo", question: "Cold?", celsius: "-3.5", place: "Oslo" }]);
  await expectError(() => readRows(path, { fields: { place: "town" } }), "INVALID_DATA", /town/);
  await expectError(() => readRows(fileOf("a.jsonl", '{"a":1}\n7')), "INVALID_DATA", /line 2: a row must be an object/);
});

test("a call in pyarrow's Parquet has its own arguments alone", async () => {
  const rows = await readDataset(join(root, "test/fixtures/transcripts.parquet"));
  const calls = rows.map((row) => transcriptOf(row, "row", prompting).prompt[1].tool_calls[0].function);
  expect(calls).toEqual([
    { name: "weather", arguments: { city: "Oslo", days: 2 } },
    { name: "add", arguments: { a: 1.5, b: 2.5 } },
  ]);
});

test("a spreadsheet's title is not taken for the names of a rollout's columns", async () => {
  const path = join(scratchFolder(), "orders.csv");
  writeFileSync(path, "Orders,\n,\nid,customer\n1,Ana\n");
  await expectError(() => readRows(path), "INVALID_DATA", /names only its first column.* remove any title/);
  expect(await readRows(path, { fields: { who: "customer" } })).toEqual([{ id: "1", customer: "Ana", who: "Ana" }]);
  writeFileSync(path, ",customer\n1,Ana\n");
  expect(await readRows(path)).toEqual([{ "column 1": "1", customer: "Ana" }]);
});
