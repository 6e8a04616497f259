// Reads a table's transcripts from a log, whose shape cannot be trusted.
import { isObject } from "../../core/checks.js";
import { asText, dig } from "../../core/json.js";
import type { Message } from "./api.js";

const entriesOf = (value: unknown) => (Array.isArray(value) ? value.filter(isObject) : []);
const textOf = (value: unknown) => asText(value ?? "");

export function messagesOf(transcript: unknown): Message[] {
  const toolNames = new Map<unknown, string>();
  return entriesOf(transcript).map((message) => {
    const calls = entriesOf(message.tool_calls).map((call) => {
      const name = textOf(dig(call, "function", "name"));
      toolNames.set(call.id ?? null, name);
      return { name, arguments: textOf(dig(call, "function", "arguments")) };
    });
    return {
      role: textOf(message.role),
      name: toolNames.get(message.tool_call_id) ?? textOf(message.name),
      reasoning: textOf(message.reasoning_content),
      content: textOf(message.content),
      calls,
    };
  });
}
