import fc from "fast-check";
import { expect, test } from "vitest";
import { parseReply, type ReplyContext, ReplyParser, toolCallPrefill } from "../../../src/llm/chat/reply.js";
import type { TextFacts } from "../../../src/llm/generator.js";
import { encodePrompt } from "../../../src/llm/prompts.js";
import { stopRule } from "../../../src/llm/stopping.js";
import type { Reply } from "../../../src/llm/types.js";
import { callingTemplate, tinyChatTemplate, tinyTokens } from "../../support/tiny-model.js";
import { clock, tinyFacts, user, weather } from "./fixtures.js";

const tools = [weather, clock];
const paris = { name: "get_weather", arguments: '{"city":"Paris"}' };
const noArguments = { name: "get_time", arguments: "{}" };
const parisJson = '{"name": "get_weather", "arguments": {"city":"Paris"}}';
const tagged = (json: string) => `<tool_call>\n${json}\n</tool_call>`;
const special = (...tokens: string[]) => Object.fromEntries(tokens.map((token) => [token, true]));

const models = {
  default: {},
  "default with special markers": { addedTokens: special("<think>", "</think>", "<tool_call>", "</tool_call>") },
  llama: { chatTemplate: callingTemplate('{"name": "', '", "parameters": ', "}") },
  mistral: {
    chatTemplate: callingTemplate('[TOOL_CALLS][{"name": "', '", "arguments": ', "}]"),
    addedTokens: special("[TOOL_CALLS]"),
  },
  "later mistral": {
    chatTemplate: callingTemplate("[TOOL_CALLS]", "[ARGS]", ""),
    addedTokens: special("[TOOL_CALLS]", "[ARGS]"),
  },
  deepseek: { chatTemplate: `{# <｜tool▁calls▁begin｜> #}${tinyChatTemplate}` },
};

function contextOf(facts: TextFacts, more: Partial<ReplyContext> = {}): ReplyContext {
  return { facts, prompt: encodePrompt([user("Hi")], "prompt", facts), tools, seed: 1, ...more };
}

function streamed(ids: Iterable<number>, context: ReplyContext): Reply[] {
  const parser = new ReplyParser(context);
  return [...Array.from(ids, (id) => parser.push(id)), parser.end()];
}

const joined = (pieces: Reply[]): Reply => ({
  text: pieces.map(({ text }) => text).join(""),
  content: pieces.map(({ content }) => content).join(""),
  reasoning: pieces.map(({ reasoning }) => reasoning).join(""),
  toolCalls: pieces.flatMap(({ toolCalls }) => toolCalls),
});

/** Parses it whole and token by token, which must agree. */
function parse(text: string, context: ReplyContext) {
  const ids = context.facts.tokenizer.encodeContinuation(text);
  const reply = parseReply(ids, context);
  expect(joined(streamed(ids, context))).toEqual(reply);
  return [reply.reasoning, reply.content, reply.toolCalls.map((call) => call.function)];
}

const deepSeekCall =
  '<｜tool▁call▁begin｜>function<｜tool▁sep｜>get_weather\n```json\n{"city":"Paris"}\n```<｜tool▁call▁end｜>';

test.each([
  ["default", " Plain <b>text</b>\n<|eos|>", ["", " Plain <b>text</b>\n", []]],
  ["default", "\n<think>\nHm.\n\nYes.\n</think>\n\nIt is. ", ["Hm.\n\nYes.", "It is. ", []]],
  ["default", "<think>Cut off </thi", ["Cut off </thi", "", []]],
  ["default", "Use <think> tags</think>", ["", "Use <think> tags</think>", []]],
  ["default", `<think>${tagged(parisJson)}</think>No`, [tagged(parisJson), "No", []]],
  [
    "default",
    `Look:\n${tagged(parisJson)}\n${tagged('{"name":"get_time"}')}\nDone`,
    ["", "Look:\nDone", [paris, noArguments]],
  ],
  ["default", `<tool_call>[${parisJson}, ${parisJson}]</tool_call>`, ["", "", [paris, paris]]],
  ["default", tagged(JSON.stringify({ arguments: paris.arguments, name: paris.name })), ["", "", [paris]]],
  [
    "default",
    tagged('{"name": "f", "arguments": {"a": "</tool_call>", "b": 1.0}}'),
    ["", "", [{ name: "f", arguments: '{"a": "</tool_call>", "b": 1.0}' }]],
  ],
  ["default", `${tagged("{oops}")}${tagged(parisJson)}`, ["", tagged("{oops}"), [paris]]],
  ["default with special markers", `<think>Hm</think>So<think>${tagged(parisJson)}`, ["Hm", "So", [paris]]],
  [
    "llama",
    '{"name": "get_weather", "parameters": {"city":"Paris"}}; {"name": "get_time", "parameters": {}}',
    ["", "", [paris, noArguments]],
  ],
  ["llama", '{"name": "Ada"}', ["", '{"name": "Ada"}', []]],
  ["llama", `Write ${parisJson}`, ["", `Write ${parisJson}`, []]],
  [
    "mistral",
    `Wait[TOOL_CALLS] [${parisJson}, {"name": "get_time", "arguments": {}, "id": "x"}]`,
    ["", "Wait", [paris, noArguments]],
  ],
  ["mistral", 'So [TOOL_CALLS][{"name"', ["", 'So [{"name"', []]],
  [
    "later mistral",
    '[TOOL_CALLS]get_weather[ARGS]{"city":"Paris"}[TOOL_CALLS]get_time[ARGS]{}',
    ["", "", [paris, noArguments]],
  ],
  ["deepseek", `<｜tool▁calls▁begin｜>${deepSeekCall}\n${deepSeekCall}<｜tool▁calls▁end｜>`, ["", "", [paris, paris]]],
  ["deepseek", tagged(parisJson), ["", "", [paris]]],
])("in the %s format, %j is taken apart", async (model, text, expected) => {
  expect(parse(text, contextOf(await tinyFacts(models[model])))).toEqual(expected);
});

