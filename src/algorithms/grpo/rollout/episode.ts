// One rollout's endpoint: it answers the agent's calls within the episode's limits, and records them.
import type { Batcher } from "../../../llm/batcher.js";
import type { Generated, Sampling, TextFacts } from "../../../llm/generator.js";
import { ApiError, isRefusal } from "../../../llm/openai/errors.js";
import type { ModelCall, Responder, Turn } from "../../../llm/openai/responder.js";
import { encodePrompt, renderPrompt } from "../../../llm/prompts.js";
import { stopRule } from "../../../llm/stopping.js";
import type { ChatMessage, Tool } from "../../../llm/types.js";
import type { GrpoSettings } from "../options.js";
import type { RolloutRecord, Sample } from "../sampler.js";
import { TokenPath } from "../token-path.js";
import { type Call, CallTree, type Context } from "./call-tree.js";
import { type Exchange, transcriptOfCalls } from "./transcript.js";

/**
 * A call beyond a limit gets an empty reply, which ends the usual loop of tool calls. After so many it gets errors, and
 * after as many of those the episode ends without the agent.
 */
const patience = 32;

const emptyReply: Generated = {
  tokenIds: new Int32Array(),
  logprobs: new Float32Array(),
  entropies: null,
  finishReason: "length",
};

export interface EpisodeSetUp {
  settings: GrpoSettings;
  /** The model's own, even where servers generate, since a checkpoint restores its template's date. */
  facts: TextFacts;
  sampling: Sampling;
  batcher: Batcher;
  seed: number;
  signal: AbortSignal;
  /** Hears whether any call now waits for the model. */
  onWaiting(waiting: boolean): void;
  /** The episode ends now, whatever the agent does. */
  onEnd(ending: Ending): void;
}

export type Ending =
  | { kind: "failed"; error: unknown }
  | { kind: "badCall"; error: ApiError }
  | { kind: "longPrompt"; problem: string }
  | { kind: "unfinished"; why: string };

interface Answered extends Exchange {
  call: Call;
  reply: Generated;
  text: string;
  tools: readonly Tool[] | undefined;
}

export class Episode implements Responder {
  readonly model: string;
  readonly facts: TextFacts;
  readonly overridesSampling = true;
  /** The first limit that kept a call from the model. */
  limit: string | undefined;
  /** The replies that the model was asked for. */
  turns = 0;
  readonly #setUp: EpisodeSetUp;
  readonly #tree: CallTree;
  /** In the order of their replies. */
  readonly #answered: Answered[] = [];
  readonly #generating = new Set<Promise<unknown>>();
  #opening: { messages: readonly ChatMessage[]; prompt: Int32Array } | undefined;
  #written = 0;
  #callsBeyond = 0;
  #abandoned = false;

  constructor(setUp: EpisodeSetUp) {
    this.model = setUp.batcher.info.model;
    this.facts = setUp.facts;
    this.#setUp = setUp;
    this.#tree = new CallTree(this.facts, setUp.seed);
  }

