// The options of `treeSearch`. GRPO's `tree` shares those that grow and value a tree.

import type { AbortOptions } from "../../core/abort.js";
import {
  boolean,
  type Check,
  type Checks,
  finite,
  integer,
  listOf,
  nullable,
  number,
  oneOf,
  satisfying,
  text,
  withDefault,
} from "../../core/checks.js";
import { toolSettingChecks } from "../../llm/datasets/tools.js";
import type { LlamaCppGenerator } from "../../llm/generators/llama-cpp.js";
import type { VllmGenerator } from "../../llm/generators/vllm.js";
import { checkTemperatureOrZero, checkTopK, type LanguageModel } from "../../llm/model.js";
import type { Reward } from "../../llm/rewards/reward.js";
import { checkStopStrings } from "../../llm/stopping.js";
import type { ChatOptions, Prompt, TokenIds, Tool } from "../../llm/types.js";

const rankings = ["surprisal", "entropy", "random"] as const;
const truncationPenalties = ["trace", "leaf", "none"] as const;
const valueBackups = ["leafMean", "childMean"] as const;
const valueCenterings = ["none", "step", "token"] as const;
const valueWeightings = ["sqrt", "uniform", "none"] as const;
const advantageModes = ["globalLocal", "local", "global", "outcome", "localOutcome", "ancestors", "paper"] as const;

/** The shape of a prompt's trees, and where they fork. */
export interface GrowOptions {
  /** How many whole responses are sampled first. Each is the trunk of one tree. Default 6. */
  numTrees?: number;
  /** At how many of its tokens each tree forks in a round. Default 2. */
  forksPerTree?: number;
  /** How many rounds of forking there are. Zero leaves independent samples. Default 1. */
  rounds?: number;
  /** How many new continuations are sampled at each fork. Default 2. */
  branchesPerFork?: number;
  /**
   * Each branch of a fork begins with a token that neither its parent nor another branch drew there, and is weighted to
   * make up for that. Servers cannot do it. Default false: TreeRL's rule, by which a branch may draw the same again.
   */
  distinctBranches?: boolean;
  /**
   * Where to fork: at the least likely tokens that were sampled ("surprisal"), where the whole distribution was most
   * spread out ("entropy"), or at random. Default "surprisal".
   */
  ranking?: (typeof rankings)[number];
  /** Spreads a tree's forks along the response. Default false. */
  diverse?: boolean;
  /** Diverse picks are made among each node's best `forksPerTree` times this many tokens. Default 2. */
  diverseUpsampling?: number;
  /** A node does not fork after a token that contains one of these, in any case. Default ["answer", "conclusion"]. */
  forkStopWords?: readonly string[];
}

/** How the leaves' scores become advantages. */
export interface ValueOptions {
  /** How many leaves are chosen to learn from. The path to each is a trace, and gets advantages. Default 16. */
  numTraces?: number | "all";
  /** The share of `numTraces` kept for correct leaves, and again for incorrect ones. Default 0: one correct leaf. */
  balanceRatio?: number;
  /** What is set to -1 when a response is cut off: its trace's advantages, or its leaf's value. Default "trace". */
  truncationPenalty?: (typeof truncationPenalties)[number];
  /**
   * A segment's value is the mean of the leaves below it, or of its children. Default "leafMean", or "childMean" with
   * `distinctBranches`.
   */
  valueBackup?: (typeof valueBackups)[number];
  /** Subtracts the values' mean over segments or over tokens. Default "none". */
  valueCentering?: (typeof valueCenterings)[number];
  /** Divides a value by the number of traces through it ("uniform"), or by its root. Default "sqrt". */
  valueWeighting?: (typeof valueWeightings)[number];
  /** Default "globalLocal": a segment's value, plus its gain over its parent's. */
  advantageMode?: (typeof advantageModes)[number];
}

export type GrowSettings = Required<GrowOptions>;
export type ValueSettings = Required<ValueOptions>;

const leafLimit = 65_536;

