// Tools, conversations, and tokenizers with a chat template of the test's choice.
import { Tokenizer } from "../../../src/llm/files/tokenizer.js";
import type { TextFacts } from "../../../src/llm/generator.js";
import type { ChatMessage, Tool, ToolCall } from "../../../src/llm/types.js";
import { scratchFolder } from "../../support/helpers.js";
import { type TinyTokenizerOptions, tinyTokens, writeTinyTokenizer } from "../../support/tiny-model.js";

export const weather: Tool = {
  type: "function",
  function: {
    name: "get_weather",
    description: "Gives the weather.",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  },
};
export const clock: Tool = { type: "function", function: { name: "get_time" } };

export const call = (id: string, name: string, json: string): ToolCall => ({
  id,
  type: "function",
  function: { name, arguments: json },
});
export const user = (content: string): ChatMessage => ({ role: "user", content });
export const system = (content: string): ChatMessage => ({ role: "system", content });
export const assistant = (content: string, ...calls: ToolCall[]): ChatMessage => ({
  role: "assistant",
  content,
  ...(calls.length > 0 && { tool_calls: calls }),
});
export const result = (id: string, content: string): ChatMessage => ({ role: "tool", tool_call_id: id, content });

export async function factsOf(folder: string): Promise<TextFacts> {
  const tokenizer = await Tokenizer.load(folder);
  return { tokenizer, architecture: { vocab: 2 ** 20, positions: 2 ** 20 }, stopTokenIds: [tinyTokens.eos] };
}

export function tinyFacts(options: TinyTokenizerOptions = {}): Promise<TextFacts> {
  const folder = scratchFolder();
  writeTinyTokenizer(folder, options);
  return factsOf(folder);
}
