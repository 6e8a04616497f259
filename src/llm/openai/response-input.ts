// The input of /v1/responses as chat messages and tools, and the earlier output that it may refer to.
import { boolean, isObject, listOf, nonEmpty, object, oneOf, optional, satisfying, text } from "../../core/checks.js";
import { describe, refuse } from "../../core/errors.js";
import { tryParseJson } from "../../core/json.js";
import { checkTools, joinParts } from "../chat/messages.js";
import type { ChatMessage, Tool } from "../types.js";
import { ApiError } from "./errors.js";
import { checkFields, refused, unsupported } from "./fields.js";

/** Of items as JSON: about four million tokens. No input may refer to more than this either. */
const mostCharacters = 2 ** 24;

/** The output items that were made or referred to last. The AI SDK sends only their ids back, unless it is told not to. */
export class RecentItems {
  readonly #items = new Map<string, { item: object; size: number }>();
  readonly #capacity: number;
  #size = 0;

  constructor(capacity = mostCharacters) {
    this.#capacity = capacity;
  }

  add(item: { id: string }): void {
    const size = JSON.stringify(item).length;
    this.#items.set(item.id, { item, size });
    this.#size += size;
    if (this.#size <= this.#capacity) return;
    // Many at once, since a Map finds its first entry only by passing those that were deleted.
    for (const [id, oldest] of this.#items) {
      if (this.#size <= 0.9 * this.#capacity) break;
      this.#items.delete(id);
      this.#size -= oldest.size;
    }
  }

  /** `input`, with each reference replaced by its item. */
  resolve(input: readonly unknown[]): Record<string, unknown>[] {
    let size = 0;
    return input.map((entry, index) => {
      const name = `input[${index}]`;
      const given = object(entry, name);
      if (
        (given.type ?? (given.role === undefined && given.id !== undefined ? "item_reference" : "")) !==
        "item_reference"
      )
        return given;
      const id = text(given.id, `${name}.id`);
      const found = this.#items.get(id);
      if (!found) {
        const message = `${name} refers to the item ${describe(id)}, which this server did not write or no longer remembers. Send whole items: in the AI SDK, with providerOptions: { openai: { store: false } }`;
        throw new ApiError(404, "item_not_found", message, name);
      }
      size += found.size;
      if (size > this.#capacity)
        throw new ApiError(400, "context_length_exceeded", "input refers to too much text", "input");
      this.#items.delete(id);
      this.#items.set(id, found);
      return found.item as Record<string, unknown>;
    });
  }
}

const textParts = ["input_text", "output_text", "text", "summary_text", "reasoning_text"];

function partsOf(content: unknown, name: string): string[] {
  if (typeof content === "string") return [content];
  if (!Array.isArray(content)) throw refuse(name, "a string or an array of parts", content);
  return content.map((entry, index) => {
    const part = object(entry, `${name}[${index}]`);
    if (part.type === "refusal") return text(part.refusal, `${name}[${index}].refusal`);
    if (textParts.includes(part.type as string)) return text(part.text, `${name}[${index}].text`);
    throw unsupported(`${name}[${index}]`, `the model reads only text, and this part's type is ${describe(part.type)}`);
  });
}

const textOf = (content: unknown, name: string) => joinParts(partsOf(content, name));
const checkArguments = satisfying<string>("the JSON of an object", (value) => isObject(tryParseJson(value)));
const checkRole = oneOf(["system", "developer", "user", "assistant"]);
const checkName = nonEmpty("a string that is not empty");

/** An assistant's reasoning, text and calls are items of their own here, and one message in a chat. */
export function messagesOf(items: readonly Record<string, unknown>[]): ChatMessage[] {
  const messages: ChatMessage[] = [];
  const assistant = (joins: (last: ChatMessage) => boolean) => {
    const last = messages.at(-1);
    if (last?.role !== "assistant" || !joins(last)) messages.push({ role: "assistant", content: "" });
    return messages.at(-1) as ChatMessage;
  };
  for (const [index, item] of items.entries()) {
    const name = `input[${index}]`;
    const type = item.type ?? "message";
    if (type === "message") {
      const role = checkRole(item.role, `${name}.role`);
      const content = textOf(item.content, `${name}.content`);
      if (role === "assistant") assistant((last) => last.content === "").content = content;
      else messages.push({ role: role === "developer" ? "system" : role, content });
    } else if (type === "reasoning") {
      const thought = textOf(item.content ?? [], `${name}.content`) || textOf(item.summary ?? [], `${name}.summary`);
      if (thought !== "") assistant(() => false).reasoning_content = thought;
    } else if (type === "function_call") {
      const message = assistant(() => true);
      message.tool_calls ??= [];
      message.tool_calls.push({
        id: checkName(item.call_id, `${name}.call_id`),
        type: "function",
        function: {
          name: checkName(item.name, `${name}.name`),
          arguments: checkArguments(item.arguments, `${name}.arguments`),
        },
      });
    } else if (type === "function_call_output") {
      const id = checkName(item.call_id, `${name}.call_id`);
      messages.push({ role: "tool", content: textOf(item.output, `${name}.output`), tool_call_id: id });
    } else
      throw unsupported(
        name,
        `its type is ${describe(type)}, and only messages, reasoning and function calls are read`,
      );
  }
  return messages;
}

const toolFields = {
  type: text,
  name: text,
  description: optional(text),
  parameters: optional(object),
  strict: optional(boolean),
  defer_loading: refused("the model is shown every tool", false),
};

/** In the form of chat completions, which is the one that templates know. */
export function toolsOf(value: unknown, name: string): Tool[] | undefined {
  const wrap = (tool: unknown, name: string) => {
    const { type } = object(tool, name);
    if (type !== "function")
      throw unsupported(name, `its type is ${describe(type)}, and the server runs no tools of its own`);
    const { type: _, ...fields } = checkFields(tool, toolFields, name);
    return { type, function: fields };
  };
  return checkTools(optional(listOf(wrap, 1024))(value, name), name);
}
