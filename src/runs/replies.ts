// What a model replied to its held-out prompts before training and after it, and which of those replies to show.
import type { HeldOutSample } from "../algorithms/grpo/metrics.js";
import {
  type Check,
  checkOptions,
  finite,
  integer,
  listOf,
  nullable,
  object,
  oneOf,
  refuseLaterVersion,
} from "../core/checks.js";
import { messageOf, WhorlError } from "../core/errors.js";
import { parseJson } from "../core/json.js";
import { isStored, readWhole } from "../io/storage.js";
import { checkMessages } from "../llm/chat/messages.js";
import type { ChatMessage } from "../llm/types.js";
import { writeJson } from "./record.js";

const header = { format: "whorl-replies", version: 1 };

/** The first so many are kept, which is all of them by default. */
export const mostReplies = 500;

export const repliesFile = (when: "before" | "after") => `replies-${when}.json`;

export function writeReplies(path: string, steps: number, samples: readonly HeldOutSample[]): Promise<void> {
  return writeJson(path, { ...header, steps, samples });
}

const checkSample: Check<HeldOutSample> = (value, name) =>
  checkOptions<HeldOutSample>(
    value,
    { index: integer(0), messages: checkMessages, promptLength: integer(0), reward: nullable(finite) },
    name,
  );

/** Undefined if there is no such file, as in a run from before they were kept. */
export async function readReplies(place: string): Promise<HeldOutSample[] | undefined> {
  if (!(await isStored(place))) return undefined;
  const bytes = await readWhole(place);
  try {
    const { format, version, samples } = object(parseJson(new TextDecoder().decode(bytes)), "The file");
    oneOf([header.format])(format, "format");
    refuseLaterVersion(version, header.version);
    return listOf(checkSample, mostReplies)(samples, "samples");
  } catch (cause) {
    throw new WhorlError("INVALID_DATA", `${place} cannot be read: ${messageOf(cause)}`, { cause });
  }
}

interface Reply {
  /** All that followed the prompt: one message, or the turns of an episode. */
  messages: ChatMessage[];
  reward: number | null;
}

export interface Example {
  /** Why it is shown. The typical one has the median change in reward, and "first" ones are merely the first rows. */
  chosenAs: "typical" | "most improved" | "most worsened" | "first";
  /** Its place among the held-out rows or episodes. */
  index: number;
  prompt: ChatMessage[];
  /** Absent if it was not kept. */
  before?: Reply;
  after: Reply;
}

export interface Comparison {
  /** Of the prompts that have a reward both times. */
  improved: number;
  worsened: number;
  unchanged: number;
  examples: Example[];
}

export const exampleCount = 3;

const replyOf = ({ messages, promptLength, reward }: HeldOutSample) => ({
  messages: messages.slice(promptLength),
  reward,
});

/** By a fixed rule, so that the examples flatter a run no more than its scores do. */
export function compareReplies(before: readonly HeldOutSample[] = [], after: readonly HeldOutSample[]): Comparison {
  const earlier = new Map(before.map((sample) => [sample.index, replyOf(sample)]));
  const pairs = after.map((sample) => ({
    index: sample.index,
    prompt: sample.messages.slice(0, sample.promptLength),
    before: earlier.get(sample.index),
    after: replyOf(sample),
  }));
  const ranked = pairs
    .flatMap((pair) => {
      const [from, to] = [pair.before?.reward ?? null, pair.after.reward];
      return from === null || to === null ? [] : [{ pair, change: to - from, reward: to }];
    })
    .sort((a, b) => a.change - b.change || a.reward - b.reward);
  const [improved, worsened] = [ranked.filter(({ change }) => change > 0), ranked.filter(({ change }) => change < 0)];

  const chosen = new Map<(typeof pairs)[number], Example["chosenAs"]>();
  const choose = (pair: (typeof pairs)[number] | undefined, reason: Example["chosenAs"]) => {
    if (pair && !chosen.has(pair) && chosen.size < exampleCount) chosen.set(pair, reason);
  };
  choose(ranked[Math.floor((ranked.length - 1) / 2)]?.pair, "typical");
  choose(improved.at(-1)?.pair, "most improved");
  choose(worsened[0]?.pair, "most worsened");
  for (const pair of pairs) choose(pair, "first");
  return {
    improved: improved.length,
    worsened: worsened.length,
    unchanged: ranked.length - improved.length - worsened.length,
    examples: Array.from(chosen, ([pair, chosenAs]) => ({ chosenAs, ...pair })),
  };
}
