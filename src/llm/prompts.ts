import { isInt32Array } from "node:util/types";
import { concatenate } from "../core/arrays.js";
import { isObject } from "../core/checks.js";
import { refuse, WhorlError } from "../core/errors.js";
import { type ChatSettings, checkMessages } from "./chat/messages.js";
import type { TextFacts } from "./generator.js";
import type { CheckedPrompt, MessageInput, Prompt } from "./types.js";

/** A copy, with every id in the model's vocabulary. */
export function checkTokenIds(value: unknown, name: string, { architecture: { vocab } }: TextFacts): Int32Array {
  if (!Array.isArray(value) && !isInt32Array(value)) throw refuse(name, "an array of token ids", value);
  return Int32Array.from(value, (id: unknown, index) => {
    if (Number.isInteger(id) && (id as number) >= 0 && (id as number) < vocab) return id as number;
    throw refuse(`${name}[${index}]`, `a token id from 0 to ${vocab - 1}`, id);
  });
}

const isConversation = (prompt: unknown): prompt is unknown[] => Array.isArray(prompt) && isObject(prompt[0]);

/** Messages in their normal form, which is what users' code is given. Text and token ids come back as they are. */
export function normalPrompt(prompt: Prompt, name: string): CheckedPrompt {
  return isConversation(prompt) ? checkMessages(prompt, name) : (prompt as CheckedPrompt);
}

/** Strings go through a model's chat template, unless the first of them has been through it already. */
export function chatByDefault(firstPrompt: unknown, { tokenizer }: TextFacts): boolean {
  return tokenizer.hasChatTemplate && !(typeof firstPrompt === "string" && tokenizer.isTemplated(firstPrompt));
}

/** With `chat`, a string is a user's message. The system prompt goes before a conversation that has none. */
export function asModelSeesIt(
  prompt: Prompt,
  name: string,
  { chat, systemPrompt }: { chat: boolean; systemPrompt: string | null },
): Prompt {
  const messages = typeof prompt === "string" && chat ? [{ role: "user", content: prompt }] : prompt;
  const [first] = Array.isArray(messages) ? messages : [];
  if (systemPrompt === null) return messages;
  if (!isObject(first))
    throw refuse(name, "chat messages, or a string with chat set to true, since there is a systemPrompt", prompt);
  if (first.role === "system" || first.role === "developer") return messages;
  return [{ role: "system", content: systemPrompt }, ...(messages as MessageInput[])];
}

/** Says which prompt the chat template refused. */
export function naming<T>(name: string, render: () => T): T {
  try {
    return render();
  } catch (cause) {
    if (!(cause instanceof WhorlError) || cause.code !== "INVALID_ARGUMENT") throw cause;
    throw new WhorlError(cause.code, `${name}: ${cause.message}`, { cause });
  }
}

/** Token ids may go with `tools`, since they may have been made with them, and the reply's calls are still to be read. */
export function encodePrompt(prompt: unknown, name: string, facts: TextFacts, settings: ChatSettings = {}): Int32Array {
  let ids = prompt;
  if (isConversation(prompt)) {
    const messages = checkMessages(prompt, name);
    ids = naming(name, () => facts.tokenizer.encodeChat(messages, settings));
  } else if (typeof prompt === "string") {
    const unused = settings.tools ? "tools" : settings.templateOptions && "templateOptions";
    if (unused) throw refuse(name, `chat messages, since only the chat template reads ${unused}`, prompt);
    ids = facts.tokenizer.encode(prompt);
  } else if (!Array.isArray(prompt) && !isInt32Array(prompt))
    throw refuse(name, "a string, chat messages or token ids", prompt);
  const checked = checkTokenIds(ids, name, facts);
  if (checked.length === 0) throw refuse(name, "at least one token long", prompt);
  return checked;
}

/** The text that the model reads, with its special tokens. */
export function renderPrompt(prompt: unknown, name: string, facts: TextFacts, settings: ChatSettings = {}): string {
  const { tokenizer } = facts;
  if (!isConversation(prompt)) return tokenizer.decode(encodePrompt(prompt, name, facts, settings), { special: true });
  const messages = checkMessages(prompt, name);
  return naming(name, () => tokenizer.renderChat(messages, settings));
}

export function commonPrefix(one: Int32Array, other: Int32Array): number {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}

export function joinTokens(first: Int32Array, second: ArrayLike<number>): Int32Array {
  return concatenate(Int32Array, [first, second]);
}
