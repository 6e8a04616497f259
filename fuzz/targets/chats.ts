// Conversations as clients send them, and replies as a model writes them. No reply may be an error.
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { checkOptions, object } from "../../src/core/checks.js";
import { chatOptionChecks } from "../../src/llm/chat/messages.js";
import { parseReply, ReplyParser, replyMessage } from "../../src/llm/chat/reply.js";
import { encodeTranscript } from "../../src/llm/chat/transcript.js";
import { Tokenizer } from "../../src/llm/files/tokenizer.js";
import { encodePrompt } from "../../src/llm/prompts.js";
import type { Tool } from "../../src/llm/types.js";
import { callingTemplate, tinyChatTemplate, tinyTokens, writeTinyTokenizer } from "../../test/support/tiny-model.js";
import { mutateJson, parsed } from "../mutations/json.js";
import { mutateText } from "../mutations/text.js";
import { jsonBytes, sample } from "../sample.js";

const tools: Tool[] = [
  {
    type: "function",
    function: { name: "add", description: "Adds", parameters: { properties: { a: { minimum: 1e-7 } } } },
  },
];
const question = { role: "user", content: [{ type: "text", text: "1 + 1?" }] };
const conversation = {
  tools,
  messages: [
    { role: "developer", content: "Be brief." },
    question,
    { role: "assistant", content: null, tool_calls: [{ id: "1", function: { name: "add", arguments: '{"a": 1.0}' } }] },
    { role: "tool", tool_call_id: "1", content: "2" },
    { role: "assistant", content: "Two", reasoning_content: "Easy" },
  ],
};

const mutate = mutateText(["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", '"name": ', "1e999"]);

async function samplesOf(name: string, [before, between, after]: [string, string, string], isOwn: boolean) {
  mkdirSync(name);
  const chatTemplate = isOwn ? callingTemplate(before, between, after) : tinyChatTemplate;
  writeTinyTokenizer(name, { chatTemplate, addedTokens: { "[TOOL_CALLS]": true, "<think>": false } });
  const tokenizer = await Tokenizer.load(name);
  const facts = { tokenizer, architecture: { vocab: 263, positions: 2 ** 20 }, stopTokenIds: [tinyTokens.eos] };
  const context = { facts, prompt: encodePrompt([question], "prompt", facts, { tools }), tools, seed: 0 };
  const valid = `<think>Hm</think>\n${before}add${between}{"a": [1.0, "é"]}${after}`;
  return [
    sample(`a conversation for ${name}`, jsonBytes(conversation), mutateJson(), (input) => {
      const { messages, ...options } = object(parsed(input), "the request");
      const settings = checkOptions(options, chatOptionChecks);
      encodePrompt(messages, "messages", facts, settings);
      for (const { tokens, mask } of encodeTranscript(messages, "messages", facts, settings))
        assert(mask.length === tokens.length && mask.at(-1) === 1, "A sequence does not end with a turn to learn");
    }),
    sample(`a reply of ${name}`, valid, mutate, (input) => {
      // A stop token ends a reply, and so does a limit on its length.
      const ids = tokenizer.encodeContinuation(input.toString().slice(0, 5000)).filter((id) => id !== tinyTokens.eos);
      const whole = parseReply(ids, context);
      const parser = new ReplyParser(context);
      const pieces = [...Array.from(ids, (id) => parser.push(id)), parser.end()];
      for (const part of ["text", "content", "reasoning"] as const)
        assert.equal(pieces.map((piece) => piece[part]).join(""), whole[part]);
      assert.doesNotThrow(
        () => encodePrompt([question, replyMessage(whole), question], "messages", facts, { tools }),
        "A parsed reply cannot be sent back",
      );
      return whole.toolCalls.length > 0;
    }),
  ];
}

export const samples = [
  ...(await samplesOf("default", ['<tool_call>{"name": "', '", "arguments": ', "}</tool_call>"], false)),
  ...(await samplesOf("llama", ['{"name": "', '", "parameters": ', "}"], true)),
  ...(await samplesOf("mistral", ['[TOOL_CALLS][{"name": "', '", "arguments": ', "}]"], true)),
];
