// Plays a text environment's episodes. One only ever appends token ids, so what is trained on is what the model read.
import { at } from "../../core/arrays.js";
import { refuse } from "../../core/errors.js";
import { deriveSeed } from "../../core/seeds.js";
import type { TextInstance, TextObservation, TextTurn } from "../../envs/text.js";
import { badResult } from "../../envs/validation.js";
import { type ChatSettings, checkMessages } from "../../llm/chat/messages.js";
import { parseReply, replyMessage } from "../../llm/chat/reply.js";
import type { Generated, Request, Sampling, TextFacts, TokenGenerator } from "../../llm/generator.js";
import type { ChatMessage, FinishReason } from "../../llm/types.js";
import type { GrpoSettings } from "./options.js";
import type { Sample } from "./sampler.js";
import { TokenPath } from "./token-path.js";

/** An environment that has been reset. */
export interface EpisodeStart {
  instance: TextInstance;
  prompt: Int32Array;
  /** The same, for people to read. */
  messages: readonly ChatMessage[];
  /** Undefined where later text follows a reply as it is, and does not become a turn. */
  chat: ChatSettings | undefined;
  seed: number;
  /** Among the held-out episodes. */
  index?: number;
}

/** Waits for calls into environments, which run together. */
export type Gather = <T>(calls: Promise<T>[]) => Promise<T[]>;

class Episode {
  readonly start: EpisodeStart;
  ending: FinishReason | undefined;
  readonly #settings: GrpoSettings;
  readonly #facts: TextFacts;
  readonly #path: TokenPath;
  readonly #messages: ChatMessage[];
  readonly #infos: unknown[] = [];
  #total = 0;

  constructor(start: EpisodeStart, settings: GrpoSettings, facts: TextFacts) {
    this.start = start;
    this.#settings = settings;
    this.#facts = facts;
    this.#path = new TokenPath(start.prompt);
    this.#messages = [...start.messages];
  }

  request(): Request {
    const { maxCompletionLength, maxReplyLength } = this.#settings;
    return {
      prompt: this.#path.tokens,
      seed: deriveSeed(this.start.seed, this.#infos.length),
      maxTokens: Math.min(maxReplyLength ?? Infinity, maxCompletionLength - this.#path.length),
    };
  }

  /** Gives the reply to the environment, and takes its answer. An episode that runs out of tokens ends with what it has earned. */
  async step({ prompt, seed }: Request, generated: Generated, { stopStrings }: Sampling): Promise<void> {
    const { instance, chat } = this.start;
    const { tokenIds, finishReason } = generated;
    const reply = parseReply(tokenIds, { facts: this.#facts, prompt, seed, tools: chat?.tools, stopStrings });
    const turn: TextTurn = {
      finishReason,
      promptText: this.#facts.tokenizer.decode(prompt, { special: true }),
      ...(chat?.tools && { toolCalls: structuredClone(reply.toolCalls), content: reply.content }),
    };
    const { reward, next, info } = await instance.step(reply.text, turn);
    this.#path.append(tokenIds, generated);
    this.#messages.push(replyMessage(reply));
    this.#total += reward;
    this.#infos.push(info);
    if (next === undefined) {
      this.ending = finishReason;
      return;
    }
    const { messages, between } = this.#encode(next, at(tokenIds, tokenIds.length - 1));
    if (this.#path.length + between.length >= this.#settings.maxCompletionLength) {
      this.ending = "length";
      return;
    }
    this.#path.append(between);
    this.#messages.push(...messages);
  }

  toSample(hasEntropies: boolean): Sample {
    const { prompt, messages, index } = this.start;
    return {
      prompt,
      ...TokenPath.join([this.#path], hasEntropies),
      finishReason: this.ending as FinishReason,
      transcript: { messages: this.#messages, promptLength: messages.length },
      scores: [this.#total],
      total: this.#total,
      infos: this.#infos,
      index,
    };
  }

  #encode(next: TextObservation["prompt"], lastToken: number): { messages: ChatMessage[]; between: Int32Array } {
    const [{ instance, chat }, { tokenizer }, name] = [this.start, this.#facts, "observation.prompt"];
    if (typeof next === "string") {
      const between = chat ? tokenizer.encodeNextTurn(next, lastToken, chat) : tokenizer.encodeContinuation(next);
      return { messages: [{ role: "user", content: next }], between };
    }
    try {
      if (!chat) throw refuse(name, "a string, since the episode did not begin as a chat", next);
      const messages = checkMessages(next, name, this.#messages.at(-1)?.tool_calls);
      // The whole history is the likeliest mistake, and the model would read it twice.
      const own = messages.findIndex(({ role }) => role === "assistant");
      if (own >= 0) throw refuse(`${name}[${own}].role`, "that of a message after the model's reply", "assistant");
      return { messages, between: tokenizer.encodeNextTurn(messages, lastToken, chat) };
    } catch (problem) {
      throw badResult(`step() of ${instance.name}`, problem);
    }
  }
}

/** All of them turn by turn. */
export async function playEpisodes(
  episodeStarts: readonly EpisodeStart[],
  settings: GrpoSettings,
  { generator, sampling, gather }: { generator: TokenGenerator; sampling: Sampling; gather: Gather },
  signal: AbortSignal,
): Promise<Sample[]> {
  const episodes = episodeStarts.map((start) => new Episode(start, settings, generator.facts));
  const longest =
    episodeStarts.reduce((most, { prompt }) => Math.max(most, prompt.length), 0) + settings.maxCompletionLength;
  // With the same plan, each turn finds the cache of the one before.
  const plan = { sampling, longest, requests: episodes.length, signal };

  for (let playing = episodes; playing.length > 0; playing = playing.filter(({ ending }) => !ending)) {
    const requests = playing.map((episode) => episode.request());
    const replies = await generator.generating(plan, (complete) => Promise.all(requests.map(complete)));
    await gather(playing.map((episode, nth) => episode.step(at(requests, nth), at(replies, nth), sampling)));
  }
  return episodes.map((episode) => episode.toSample(generator.info.entropies));
}
