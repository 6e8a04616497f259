// A row's own tools, and the calls of them that older formats write as text.
import { isObject, nonEmpty, nullable, withDefault } from "../../core/checks.js";
import { messageOf, WhorlError } from "../../core/errors.js";
import { asText, dig, fieldAt, tryParseJson } from "../../core/json.js";
import { checkTemplateOptions, checkTools } from "../chat/messages.js";
import type { ChatMessage, Tool } from "../types.js";

const isTool = (value: unknown) =>
  isObject(value) &&
  (isObject(value.function) ||
    (typeof value.name === "string" && ["parameters", "input_schema", "description"].some((key) => key in value)));

/** Parquet gives every struct of a column the fields of all the others, as nulls. */
export function withoutNulls(value: unknown, kept: readonly string[] = []): unknown {
  if (Array.isArray(value)) return value.map((entry) => withoutNulls(entry, kept));
  if (!isObject(value) || Object.getPrototypeOf(value) !== Object.prototype) return value;
  const entries = Object.entries(value).filter(([key, entry]) => entry !== null || kept.includes(key));
  return Object.fromEntries(entries.map(([key, entry]) => [key, withoutNulls(entry, kept)]));
}

/** From OpenAI's two forms, ShareGPT's, Anthropic's or Gemini's. */
function inChatForm(tool: unknown): unknown {
  if (!isObject(tool) || "function" in tool) return tool;
  const { type: _, input_schema, cache_control: __, ...described } = tool;
  return {
    type: "function",
    function: { ...described, ...(input_schema !== undefined && { parameters: input_schema }) },
  };
}

/** Datasets add fields of their own to a tool, which are the template's to show. */
function knownFieldsOf(tool: unknown): unknown {
  if (!isObject(tool) || !isObject(tool.function)) return tool;
  const { name, description, parameters } = tool.function;
  return { ...tool, function: { name, description, parameters } };
}

/** Undefined if the cell is blank, or holds something else, which is then the rewards' to read. */
function toolsIn(cell: unknown, name: string): Tool[] | undefined {
  const flaw = (problem: string, options?: ErrorOptions) =>
    new WhorlError("INVALID_DATA", `${problem}. If that column holds no tools, set toolsColumn to null`, options);
  const parsed = tryParseJson(cell) ?? cell;
  if (typeof parsed === "string" && /["'](function|parameters|input_schema|description)["']\s*:/.test(parsed))
    throw flaw(`${name} is not valid JSON`);
  const listed = [parsed]
    .flat()
    .map((entry) => tryParseJson(entry) ?? entry)
    .flatMap((entry) => dig(entry, "functionDeclarations") ?? [entry]);
  if (listed.length > 0 && !isTool(listed[0])) return undefined;
  const tools = listed.map((tool) => inChatForm(withoutNulls(tool, ["default", "const"])));
  try {
    checkTools(tools.map(knownFieldsOf), name);
  } catch (cause) {
    throw flaw(messageOf(cause), { cause });
  }
  return tools as Tool[];
}

/** Of a trainer and a search, which store them as JSON. */
export const toolSettingChecks = {
  tools: (tools: unknown, name: string) => checkTools(tools ?? undefined, name) ?? null,
  toolsColumn: withDefault("tools", nullable(nonEmpty("a column's name"))),
  templateOptions: (options: unknown, name: string) => checkTemplateOptions(options ?? undefined, name) ?? null,
};

export function toolsOf(row: object, name: string, column: string | null): Tool[] | undefined {
  return column === null ? undefined : toolsIn(fieldAt(row, column), `${name}.${column}`);
}

const noteOpening = "You can call these tools:\n";

/** For a prompt that is used apart from its row, the system's turn describes the tools. */
export function withToolsNote(chat: ChatMessage[], tools: unknown[]): ChatMessage[] {
  const content = noteOpening + JSON.stringify(tools);
  const [first, ...others] = chat;
  if (first?.role !== "system") return [{ role: "system", content }, ...chat];
  return [{ ...first, content: `${first.content}\n\n${content}` }, ...others];
}

/** The chat template describes them in the model's own way. */
export function withoutToolsNote(chat: ChatMessage[]): ChatMessage[] {
  const [first, ...others] = chat;
  const start = first?.role === "system" ? first.content.lastIndexOf(noteOpening) : -1;
  if (!first || start < 0 || !Array.isArray(tryParseJson(first.content.slice(start + noteOpening.length)))) return chat;
  return start === 0 ? others : [{ ...first, content: first.content.slice(0, start).replace(/\n\n$/, "") }, ...others];
}

/** ShareGPT has a call as the JSON of an assistant's turn, and OpenAI's older format as its `function_call`. */
export function withToolCalls(chat: ChatMessage[], tools: readonly Tool[]): ChatMessage[] {
  const names = new Set(tools.map((tool) => tool.function.name));
  return chat.map((turn, index) => {
    const { function_call: called, ...message } = turn as ChatMessage & { function_call?: unknown };
    if (message.role === "function") return { ...message, role: "tool" };
    if (message.role !== "assistant" || message.tool_calls?.length) return message;
    const written = /^\s*[[{]/.test(message.content) ? tryParseJson(message.content) : undefined;
    const isAnswered = chat[index + 1]?.role === "tool";
    const isCall = (call: unknown): call is { name: string; arguments?: unknown } =>
      isObject(call) &&
      typeof call.name === "string" &&
      (called != null || ("arguments" in call && (isAnswered || names.has(call.name))));
    const calls = [called ?? written].flat();
    if (calls.length === 0 || !calls.every(isCall)) return message;
    const tool_calls = calls.map(({ name, arguments: given = {} }) => ({
      function: { name, arguments: asText(given) },
    }));
    return { ...message, content: called == null ? "" : message.content, tool_calls } as ChatMessage;
  });
}
