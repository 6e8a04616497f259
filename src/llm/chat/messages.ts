// Checks messages, tools and template options as clients send them, and brings them to one form.
import { createHash } from "node:crypto";
import {
  type Check,
  defined,
  isObject,
  listOf,
  nonEmpty,
  object,
  optional,
  refuseUnknown,
  text,
} from "../../core/checks.js";
import { describe, messageOf, refuse, unlessFailing, WhorlError } from "../../core/errors.js";
import { dig, parseJson, tryParseJson } from "../../core/json.js";
import type { ChatMessage, Tool, ToolCall } from "../types.js";

/** `ChatOptions`, checked. */
export interface ChatSettings {
  /** Never empty. */
  tools?: readonly Tool[] | undefined;
  templateOptions?: Readonly<Record<string, unknown>> | undefined;
}

const mostTools = 1024;

/** Nine letters and digits that the parts decide, which is the only kind of id that Mistral's templates take. */
export function callId(...parts: (string | Int32Array)[]): string {
  const hash = createHash("sha256");
  for (const part of parts) hash.update(part);
  return hash.digest("base64").replace(/\W/g, "").slice(0, 9);
}

/** Parts go on lines of their own, unless there is white space between them already. */
export function joinParts(parts: readonly string[]): string {
  const isSpaced = (part: string, before = "") => before.slice(-1).trim() === "" || /^\s/.test(part);
  return parts.map((part, index) => (isSpaced(part, parts[index - 1]) ? part : `\n${part}`)).join("");
}

function checkPart(part: unknown, name: string): string {
  const { type, ...fields } = object(part, name);
  if (type === "text" || type === "refusal") return text(fields[type], `${name}.${type}`);
  throw refuse(`${name}.type`, '"text", since whorl\'s models read only text', type);
}

function checkContent(content: unknown, name: string): string {
  if (typeof content === "string") return content;
  if (!Array.isArray(content)) throw refuse(name, "a string or an array of text parts", content);
  return joinParts(Array.from(content, (part, index) => checkPart(part, `${name}[${index}]`)));
}

/** A copy of what JSON keeps of an object. */
const jsonObject: Check<Record<string, unknown>> = (value, name) => {
  object(value, name);
  try {
    return object(parseJson(JSON.stringify(value)), "it");
  } catch (cause) {
    throw new WhorlError("INVALID_ARGUMENT", `${name} cannot be written as JSON: ${messageOf(cause)}`, { cause });
  }
};

function checkArguments(value: unknown, name: string): string {
  if (value === undefined || value === null || value === "") return "{}";
  const json = typeof value === "string" ? value : unlessFailing(() => JSON.stringify(value));
  if (!isObject(tryParseJson(json))) throw refuse(name, "an object, or the JSON of one", value);
  return json as string;
}

function checkCall(value: unknown, name: string, place: string): ToolCall {
  const call = object(value, name);
  if ((call.type ?? "function") !== "function") throw refuse(`${name}.type`, '"function"', call.type);
  // Some datasets give a call's name and arguments with nothing around them.
  const [called, path] = "name" in call ? [call, name] : [call.function, `${name}.function`];
  const fields = object(called, path);
  return {
    id: text(call.id ?? callId(place), `${name}.id`),
    type: "function",
    function: {
      name: nonEmpty("a tool's name")(fields.name, `${path}.name`),
      arguments: checkArguments(fields.arguments, `${path}.arguments`),
    },
  };
}

/** What OpenAI's clients leave on a reply's message. */
const replyFields = ["refusal", "annotations", "audio", "function_call", "parsed"];