const stopWord = satisfying<string>("a string that is not empty", (value) => typeof value === "string" && value !== "");
const traceCount = satisfying<number | "all">(
  'an integer of at least 1, or "all"',
  (value) => value === "all" || (Number.isSafeInteger(value) && (value as number) >= 1),
);

/** The options whose defaults a preset decides. */
export type Forking = Pick<GrowSettings, "forksPerTree" | "branchesPerFork" | "distinctBranches" | "ranking">;

export const treeRlForking: Forking = {
  forksPerTree: 2,
  branchesPerFork: 2,
  distinctBranches: false,
  ranking: "surprisal",
};

export const growChecks: Checks<GrowSettings> = {
  numTrees: withDefault(6, integer(1, leafLimit)),
  forksPerTree: withDefault(treeRlForking.forksPerTree, integer(1, leafLimit)),
  rounds: withDefault(1, integer(0, leafLimit)),
  branchesPerFork: withDefault(treeRlForking.branchesPerFork, integer(1, leafLimit)),
  distinctBranches: withDefault(treeRlForking.distinctBranches, boolean),
  ranking: withDefault(treeRlForking.ranking, oneOf(rankings)),
  diverse: withDefault(false, boolean),
  diverseUpsampling: withDefault(2, integer(1, 1024)),
  forkStopWords: (words = ["answer", "conclusion"], name) => listOf(stopWord, 1024)(words, name),
};

export const valueChecks: Checks<ValueSettings> = {
  numTraces: withDefault(16, traceCount),
  balanceRatio: withDefault(0, number(0, 0.5)),
  truncationPenalty: withDefault("trace", oneOf(truncationPenalties)),
  valueBackup: withDefault("leafMean", oneOf(valueBackups)),
  valueCentering: withDefault("none", oneOf(valueCenterings)),
  valueWeighting: withDefault("sqrt", oneOf(valueWeightings)),
  advantageMode: withDefault("globalLocal", oneOf(advantageModes)),
};

/** With distinct branches, the default is the one whose values are unbiased. */
export function checkValueBackup(distinctBranches: unknown): Check<ValueSettings["valueBackup"]> {
  return distinctBranches === true ? withDefault("childMean", valueChecks.valueBackup) : valueChecks.valueBackup;
}

/** The leaves of one prompt, when every fork finds a token. Throws if they are too many. */
export function mostLeaves({ numTrees, forksPerTree, rounds, branchesPerFork }: GrowSettings): number {
  return integer(1, leafLimit)(
    numTrees * (1 + forksPerTree * rounds * branchesPerFork),
    "The number of leaves, numTrees * (1 + forksPerTree * rounds * branchesPerFork),",
  );
}

/** On small models it solves more short problems than TreeRL's rule for the same tokens, and as many long ones. */
const distinctForking: Forking = { forksPerTree: 4, branchesPerFork: 1, distinctBranches: true, ranking: "surprisal" };

export const presets = {
  large: { temperature: 1.2, maxCompletionLength: 8192, forking: treeRlForking },
  small: { temperature: 1, maxCompletionLength: 128, forking: distinctForking },
};

export type PresetName = keyof typeof presets;

const scorings = ["binary", "rewardModel", "mixed"] as const;

/** The options that decide a result, beside the generator and the judges. */
interface DecidingOptions extends GrowOptions, ValueOptions {
  /** With a prompt's own tokens, it decides that prompt's trees and traces. Default 0. */
  seed?: number;
  /** Divides the logits before sampling. A higher temperature gives more varied responses. Default: the preset's. */
  temperature?: number;
  /** Draws among this many of the likeliest tokens. Default 0: all. */
  topK?: number;
  /** Draws among the fewest likeliest tokens that hold this share of the probability. Default 0.95. */
  topP?: number;
  /**
   * The most tokens that a response may have, a branch's prefix included. Default: the preset's, or what the prompt
   * leaves if that is less.
   */
  maxCompletionLength?: number;
  /** A response ends with any of these. Default: the model's own. */
  stopTokenIds?: TokenIds;
  /** A response ends once its text holds any of these. Default: none. */
  stopStrings?: readonly string[];
  /** Whether a prompt that is a string is a user's message for the chat template. Default: true if the model has one. */
  chat?: boolean;
  /** Goes before chat prompts that have no system message; other prompts are then refused. Default null. */
  systemPrompt?: string | null;
  /** A leaf's score is the check's result, the reward model's output squashed to 0..1, or both. Default "binary". */
  scoring?: (typeof scorings)[number];
  /** "rewardModel" scoring is the logistic function of `rmScale * (output - rmCenter)`. Default 0.5. */
  rmScale?: number;
  /** The reward model's output that scores 0.5. Default -2.898. */
  rmCenter?: number;
}

