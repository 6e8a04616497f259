// Answers a served model's calls from its live batch.
import { randomInt } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { deriveSeed } from "../../core/seeds.js";
import type { Batcher } from "../../llm/batcher.js";
import { roomForReply, tooLong } from "../../llm/openai/errors.js";
import type { ModelCall, Responder } from "../../llm/openai/responder.js";
import { asModelSeesIt, joinTokens } from "../../llm/prompts.js";
import type { Encoder } from "./encoder.js";

export interface Defaults {
  name: string;
  systemPrompt: string | undefined;
  templateOptions: Record<string, unknown> | undefined;
  stopStrings: readonly string[];
  maxTokens: number | undefined;
}

export function batchResponder(batcher: Batcher, encoder: Encoder, defaults: Defaults): Responder {
  const { facts, longest } = batcher;
  const { name: model, systemPrompt = null, maxTokens: mostTokens = longest } = defaults;

  async function encode({ prompt, chat }: ModelCall, signal: AbortSignal): Promise<Int32Array> {
    if (prompt instanceof Int32Array) return prompt;
    if (typeof prompt === "string") {
      // A request may have many, and others go on between them.
      await setImmediate(undefined, { signal });
      return encoder.encode({ prompt, settings: {} }, signal);
    }
    if (prompt.length > longest) throw tooLong(longest, `The prompt has ${prompt.length} messages`);
    const templateOptions = (defaults.templateOptions ?? chat.templateOptions) && {
      ...defaults.templateOptions,
      ...chat.templateOptions,
    };
    const messages = asModelSeesIt(prompt, "messages", { chat: true, systemPrompt });
    return encoder.encode({ prompt: messages, settings: { ...chat, templateOptions } }, signal);
  }

  async function promptOf(call: ModelCall, signal: AbortSignal) {
    const opening = await encode(call, signal);
    const prefill = call.prefill(opening);
    return { prompt: joinTokens(opening, prefill), prefill };
  }

  return {
    model,
    facts,
    async accept(call, { signal, sibling }) {
      const { prompt, prefill } = sibling ?? (await promptOf(call, signal));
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
