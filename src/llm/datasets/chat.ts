// Conversations as OpenAI, Anthropic, Gemini, ShareGPT and the AI SDK store them, and where their prompt ends.
import { isObject } from "../../core/checks.js";
import { describe, WhorlError } from "../../core/errors.js";
import { asText, dig, tryParseJson } from "../../core/json.js";
import { isTurn } from "../../io/tables/table.js";
import { joinParts } from "../chat/messages.js";
import type { ChatMessage } from "../types.js";

/** Chat templates know only these roles, and many drop a turn of any other. */
const roles = Object.entries({
  system: /^(system|developer)$/i,
  user: /^(user|human|prompter)$/i,
  assistant: /^(assistant|gpt|chatgpt|bard|bing|model|bot|chatbot|ai|function_call)$/i,
  tool: /^(tool|observation|function_response)$/i,
});

export const transcriptColumn = /^(messages|conversations?|contents)$/i;
export const systemColumn = /^system(_?(prompt|message|instruction))?$/i;

const flaw = (problem: string) => new WhorlError("INVALID_DATA", problem);

const isPart = (value: unknown) =>
  isObject(value) && (/text|image|audio|video|file/.test(asText(value.type)) || Object.keys(value).join() === "text");

/** Text, or an array of parts of text. */
function textOf(content: unknown, name: string): string {
  if (typeof content === "number") return String(content);
  const parts = Array.isArray(content) ? content : [content ?? ""];
  const texts = parts.map((part) => {
    const words = isObject(part) ? part.text : part;
    if (typeof words === "string") return words;
    throw flaw(`${name} must be text alone; got ${describe(isObject(part) ? (part.type ?? part) : part)}`);
  });
  return joinParts(texts);
}

/** A tool's result may be any JSON. */
function resultOf(content: unknown, name: string): string {
  const isText = (part: unknown) => typeof part === "string" || isPart(part);
  const isData = Array.isArray(content)
    ? !content.every(isText)
    : isObject(content) && typeof content.text !== "string";
  return isData || typeof content === "boolean" ? asText(content) : textOf(content, name);
}

/** Anthropic and the AI SDK keep a turn's reasoning, calls and results among the parts of its content. */
function messagesOfParts(message: Omit<ChatMessage, "content">, parts: unknown[], name: string): ChatMessage[] {
  const ofType = (type: RegExp) => parts.filter(isObject).filter((part) => type.test(asText(part.type)));
  const thoughts = ofType(/^(thinking|reasoning)$/);
  const [calls, results] = [ofType(/^tool(_use|-call)$/), ofType(/^tool[_-]result$/)];
  const others = new Set<unknown>([...thoughts, ...calls, ...results]);
  const said = parts.filter((part) => !others.has(part));
  const turn: ChatMessage = { ...message, content: (message.role === "tool" ? resultOf : textOf)(said, name) };
  if (thoughts.length > 0)
    turn.reasoning_content = textOf(
      thoughts.map(({ thinking, text }) => thinking ?? text),
      name,
    );
  if (calls.length > 0) {
    turn.tool_calls = calls.map(({ id, toolCallId, name, toolName, input = {} }) => ({
      id: (id ?? toolCallId) as string,
      type: "function",
      function: { name: (name ?? toolName) as string, arguments: asText(input) },
    }));
  }
  const answers = results.map(({ tool_use_id, toolCallId, content, output }) => ({
    role: "tool",
    tool_call_id: (tool_use_id ?? toolCallId) as string,
    content:
      dig(output, "type") === "json"
        ? JSON.stringify(dig(output, "value") ?? null)
        : resultOf(dig(output, "value") ?? output ?? content, name),
  }));
  return answers.length > 0 && said.length === 0 ? answers : [...answers, turn];
}

