// Chats and tools in llama-server, by the template in our GGUF.
import { join } from "node:path";
import { expect, test } from "vitest";
import { defaultModel } from "../../src/llm/model.js";
import { editJson, readJson } from "../llm/files/fixtures.js";
import { scratchFolder } from "../support/helpers.js";
import { giveAdapter, openModel, recitingFolder, tinyFolder } from "../support/language.js";
import { startLlamaServer } from "../support/llama-server.js";
import { tinyTokens } from "../support/tiny-model.js";

const parameters = {
  type: "object",
  properties: { city: { type: "string" }, days: { type: "integer" } },
  required: ["city"],
};
const tools = [
  { type: "function", function: { name: "weather", description: "It's <the> forecast, in °C.", parameters } },
] as const;
const call = {
  id: "call_1",
  type: "function",
  function: { name: "weather", arguments: '{"city":"Zürich","days":2}' },
} as const;
const question = { role: "user", content: "Is it cold in Zürich?" } as const;
const conversation = [
  question,
  { role: "assistant", content: null, tool_calls: [call, { ...call, id: "call_2" }] },
  { role: "tool", tool_call_id: "call_1", content: "3" },
  { role: "tool", tool_call_id: "call_2", content: '{"rain": true}' },
] as const;

async function serve(model, options = {}) {
  const file = join(scratchFolder(), "model.gguf");
  await model.saveGguf(file, options);
  return startLlamaServer(file, "--jinja", "--no-warmup");
}

test("SmolLM2 with an adapter gives whorl's prompts, token ids and greedy text", async () => {
  const model = await openModel(defaultModel, { precision: "float32" });
  const { engine, shape, parameters } = giveAdapter(model);
  engine.setAdapter(
    shape,
    parameters.map((value) => value / 5),
  );
  const { post } = await serve(model);
  for (const request of [
    { messages: [question] },
    { messages: [question], tools },
    { messages: conversation, tools },
  ]) {
    const { prompt } = await post("/apply-template", request);
    const { tokens } = await post("/tokenize", { content: prompt, add_special: true });
    expect(prompt).toBe(model.render(request.messages, { tools: request.tools }));
    expect(tokens).toEqual([...model.encode(request.messages, { tools: request.tools })]);
  }
  const [[ours]] = await model.generate({ prompts: [[question]], temperature: 0, maxTokens: 16 });
  const theirs = await post("/v1/chat/completions", {
    messages: [question],
    temperature: 0,
    max_tokens: 16,
    logprobs: true,
  });
  expect(theirs.choices[0].message.content).toBe(ours.text);
  expect(theirs.choices[0].logprobs.content.map(({ id }) => id)).toEqual([...ours.tokenIds]);
});

test("a call in whorl's default format comes back as tool_calls", async () => {
  const pieces = ["<tool", "_call>\n", '{"name": "weather", ', '"arguments": {"city": "Bern"}}', "\n</tool_call>"];
  const folder = await recitingFolder([1, 2, 3, 4, 5, tinyTokens.eos]);
  const { model: bpe } = readJson(folder, "tokenizer.json");
  const spelt = (text: string) => text.replaceAll(" ", "Ġ").replaceAll("\n", "Ċ");
  const vocab = Object.entries<number>(bpe.vocab).map(([text, id]) => [spelt(pieces[id - 1] ?? text), id]);
  editJson(folder, "tokenizer.json", { model: { ...bpe, vocab: Object.fromEntries(vocab) } });
  const { post } = await serve(await openModel(folder));
  const [choice] = (await post("/v1/chat/completions", { messages: [question], tools, temperature: 0 })).choices;
  expect(choice).toMatchObject({
    finish_reason: "tool_calls",
    message: { tool_calls: [{ function: { name: "weather" } }] },
  });
  expect(JSON.parse(choice.message.tool_calls[0].function.arguments)).toEqual({ city: "Bern" });
});

test("the system prompt and the template's options of training are in the file", async () => {
  const folder = tinyFolder();
  const own = readJson(folder, "tokenizer_config.json").chat_template;
  editJson(folder, "tokenizer_config.json", {
    chat_template: `${own}{{ style | tojson }}{{ "<think>" if enable_thinking }}`,
  });
  const model = await openModel(folder);
  const systemPrompt = 'Say "{{ hi }}" \\ {% raw -%} \n\t é 🙂';
  const templateOptions = { enable_thinking: false, style: { tone: ["dry", -1.5, null], more: { on: true } } };
  const { post } = await serve(model, { systemPrompt, templateOptions });
  const rendered = async (messages: object[], more = {}) =>
    `<|bos|>${(await post("/apply-template", { messages, ...more })).prompt}`;
  const system = (content: string) => ({ role: "system", content });
  expect(await rendered([question])).toBe(model.render([system(systemPrompt), question], { templateOptions }));
  expect(await rendered([question], { tools })).toBe(
    model.render([system(systemPrompt), question], { templateOptions, tools }),
  );
  expect(await rendered([system("Mine"), question])).toBe(
    model.render([system("Mine"), question], { templateOptions }),
  );
});
