// What a reward function is, and what the functions that make rewards share.
import { at } from "../../core/arrays.js";
import { type Checks, callable, checkOptions, isObject, satisfying } from "../../core/checks.js";
import { describe, refuse, WhorlError } from "../../core/errors.js";
import { fieldAt } from "../../core/json.js";
import type { ChatMessage, CheckedPrompt, FinishReason, Tool, ToolCall } from "../types.js";
import type { ReplyInput } from "./reply.js";

/** One completion to score. */
export interface RewardInput<Row = Record<string, unknown>> {
  /** What the completion follows. After a rollout, the messages of the agent's first call. */
  prompt: CheckedPrompt;
  /**
   * The prompt as the model read it, after the chat template, which may have opened a `<think>` for the completion.
   * Absent where the caller is not a trainer or a search, and does not know it.
   */
  promptText?: string | undefined;
  /**
   * Its text, without special tokens, the stop token, or the stop string and what follows it. After a rollout, the
   * completion is the model's last reply.
   */
  completion: string;
  /** The tools that it calls. Absent where the caller is not a trainer or a search. */
  toolCalls?: readonly ToolCall[] | undefined;
  /** What the model thought before it answered. Absent if it did not think. */
  reasoning?: string | undefined;
  /** The whole conversation, which ends with the completion. A rollout always has it. Absent where it is not known. */
  transcript?: readonly ChatMessage[] | undefined;
  /** The tools that the model was offered. Absent if there were none. */
  tools?: readonly Tool[] | undefined;
  /** Its tokens. */
  completionIds: Int32Array;
  /** Why it ended. */
  finishReason: FinishReason;
  /** The dataset's row that the prompt came from. */
  row: Row;
  /** Aborts when the score is no longer wanted: on a time-out, another call's failure, or the trainer's own signal. */
  signal: AbortSignal;
}

/** As a caller has it, before the call is given a signal of its own. */
export type Scorable<Row = Record<string, unknown>> = Omit<RewardInput<Row>, "signal">;

/** All the completions to score. Each array has an entry for each of them. */
export interface RewardBatch<Row = Record<string, unknown>> {
  /** What each completion follows. */
  prompts: CheckedPrompt[];
  /** The prompts as the model read them, as in `RewardInput`. Absent where the caller does not know them all. */
  promptTexts?: string[] | undefined;
  /** Their texts, as in `RewardInput`. */
  completions: string[];
  /** The tools that each calls. Absent where the caller does not know them all. */
  toolCalls?: (readonly ToolCall[])[] | undefined;
  /** What the model thought before each, which may be empty. Absent if it thought before none. */
  reasonings?: string[] | undefined;
  /** Each one's whole conversation. Absent where the caller does not know them all. */
  transcripts?: (readonly ChatMessage[])[] | undefined;
  /** Their tokens. */
  completionIds: Int32Array[];
  /** Why each ended. */
  finishReasons: FinishReason[];
  /** The dataset's row that each prompt came from. */
  rows: Row[];
  /** Aborts when the scores are no longer wanted. */
  signal: AbortSignal;
}

/** Null says that the function does not apply to this completion. */
export type Score = number | null;

/** Scores a completion: higher is better, and null skips it. */
export type Reward<Row = Record<string, unknown>> = (input: RewardInput<Row>) => Score | PromiseLike<Score>;

/** A reward that suits any dataset and answers at once, so that your own reward can call it. */
export type BuiltInReward = (
  input: ReplyInput & {
    /** It holds the right answer. Default: none, which will do for a reward of form. */
    row?: unknown;
  },
) => number;

type Scores = readonly Score[] | Float32Array | Float64Array;

type BatchFunction<Row> = (batch: RewardBatch<Row>) => Scores | PromiseLike<Scores>;

type GroupFunction<Row> = (group: RewardInput<Row>[], signal: AbortSignal) => PromiseLike<Scores>;

// Registered, since a module of rewards may import another copy of whorl than the one that trains.
const batchKey = Symbol.for("whorl.batched");
const groupKey = Symbol.for("whorl.grouped");
const rowCheckKey = Symbol.for("whorl.answersOf");

/**
 * Makes a reward of a function that scores all the completions in one call, and returns the scores in their order.
 * Called by anything but a trainer, the reward scores a batch of one.
 */
export function batched<Row = Record<string, unknown>>(scoreBatch: BatchFunction<Row>): Reward<Row> {
  callable()(scoreBatch, "The argument of batched");
  const alone: Reward<Row> = async (input) => (await scoreBatch(batchOf([input], input.signal)))[0] as Score;
  return Object.assign(alone, { [batchKey]: scoreBatch });
}

/** As `batched`, but each call covers one prompt's completions, which it can compare. */
export function grouped<Row>(scoreGroup: GroupFunction<Row>): Reward<Row> {
  const alone: Reward<Row> = async (input) => (await scoreGroup([input], input.signal))[0] as Score;
  return Object.assign(alone, { [groupKey]: scoreGroup });
}