test("a call that is cut off, malformed, turned down or not asked for stays content", async () => {
  const context = contextOf(await tinyFacts());
  const whole = `So ${tagged(parisJson)}`;
  const cutOff = Array.from(whole, (_, length) => whole.slice(0, length));
  const malformed = ['{"name": "f", "city": "Paris"}', '{"name": "f", "arguments": [1]}', '{"name": 1}', "[]", "1"];
  for (const text of [...cutOff, ...malformed.map(tagged)]) expect(parse(text, context)).toEqual(["", text, []]);
  for (const more of [{ tools: undefined }, { accepts: () => false }])
    expect(parse(whole, { ...context, ...more })).toEqual(["", whole, []]);
  expect(parse(whole, { ...context, stopStrings: ["</tool_call>"] })).toEqual(["", "So", [paris]]);
});

test.each([
  ["<|assistant|><think>\n", true],
  ["<|assistant|><think>\nSo far", true],
  ["Question\nAssistant: <think>", true],
  ["<|assistant|><think>\n\n</think>\n\n", false],
  ["<|user|><think><|eos|><|assistant|>", false],
  ["Reason in <think> tags.\nAssistant:", false],
])("whether a reply to %j begins within reasoning is %s", async (text, isOpen) => {
  for (const facts of [
    await tinyFacts(),
    await tinyFacts({ addedTokens: { "<think>": false, "</think>": false, "\n": false } }),
  ]) {
    const context = contextOf(facts, { prompt: facts.tokenizer.encode(text) });
    expect(parse("A</think>B", context)).toEqual(isOpen ? ["A", "B", []] : ["", "A</think>B", []]);
    const prefill = toolCallPrefill(facts, context.prompt, "get_time");
    expect(parse(" {}}</tool_call>", { ...context, prefill, stopStrings: ["\n"] })).toEqual(["", "", [noArguments]]);
  }
});

test("calls' ids follow from the seed and the prompt, and suit Mistral's templates", async () => {
  const context = contextOf(await tinyFacts());
  const reply = context.facts.tokenizer.encodeContinuation(tagged(parisJson).repeat(2));
  const idsOf = (more: object) => parseReply(reply, { ...context, ...more }).toolCalls.map(({ id }) => id);
  const ids = [{}, { seed: 2 }, { prompt: context.prompt.with(2, 0) }].flatMap(idsOf);
  expect(new Set(ids).size).toBe(6);
  expect(idsOf({})).toEqual(ids.slice(0, 2));
  for (const id of ids) expect(id).toMatch(/^[a-zA-Z\d]{9}$/);
});

test("a stream holds back only half a character, and what may be a marker or a stop string", async () => {
  const context = contextOf(await tinyFacts(), { stopStrings: ["END"] });
  const pieces = streamed(context.facts.tokenizer.encodeContinuation("é<tiEN!"), context);
  expect(pieces.map(({ text }) => text)).toEqual(["", "é", "<", "t", "i", "", "", "EN!", ""]);
  expect(pieces.map(({ content }) => content)).toEqual(["", "é", "", "", "<ti", "", "", "EN!", ""]);
});

test.each(Object.keys(models))("in the %s format, any tokens stream into what they are whole", async (model) => {
  const facts = await tinyFacts(models[model]);
  const texts = [
    ...["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "f[ARGS]{}", parisJson, `[${parisJson}]`],
    ...[" ", "\n", "<", "a", "ab", "😀", "é", "\uFEFF", "\uFFFD", "<|bos|>", tagged(parisJson)],
  ];
  const runs = [...texts.map((text) => [...facts.tokenizer.encodeContinuation(text)]), [0xf0, 0x9f], [0x80], [999]];
  const stops = fc.subarray(["aab", "é<", "\n\n", "😀a"]);
  const property = fc.property(
    fc.array(fc.constantFrom(...runs)),
    stops,
    fc.boolean(),
    (drawn, stopStrings, hasTools) => {
      const rule = stopRule({ stopTokenIds: facts.stopTokenIds, stopStrings }, facts.tokenizer);
      const all = [...drawn.flat(), tinyTokens.eos];
      const ids = Int32Array.from(
        all.slice(0, 1 + all.findIndex((_, at) => rule.hasStopped(all.slice(0, at + 1), at + 1))),
      );
      const context = contextOf(facts, { stopStrings, tools: hasTools ? tools : undefined });
      const whole = parseReply(ids, context);
      expect(whole.text).toBe(rule.textOf(ids));
      expect(joined(streamed(ids, context))).toEqual(whole);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 150 });
});
