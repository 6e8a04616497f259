// A server of OpenAI's protocol whose model says what a test tells it to, a byte a token.
import { setImmediate } from "node:timers/promises";
import { onTestFinished, vi } from "vitest";
import { Tokenizer } from "../../src/llm/files/tokenizer.js";
import type { TextFacts } from "../../src/llm/generator.js";
import { roomForReply } from "../../src/llm/openai/errors.js";
import type { Client, ModelCall, Responder } from "../../src/llm/openai/responder.js";
import { type OpenAiServerOptions, serveOpenAi } from "../../src/llm/openai/server.js";
import { encodePrompt, joinTokens } from "../../src/llm/prompts.js";
import type { ChatMessage } from "../../src/llm/types.js";
import { tinyFolder } from "./language.js";
import { tinyTokens } from "./tiny-model.js";

/** A reply's text, or what writes it. */
export type Line = string | ((say: (text: string) => void, client: Client) => unknown);

export const callOf = (name: string, given: object) =>
  `<tool_call>\n{"name": "${name}", "arguments": ${JSON.stringify(given)}}\n</tool_call>`;

let tokenizer: Promise<Tokenizer> | undefined;

/** Each call takes the next line, and the last is repeated. */
export async function scriptedResponder(lines: Line[], beforeToken = () => {}) {
  tokenizer ??= Tokenizer.load(tinyFolder());
  const architecture = { vocab: 261, positions: 2 ** 20 };
  const facts: TextFacts = { tokenizer: await tokenizer, architecture, stopTokenIds: [tinyTokens.eos] };
  const calls: ModelCall[] = [];
  /** The text that the model was given for each call, and the messages that its clients were. */
  const prompts: string[] = [];
  const replies: ChatMessage[] = [];
  const responder: Responder = {
    model: "scripted",
    facts,
    accept(call) {
      const opening = encodePrompt(call.prompt, "messages", facts, call.chat);
      const prefill = call.prefill(opening);
      const prompt = joinTokens(opening, prefill);
      const maxTokens = roomForReply(prompt.length, call.maxTokens, architecture.positions);
      const line = lines[calls.length] ?? lines.at(-1) ?? "";
      calls.push(call);
      prompts.push(facts.tokenizer.decode(prompt, { special: true }));
      async function generate(client: Client) {
        const tokens: number[] = [];
        const write = (id: number) => {
          if (tokens.length === maxTokens) return;
          beforeToken();
          tokens.push(id);
          client.onToken?.(id, -id / 256);
        };
        const say = (text: string) => Buffer.from(text).forEach(write);
        await setImmediate();
        await (typeof line === "string" ? say(line) : line(say, client));
        write(tinyTokens.eos);
        return {
          tokenIds: Int32Array.from(tokens),
          logprobs: Float32Array.from(tokens, (id) => -id / 256),
          entropies: null,
          finishReason: tokens.at(-1) === tinyTokens.eos ? ("stop" as const) : ("length" as const),
        };
      }
      return { prompt, prefill, seed: calls.length, generate, onReply: (message) => replies.push(message) };
    },
  };
  return { responder, calls, prompts, replies };
}

/** The clock moves only as the model writes, by default so slowly that each token is sent by itself. */
export async function serveScript(
  lines: Line[],
  { tokenMs = 100, ...options }: Partial<OpenAiServerOptions> & { tokenMs?: number } = {},
) {
  let now = performance.now();
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const scripted = await scriptedResponder(lines, () => {
    now += tokenMs;
  });
  const server = await serveOpenAi({ responderFor: () => scripted.responder, ...options });
  onTestFinished(server.close);
  return { ...scripted, server, url: server.url };
}
