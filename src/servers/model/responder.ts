// Answers a served model's calls from its live batch.
import { randomInt } from "node:crypto";
import { deriveSeed } from "../../core/seeds.js";
import type { Batcher } from "../../llm/batcher.js";
import { roomForReply, tooLong } from "../../llm/openai/errors.js";
import type { ModelCall, Responder } from "../../llm/openai/responder.js";
import { asModelSeesIt, encodePrompt, joinTokens, renderPrompt } from "../../llm/prompts.js";

export interface Defaults {
  name: string;
  systemPrompt: string | undefined;
  templateOptions: Record<string, unknown> | undefined;
  stopStrings: readonly string[];
  maxTokens: number | undefined;
}

const stretch = 2 ** 14;

/** Tokenising holds up every other request, so a text that cannot fit is refused once a part of it shows that. */
function refuseOverlong(text: string, { facts, longest }: Batcher): void {
  let tokens = 0;
  for (let at = 0; at < text.length; at += stretch) {
    tokens += facts.tokenizer.encodeContinuation(text.slice(at, at + stretch)).length;
    // Twice, since cutting the text adds a few.
    if (tokens > 2 * longest) throw tooLong(longest, `The prompt has far more, in ${text.length} characters`);
  }
}

export function batchResponder(batcher: Batcher, defaults: Defaults): Responder {
  const { facts, longest } = batcher;
  const { name: model, systemPrompt = null, maxTokens: mostTokens = longest } = defaults;

  const isLong = (text: string) => text.length > 8 * longest;

  function encode({ prompt, chat }: ModelCall): Int32Array {
    if (typeof prompt === "string" && isLong(prompt)) refuseOverlong(prompt, batcher);
    if (!Array.isArray(prompt)) return encodePrompt(prompt, "prompt", facts);
    if (prompt.length > longest) throw tooLong(longest, `The prompt has ${prompt.length} messages`);
    const templateOptions = (defaults.templateOptions ?? chat.templateOptions) && {
      ...defaults.templateOptions,
      ...chat.templateOptions,
    };
    const messages = asModelSeesIt(prompt, "messages", { chat: true, systemPrompt });
    const settings = { ...chat, templateOptions };
    if (isLong(JSON.stringify([messages, settings])))
      refuseOverlong(renderPrompt(messages, "messages", facts, settings), batcher);
    return encodePrompt(messages, "messages", facts, settings);
  }

  /** A request's replies are accepted one after another, and share their prompt. */
  let latest: Int32Array = new Int32Array();
  return {
    model,
    facts,
    accept(call) {
      if (call.choice === 0) latest = encode(call);
      const prefill = call.prefill(latest);
      const prompt = joinTokens(latest, prefill);
      const maxTokens = Math.min(mostTokens, roomForReply(prompt.length, call.maxTokens, longest));
      // As `generate` derives it for its first prompt, so that the two give the same replies.
      const seed = deriveSeed(call.seed ?? randomInt(2 ** 47), 0, call.choice);
      const stopStrings = [...defaults.stopStrings, ...call.stopStrings];
      const { stopTokenIds } = facts;
      const sampling = { temperature: 1, topK: 0, topP: 1, ...call.sampling, stopTokenIds, stopStrings };
      return {
        prompt,
        prefill,
        seed,
        stopStrings,
        generate: (client) => batcher.complete({ prompt, seed, maxTokens }, { sampling, ...client }),
      };
    },
  };
}
