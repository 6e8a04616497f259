// A trainer learns from rewards, an env, a rollout or its rows alone. That decides some defaults, and what is refused.
import { isDeepStrictEqual } from "node:util";
import { defined } from "../../core/checks.js";
import { refuse, WhorlError } from "../../core/errors.js";
import { hasDemonstration } from "../../llm/datasets/transcripts.js";
import type { TextFacts } from "../../llm/generator.js";
import { chatByDefault } from "../../llm/prompts.js";
import { algorithmsOwn, lossChecks } from "./loss-options.js";
import {
  checkSettings,
  datasetResources,
  type GrpoHyperparameters,
  type GrpoResources,
  type GrpoSettings,
  type PromptRow,
  settingNames,
} from "./options.js";

/** Whatever their rows are. */
type Resources = Omit<GrpoResources<object>, "rewards" | "rollout"> & { rewards?: unknown; rollout?: unknown };
type Options = Resources & GrpoHyperparameters;
type Name = keyof Resources | keyof GrpoSettings;

const forRewards = ["rewardWeights", "scoringConcurrency", "scoringTimeoutSeconds"] satisfies Name[];
const forRollouts = ["rolloutConcurrency", "rolloutTimeoutSeconds", "maxTurns", "unfinishedReward"] satisfies Name[];
const forWarmUp = ["supervisedBatchSize", "supervisedLearningRate", "demonstrations"] satisfies Name[];
const forSampling = [
  ...(["generator", "sampleTable", "supervisedSteps", "tree", "promptsPerStep", "numGenerations"] as const),
  ...(["numIterations", "resampleTies", "maxReplyLength", "temperature", "topK", "topP"] as const),
  ...(Object.keys(lossChecks) as Name[]),
  ...forRewards,
] satisfies Name[];

export const rolloutDefaults = { maxCompletionLength: 1024 };

const supervised = { batchSize: 8, learningRate: 5e-4, epochs: 3, leastWarmUpSteps: 20 };

/** One pass over a few demonstrations would teach nothing, and GRPO's own learning rate is too low for them. */
export function warmUpDefaults(options: GrpoHyperparameters, demonstrations: readonly object[] | undefined) {
  if (!Array.isArray(demonstrations) || options.supervisedSteps === 0) return {};
  const { batchSize, learningRate, leastWarmUpSteps } = supervised;
  const onePass = Math.ceil(demonstrations.length / (options.supervisedBatchSize ?? batchSize));
  const steps = Math.min(Math.max(onePass, leastWarmUpSteps), Math.ceil((options.totalSteps ?? Infinity) / 2));
  // It is no count only where an option is bad, and that is the one to name.
  const supervisedSteps = Number.isSafeInteger(steps) && steps > 0 ? steps : leastWarmUpSteps;
  return { supervisedSteps, supervisedBatchSize: batchSize, supervisedLearningRate: learningRate };
}

const hasRewards = ({ rewards, env, rollout }: Resources) => [rewards, env, rollout].some((one) => one !== undefined);

function defaultsFor(options: Options, facts: TextFacts): GrpoHyperparameters {
  const { env, rollout, dataset, demonstrations, algorithm, supervisedBatchSize } = options;
  const rows = dataset ?? demonstrations;
  const chat = chatByDefault((rows?.[0] as Partial<PromptRow> | undefined)?.prompt, facts);
  if (!hasRewards(options)) {
    const steps = Math.ceil((supervised.epochs * (rows?.length ?? 0)) / (supervisedBatchSize ?? supervised.batchSize));
    const { batchSize, learningRate } = supervised;
    const totalSteps = Number.isSafeInteger(steps) && steps > 0 ? steps : null;
    return { chat, supervisedOnly: true, supervisedBatchSize: batchSize, learningRate, totalSteps };
  }
  return {
    chat,
    ...warmUpDefaults(options, demonstrations),
    // Dividing by a group's deviation would hide what a risk costs, and so undo a scoring rule such as calibration's.
    ...((env !== undefined || rollout !== undefined) && algorithm !== "rloo" && { scaleRewards: "none" }),
    ...(rollout !== undefined && rolloutDefaults),
  };
}

