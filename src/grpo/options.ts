import {
  boolean,
  type Checks,
  checkOptions,
  integer,
  listOf,
  nullable,
  number,
  oneOf,
  optional,
  satisfying,
  withDefault,
} from "../checks.js";
import { refuse } from "../errors.js";
import { checkTemperature, checkTopK, checkTopP, type LanguageModel } from "../llm/model.js";
import { checkStopStrings } from "../llm/stopping.js";
import { type LinearName, linearNames, type Prompt } from "../llm/types.js";
import type { Reward } from "../rewards/types.js";
import { type Schedule, scheduled } from "../schedule.js";
import { type LossOptions, type LossSettings, lossChecks, settleLoss } from "./loss-options.js";

export interface LoraOptions {
  /** Default 16. */
  rank?: number;
  /** The adapter's output is scaled by alpha / rank. Default: twice the rank. */
  alpha?: number;
  /** The linear layers that are adapted, in every block. Default: all seven. */
  targets?: readonly LinearName[];
}

interface RunOptions {
  /** Decides the adapter's first weights, the order of the prompts and every token. Default 0. */
  seed?: number;
  /** Default 4. */
  promptsPerStep?: number;
  /** Completions of each prompt: a group. Default 8, and 2 for RLOO. */
  numGenerations?: number;
  /** Optimiser steps on each step's completions. Default 1. */
  numIterations?: number;
  /** How many times a step may replace groups whose rewards all tie by groups of new prompts. Default 0. */
  resampleTies?: number;
  /** The first steps, which learn each row's `completion` by supervision. Default 0. */
  supervisedSteps?: number;
  /** The length of the whole run, which schedules span and `train()` runs to by default. Default null. */
  totalSteps?: number | null;
  /** Whether a prompt that is a string is a user's message for the chat template. Default false. */
  chat?: boolean;
  /** Goes before chat prompts that have no system message; other prompts are then refused. Default null. */
  systemPrompt?: string | null;
  /** In tokens. Default null: whatever the model's limit leaves beside `maxCompletionLength`. */
  maxPromptLength?: number | null;
  /** What becomes of a row whose prompt is too long; it is never cut. Default "error". */
  longPrompts?: "error" | "skip";
  /** In tokens. Default 256. */
  maxCompletionLength?: number;
  /** Default 1. */
  temperature?: number;
  /** Default 0: all tokens. */
  topK?: number;
  /** Default 1. */
  topP?: number;
  /** Beside the model's stop tokens. Default: none. */
  stopStrings?: readonly string[];
  /** AdamW's step size. Default 1e-4. */
  learningRate?: number | Schedule;
  /** The steps over which the learning rate rises from nothing. Default 0. */
  warmupSteps?: number;
  /** Default 0. */
  weightDecay?: number;
  /** Clips the norm of the whole gradient; null does not. Default 1. */
  maxGradNorm?: number | null;
  /** Default 0.9. */
  adamBeta1?: number;
  /** Default 0.999. */
  adamBeta2?: number;
  /** Default 1e-8. */
  adamEpsilon?: number;
}

/** The options that decide what is learned. Checkpoints store them. */
export interface GrpoHyperparameters extends RunOptions, LossOptions {}

export type GrpoSettings = Required<RunOptions> & LossSettings;

export interface PromptRow {
  prompt: Prompt;
}

/** What a checkpoint cannot hold. */
export interface GrpoResources<Row extends PromptRow> {
  model: LanguageModel;
  dataset: readonly Row[];
  /** Held-out rows, for `evaluate`. */
  evalDataset?: readonly Row[];
  rewards: Record<string, Reward<Row>>;
  /** By the rewards' names. Default: 1 each. */
  rewardWeights?: Record<string, number>;
  /** How many calls of reward functions may be under way at once. Default 16. */
  rewardConcurrency?: number;
  /** For each call. Default 60. */
  rewardTimeoutSeconds?: number;
}

export interface GrpoOptions<Row extends PromptRow> extends GrpoHyperparameters, GrpoResources<Row> {
  /** The adapter to make. A model that has one already goes on with it, and this must then be left out. */
  lora?: LoraOptions;
}

