import {
  boolean,
  type Check,
  type Checks,
  checkOptions,
  finite,
  integer,
  listOf,
  nullable,
  number,
  oneOf,
  optional,
  satisfying,
  text,
  withDefault,
} from "../../core/checks.js";
import { describe, refuse } from "../../core/errors.js";
import { type Schedule, scheduled } from "../../core/schedule.js";
import type { TextEnvFactory } from "../../envs/text.js";
import { type LinearName, linearNames } from "../../llm/architecture.js";
import type { ChatSettings } from "../../llm/chat/messages.js";
import { toolSettingChecks } from "../../llm/datasets/tools.js";
import type { VllmGenerator } from "../../llm/generators/vllm.js";
import { checkTemperature, checkTopK, checkTopP, type LanguageModel } from "../../llm/model.js";
import type { Reward } from "../../llm/rewards/reward.js";
import { checkStopStrings } from "../../llm/stopping.js";
import type { Prompt, Tool, ToolInput } from "../../llm/types.js";
import {
  checkValueBackup,
  type GrowOptions,
  growChecks,
  mostLeaves,
  type ValueOptions,
  valueChecks,
} from "../search/options.js";
import { type LossOptions, type LossSettings, lossChecks, settleLoss } from "./loss-options.js";
import type { Rollout } from "./rollout/types.js";

/** The shape of a LoRA adapter: the small matrices that are trained beside a model's frozen weights. */
export interface LoraOptions {
  /** The inner width of each pair of matrices. A higher rank can learn more, and takes more memory. Default 16. */
  rank?: number;
  /** The adapter's output is scaled by alpha / rank. Default: twice the rank. */
  alpha?: number;
  /** The linear layers that are adapted, in every block. Default: all seven. */
  targets?: readonly LinearName[];
}

type TreeOptions = GrowOptions & ValueOptions;
export type TreeSettings = Required<TreeOptions>;

const checkTree: Check<TreeSettings | null> = (value, name) => {
  if (value === undefined || value === null || value === false) return null;
  const valueBackup = checkValueBackup((value as TreeOptions).distinctBranches);
  return checkOptions(value === true ? {} : value, { ...growChecks, ...valueChecks, valueBackup }, name);
};

export interface SampleTableOptions {
  /** The steps between two tables. The first step has one too. Default 10. */
  everySteps?: number;
  /** The most completions in a table. Default 4. */
  rows?: number;
  /** The dataset's column that holds the right answer. Default: the first of "answer", "reference", "solution" and "completion" that the row has. */
  referenceColumn?: string;
}

export type SampleTableSettings = Required<Pick<SampleTableOptions, "everySteps" | "rows">> & SampleTableOptions;

const sampleTableChecks = {
  everySteps: withDefault(10, integer(1)),
  rows: withDefault(4, integer(1, 1000)),
  referenceColumn: optional(satisfying<string>("a column's name", (column) => typeof column === "string")),
};

export const checkSampleTable: Check<SampleTableSettings | null> = (value = {}, name) =>
  value === false ? null : checkOptions(value, sampleTableChecks, name);

