// What a step and an evaluation measure.
import { at } from "../../core/arrays.js";
import { isObject, satisfying } from "../../core/checks.js";
import { refuse, WhorlError } from "../../core/errors.js";
import { type Statistics, statisticsOf, sum } from "../../core/statistics.js";
import { addToTally, type InfoTally, meansOf } from "../../envs/vector/vector-env.js";
import type { Engine } from "../../llm/engine.js";
import type { TextFacts, TokenGenerator } from "../../llm/generator.js";
import type { PassOptions } from "../../llm/passes.js";
import type { ChatMessage } from "../../llm/types.js";
import type { EvaluateOptions, Evaluation, UpdateMetrics } from "../../training/events.js";
import { comparedRewards, isTied, type Totals } from "./advantages.js";
import { scoreSamples } from "./branches.js";
import type { LossMetrics, Trajectory } from "./loss.js";
import type { LossSettings } from "./loss-options.js";
import { type Group, type Sample, transcriptOf, writtenTokens } from "./sampler.js";

/** What a step's completions earned. Unscored ones are left out, and a figure that has too few is null. */
interface RewardMetrics {
  /** The mean total reward of the step's completions. A total is the weighted sum of the reward functions' scores. */
  readonly rewardMean: number | null;
  /** The sample standard deviation of those totals. */
  readonly rewardStd: number | null;
  /** The lowest total. */
  readonly rewardMin: number | null;
  /** The highest total. */
  readonly rewardMax: number | null;
  /** The share of groups whose rewards are all equal, from which nothing is learned. */
  readonly tiedFraction: number;
  /** The statistics of each reward function's scores, before its weight is applied. */
  readonly rewards: Readonly<Record<string, Statistics>>;
}

/** The lengths of a step's completions, in tokens. */
interface CompletionMetrics {
  /** The mean length of all the completions. */
  readonly completionLengthMean: number;
  /** The length of the shortest. */
  readonly completionLengthMin: number;
  /** The length of the longest. */
  readonly completionLengthMax: number;
  /** The mean length of the completions that ended by themselves; null if none did. */
  readonly terminatedLengthMean: number | null;
  /** The shortest of those. */
  readonly terminatedLengthMin: number | null;
  /** The longest of those. */
  readonly terminatedLengthMax: number | null;
  /** The share of completions that the length limit cut off. A rollout counts if its last reply was cut off, or empty. */
  readonly truncatedFraction: number;
}

/** How far a server's logprobs lie from the trainer's, in nats. Null without servers. */
export interface GapMetrics {
  /** The mean difference between a server's log probability of a token and the trainer's. */
  readonly logprobGapMean: number | null;
  /** The largest such difference of any one token. */
  readonly logprobGapMax: number | null;
}

/** How a rollout's episodes went. */
interface RolloutMetrics {
  /** The mean number of replies in an episode. Absent without a `rollout`. */
  readonly turnsMean?: number;
  /** The mean number of token sequences in an episode: 1 if each call continues the last. Absent without a `rollout`. */
  readonly branchesMean?: number;
  /** The share of episodes in which a limit kept a call from the model. Absent without a `rollout`. */
  readonly limitedFraction?: number;
  /** The share of episodes that ended without a reward of their own, and got `unfinishedReward`. Absent without a `rollout`. */
  readonly unfinishedFraction?: number;
}

interface StepMetrics extends UpdateMetrics, Pick<LossMetrics, "loss" | "entropy"> {
  /** The learning rate of this step, after any schedule and warm-up. */
  readonly learningRate: number;
  /** The norm of the whole gradient, before it is clipped. */
  readonly gradientNorm: number;
  /** The tokens of all the sequences so far, each counted with its prompt. */
  readonly tokens: number;
}

interface PolicyMetrics extends LossMetrics, RewardMetrics, CompletionMetrics, RolloutMetrics, GapMetrics {
  /** A step that sampled completions and learned from their rewards. */
  readonly phase: "policy";
  /** The tokens that the model wrote in this step. A tree's shared prefixes count once. */
  readonly generatedTokens: number;
  /** The mean of each number and boolean in an environment's `info`. */
  readonly info: Readonly<Record<string, number>>;
}

export type PolicyStep = StepMetrics & PolicyMetrics;

/** What one step measured. Rewards and completions cover every group that was sampled, replaced ties too. */
export type GrpoMetrics =
  | PolicyStep
  | (StepMetrics & {
      /** A step that imitated demonstrations, and sampled nothing. */
      readonly phase: "supervised";
    });