/** Whether a call of the reward returns a list of scores. */
export const isBatched = (reward: object) => batchKey in reward || groupKey in reward;

/** What each call of the reward covers: all the groups' items if it is `batched`, one group's if `grouped`, or one. */
export function splitIntoCalls<T>(reward: object, groups: readonly (readonly T[])[]): (readonly T[])[] {
  if (!isBatched(reward)) return groups.flat().map((item) => [item]);
  return (groupKey in reward ? groups : [groups.flat()]).filter((items) => items.length > 0);
}

/** Makes one such call. It gets a copy of the token ids, which a trainer has yet to learn from. */
export function callReward<Row>(reward: Reward<Row>, inputs: readonly Scorable<Row>[], signal: AbortSignal): unknown {
  const { [batchKey]: scoreBatch, [groupKey]: scoreGroup } = reward as {
    [batchKey]?: BatchFunction<Row>;
    [groupKey]?: GroupFunction<Row>;
  };
  if (scoreBatch) return scoreBatch(batchOf(inputs, signal));
  const copies = inputs.map((input) => ({ ...input, completionIds: input.completionIds.slice(), signal }));
  return scoreGroup ? scoreGroup(copies, signal) : reward(at(copies, 0));
}

function batchOf<Row>(samples: readonly Scorable<Row>[], signal: AbortSignal): RewardBatch<Row> {
  const promptTexts = samples.flatMap(({ promptText }) => promptText ?? []);
  return {
    prompts: samples.map(({ prompt }) => prompt),
    ...(promptTexts.length === samples.length && { promptTexts }),
    completions: samples.map(({ completion }) => completion),
    ...(samples.every(({ toolCalls }) => toolCalls) && { toolCalls: samples.map(({ toolCalls = [] }) => toolCalls) }),
    ...(samples.some(({ reasoning }) => reasoning) && { reasonings: samples.map(({ reasoning = "" }) => reasoning) }),
    ...(samples.every(({ transcript }) => transcript) && {
      transcripts: samples.map(({ transcript = [] }) => transcript),
    }),
    completionIds: samples.map(({ completionIds }) => completionIds.slice()),
    finishReasons: samples.map(({ finishReason }) => finishReason),
    rows: samples.map(({ row }) => row),
    signal,
  };
}

/** Lets a trainer try every row at the start, so that a row which the reward cannot read does not end a run halfway. */
export function withRowCheck<Fn extends object>(reward: Fn, checkRow: (row: unknown) => unknown): Fn {
  return Object.assign(reward, { [rowCheckKey]: checkRow });
}

/** Throws now what a built-in grader would throw when it came to this row. Any other reward passes. */
export function checkRowFor(reward: object, row: unknown): void {
  (reward as { [rowCheckKey]?: (row: unknown) => unknown })[rowCheckKey]?.(row);
}

/** A factory that was listed as a reward without being called gets a reward's input as its first argument. */
export function refuseUncalled(factory: string, argument: unknown): void {
  if (isObject(argument) && "completion" in argument) {
    throw new WhorlError("INVALID_ARGUMENT", `${factory} makes a reward, so call it: ${factory}(...)`);
  }
}

export function factoryOptions<T>(factory: string, options: unknown, checks: Checks<T>): T {
  refuseUncalled(factory, options);
  return checkOptions(options, checks);
}

export const nonBlank = satisfying<string>(
  "text that is not blank",
  (value) => typeof value === "string" && value.trim() !== "",
);

/** What the row has in the column that a reward's `option` names. */
export function columnOf(row: unknown, column: string, option = "column"): unknown {
  const value = fieldAt(row, column);
  if (value !== undefined) return value;
  const present =
    Object.keys(isObject(row) ? row : {})
      .slice(0, 30)
      .map(describe)
      .join(", ") || "none";
  throw new WhorlError(
    "INVALID_DATA",
    `The row has no column ${describe(column)}; it has ${present}. Name the right one with the reward's ${option} option`,
  );
}

/** The row's right answers. One that `read` cannot make out is an error, since no reply could ever earn it. */
export function answersOf<T>(
  row: unknown,
  column: string,
  expected: string,
  read: (text: string) => T | undefined,
): T[] {
  const value = columnOf(row, column);
  return (Array.isArray(value) && value.length > 0 ? value : [value]).map((entry: unknown) => {
    const isScalar = ["string", "boolean", "bigint"].includes(typeof entry) || Number.isFinite(entry);
    const answer = isScalar ? read(String(entry)) : undefined;
    if (answer === undefined) throw refuse(`The row's ${describe(column)}`, expected, entry, "INVALID_DATA");
    return answer;
  });
}

/** The texts in a row's column, which holds one or an array. */
export function textsOf(row: unknown, column: string, expected = "text that is not blank"): string[] {
  return answersOf(row, column, expected, (text) => text.trim() || undefined);
}
