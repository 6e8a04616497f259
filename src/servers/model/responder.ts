// Answers a served model's calls from its live batch.
import { randomInt } from "node:crypto";
import { deriveSeed } from "../../core/seeds.js";
import type { Batcher } from "../../llm/batcher.js";
import { roomForReply, tooLong } from "../../llm/openai/errors.js";
import type { ModelCall, Responder } from "../../llm/openai/responder.js";
import { asModelSeesIt, encodePrompt, joinTokens } from "../../llm/prompts.js";

export interface Defaults {
  name: string;
  systemPrompt: string | undefined;
  templateOptions: Record<string, unknown> | undefined;
  stopStrings: readonly string[];
  maxTokens: number | undefined;
}

/** Far more than any real text has. Tokenising holds up every other request, so a hopeless prompt is refused first. */
const mostCharactersPerToken = 64;

export function batchResponder(batcher: Batcher, defaults: Defaults): Responder {
  const { facts, longest } = batcher;
  const { name: model, systemPrompt = null, maxTokens: mostTokens = longest } = defaults;

  function encode({ prompt, chat }: ModelCall): Int32Array {
    const texts = Array.isArray(prompt) ? prompt.map(({ content }) => content) : [prompt];
    const characters = texts.reduce((sum, text) => sum + text.length, 0);
    if (typeof texts[0] === "string" && characters > mostCharactersPerToken * longest)
      throw tooLong(longest, `The prompt has ${characters} characters`);
    if (!Array.isArray(prompt)) return encodePrompt(prompt, "prompt", facts);
    const templateOptions = (defaults.templateOptions ?? chat.templateOptions) && {
      ...defaults.templateOptions,
      ...chat.templateOptions,
    };
    const messages = asModelSeesIt(prompt, "messages", { chat: true, systemPrompt });
    return encodePrompt(messages, "messages", facts, { ...chat, templateOptions });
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
        generate: (listening) => batcher.complete({ prompt, seed, maxTokens }, { sampling, ...listening }),
      };
    },
  };
}