/** The options of a GrpoTrainer's `evaluate`. */
export interface GrpoEvaluateOptions extends Omit<EvaluateOptions, "maxEpisodeSteps"> {
  /** How many of `evalDataset`'s first rows to score, or episodes of `env` to play. Default: all rows, or 100 episodes. */
  episodes?: number;
  /** How many of the first episodes to return as `samples`; Infinity for all. Default: none. */
  samples?: number;
}

export const checkSampleCount = satisfying<number>(
  "a whole number of at least 0, or Infinity",
  (count) => count === Infinity || (Number.isInteger(count) && (count as number) >= 0),
);

/** What was said in one held-out episode. */
export interface HeldOutSample {
  /** The place of its row in `evalDataset`, or among an environment's episodes. */
  readonly index: number;
  /** The prompt and all that followed it. A plain prompt is a user's message. */
  readonly messages: readonly ChatMessage[];
  /** How many of the messages are the prompt. */
  readonly promptLength: number;
  /** Its total; null if it was not scored. */
  readonly reward: number | null;
}

/** An episode is one held-out prompt, its return the weighted total of its rewards, and its length in tokens. */
export interface GrpoEvaluation extends Evaluation, RolloutMetrics {
  /** Each reward function's mean, without its weight; null if it scored nothing. */
  readonly rewards: Readonly<Record<string, number | null>>;
  /** The mean of each number and boolean in an environment's `info`. */
  readonly info: Readonly<Record<string, number>>;
  /** The share of completions that the length limit cut off. A rollout counts if its last reply was cut off, or empty. */
  readonly truncatedFraction: number;
  /** The prompts that are left out, since they are too long or cannot be read. */
  readonly skipped: number;
  /**
   * The cross-entropy of the held-out rows' learned tokens, in nats a token; `meanReturn` is its negative. Absent without
   * `supervisedOnly`.
   */
  readonly loss?: number;
  /**
   * The share of those tokens that the model finds likelier than all others together, and so would surely write.
   * Absent without `supervisedOnly`.
   */
  readonly likelyFraction?: number;
  /** The first episodes. Absent unless the option `samples` asks for them. */
  readonly samples?: readonly HeldOutSample[];
}

const shareOf = <T>(entries: readonly T[], holds: (entry: T) => boolean) =>
  entries.filter(holds).length / Math.max(1, entries.length);

/** `scores` is indexed [completion][function]. Ties are judged on `groups`, for which RLOO passes `shapedRewards`. */
export function rewardMetrics(
  names: readonly string[],
  scores: readonly (readonly (number | null)[])[],
  totals: Totals,
  groups: readonly Totals[],
): RewardMetrics {
  const { mean, std, min, max } = statisticsOf(totals);
  return {
    rewardMean: mean,
    rewardStd: std,
    rewardMin: min,
    rewardMax: max,
    tiedFraction: shareOf(groups, isTied),
    rewards: Object.fromEntries(
      names.map((name, index) => [name, statisticsOf(scores.map((row) => row[index] ?? null))]),
    ),
  };
}

export function completionMetrics(completions: readonly Pick<Trajectory, "length" | "truncated">[]): CompletionMetrics {
  const all = statisticsOf(completions.map(({ length }) => length));
  const terminated = statisticsOf(completions.map(({ length, truncated }) => (truncated ? null : length)));
  return {
    completionLengthMean: all.mean ?? 0,
    completionLengthMin: all.min ?? 0,
    completionLengthMax: all.max ?? 0,
    terminatedLengthMean: terminated.mean,
    terminatedLengthMin: terminated.min,
    terminatedLengthMax: terminated.max,
    truncatedFraction: shareOf(completions, ({ truncated }) => truncated),
  };
}

/** The mean of each number and boolean, over the `info` objects that have it. */
function infoMeans(infos: readonly unknown[]): Record<string, number> {
  const totals: InfoTally = new Map();
  for (const [key, value] of infos.filter(isObject).flatMap(Object.entries))
    if (typeof value === "boolean" || Number.isFinite(value)) addToTally(totals, key, Number(value), 1);
  return meansOf(totals);
}

