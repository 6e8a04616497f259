// A conversation as supervised tuning learns it: each of the assistant's turns, after the prompt that generation gives it.
import { WhorlError } from "../../core/errors.js";
import type { TextFacts } from "../generator.js";
import { checkTokenIds, commonPrefix, joinTokens, naming } from "../prompts.js";
import type { ChatMessage } from "../types.js";
import { type ChatSettings, checkMessages } from "./messages.js";
import { endsInReasoning, think } from "./reply.js";
import { oneCallPerTurn } from "./tool-support.js";

export interface MaskedTokens {
  /** It ends with a turn of the assistant's. */
  tokens: Int32Array;
  /** 1 for each token that the assistant writes, its stop token too, and otherwise 0. */
  mask: Uint8Array;
}

const emptyReasoning = /^\s*<think>\s*<\/think>\s*/;

/**
 * Parts a message's reasoning, written out with its tags, from the rest. It may be a field, or begin the content. Where
 * the prompt has opened it, a model writes only the closing tag.
 */
function takeReasoning({ reasoning_content, ...message }: ChatMessage, isOpen: boolean) {
  if (reasoning_content) return { written: `<think>\n${reasoning_content.trim()}\n</think>\n\n`, rest: message };
  const reasoning = isOpen ? /^.*?<\/think>\s*/s : /^\s*<think>.*?<\/think>\s*/s;
  const written = reasoning.exec(message.content)?.[0] ?? "";
  return { written, rest: { ...message, content: message.content.slice(written.length) } };
}

/**
 * What a model writes after `prompt` to make this turn. The template writes it as the answer to a made-up question,
 * since in its real place the template may also rewrite what comes before it.
 */
function encodeTurn(message: ChatMessage, prompt: Int32Array, facts: TextFacts, settings: ChatSettings): Int32Array {
  const { tokenizer, stopTokenIds } = facts;
  const question = { role: "user", content: "?" };
  const isOpen = endsInReasoning(prompt, tokenizer);
  const { written, rest } = takeReasoning(message, isOpen);
  const asked = tokenizer.chatTemplate.render([question], settings, "opening");
  const opening = asked.replace(/<think>\s*(<\/think>\s*)?$/, "");
  const answered = tokenizer.chatTemplate.render([question, rest], settings, "closed");
  if (!answered.startsWith(opening.trimEnd())) {
    const problem = "This model's chat template opens the assistant's earlier turns and its next in different ways";
    throw new WhorlError("UNSUPPORTED_MODEL", problem);
  }
  const turn = answered.startsWith(opening)
    ? answered.slice(opening.length)
    : answered.slice(opening.trimEnd().length).trimStart();
  const answer = turn.replace(emptyReasoning, "");

  let text = written === "" ? turn : written + answer;
  if (isOpen) text = (written.replace(/^\s*<think>\n?/, "") || `\n${think.closing}\n\n`) + answer;
  else if (/<\/think>\s*$/.test(tokenizer.decode(prompt.subarray(-16), { special: true }))) text = answer;

  const ids = tokenizer.encodeAfter(opening, text);
  const end = ids.findLastIndex((id) => stopTokenIds.includes(id));
  return end >= 0 ? ids.subarray(0, end + 1) : joinTokens(ids, stopTokenIds.slice(0, 1));
}

/**
 * Turns share a sequence for as long as each prompt goes on from the turn before. A template that rewrites the history,
 * as by dropping its reasoning, starts another. A turn that opens the conversation, or has `weight: 0`, is only context.
 */
export function encodeTranscript(
  transcript: unknown,
  name: string,
  facts: TextFacts,
  settings: ChatSettings = {},
): MaskedTokens[] {
  const checked = checkMessages(transcript, name);
  return naming(name, () => {
    const { tokenizer } = facts;
    const messages = tokenizer.chatTemplate.parallelCalls ? checked : oneCallPerTurn(checked);
    const sequences: MaskedTokens[] = [];
    for (const [index, message] of messages.entries()) {
      if (message.role !== "assistant" || index === 0 || ("weight" in message && message.weight === 0)) continue;
      const prompt = tokenizer.encodeChat(messages.slice(0, index), settings, "opening");
      const tokens = checkTokenIds(joinTokens(prompt, encodeTurn(message, prompt, facts, settings)), "tokens", facts);
      const mask = new Uint8Array(tokens.length).fill(1, prompt.length);
      const last = sequences.at(-1);
      if (last && commonPrefix(last.tokens, prompt) === last.tokens.length) {
        mask.set(last.mask);
        sequences.pop();
      }
      sequences.push({ tokens, mask });
      // The caller refuses it already, and each further turn would render all those before it.
      if (tokens.length > facts.architecture.positions) break;
    }
    return sequences;
  });
}
