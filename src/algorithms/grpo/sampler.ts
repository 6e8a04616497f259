// Where a step's groups of completions come from: a dataset's prompts, an environment, or the user's own agent.
import { isObject } from "../../core/checks.js";
import { WhorlError } from "../../core/errors.js";
import { replyMessage } from "../../llm/chat/reply.js";
import type { Engine } from "../../llm/engine.js";
import {
  checkGenerator,
  type Generated,
  type Sampling,
  type TextFacts,
  type TokenGenerator,
} from "../../llm/generator.js";
import type { Sequence } from "../../llm/passes.js";
import { joinTokens } from "../../llm/prompts.js";
import type { ChatMessage, CheckedPrompt, Reply, Tool } from "../../llm/types.js";
import type { PhaseTimer } from "../../training/diagnostics/phase-timer.js";
import type { Node } from "../search/grow.js";
import type { GrpoResources, GrpoSettings } from "./options.js";

/**
 * A completion or a whole episode, and what it earned. With `branches`, its tokens, their scores and its mask are those
 * of each branch after its prompt, end to end.
 */
export interface Sample extends Generated {
  prompt: Int32Array;
  /** A rollout's token sequences. It has none if it made no call. */
  branches?: readonly Sequence[];
  /** A dataset's row, and the completion or the last reply as the rewards read it. */
  row?: object;
  text?: string;
  /** The row's prompt in its normal form, or the messages of a rollout's first call. */
  asked?: CheckedPrompt;
  reply?: Omit<Reply, "text">;
  tools?: readonly Tool[] | undefined;
  /** Of an episode. */
  transcript?: Transcript;
  rollout?: RolloutRecord;
  /** 0 on the tokens that the model did not write. */
  mask?: Uint8Array;
  /** One for each reward's name. Only an environment's episode has them before it is scored. */
  scores: (number | null)[];
  /** Their weighted sum. */
  total: number | null;
  /** Of each of the environment's steps. */
  infos?: readonly unknown[];
  /** Its place among the held-out rows or episodes. */
  index?: number | undefined;
}

export interface Transcript {
  messages: readonly ChatMessage[];
  /** How many of them come before the model's first reply. */
  promptLength: number;
}

/** How a rollout went. */
export interface RolloutRecord {
  turns: number;
  /** Whether a limit kept one of its calls from the model. */
  limited: boolean;
  /** Whether its client gave up waiting for a reply. */
  abandoned: boolean;
  /** Its last reply, if it had any. */
  last: { promptText: string; tokenIds: Int32Array } | undefined;
  /** It has one of these two: the rewards that it returned, by name, or why it returned none. */
  returned?: ReadonlyMap<string, number | null>;
  unfinished?: string;
}

export type UncheckedResources = { [Name in keyof GrpoResources<object>]?: unknown };

/** Only the first warning of a topic is given. */
export type WarnOnce = (topic: string, warning: string) => void;

/** All that came of one prompt. */
export interface Group {
  samples: Sample[];
  /** With tree search, the samples are these nodes' responses. */
  forest?: { nodes: readonly Node[]; seed: number };
}

/** One prompt's place among all that the run draws, and its seed. */
export interface Draw {
  place: number;
  seed: number;
}

export interface HeldOutPlan {
  episodes: number | undefined;
  seedOf(episode: number): number;
  sampling: Sampling;
}

export interface Sampler {
  /** Up to `count` groups, each of a new draw. The model is free while users' code runs, so that may call it. */
  sampleGroups(
    count: number,
    draw: () => Draw,
    generator: TokenGenerator,
    signal: AbortSignal,
    timer: PhaseTimer,
  ): Promise<Group[]>;
  sampleHeldOut(
    plan: HeldOutPlan,
    generator: TokenGenerator,
    signal: AbortSignal,
  ): Promise<{ groups: Group[]; skipped: number }>;
}

export function samplingOf({ temperature, topK, topP, stopStrings }: GrpoSettings, stopTokenIds: readonly number[]) {
  return { temperature, topK, topP, stopStrings, stopTokenIds } satisfies Sampling;
}

/** The model's own tokens. */
export function writtenTokens({ tokenIds, mask }: Sample): number {
  return mask ? mask.reduce((count, own) => count + own, 0) : tokenIds.length;
}

export function sequencesOf({ prompt, tokenIds, branches }: Sample): readonly Sequence[] {
  return branches ?? [{ tokens: joinTokens(prompt, tokenIds), firstScored: prompt.length }];
}

/** Any sample as a conversation, in which a plain prompt is the user's message. */
export function transcriptOf({ transcript, asked, prompt, text = "", reply }: Sample, facts: TextFacts): Transcript {
  if (transcript) return transcript;
  const messages =
    Array.isArray(asked) && isObject(asked[0])
      ? (asked as ChatMessage[])
      : [{ role: "user", content: typeof asked === "string" ? asked : facts.tokenizer.decode(prompt) }];
  const answer = replyMessage(reply ?? { content: text, reasoning: "", toolCalls: [] });
  return { messages: [...messages, answer], promptLength: messages.length };
}

const probe = "Is 1,234.5 the same\n  to you, naïve 世界?";

/** Refuses servers that could not generate for training in place of the model. */
export function checkServers(handle: unknown, { facts }: Engine): TokenGenerator {
  const generator = checkGenerator(handle, "generator");
  const refusal = (why: string) => new WhorlError("INVALID_ARGUMENT", `This generator cannot be trained with: ${why}`);
  if (generator.info.kind === "native") throw refusal("it is a LanguageModel. Leave it out, and `model` generates");
  if (!generator.useAdapter) {
    throw refusal(
      `a ${generator.info.kind} server cannot take each step's adapter, so it would sample from a stale policy`,
    );
  }
  if (generator.facts.tokenizer.encode(probe).join() !== facts.tokenizer.encode(probe).join())
    throw refusal("its tokenizer is not the model's");
  return generator;
}
