// The recipe of `whorl grpo` and of a "grpo" job.
import { join } from "node:path";
import { readGrpoState } from "../../algorithms/grpo/checkpoint.js";
import { GrpoTrainer } from "../../algorithms/grpo/trainer.js";
import { object } from "../../core/checks.js";
import { wholeOptions } from "../../core/dotted-names.js";
import { refuse } from "../../core/errors.js";
import { isOutage } from "../../io/s3/errors.js";
import { isStored } from "../../io/storage.js";
import { writeAdapter } from "../../llm/files/peft.js";
import { VllmGenerator } from "../../llm/generators/vllm.js";
import { splitAdapter } from "../../llm/lora.js";
import { defaultModel, LanguageModel, type LoadModelOptions } from "../../llm/model.js";
import { runName } from "../folder.js";
import { digestOf } from "../inputs.js";
import { openProblem, type Problem, type Report } from "../problems/problem.js";
import {
  type GrpoRequest,
  type Options,
  type RecipeContext,
  type Session,
  type Training,
  trainAndEvaluate,
  trainOptionsOf,
} from "../recipe.js";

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
    sampleTable,
    env: params,
    ...settings
  } = options;
  for (const name of ["model", "dataset", "evalDataset", "rewards", "generator"]) {
    if (name in settings) throw refuse(name, "given by its flag, and not as an option", settings[name]);
  }
  return {
    loading: { device, threads, memoryBudgetMb, precision, quantize } as LoadModelOptions,
    calling: { scoringConcurrency, scoringTimeoutSeconds, sampleTable } as object,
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

async function openTrainer(problem: Problem, request: GrpoRequest, context: RecipeContext) {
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
  if (state?.precision && (loading.precision ?? "auto") === "auto") loading.precision = state.precision;
  loading.quantize ??= state?.quantize ?? undefined;
  const model = await LanguageModel.load(request.model, { ...loading, adapter, signal, onProgress });
  // Before the warm-up's rows are generated.
  const engine = LanguageModel.engineOf(model);
  if (state) engine.setPrecision(engine.precisionToResume(state.precision));
  const resources = { ...problem.resources, ...calling, rewardWeights, model, generator };
  const { supervisedSteps = 0 } = state ? { ...state.settings, ...asked.settings } : settings;
  if (problem.warmUp && (state?.progress.steps ?? 0) < Number(supervisedSteps))
    resources.dataset = await problem.warmUp(model);
  if (checkpoint !== undefined) {
    // The checkpoint has its own settings and its adapter, and only what is asked for changes them.
    const { lora: _, ...overrides } = asked.settings;
    const resuming = { ...resources, rewardWeights: resources.rewards && weights, overrides };
    return { resources, trainer: await GrpoTrainer.load(checkpoint, resuming) };
  }
  const trainer = new GrpoTrainer({ totalSteps: defaultGrpoSteps, ...settings, ...resources });
  await trainer.train({ steps: 0 }); // checks the rows, before there is a folder to leave behind
  return { resources, trainer };
}

async function saveBestAdapter(model: LanguageModel, { best, products, publish }: Session): Promise<void> {
  if (best === undefined || !(await isStored(best))) return;
  const { architecture, source } = LanguageModel.engineOf(model).facts;
  const { adapter, arrays } = await readGrpoState(best);
  const parts = splitAdapter(adapter, arrays.get("parameters") as Float32Array, architecture);
  await writeAdapter(join(products, "best-adapter"), parts, architecture, source);
  await publish?.("best-adapter");
}

export async function openGrpo(request: GrpoRequest, context: RecipeContext) {
  const { params, settings } = partsOf(wholeOptions(request.options));
  const problem = await openProblem({ ...request, params, tree: Boolean(settings.tree) }, context.nameOf);
  const { resources, trainer } = await openTrainer(problem, request, context);
  const { model } = resources;

  async function run(session: Session) {
    const { signal, products } = session;
    const score = async (when: "before" | "after"): Promise<Report> => {
      const evaluate = () => trainer.evaluate({ episodes: problem.episodes, signal });
      if (!problem.evaluateAndReport) return evaluate();
      const report = await problem.evaluateAndReport(evaluate, when, products);
      await session.publish?.(`reliability-${when}.svg`, `reliability-${when}.json`);
      return report;
    };
    const conclude = async () => {
      await model.saveAdapter(join(products, "adapter"));
      await session.publish?.("adapter");
      await saveBestAdapter(model, session).catch((error) => {
        if (!isOutage(error)) throw error;
        session.warn(`${error.message}. Add --resume later to make best-adapter`);
      });
      return score("after");
    };

    // A warm-up teaches only a format, so the score before training is taken after it.
    const [firstStep, { supervisedSteps, totalSteps }] = [trainer.steps, trainer.options];
    const untrainedSteps = problem.warmUp ? Math.min(supervisedSteps, totalSteps ?? 0) : 0;
    const warmUp = { steps: untrainedSteps - firstStep, ...trainOptionsOf(session) };
    const warmUpSeconds = warmUp.steps > 0 ? (await trainer.train(warmUp)).seconds : 0;
    const before = await session.baseline(() => score("before"), trainer.steps <= untrainedSteps);
    const { evaluation: after, ...summary } = await trainAndEvaluate(trainer, session, conclude, before);
    const seconds = warmUpSeconds + summary.seconds;
    return {
      ...summary,
      seconds,
      stepsPerSecond: (summary.steps - firstStep) / seconds,
      evaluation: { before, after },
    };
  }

  const { seed, chat, systemPrompt, maxPromptLength, maxCompletionLength, maxReplyLength, stopStrings } =
    trainer.options;
  return {
    trainer,
    params: problem.params,
    placement: model,
    description: runName(problem.description),
    // Stored runs depend on this value.
    scoring: digestOf(
      resources.evalDataset ?? [problem.episodes, seed, maxReplyLength],
      Object.keys(resources.rewards ?? {}),
      resources.rewardWeights,
      [chat, systemPrompt, maxPromptLength, maxCompletionLength, stopStrings],
    ),
    episodes: problem.episodes,
    run,
    [Symbol.asyncDispose]: () => trainer[Symbol.asyncDispose]().finally(() => resources.generator?.close()),
  } satisfies Training;
}

export const grpoRecipe = { open: openGrpo, freshStart: ", or start a new run from its adapter with --adapter" };