export const resourceNames = [
  "model",
  "dataset",
  "evalDataset",
  "rewards",
  "rewardWeights",
  "rewardConcurrency",
  "rewardTimeoutSeconds",
] satisfies (keyof GrpoResources<PromptRow>)[];

const runChecks: Checks<Omit<Required<RunOptions>, "numGenerations"> & Pick<RunOptions, "numGenerations">> = {
  seed: withDefault(0, integer(0)),
  promptsPerStep: withDefault(4, integer(1, 2 ** 16)),
  numGenerations: optional(integer(2, 2 ** 12)),
  numIterations: withDefault(1, integer(1, 1000)),
  resampleTies: withDefault(0, integer(0, 1000)),
  supervisedSteps: withDefault(0, integer(0)),
  totalSteps: withDefault(null, nullable(integer(1))),
  chat: withDefault(false, boolean),
  systemPrompt: withDefault(null, nullable(satisfying<string>("a string", (value) => typeof value === "string"))),
  maxPromptLength: withDefault(null, nullable(integer(1))),
  longPrompts: withDefault("error", oneOf(["error", "skip"])),
  maxCompletionLength: withDefault(256, integer(1, 2 ** 20)),
  temperature: withDefault(1, checkTemperature),
  topK: checkTopK,
  topP: checkTopP,
  stopStrings: checkStopStrings,
  learningRate: withDefault(1e-4, scheduled(number(0, 100))),
  warmupSteps: withDefault(0, integer(0)),
  weightDecay: withDefault(0, number(0, 100)),
  maxGradNorm: withDefault(1, nullable(number(1e-12, 1e6))),
  adamBeta1: withDefault(0.9, number(0, 0.999999)),
  adamBeta2: withDefault(0.999, number(0, 0.999999)),
  adamEpsilon: withDefault(1e-8, number(1e-12, 1)),
};

const settingChecks = { ...runChecks, ...lossChecks };

export const settingNames = Object.keys(settingChecks);

export function checkSettings(options: unknown): GrpoSettings {
  const checked = checkOptions<Omit<GrpoSettings, "numGenerations" | keyof LossOptions> & GrpoHyperparameters>(
    options,
    settingChecks as never,
  );
  const loss = settleLoss(checked);
  const settings = {
    ...checked,
    ...loss,
    numGenerations: checked.numGenerations ?? (loss.algorithm === "rloo" ? 2 : 8),
  };
  integer(2, 2 ** 20)(settings.promptsPerStep * settings.numGenerations, "promptsPerStep x numGenerations");
  if (typeof settings.learningRate === "object" && settings.totalSteps === null) {
    throw refuse("totalSteps", "given, since learningRate has a schedule", undefined);
  }
  return settings;
}

/** Those that only one of the algorithms has. */
const algorithmsOwn = [
  "lossType",
  "scaleRewards",
  "importanceSamplingLevel",
  "topEntropyQuantile",
  "rewardClipRange",
  "normalizeAdvantages",
] satisfies (keyof LossOptions)[];

/** A checkpoint's settings, changed. Another algorithm starts from its own defaults for the options that only it has. */
export function overridden(stored: GrpoSettings, overrides: GrpoHyperparameters): GrpoHyperparameters {
  const dropped: string[] = (overrides.algorithm ?? stored.algorithm) === stored.algorithm ? [] : algorithmsOwn;
  return Object.fromEntries([
    ...Object.entries(stored).filter(([name]) => !dropped.includes(name)),
    ...Object.entries(overrides).filter(([, value]) => value !== undefined),
  ]);
}

export function checkLora(value: unknown = {}): Required<LoraOptions> {
  const { rank, alpha, targets } = checkOptions(
    value,
    {
      rank: withDefault(16, integer(1, 1024)),
      alpha: optional(number(1e-6, 1e6)),
      targets: withDefault([...linearNames], listOf(oneOf(linearNames), 100)),
    },
    "lora",
  );
  if (targets.length === 0) throw refuse("lora.targets", "at least one linear layer", targets);
  return { rank, alpha: alpha ?? 2 * rank, targets };
}