interface RunOptions {
  /** Decides the adapter's first weights, the order of the prompts and every sampled token. Default 0. */
  seed?: number;
  /** How many prompts each step samples completions of, and learns from. Default 4. */
  promptsPerStep?: number;
  /**
   * Samples each prompt's completions by tree search, which tells the good parts of a completion from the bad. Default
   * null: no trees.
   */
  tree?: TreeOptions | boolean | null;
  /**
   * How many completions of each prompt are sampled and compared with each other. They are called a group. Default 8,
   * and 2 for RLOO. With `tree`, it is the leaves that those have.
   */
  numGenerations?: number;
  /** How many optimizer steps are taken on each step's completions. Default 1. */
  numIterations?: number;
  /**
   * A group whose rewards are all equal teaches nothing. This is how many times a step may replace such groups by
   * sampling new prompts. Default 0.
   */
  resampleTies?: number;
  /**
   * How many steps at the start learn to imitate demonstrations, before any reward is used. Default 0. With
   * `demonstrations` it is one pass over them and at least 20, within half of `totalSteps`.
   */
  supervisedSteps?: number;
  /**
   * Whether every step is supervised. Giving it only makes sure of that. Default: whether there are no `rewards`, `env`
   * or `rollout`.
   */
  supervisedOnly?: boolean;
  /**
   * How many rows a supervised step learns from. Default null: `promptsPerStep` x `numGenerations`. With
   * `demonstrations` or `supervisedOnly` it is 8.
   */
  supervisedBatchSize?: number | null;
  /**
   * The learning rate of the `supervisedSteps`. A schedule spans them alone. Default null: `learningRate`. With
   * `demonstrations` it is 5e-4.
   */
  supervisedLearningRate?: number | Schedule | null;
  /**
   * The length of the whole run. Schedules span it, and `train()` runs to it unless given `steps`. Default null, and
   * with `supervisedOnly` three passes over the rows.
   */
  totalSteps?: number | null;
  /** Whether a prompt that is a string is a user's message for the chat template. Default: whether the model has one, unless the dataset's prompts have been through it already. */
  chat?: boolean;
  /**
   * A system message for each chat prompt that has none. With it, a prompt that is not a chat is an error. Default
   * null.
   */
  systemPrompt?: string | null;
  /** The tools that the model may call, for each row that has none of its own. Default null. */
  tools?: readonly ToolInput[] | null;
  /** The column that holds a row's own tools. Null: no column does. Default "tools". */
  toolsColumn?: string | null;
  /** Variables for the chat template, such as `{ enable_thinking: false }`. Default null. */
  templateOptions?: Record<string, unknown> | null;
  /**
   * The most tokens that a prompt may have. Default null: whatever the model's limit leaves beside
   * `maxCompletionLength`.
   */
  maxPromptLength?: number | null;
  /** Whether a prompt that is too long is an error, or is skipped. It is never cut. Default "error". */
  longPrompts?: "error" | "skip";
  /**
   * The most tokens that a completion may have. With `env`, it counts all that follows an episode's first prompt, and
   * with `rollout` all that the model writes in an episode. Default 256, and 1,024 with `rollout`.
   */
  maxCompletionLength?: number;
  /** With `env` or `rollout`, the most tokens of one turn's reply. Default null: whatever the episode has left. */
  maxReplyLength?: number | null;
  /** With `rollout`, the most replies that an episode gets. Default 20. */
  maxTurns?: number;
  /**
   * With `rollout`, the total of an episode that met a limit and then threw or would not stop. Default null: the lowest
   * that an episode has earned, and at most 0.
   */
  unfinishedReward?: number | null;
  /** Divides the logits before sampling. A higher temperature gives more varied completions. Default 1. */
  temperature?: number;
  /** Draws among this many of the likeliest tokens. Default 0: all. */
  topK?: number;
  /** Draws among the fewest likeliest tokens that hold this share of the probability. Default 1. */
  topP?: number;
  /** A completion ends once its text holds any of these, as it does at the model's stop tokens. Default: none. */
  stopStrings?: readonly string[];
  /** How far the optimizer, AdamW, moves the weights at each step. Default 1e-4, and 5e-4 with `supervisedOnly`. */
  learningRate?: number | Schedule;
  /** Over this many steps at the start, the learning rate rises to its full value. Default 0. */
  warmupSteps?: number;
  /** How strongly AdamW shrinks the adapter's weights towards 0. Default 0. */
  weightDecay?: number;
  /** A gradient whose norm is larger than this is scaled down to it. Null turns that off. Default 1. */
  maxGradNorm?: number | null;
  /** The decay of AdamW's running mean of the gradient. Default 0.9. */
  adamBeta1?: number;
  /** The decay of AdamW's running mean of the squared gradient. Default 0.999. */
  adamBeta2?: number;
  /** Added to the divisor of AdamW's step. Default 1e-8. */
  adamEpsilon?: number;
}

/** The options that decide what is learned. Checkpoints store them. */
export interface GrpoHyperparameters extends RunOptions, LossOptions {}

