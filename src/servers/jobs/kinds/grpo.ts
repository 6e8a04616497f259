import type { datasetResources } from "../../../algorithms/grpo/options.js";
import { finite, integer, optional, refuseUnknown } from "../../../core/checks.js";
import { wholeOptions } from "../../../core/dotted-names.js";
import { refuse } from "../../../core/errors.js";
import type { NameOf } from "../../../runs/problems/problem.js";
import {
  anySchedules,
  checkJobOptions,
  commonParameters,
  type JobKind,
  type JobOptions,
  jobLimits,
  resultOf,
} from "./kind.js";

/** GRPO on a built-in `task`, on `data`, on an agent's `rollout` or on a text `env`. */
export interface GrpoJobSpec {
  /** Tells it from the other specs. */
  readonly kind: "grpo";
  /** A name that the operator registered, or a folder under the data root. */
  readonly model: string;
  /** A built-in task. Default "largest", unless there is `data`, `rollout` or `env`. */
  readonly task?: string;
  /** A file of rows, relative to the data root. Default: none. */
  readonly data?: string;
  /** A file of held-out rows, relative to the data root. Default: a tenth of `data`. */
  readonly evalData?: string;
  /**
   * A built-in grader, or a name that the operator registered. Default: the task's, or the grader that suits the
   * column `answer`.
   */
  readonly rewards?: string;
  /** A name that the operator registered. Default: none. */
  readonly env?: string;
  /** A name that the operator registered, of a module that exports an agent. Default: none. */
  readonly rollout?: string;
  /** A file of rows to imitate before GRPO begins, relative to the data root. Default: none. */
  readonly demonstrations?: string;
  /** `GrpoTrainer`'s, with `tree` and `supervisedOnly` among them. Default: none. */
  readonly options?: JobOptions;
}

export const grpo: JobKind<GrpoJobSpec> = {
  fields: {
    model: { type: "model" },
    task: { type: "text", optional: true },
    data: { type: "file", optional: true },
    evalData: { type: "file", optional: true },
    rewards: { type: "rewards", optional: true },
    env: { type: "textEnv", optional: true },
    rollout: { type: "rollout", optional: true },
    demonstrations: { type: "file", optional: true },
  },
  parameters: {
    ...commonParameters,
    promptsPerStep: "int32",
    numGenerations: "int32",
    maxCompletionLength: "int32",
    temperature: "double",
    beta: "double",
    epsilon: "double",
    tree: { numTrees: "int32", forksPerTree: "int32", rounds: "int32", branchesPerFork: "int32" },
    lora: { rank: "int32", alpha: "double" },
  },
  metric: "eval/meanReturn",
  command: { name: "grpo" },
  isLarge: true,
  source: ({ env, rollout, data, task, model }) => env ?? rollout ?? data ?? task ?? model,
  describe: ({ model, task, data, env, rollout, options }) =>
    [`${options?.supervisedOnly ? "Supervised tuning" : "GRPO"} of ${model}`, rollout ?? task ?? data ?? env]
      .filter(Boolean)
      .join(" on "),
  checkOptions: checkGrpoJob,
  async train(spec, { threads, opening, run }) {
    const { openGrpo } = await import("../../../runs/recipes/grpo.js");
    const { after } = await run(
      await openGrpo({ ...spec, options: { ...spec.options, threads } }, { ...opening, nameOf: fieldName }),
    );
    return resultOf(after, { adapter: "adapter" });
  },
};

const inOptions: Record<string, string> = { tree: "options.tree", supervised: "options.supervisedOnly" };
const fieldName: NameOf = (field) => inOptions[field] ?? field;

const rewardOptions = [
  "rewardWeights",
  "scoringConcurrency",
  "scoringTimeoutSeconds",
] satisfies typeof datasetResources;

const rolloutOptions = ["rolloutConcurrency", "rolloutTimeoutSeconds"];

let taskOptions: object | undefined;

/** A module's own options are unknown here, so the trainer's defaults stand in for them. */
async function defaultsOf({ task, data, env, rollout }: GrpoJobSpec): Promise<object> {
  const { calibrationOptions } = await import("../../../runs/problems/calibration.js");
  const { makeTask, taskNames } = await import("../../../algorithms/grpo/tasks.js");
  const { rolloutDefaults } = await import("../../../algorithms/grpo/resolve-options.js");
  if (task === "calibration") return calibrationOptions;
  if (rollout !== undefined) return rolloutDefaults;
  if ((data ?? env) !== undefined) return {};
  taskOptions ??= makeTask(taskNames[0] as "largest").options; // the tasks share them
  return taskOptions;
}

async function checkGrpoJob(spec: GrpoJobSpec): Promise<void> {
  const { checkLora, checkSampleTable, checkSettings, settingNames } = await import(
    "../../../algorithms/grpo/options.js"
  );
  const { precisionChecks } = await import("../../../llm/precision.js");
  const { checkRewardTimeout } = await import("../../../llm/rewards/scorer.js");
  const { defaultGrpoSteps, partsOf } = await import("../../../runs/recipes/grpo-trainer.js");
  const { checkProblemRequest } = await import("../../../runs/problems/problem.js");

  const { tree, supervisedOnly, env: params } = wholeOptions(spec.options);
  checkProblemRequest({ ...spec, tree: Boolean(tree), supervised: supervisedOnly === true, params }, fieldName);
  const defaults = await defaultsOf(spec);
  const plays = spec.env !== undefined || spec.task === "calibration";
  const mayBeModule = (spec.rewards ?? spec.env ?? spec.rollout) !== undefined;
  checkJobOptions(spec.options, { ...defaults, ...(mayBeModule && anySchedules) }, (given) => {
    refuseUnknown(given, [
      ...settingNames,
      ...rewardOptions,
      ...rolloutOptions,
      "device",
      "env",
      "lora",
      "sampleTable",
      ...Object.keys(precisionChecks),
    ]);
    for (const [name, check] of Object.entries(precisionChecks)) check(given[name], name);
    for (const name of plays ? ["tree", ...rewardOptions] : []) {
      if (given[name]) throw refuse(name, "left out where an environment is played", given[name]);
    }
    optional(integer(1, jobLimits.scoringConcurrency))(given.scoringConcurrency, "scoringConcurrency");
    for (const name of spec.rollout === undefined ? rolloutOptions : []) {
      if (name in given) throw refuse(name, "left out, unless there is a rollout", given[name]);
    }
    optional(integer(1, jobLimits.rolloutConcurrency))(given.rolloutConcurrency, "rolloutConcurrency");
    optional(checkRewardTimeout)(given.rolloutTimeoutSeconds, "rolloutTimeoutSeconds");
    optional(checkRewardTimeout)(given.scoringTimeoutSeconds, "scoringTimeoutSeconds");
    checkSampleTable(given.sampleTable, "sampleTable");
    const { weights, settings: asked } = partsOf(given);
    for (const [name, weight] of Object.entries(weights)) finite(weight, `rewardWeights.${name}`);

    const { lora, ...others } = asked;
    integer(1, jobLimits.loraRank)(checkLora(lora).rank, "lora.rank");
    const settings = checkSettings({ totalSteps: defaultGrpoSteps, ...defaults, ...others });
    optional(integer(1, jobLimits.completions))(settings.supervisedBatchSize ?? undefined, "supervisedBatchSize");
    const name = "promptsPerStep x numGenerations";
    const completions = integer(2, jobLimits.completions)(settings.promptsPerStep * settings.numGenerations, name);
    integer(2, jobLimits.completionTokens)(completions * settings.maxCompletionLength, `${name} x maxCompletionLength`);
  });
}
