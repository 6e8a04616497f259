// What a row asks of a model, and what it demonstrates, with the tools that go with both.
import { isObject } from "../../core/checks.js";
import { refuse, unlessFailing, WhorlError } from "../../core/errors.js";
import { dig } from "../../core/json.js";
import { invalidData } from "../../io/tables/table.js";
import type { ChatSettings } from "../chat/messages.js";
import { asModelSeesIt, normalPrompt } from "../prompts.js";
import type { ChatMessage, CheckedPrompt, Prompt, Tool } from "../types.js";
import { asContext, chatOrText, isChat, systemColumn, transcriptColumn } from "./chat.js";
import { rowProblem } from "./rows.js";
import { toolsOf, withoutToolsNote, withToolCalls } from "./tools.js";

/** The settings of a trainer or a search that decide what the model reads of a row. */
export interface Prompting {
  chat: boolean;
  systemPrompt: string | null;
  tools: readonly Tool[] | null;
  toolsColumn: string | null;
  templateOptions: Readonly<Record<string, unknown>> | null;
}

/** What the model reads. */
export interface Posed extends ChatSettings {
  prompt: Prompt;
}

function chatOptionsFor(own: Tool[] | undefined, { tools, templateOptions }: Prompting): ChatSettings {
  const offered = own ?? tools ?? [];
  return { ...(offered.length > 0 && { tools: offered }), ...(templateOptions && { templateOptions }) };
}

/** A prompt that is plain text or token ids describes any tools itself. */
export function ownToolsOf(
  row: { prompt: Prompt },
  name: string,
  { chat, toolsColumn }: Prompting,
): Tool[] | undefined {
  const isConversation = typeof row.prompt === "string" ? chat : Array.isArray(row.prompt) && isObject(row.prompt[0]);
  return isConversation ? toolsOf(row, name, toolsColumn) : undefined;
}

/** A row's `prompt` with the system prompt and the tools. `asked` is without them, for rewards. The names are for errors. */
export function promptOf(
  row: { prompt: Prompt },
  name: string,
  prompting: Prompting,
  promptName = `${name}.prompt`,
): Posed & { asked: CheckedPrompt } {
  const own = ownToolsOf(row, name, prompting);
  let { prompt } = row;
  if (own?.length && typeof prompt !== "string")
    prompt = withToolCalls(withoutToolsNote(chatOrText(prompt, promptName) as ChatMessage[]), own);
  const asked = normalPrompt(prompt, promptName);
  return { asked, prompt: asModelSeesIt(asked, promptName, prompting), ...chatOptionsFor(own, prompting) };
}

const columnOf = (row: object, name: RegExp) => Object.keys(row).find((column) => name.test(column));

/** The row's whole conversation, if it has one in which the assistant speaks. */
function wholeChat(
  row: Record<string, unknown>,
  name: string,
): { column: string; messages: ChatMessage[] } | undefined {
  const column = "messages" in row ? "messages" : columnOf(row, transcriptColumn);
  const messages = column && chatOrText(row[column], `${name}.${column}`);
  if (!column || !isChat(messages) || !messages.some(({ role }) => role === "assistant")) return undefined;
  // Then the conversation is only the prompt, and may hold examples.
  if (messages.at(-1)?.role !== "assistant" && "prompt" in row && row.completion != null) return undefined;
  return { column, messages };
}

/** Whether supervised tuning would find something to imitate in the row, or else something to correct. */
export function hasDemonstration(row: unknown): boolean {
  return isObject(row) && (row.completion != null || (unlessFailing(() => wholeChat(row, "") !== undefined) ?? true));
}

export interface Transcript extends Posed {
  prompt: ChatMessage[];
  /** For errors. */
  name: string;
  /** The index of the first turn that is learned. */
  firstLearned: number;
}

/** As in OpenAI's files, a weight of 0 makes a turn only context. */
export const isLearned = (message: ChatMessage) => message.role === "assistant" && dig(message, "weight") !== 0;

/** The conversation that a row demonstrates. Undefined if its prompt is plain text or token ids. */
export function transcriptOf(given: object, name: string, prompting: Prompting): Transcript | undefined {
  const row = given as Record<string, unknown>;
  const whole = wholeChat(row, name);
  const options = chatOptionsFor(toolsOf(row, name, prompting.toolsColumn), prompting);
  const chatName = `${name}.${whole?.column ?? "prompt"}`;
  let [context, turns] = [[] as ChatMessage[], whole?.messages ?? []];
  if (whole) {
    const content = chatOrText(row[columnOf(row, systemColumn) ?? ""], `${name}.system`);
    if (typeof content === "string" && content.trim() !== "" && turns[0]?.role !== "system")
      context = [{ role: "system", content }];
    const opened = asModelSeesIt([...context, ...turns], chatName, prompting) as ChatMessage[];
    context = opened.slice(0, opened.length - turns.length);
  } else {
    if (!hasDemonstration(row) || !("prompt" in row)) {
      const wanted = "messages in which the assistant speaks, or a prompt and a completion";
      throw new WhorlError("INVALID_DATA", `${name} has nothing to imitate. It must have ${wanted}`);
    }
    const problem = rowProblem(row);
    if (problem) throw invalidData(name, problem);
    const { prompt } = promptOf(row as { prompt: Prompt }, name, prompting);
    if (!isChat(prompt)) return undefined;
    context = asContext(chatOrText(prompt, chatName) as ChatMessage[]);
    const completion = Array.isArray(row.completion) ? chatOrText(row.completion, `${name}.completion`) : undefined;
    turns = isChat(completion) ? completion : [{ role: "assistant", content: completionOf(row, name) }];
  }
  const turnsName = whole ? chatName : `${name}.completion`;
  for (const [index, turn] of turns.entries()) {
    const weight = dig(turn, "weight") ?? 1;
    if (weight !== 0 && weight !== 1) throw refuse(`${turnsName}[${index}].weight`, "0 or 1", weight, "INVALID_DATA");
  }
  const prompt = withToolCalls([...context, ...turns], options.tools ?? []);
  const firstLearned = prompt.findIndex((message, index) => index > 0 && isLearned(message));
  if (firstLearned < 0) {
    const problem = "the assistant speaks only first, or with a weight of 0";
    throw new WhorlError("INVALID_DATA", `${turnsName} has nothing to imitate: ${problem}`);
  }
  return { prompt, ...options, name: chatName, firstLearned };
}

export function completionOf(row: object, name: string): string {
  const completion = "completion" in row ? row.completion : undefined;
  if (typeof completion === "string" && completion !== "") return completion;
  throw refuse(`${name}.completion`, "the text to learn, since there are supervised steps", completion, "INVALID_DATA");
}