type RunSettings = Omit<Required<RunOptions>, "tree" | "tools"> & {
  /** Null if there are none, beside any that rows have. */
  tools: readonly Tool[] | null;
  /** Null without tree search. */
  tree: TreeSettings | null;
};

export type GrpoSettings = RunSettings & LossSettings;

export interface PromptRow {
  /** What the model completes. */
  prompt: Prompt;
}

/**
 * What a checkpoint cannot hold. A trainer needs a `dataset` with `rewards` or a `rollout`, or else an `env`. Given only
 * a `dataset`, it learns to imitate the rows.
 */
export interface GrpoResources<Row extends object> {
  /** The model whose adapter is trained. */
  model: LanguageModel;
  /** Servers that generate in place of the model, and get each new adapter. Default: none. */
  generator?: VllmGenerator;
  /**
   * Makes an instance of a text environment, which gives the prompts and the rewards in place of a dataset. Default:
   * none.
   */
  env?: TextEnvFactory;
  /** Your agent, which is run once for each member of a group, and returns its reward. Default: none. */
  rollout?: Rollout<Row>;
  /** How many rollouts may be under way at once. Default 64. */
  rolloutConcurrency?: number;
  /** How long a rollout may take, not counting its waits for the model, before the step fails. Default 600. */
  rolloutTimeoutSeconds?: number;
  /** The rows to train on. With `env`, they are only for `supervisedSteps`. Default: none. */
  dataset?: readonly Row[];
  /**
   * The rows that `supervisedSteps` imitate. Each is a transcript, `{ messages, tools }`, or has a `prompt` and a
   * `completion`. Default: those of `dataset`.
   */
  demonstrations?: readonly object[];
  /** Rows that are never trained on, which `evaluate` scores. Default: none. */
  evalDataset?: readonly Row[];
  /** The functions that score completions, by the names that metrics give them. Default: none. */
  rewards?: Record<string, Reward<Row>>;
  /**
   * What each reward is multiplied by before they are added up, by the reward's name. Default: 1 each, or those of the
   * checkpoint that is loaded.
   */
  rewardWeights?: Record<string, number>;
  /** How many calls of reward functions may be under way at once. Default 8. */
  scoringConcurrency?: number;
  /** How long one call of a reward function may take before the step fails. Default 600. */
  scoringTimeoutSeconds?: number;
  /** The table of completions that listeners and loggers get; false makes none. Default: 4 rows every 10 steps. */
  sampleTable?: SampleTableOptions | false;
}

/** The options of a GrpoTrainer. */
export interface GrpoOptions<Row extends object = PromptRow & Record<string, unknown>>
  extends GrpoHyperparameters,
    GrpoResources<Row> {
  /** The adapter to make. It must be left out if the model has one. Default: the model's, or as its members say. */
  lora?: LoraOptions;
}

/** Those that mean nothing beside an `env`. */
export const datasetResources = [
  "evalDataset",
  "rewards",
  "rewardWeights",
  "scoringConcurrency",
  "scoringTimeoutSeconds",
] satisfies (keyof GrpoResources<object>)[];

export const resourceNames = [
  "model",
  "generator",
  "env",
  "rollout",
  "rolloutConcurrency",
  "rolloutTimeoutSeconds",
  "dataset",
  "demonstrations",
  "sampleTable",
  ...datasetResources,
];

const checkLearningRate = scheduled(number(0, 100));