/** Refuses what would have no effect. A setting at its default passes, so that `trainer.options` can be given again. */
function refuseNeedless(resources: Resources, settings: GrpoSettings): void {
  const { env, rollout, dataset, demonstrations } = resources;
  const given: Partial<Record<Name, unknown>> = { ...resources, ...settings };
  const defaults: typeof given = { ...checkSettings({}), sampleTable: false };
  const refuseAny = (names: readonly Name[], why: string) => {
    const name = names.find((one) => given[one] !== undefined && !isDeepStrictEqual(given[one], defaults[one]));
    if (name) throw refuse(name, `left out${why}`, given[name]);
  };

  if (settings.supervisedOnly) {
    const forgotten = ", unless there are rewards, an env or a rollout. Without those, every step is supervised";
    refuseAny([...forSampling, ...(demonstrations ? ["dataset" as const] : [])], forgotten);
    refuseAny(["supervisedLearningRate"], ", since every step is supervised. Set learningRate");
  } else if (settings.supervisedSteps === 0) {
    refuseAny(forWarmUp, ", unless there are supervisedSteps");
  }
  if (rollout === undefined) refuseAny(forRollouts, ", unless there is a rollout");
  if (env !== undefined) {
    const needless = ", since an env gives its own prompts and rewards";
    refuseAny(["rollout", ...datasetResources], needless);
    if (settings.supervisedSteps === 0) refuseAny(["dataset"], `${needless}, unless it is for supervisedSteps`);
    if (demonstrations) refuseAny(["dataset"], `${needless}, and there are demonstrations`);
    refuseAny(["tree"], " with an env, whose episodes cannot fork");
  } else if (rollout !== undefined) {
    if (dataset === undefined) throw refuse("dataset", "given, with the rows that the rollout is run on", dataset);
    refuseAny(["tree"], " with a rollout, whose episodes cannot fork");
    if (settings.supervisedSteps === 0)
      refuseAny(["tools", "systemPrompt"], ", since a rollout's agent sends its own, unless it is for supervisedSteps");
  }
}

/** The settings of a trainer with these options. */
export function resolveSettings(options: Options, facts: TextFacts): GrpoSettings {
  const { supervisedOnly = !hasRewards(options), rewards, dataset, demonstrations } = options;
  const rows = demonstrations ?? dataset;
  if (supervisedOnly === true && hasRewards(options)) {
    const advice = "To score supervised tuning with those, set supervisedSteps to totalSteps";
    throw new WhorlError(
      "INVALID_ARGUMENT",
      `supervisedOnly is true, and there are rewards, an env or a rollout. ${advice}`,
    );
  }
  const hasNothingToImitate = Array.isArray(rows) && rows.length > 0 && !rows.some(hasDemonstration);
  if (
    !hasRewards(options) &&
    (supervisedOnly === false || (options.supervisedOnly === undefined && hasNothingToImitate))
  ) {
    const why = hasNothingToImitate ? ", since the rows have no completion or messages to imitate" : "";
    throw refuse(
      "rewards",
      `an object of one or more named functions, such as { correct: numericAnswer() }${why}`,
      rewards,
    );
  }
  const given = Object.fromEntries(Object.entries(options).filter(([name]) => settingNames.includes(name)));
  const settings = checkSettings({ ...defaultsFor(options, facts), ...defined(given) });
  refuseNeedless(options, settings);
  if (settings.templateOptions) facts.tokenizer.chatTemplate.checkOptions(settings.templateOptions, "templateOptions");
  return settings;
}

/**
 * A checkpoint's settings, changed. Another algorithm starts from its own defaults for the options that only it has, and
 * so do trees. A supervised run that is now given rewards becomes the warm-up of one that learns from them.
 */
export function overridden(
  { settings: stored, steps }: { settings: GrpoSettings; steps: number },
  overrides: GrpoHyperparameters,
  resources: Resources,
): GrpoHyperparameters {
  const endsSupervision = stored.supervisedOnly && hasRewards(resources);
  const dropped: string[] = [
    ...((overrides.algorithm ?? stored.algorithm) === stored.algorithm ? [] : algorithmsOwn),
    ...(overrides.tree === undefined || !(overrides.tree || stored.tree) ? [] : ["numGenerations", "scaleRewards"]),
    ...(endsSupervision
      ? [...forSampling, ...forWarmUp, "supervisedOnly", "learningRate", "warmupSteps", "totalSteps"]
      : []),
    ...(endsSupervision && stored.maxCompletionLength === checkSettings({}).maxCompletionLength
      ? ["maxCompletionLength"]
      : []),
  ];
  const kept = Object.entries(stored).filter(([name]) => !dropped.includes(name));
  return { ...Object.fromEntries(kept), ...(endsSupervision && { supervisedSteps: steps }), ...defined(overrides) };
}
