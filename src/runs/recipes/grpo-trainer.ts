import { readGrpoState } from "../../algorithms/grpo/checkpoint.js";
import type { GrpoHyperparameters } from "../../algorithms/grpo/options.js";
import { warmUpDefaults } from "../../algorithms/grpo/resolve-options.js";
import { GrpoTrainer } from "../../algorithms/grpo/trainer.js";
import { object } from "../../core/checks.js";
import { wholeOptions } from "../../core/dotted-names.js";
import { refuse } from "../../core/errors.js";
import { VllmGenerator } from "../../llm/generators/vllm.js";
import { defaultModel, LanguageModel, type LoadModelOptions } from "../../llm/model.js";
import { loadingOf, requireBaseModel } from "../open-model.js";
import type { Problem } from "../problems/problem.js";
import type { GrpoRequest, Options, RecipeContext } from "../recipe.js";

export const defaultGrpoSteps = 100;

/** Sorts the options of a command or a job by who needs them. */
export function partsOf(options: Options) {
  const {
    device,
    threads,
    memoryBudgetMb,
    precision,
    quantize,
    rewardWeights = {},
    scoringConcurrency,
    scoringTimeoutSeconds,
    rolloutConcurrency,
    rolloutTimeoutSeconds,
    sampleTable,
    env: params,
    ...settings
  } = options;
  for (const name of ["model", "dataset", "evalDataset", "demonstrations", "rewards", "rollout", "generator"]) {
    if (name in settings) throw refuse(name, "given by its flag, and not as an option", settings[name]);
  }
  return {
    loading: { device, threads, memoryBudgetMb, precision, quantize } as LoadModelOptions,
    calling: {
      scoringConcurrency,
      scoringTimeoutSeconds,
      rolloutConcurrency,
      rolloutTimeoutSeconds,
      sampleTable,
    } as object,
    weights: object(rewardWeights, "rewardWeights"),
    params,
    settings,
  };
}

function connectServers({ vllm: urls, adapterDir, model = defaultModel }: GrpoRequest) {
  if (!urls && adapterDir !== undefined) throw refuse("--vllm", "given with --adapter-dir", urls);
  const apiKey = process.env.WHORL_GENERATOR_API_KEY || undefined;
  return urls && VllmGenerator.connect({ urls, model, adapterDir, apiKey });
}

/** Unsets the options that only a warm-up has a use for. An agent sends its own tools and system prompt. */
const withoutWarmUp = ({ resources }: Problem) => ({
  supervisedBatchSize: undefined,
  supervisedLearningRate: undefined,
  ...(resources.rollout && { tools: undefined, systemPrompt: undefined }),
});

/** The usual steps of GRPO come after those of any demonstrations. */
function defaultSteps(settings: GrpoHyperparameters, demonstrations: readonly object[] | undefined) {
  if (settings.supervisedOnly) return {};
  if (!demonstrations) return { totalSteps: defaultGrpoSteps };
  const { supervisedSteps = warmUpDefaults(settings, demonstrations).supervisedSteps ?? 0 } = settings;
  return { supervisedSteps, totalSteps: supervisedSteps + defaultGrpoSteps };
}

export async function openTrainer(problem: Problem, request: GrpoRequest, context: RecipeContext) {
  const { checkpoint, signal, onDownload: onProgress } = context;
  const edited = context.editedOptions?.(problem.moduleOptions ?? {});
  const state = checkpoint === undefined ? undefined : await readGrpoState(checkpoint);
  const base: Options = { ...problem.options, ...state?.settings, ...edited };
  const requested = wholeOptions(request.options, base);
  if (requested.tree === true) requested.tree = base.tree || true; // which keeps the shape that it has
  const asked = partsOf({ ...edited, ...requested });
  const { loading, calling, settings } = partsOf({ ...problem.options, ...requested });
  const weights = {
    ...object(problem.resources.rewardWeights ?? {}, "rewardWeights"),
    ...partsOf({ ...problem.options }).weights,
    ...asked.weights,
  } as Record<string, number>;
  const rewardWeights = Object.keys(weights).length > 0 ? weights : undefined;

  const generator = await connectServers(request);
  const adapter = state ? undefined : request.from;
  const asStored = state && loadingOf(state, loading);
  const model = await LanguageModel.load(request.model, { ...loading, ...asStored, adapter, signal, onProgress });
  // Before the warm-up's rows are generated.
  const engine = LanguageModel.engineOf(model);
  if (state && checkpoint) requireBaseModel({ checkpoint, state }, engine.facts.source, engine.facts);
  if (state) engine.setPrecision(engine.precisionToResume(state.precision));
  const resources = { ...problem.resources, ...calling, rewardWeights, model, generator };
  const { supervisedSteps = 0 } = state ? { ...state.settings, ...asked.settings } : settings;
  if (problem.warmUp && (state?.progress.steps ?? 0) < Number(supervisedSteps))
    resources.dataset = await problem.warmUp(model);
  // A module's warm-up may be turned off, to see what it is worth.
  const skipsWarmUp = (asked.settings.supervisedSteps ?? state?.settings.supervisedSteps) === 0;
  if (skipsWarmUp && request.demonstrations === undefined) resources.demonstrations = undefined;
  if (skipsWarmUp && resources.env) resources.dataset = undefined;
  if (checkpoint !== undefined) {
    // The checkpoint has its own settings and its adapter, and only what is asked for changes them.
    const { lora: _, ...overrides } = asked.settings;
    const resuming = { ...resources, rewardWeights: (resources.rewards ?? resources.rollout) && weights, overrides };
    return { resources, trainer: await GrpoTrainer.load(checkpoint, resuming) };
  }
  const given = { ...settings, ...(skipsWarmUp && withoutWarmUp(problem)), ...asked.settings };
  const trainer = new GrpoTrainer({ ...defaultSteps(given, resources.demonstrations), ...given, ...resources });
  await trainer.train({ steps: 0 }); // checks the rows, before there is a folder to leave behind
  return { resources, trainer };
}