const runChecks: Checks<Omit<RunSettings, "numGenerations"> & Pick<RunOptions, "numGenerations">> = {
  seed: withDefault(0, integer(0)),
  promptsPerStep: withDefault(4, integer(1, 2 ** 16)),
  tree: checkTree,
  numGenerations: optional(integer(2, 2 ** 12)),
  numIterations: withDefault(1, integer(1, 1000)),
  resampleTies: withDefault(0, integer(0, 1000)),
  supervisedSteps: withDefault(0, integer(0)),
  supervisedOnly: withDefault(false, boolean),
  supervisedBatchSize: withDefault(null, nullable(integer(1, 2 ** 20))),
  supervisedLearningRate: withDefault(null, nullable(checkLearningRate)),
  totalSteps: withDefault(null, nullable(integer(1))),
  chat: withDefault(false, boolean),
  systemPrompt: withDefault(null, nullable(text)),
  ...toolSettingChecks,
  maxPromptLength: withDefault(null, nullable(integer(1))),
  longPrompts: withDefault("error", oneOf(["error", "skip"])),
  maxCompletionLength: withDefault(256, integer(1, 2 ** 20)),
  maxReplyLength: withDefault(null, nullable(integer(1))),
  maxTurns: withDefault(20, integer(1, 10_000)),
  unfinishedReward: withDefault(null, nullable(finite)),
  temperature: withDefault(1, checkTemperature),
  topK: checkTopK,
  topP: checkTopP,
  stopStrings: checkStopStrings,
  learningRate: withDefault(1e-4, checkLearningRate),
  warmupSteps: withDefault(0, integer(0)),
  weightDecay: withDefault(0, number(0, 100)),
  maxGradNorm: withDefault(1, nullable(number(1e-12, 1e6))),
  adamBeta1: withDefault(0.9, number(0, 0.999999)),
  adamBeta2: withDefault(0.999, number(0, 0.999999)),
  adamEpsilon: withDefault(1e-8, number(1e-12, 1)),
};

const settingChecks = { ...runChecks, ...lossChecks };

export const settingNames = Object.keys(settingChecks);

/** The loss that TreeRL's authors train with. An option that a tree would override is refused. */
function withTreeDefaults(given: GrpoHyperparameters, tree: TreeSettings): GrpoHyperparameters {
  const numGenerations = integer(2, 2 ** 12)(mostLeaves(tree), "The number of a prompt's leaves");
  const decided = {
    algorithm: "grpo",
    scaleRewards: "none",
    importanceSamplingLevel: "token",
    numGenerations,
  } as const;
  for (const name of Object.keys(decided) as (keyof typeof decided)[]) {
    if ((given[name] ?? decided[name]) !== decided[name])
      throw refuse(name, `left out or ${describe(decided[name])}, since tree decides it`, given[name]);
  }
  const { lossType = "grpo", epsilon, epsilonHigh = epsilon ?? 0.26 } = given;
  return { ...given, ...decided, lossType, epsilonHigh };
}

export function checkSettings(options: unknown): GrpoSettings {
  const checked = checkOptions<
    Omit<GrpoSettings, "numGenerations" | keyof LossOptions> & Omit<GrpoHyperparameters, "tree" | "tools">
  >(options, settingChecks as never);
  const given = checked.tree ? withTreeDefaults(checked, checked.tree) : checked;
  const loss = settleLoss(given);
  const settings = {
    ...checked,
    ...loss,
    numGenerations: given.numGenerations ?? (loss.algorithm === "rloo" ? 2 : 8),
  };
  integer(2, 2 ** 20)(settings.promptsPerStep * settings.numGenerations, "promptsPerStep x numGenerations");
  if (typeof settings.learningRate === "object" && settings.totalSteps === null) {
    throw refuse("totalSteps", "given, since learningRate has a schedule", undefined);
  }
  return settings;
}

/** What the chat template is given, where a row or an episode has no tools of its own. */
export function chatOptionsOf({
  tools,
  templateOptions,
}: Pick<GrpoSettings, "tools" | "templateOptions">): ChatSettings {
  return { tools: tools ?? undefined, templateOptions: templateOptions ?? undefined };
}

const loraChecks = {
  rank: withDefault(16, integer(1, 1024)),
  alpha: optional(number(1e-6, 1e6)),
  targets: withDefault([...linearNames], listOf(oneOf(linearNames), 100)),
};

export function checkLora(value: unknown = {}): Required<LoraOptions> {
  const { rank, alpha, targets } = checkOptions(value, loraChecks, "lora");
  if (targets.length === 0) throw refuse("lora.targets", "at least one linear layer", targets);
  return { rank, alpha: alpha ?? 2 * rank, targets };
}