/** One message, unless the turn holds several tools' results. */
function messagesOf(turn: unknown, name: string): ChatMessage[] {
  const { from, value, parts, role = from, content = value ?? parts, ...others } = isTurn(turn) ? turn : {};
  if (typeof role !== "string")
    throw flaw(`${name} must be a chat message, with a role and content; got ${describe(turn)}`);
  const known = roles.find(([, names]) => names.test(role.normalize("NFKC").replace(/\W/g, "")))?.[0];
  const message = { ...others, role: known ?? role };
  if (Array.isArray(content)) return messagesOfParts(message, content, `${name}.content`);
  return [{ ...message, content: (known === "tool" ? resultOf : textOf)(content, `${name}.content`) }];
}

/** Messages in whorl's form, or the text of an array of parts. Any other cell comes back as it is. */
export function chatOrText(cell: unknown, name: string): unknown {
  if (typeof cell === "string") {
    if (/^\[\s*\{'(role|content|from|value)': /.test(cell))
      throw flaw(`${name} holds messages as Python prints them. Save them with json.dumps, or as JSON Lines`);
    const parsed = /^\s*\[\s*\{/.test(cell) ? tryParseJson(cell) : undefined;
    return Array.isArray(parsed) && parsed.every(isTurn) ? chatOrText(parsed, name) : cell;
  }
  if (isTurn(cell)) return messagesOf(cell, name);
  if (isObject(cell)) return "parts" in cell ? textOf(cell.parts, name) : (chatOrText(cell.messages, name) ?? cell);
  if (isChat(cell)) return cell.flatMap((turn, index) => messagesOf(turn, `${name}[${index}]`));
  return Array.isArray(cell) && isPart(cell[0]) ? textOf(cell, name) : cell;
}

export const isChat = (value: unknown): value is ChatMessage[] => Array.isArray(value) && isTurn(value[0]);

/** Turns that supervised tuning reads, and does not learn. */
export const asContext = (chat: ChatMessage[]): ChatMessage[] =>
  chat.map((turn) => (turn.role === "assistant" ? { ...turn, weight: 0 } : turn));

/** Takes the assistant's last turns, which are the answer, off a conversation. */
export function splitChat(messages: ChatMessage[]): { prompt: ChatMessage[]; reply: string; turns: ChatMessage[] } {
  const end = 1 + messages.findLastIndex(({ role }) => role !== "assistant");
  const prompt = messages.slice(0, end);
  if (end === 0) throw flaw("has the assistant's turns alone, and so no prompt");
  if (prompt.every(({ role, content }) => role === "system" || content.trim() === "") && prompt.at(-1)?.role === "user")
    throw flaw("has no text in the user's turn");
  const last = messages.at(-1)?.role ?? "";
  if (messages.length > 1 && !/^(system|user|assistant|tool|function|ipython)$/.test(last)) {
    throw flaw(`ends with a turn of ${describe(last)}, which may be the answer. Call the roles "user" and "assistant"`);
  }
  const turns = messages.slice(end);
  const reply = turns.map(({ content }) => content);
  return { prompt, reply: reply.filter(Boolean).join("\n\n"), turns };
}

/** What opens the assistant's turn in Alpaca's and Guanaco's text, and in the common chat templates. */
const replyOpening =
  /### (?:Response|Assistant):|\nAssistant:|\[\/INST\]|<\|im_start\|>assistant\n|<\|assistant\|>\n?|>assistant<\|end_header_id\|>\n\n|<start_of_turn>model\n/g;

/** Likewise, for a conversation that has been written out as one text. */
export function splitTranscript(text: string): { prompt: string; reply: string } {
  const last = [...text.matchAll(replyOpening)].at(-1);
  const end = last ? last.index + last[0].length : text.length;
  const reply = text.slice(end).trimEnd();
  if (reply === "") return { prompt: text, reply };
  return { prompt: text.slice(0, end), reply: reply.replace(/(<\/s>|<\|\w+\|>|<end_of_turn>)$/, "") };
}