  accept(asked: ModelCall): Turn {
    const { settings, batcher } = this.#setUp;
    const { maxTurns, maxCompletionLength, maxReplyLength } = settings;
    if (this.turns >= maxTurns) return this.#beyond(`maxTurns (${maxTurns})`);
    if (this.#written >= maxCompletionLength) return this.#beyond(`maxCompletionLength (${maxCompletionLength})`);

    const given = this.#contextOf(asked);
    const prefill = asked.prefill(given.prompt);
    const context = this.#tree.withPrefill(given, prefill);
    const { prompt } = context;
    const messages = this.#messagesOf(asked, context);
    if (!this.#opening) this.#requireShort(prompt);
    this.#opening ??= { messages, prompt };
    const room = batcher.longest - prompt.length;
    if (room < 1) return this.#beyond(`${this.#contextLimit} (${batcher.longest} tokens)`);

    this.turns++;
    const call = this.#tree.add(context);
    const allowed = [room, maxCompletionLength - this.#written, maxReplyLength, asked.maxTokens];
    const request = { prompt, seed: call.seed, maxTokens: Math.min(...allowed.map((most) => most ?? Infinity)) };
    const stopStrings = [...new Set([...settings.stopStrings, ...asked.stopStrings])];
    const sampling = { ...this.#setUp.sampling, stopStrings };
    let answered: Answered | undefined;
    return {
      prompt,
      prefill,
      seed: call.seed,
      stopStrings,
      // A reply is finished even if the client leaves, and streamed once it is whole, so that timing decides nothing.
      generate: (client) =>
        this.#whileWaiting(async () => {
          const reply = await batcher.complete(request, { sampling, signal: this.#setUp.signal });
          const text = stopRule(sampling, this.facts.tokenizer).textOf(reply.tokenIds);
          const { tools } = asked.chat;
          this.#abandoned ||= client.signal.aborted;
          answered = { call, reply, text, tools, messages, answer: { role: "assistant", content: text } };
          this.#tree.answer(call, reply);
          this.#answered.push(answered);
          this.#written += reply.tokenIds.length;
          return reply;
        }),
      onReply(message) {
        if (answered) answered.answer = message;
      },
    };
  }

  /** The agent may swallow the error, and what it returned then would say nothing of the model. */
  onError(error: ApiError): void {
    if (error.code === "rollout_limit") return;
    // The model may have asked a tool for too much.
    if (error.status === 413 && this.turns > 0) this.#refuseHistory(error);
    else this.#setUp.onEnd({ kind: "badCall", error });
  }

  get wasCutOff(): boolean {
    return this.#answered.some(({ reply }) => reply.finishReason === "length");
  }

  /** Resolves once no call waits for the model. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.#generating);
  }

  toSample(result: Pick<RolloutRecord, "returned" | "unfinished">): Sample {
    const paths = this.#tree.paths();
    const last = this.#answered.at(-1);
    const { prompt = new Int32Array(), messages = [] } = this.#opening ?? {};
    const { content = "", reasoning_content: reasoning = "", tool_calls: toolCalls = [] } = last?.answer ?? {};
    return {
      prompt,
      ...TokenPath.join(paths, this.#setUp.batcher.info.entropies),
      branches: paths.map(({ tokens, prompt }) => ({ tokens, firstScored: prompt.length })),
      finishReason: this.limit === undefined ? (last?.reply.finishReason ?? "stop") : "length",
      asked: messages,
      text: last?.text ?? "",
      reply: { content, reasoning, toolCalls },
      tools: last?.tools,
      transcript: transcriptOfCalls(this.#answered),
      rollout: {
        turns: this.#answered.length,
        limited: this.limit !== undefined,
        abandoned: this.#abandoned,
        last: last && { tokenIds: last.reply.tokenIds, promptText: last.call.text },
        ...result,
      },
      scores: [],
      total: null,
    };
  }

  #contextOf({ prompt, chat }: ModelCall): Context {
    if (prompt instanceof Int32Array) return this.#tree.contextOfIds(prompt);
    const templateOptions = { ...this.#setUp.settings.templateOptions, ...chat.templateOptions };
    const options = typeof prompt === "string" ? {} : { ...chat, templateOptions };
    try {
      const text = renderPrompt(prompt, "messages", this.facts, options);
      return this.#tree.contextOfText(text, () => encodePrompt(prompt, "messages", this.facts, options));
    } catch (problem) {
      // The model may be the cause: a client drops its empty reply, and a template then finds two user's turns in a row.
      if (isRefusal(problem) && this.#answered.length > 0) this.#refuseHistory(problem);
      throw problem;
    }
  }

  #refuseHistory({ message }: Error): void {
    this.#setUp.onEnd({ kind: "unfinished", why: `sent a history that was refused: ${message}` });
  }

  /** Plain text is told as the user's, after the calls that it continues. */
  #messagesOf({ prompt }: ModelCall, { text, parent }: Context): readonly ChatMessage[] {
    if (Array.isArray(prompt)) return prompt;
    const earlier = this.#answered.find(({ call }) => call === parent);
    const said = earlier && earlier.call.text + earlier.text;
    if (!earlier || !said || !text.startsWith(said)) return [{ role: "user", content: text }];
    return [...earlier.messages, earlier.answer, { role: "user", content: text.slice(said.length) }];
  }

  get #contextLimit(): string {
    const { longest, facts } = this.#setUp.batcher;
    return longest < facts.architecture.positions ? "memoryBudgetMb" : "the model's context";
  }

  #requireShort({ length }: Int32Array): void {
    const { settings, batcher, onEnd } = this.#setUp;
    const longest = Math.min(settings.maxPromptLength ?? Infinity, batcher.longest - 1);
    if (length <= longest) return;
    const limit = longest === settings.maxPromptLength ? "maxPromptLength" : this.#contextLimit;
    const problem = `has ${length} tokens, and ${limit} allows ${longest}`;
    onEnd({ kind: "longPrompt", problem });
    throw new ApiError(400, "context_length_exceeded", `The prompt ${problem}`);
  }

  #beyond(limit: string): Turn {
    this.limit ??= limit;
    if (++this.#callsBeyond <= patience)
      return { prompt: new Int32Array(), prefill: new Int32Array(), seed: 0, generate: async () => emptyReply };
    if (this.#callsBeyond > 2 * patience)
      this.#setUp.onEnd({ kind: "unfinished", why: `reached ${limit}, and did not stop calling the model` });
    throw new ApiError(400, "rollout_limit", `This episode has reached ${limit}`);
  }

  async #whileWaiting(generate: () => Promise<Generated>): Promise<Generated> {
    const { onWaiting, onEnd } = this.#setUp;
    const reply = generate();
    if (this.#generating.add(reply).size === 1) onWaiting(true);
    try {
      return await reply;
    } catch (error) {
      onEnd({ kind: "failed", error });
      throw error;
    } finally {
      this.#generating.delete(reply);
      if (this.#generating.size === 0) onWaiting(false);
    }
  }
}
