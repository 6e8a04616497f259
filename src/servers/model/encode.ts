// A served model's prompts as token ids, in whichever thread.
import type { ChatSettings } from "../../llm/chat/messages.js";
import type { TextFacts } from "../../llm/generator.js";
import { encodePrompt, renderPrompt } from "../../llm/prompts.js";
import type { Prompt } from "../../llm/types.js";

export interface Job {
  /** Messages, or plain text. */
  prompt: Prompt;
  settings: ChatSettings;
}

const nameOf = (prompt: Prompt) => (typeof prompt === "string" ? "prompt" : "messages");

export const encodeJob = ({ prompt, settings }: Job, facts: TextFacts) =>
  encodePrompt(prompt, nameOf(prompt), facts, settings);

const stretch = 2 ** 14;

/** Tokenising is slow, so it gives up on a text once a part of it cannot fit, and returns the text's length. */
export function encodeUnlessOverlong(job: Job, facts: TextFacts): Int32Array | number {
  const { prompt, settings } = job;
  const { positions } = facts.architecture;
  const text = typeof prompt === "string" ? prompt : renderPrompt(prompt, "messages", facts, settings);
  // A shorter one most likely fits, and its turns may be in the tokenizer's cache.
  if (text.length > 8 * positions) {
    for (let at = 0, tokens = 0; at < text.length; at += stretch) {
      tokens += facts.tokenizer.encodeContinuation(text.slice(at, at + stretch)).length;
      // Twice, since cutting the text adds a few.
      if (tokens > 2 * positions) return text.length;
    }
  }
  return encodeJob(job, facts);
}