function rolloutMetrics(samples: readonly Sample[]): RolloutMetrics {
  const records = samples.flatMap(({ rollout }) => rollout ?? []);
  if (records.length === 0) return {};
  return {
    turnsMean: sum(records.map(({ turns }) => turns)) / records.length,
    branchesMean: samples.flatMap(({ branches = [] }) => branches).length / records.length,
    limitedFraction: shareOf(records, ({ limited }) => limited),
    unfinishedFraction: shareOf(records, ({ unfinished }) => unfinished !== undefined),
  };
}

/** Of all that a step sampled. */
export function samplingMetrics(groups: readonly Group[], rewardNames: readonly string[], settings: LossSettings) {
  const samples = groups.flatMap((group) => group.samples);
  const [scores, totals] = [samples.map(({ scores }) => scores), samples.map(({ total }) => total)];
  const generated = groups.flatMap(
    (group) => group.forest?.nodes.map(({ tokenIds }) => tokenIds.length) ?? group.samples.map(writtenTokens),
  );
  const compared = groups.map((group) => comparedRewards(group, settings));
  return {
    ...rewardMetrics(rewardNames, scores, totals, compared),
    ...completionMetrics(
      samples.map((sample) => ({ length: writtenTokens(sample), truncated: sample.finishReason === "length" })),
    ),
    ...rolloutMetrics(samples),
    generatedTokens: sum(generated),
    info: infoMeans(samples.flatMap(({ infos = [] }) => infos)),
  };
}

/** Each figure's mean, over a step's optimizer steps. */
export function meanMetrics<T extends Record<keyof T, number | null>>(all: readonly T[]): T {
  const names = Object.keys(at(all, 0)) as (keyof T)[];
  return Object.fromEntries(names.map((name) => [name, statisticsOf(all.map((each) => each[name])).mean])) as T;
}

export function evaluationMetrics(
  samples: readonly Sample[],
  names: readonly string[],
): Omit<GrpoEvaluation, "steps" | "skipped"> {
  const returns = samples.flatMap(({ total }) => (total === null ? [] : [total]));
  const { mean, min, max } = statisticsOf(returns);
  const unfinished = samples.find(({ rollout }) => rollout?.unfinished)?.rollout?.unfinished;
  if (mean === null && unfinished)
    throw new WhorlError(
      "REWARD_FAILED",
      `${unfinished}\nNo episode has earned a reward yet. To score such episodes, set unfinishedReward to your lowest`,
    );
  if (mean === null) throw refuse("The held-out rewards", "numbers for at least one prompt", null, "REWARD_FAILED");
  const meanScore = (index: number) => statisticsOf(samples.map(({ scores }) => scores[index] ?? null)).mean;
  return {
    episodes: returns.length,
    meanReturn: mean,
    stdReturn: Math.sqrt(sum(returns.map((value) => (value - mean) ** 2)) / returns.length),
    minReturn: min as number,
    maxReturn: max as number,
    meanLength: sum(samples.map(writtenTokens)) / samples.length,
    truncatedFraction: shareOf(samples, ({ finishReason }) => finishReason === "length"),
    rewards: Object.fromEntries(names.map((name, index) => [name, meanScore(index)])),
    ...rolloutMetrics(samples),
    info: infoMeans(samples.flatMap(({ infos = [] }) => infos)),
  };
}

export function heldOutSamples(samples: readonly Sample[], facts: TextFacts): HeldOutSample[] {
  return samples.map((sample, nth) => ({
    index: sample.index ?? nth,
    ...transcriptOf(sample, facts),
    reward: sample.total,
  }));
}

/** Scores each group's first sample as the server says that it did. Call it in `exclusive`, before the weights move. */
export async function logprobGap(
  engine: Engine,
  servers: TokenGenerator | undefined,
  groups: readonly Group[],
  pass: PassOptions,
): Promise<GapMetrics> {
  if (!servers) return { logprobGapMean: null, logprobGapMax: null };
  const samples = groups.flatMap((group) => group.samples.slice(0, 1));
  const temperature = servers.info.logprobs === "beforeTemperature" ? 1 : pass.temperature;
  const own = await scoreSamples(engine, samples, { ...pass, temperature, adapted: true });
  const gaps = samples.flatMap(({ logprobs, mask }, index) =>
    Array.from(logprobs, (theirs, token) =>
      mask?.[token] === 0 || !Number.isFinite(theirs) ? null : Math.abs(theirs - at(at(own, index).logprobs, token)),
    ),
  );
  const { mean, max } = statisticsOf(gaps);
  return { logprobGapMean: mean, logprobGapMax: max };
}