/** Says whether a response is right: 1 or true, 0 or false. Null leaves it out of the values. */
export type Checker<Row> = (
  ...input: Parameters<Reward<Row>>
) => number | boolean | null | PromiseLike<number | boolean | null>;

interface Prompted {
  /** What the responses follow. */
  prompt: Prompt;
}

/** The options of `treeSearch`. */
export interface TreeSearchOptions<Row = Record<string, unknown>> extends DecidingOptions, ChatOptions, AbortOptions {
  /** What writes the responses. */
  generator: LanguageModel | VllmGenerator | LlamaCppGenerator;
  /** Prompts, or rows that have one each and whatever else the judges read. */
  prompts: readonly (Prompt | (Row & Prompted) | (Row & Prompted & Record<string, unknown>))[];
  /** The column that holds a row's own tools, which win over `tools`. Null: no column does. Default "tools". */
  toolsColumn?: string | null;
  /**
   * "large" samples at temperature 1.2 for up to 8,192 tokens, and "small" at 1 for up to 128. With a `LanguageModel`,
   * "small" also changes three defaults: `forksPerTree` to 4, `branchesPerFork` to 1 and `distinctBranches` to true.
   * Default "large".
   */
  preset?: PresetName;
  /**
   * Says whether a response is right. It is called on each that finished by itself. Without it or `rewardModel`, there
   * are no scores or values. Default: none.
   */
  check?: Checker<Row>;
  /**
   * Gives a response a number for its quality. It is called on every response, unless `scoring` is "binary". Default:
   * none.
   */
  rewardModel?: Reward<Row>;
  /** How many calls of `check` and `rewardModel` may be under way at once. Default 8. */
  scoringConcurrency?: number;
  /** How long one such call may take. Default 600. */
  scoringTimeoutSeconds?: number;
  /** "skip" leaves a response out of the values when its judge fails. Default "error". */
  judgeFailures?: "error" | "skip";
}

export type SearchSettings = Required<Omit<DecidingOptions, "stopTokenIds">> & {
  /** The model's own, unless others were given. */
  stopTokenIds: readonly number[];
  /** The row's own, or else the search's. Null if there were none. */
  tools: readonly Tool[] | null;
  /** Null if no column held a row's tools. */
  toolsColumn: string | null;
  /** Null if none were given. */
  templateOptions: Readonly<Record<string, unknown>> | null;
};

/** The temperature, the length and the stop tokens have no default here: theirs depend on the preset and the model. */
export const settingChecks: Checks<SearchSettings> = {
  ...growChecks,
  ...valueChecks,
  seed: withDefault(0, integer(0)),
  temperature: checkTemperatureOrZero,
  topK: checkTopK,
  topP: withDefault(0.95, number(0, 1)),
  maxCompletionLength: integer(1, 2 ** 20),
  stopTokenIds: listOf(integer(0), 2 ** 20),
  stopStrings: checkStopStrings,
  chat: withDefault(false, boolean),
  systemPrompt: withDefault(null, nullable(text)),
  ...toolSettingChecks,
  scoring: withDefault("binary", oneOf(scorings)),
  rmScale: withDefault(0.5, finite),
  rmCenter: withDefault(-2.898, finite),
};