function checkMessage(value: unknown, name: string, index: number): ChatMessage {
  if (!isObject(value) || typeof value.role !== "string")
    throw refuse(name, "a message, with a role and content", value);
  const { role, content, tool_calls, tool_call_id, name: speaker, reasoning_content, ...others } = value;
  for (const field of ["function_call", "audio"])
    if (others[field]) throw new WhorlError("INVALID_ARGUMENT", `${name}.${field} is not supported`);
  const calls = listOf(object, mostTools)(tool_calls ?? [], `${name}.tool_calls`).map((call, nth) =>
    checkCall(call, `${name}.tool_calls[${nth}]`, `${index} ${nth}`),
  );
  if (calls.length === 0 && Array.isArray(others.toolCalls) && others.toolCalls.length > 0)
    throw new WhorlError("INVALID_ARGUMENT", `${name}.toolCalls must be named tool_calls in a message`);
  const isAssistant = role === "assistant";
  if (calls.length > 0 && !isAssistant) throw refuse(`${name}.role`, '"assistant", since it has tool_calls', role);
  const optionalText = (given: unknown, field: string) => optional(text)(given ?? undefined, `${name}.${field}`);
  // vLLM's clients call it `reasoning`.
  const reasoning = reasoning_content ?? (typeof others.reasoning === "string" ? others.reasoning : undefined);
  // Some clients drop a null. Beside a field that we do not know, content is more likely misspelt.
  const isEmpty = content === null || Object.keys(others).every((field) => replyFields.includes(field));
  const isSilent = isAssistant && (isEmpty || calls.length > 0 || reasoning !== undefined);
  return {
    role: role === "developer" ? "system" : role,
    content: checkContent(isSilent ? (content ?? others.refusal ?? "") : content, `${name}.content`),
    ...others,
    ...(defined({
      tool_calls: calls.length > 0 ? calls : undefined,
      tool_call_id: optionalText(tool_call_id, "tool_call_id"),
      name: optionalText(speaker, "name"),
      reasoning_content: optionalText(reasoning, "reasoning_content"),
    }) as Partial<ChatMessage>),
  };
}

/**
 * A copy in the normal form, which keeps fields that only the template knows. A result with no `tool_call_id` answers
 * the first call that has none yet; `calls` are those of a turn before these messages.
 */
export function checkMessages(value: unknown, name: string, calls: readonly ToolCall[] = []): ChatMessage[] {
  if (!Array.isArray(value) || value.length === 0) throw refuse(name, "an array of at least one message", value);
  let unanswered = calls.map(({ id }) => id);
  return Array.from(value, (given, index) => {
    const message = checkMessage(given, `${name}[${index}]`, index);
    if (message.tool_calls) unanswered = message.tool_calls.map(({ id }) => id);
    if (message.role !== "tool") return message;
    const answered = message.tool_call_id ?? unanswered[0];
    unanswered = unanswered.filter((id) => id !== answered);
    return answered === undefined ? message : { ...message, tool_call_id: answered };
  });
}

/** Its keys keep their order, since templates print them. */
function checkTool(value: unknown, name: string): Tool {
  // A Zod schema would be written out as its internals, which tell the model nothing.
  const schema = dig(value, "function", "parameters");
  if (isObject(schema) && Object.getPrototypeOf(Object.getPrototypeOf(schema) ?? schema) !== null)
    throw refuse(`${name}.function.parameters`, "a plain JSON Schema, such as z.toJSONSchema gives", schema);
  const tool = jsonObject(value, name);
  if (tool.type !== "function") throw refuse(`${name}.type`, '"function"', tool.type);
  const fields = object(tool.function, `${name}.function`);
  // transformers writes `return` for a Python function's result.
  refuseUnknown(fields, ["name", "description", "parameters", "strict", "return"], `${name}.function`);
  if (typeof fields.name !== "string" || !/^[^\p{Cc}"\\]{1,256}$/u.test(fields.name))
    throw refuse(`${name}.function.name`, "1 to 256 characters, with no quote, backslash or line break", fields.name);
  optional(text)(fields.description ?? undefined, `${name}.function.description`);
  optional(object)(fields.parameters ?? undefined, `${name}.function.parameters`);
  return tool as unknown as Tool;
}

/** A copy, or undefined for none. */
export const checkTools: Check<Tool[] | undefined> = (value, name) => {
  const tools = optional(listOf(checkTool, mostTools))(value, name) ?? [];
  const names = tools.map((tool) => tool.function.name);
  const repeated = names.find((each, index) => names.indexOf(each) < index);
  if (repeated) throw new WhorlError("INVALID_ARGUMENT", `${name} has two tools named ${describe(repeated)}`);
  return tools.length > 0 ? tools : undefined;
};

/** A copy, or undefined for none. Whether the template knows them is checked when it renders. */
export const checkTemplateOptions: Check<Record<string, unknown> | undefined> = (value, name) => {
  const options = optional(jsonObject)(value, name) ?? {};
  const taken = Object.keys(options).find((key) => /^(messages|tools|add_generation_prompt|whorl(_.*)?)$/.test(key));
  if (taken) throw new WhorlError("INVALID_ARGUMENT", `${name}.${taken} cannot be given, since whorl sets it`);
  return Object.keys(options).length > 0 ? options : undefined;
};

export const chatOptionChecks = { tools: checkTools, templateOptions: checkTemplateOptions };
