// The recipe of `whorl grpo` and of a "grpo" job.
import { join } from "node:path";
import { readGrpoState } from "../../algorithms/grpo/checkpoint.js";
import { checkSettings, type GrpoOptions } from "../../algorithms/grpo/options.js";
import { GrpoTrainer } from "../../algorithms/grpo/trainer.js";
import { object } from "../../core/checks.js";
import { wholeOptions } from "../../core/dotted-names.js";
import { messageOf, refuse } from "../../core/errors.js";
import { isOutage } from "../../io/s3/errors.js";
import { isStored } from "../../io/storage.js";
import { writeAdapter } from "../../llm/files/peft.js";
import { VllmGenerator } from "../../llm/generators/vllm.js";
import { splitAdapter } from "../../llm/lora.js";
import { defaultModel, LanguageModel, type LoadModelOptions } from "../../llm/model.js";
import type { Evaluation, Listener } from "../../training/events.js";
import { runName } from "../folder.js";
import { digestOf } from "../inputs.js";
import { loadingOf, requireBaseModel } from "../open-model.js";
import { type Drawing, openProblem, type Problem, type Report } from "../problems/problem.js";
import {
  type GrpoRequest,
  type Options,
  type RecipeContext,
  type Session,
  type Training,
  trainAndEvaluate,
  trainOptionsOf,
} from "../recipe.js";
import { compareReplies, exampleCount, mostReplies, readReplies, repliesFile, writeReplies } from "../replies.js";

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

/** Demonstrations get one pass, before the usual steps of GRPO or within half of those that are asked for. */
function defaultSteps(settings: Omit<GrpoOptions, "model">, demonstrations: readonly object[] | undefined) {
  if (settings.supervisedOnly) return {};
  if (!demonstrations) return { totalSteps: defaultGrpoSteps };
  const { lora: _, ...others } = settings;
  const checked = checkSettings({ totalSteps: defaultGrpoSteps, ...others });
  const batch = checked.supervisedBatchSize ?? checked.promptsPerStep * checked.numGenerations;
  const most = Math.ceil((settings.totalSteps ?? Infinity) / 2);
  const { supervisedSteps = Math.min(Math.ceil(demonstrations.length / batch), most) } = settings;
  return { supervisedSteps, totalSteps: supervisedSteps + defaultGrpoSteps };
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

/** Replies have files of their own, and would swell the logs. */
const withoutSamples = (logging: Listener): Listener => ({
  ...logging,
  onEvaluation: ({ samples: _, ...scores }: Partial<Report> & Evaluation, run) => logging.onEvaluation?.(scores, run),
});

/** A run must not fail at its end for want of them. */
async function earlierReplies({ products, retrieve, warn }: Session, isOfThisStart: boolean) {
  const name = repliesFile("before");
  try {
    if (!isOfThisStart) await retrieve?.(name);
    return await readReplies(join(products, name));
  } catch (error) {
    return void warn(`The replies from before training are left out: ${messageOf(error)}`);
  }
}

async function saveBestAdapter(model: LanguageModel, { best, products, publish }: Session): Promise<void> {
  if (best === undefined || !(await isStored(best))) return;
  const { architecture, source } = LanguageModel.engineOf(model).facts;
  const { adapter, arrays } = await readGrpoState(best);
  const parts = splitAdapter(adapter, arrays.get("parameters") as Float32Array, architecture);
  await writeAdapter(join(products, "best-adapter"), parts, architecture, source);
  await publish?.("best-adapter");
}

/** A digest of all that a score depends on, beside the weights and the files. Stored runs depend on its value. */
function scoringOf(
  { resources, trainer }: Awaited<ReturnType<typeof openTrainer>>,
  { episodes }: Problem,
  judgeModel?: string,
) {
  const { seed, chat, systemPrompt, maxPromptLength, maxCompletionLength, maxReplyLength, stopStrings } =
    trainer.options;
  const { tools, templateOptions, maxTurns, unfinishedReward } = trainer.options;
  const agent = resources.rollout && [seed, maxReplyLength, maxTurns, unfinishedReward];
  return digestOf(
    resources.evalDataset ?? [episodes, seed, maxReplyLength],
    Object.keys(resources.rewards ?? {}),
    resources.rewardWeights,
    [chat, systemPrompt, maxPromptLength, maxCompletionLength, stopStrings],
    ...Object.entries({ tools, templateOptions, agent, judgeModel }).filter(([, value]) => value),
  );
}

export async function openGrpo(request: GrpoRequest, context: RecipeContext) {
  const { params, settings } = partsOf(wholeOptions(request.options));
  const [tree, supervised] = [Boolean(settings.tree), settings.supervisedOnly === true];
  const problem = await openProblem({ ...request, params, tree, supervised }, context.nameOf);
  const opened = await openTrainer(problem, request, context);
  const { resources, trainer } = opened;
  const { model } = resources;
  const { supervisedOnly, supervisedSteps, totalSteps } = trainer.options;

  /** The held-out score, and the replies behind it. */
  async function score(options: { seed?: number; signal: AbortSignal }, drawing?: Drawing) {
    // A loss needs no replies, so only those that are shown are generated.
    const asked = { ...options, episodes: problem.episodes, samples: supervisedOnly ? exampleCount : mostReplies };
    const evaluate = () => trainer.evaluate(asked);
    const { samples = [], ...report } = await (problem.evaluateAndReport?.(evaluate, drawing) ?? evaluate());
    return { report: report as Report, samples };
  }

  async function run(given: Session) {
    const session = { ...given, logging: withoutSamples(given.logging) };
    const { signal, products } = session;
    const taken = new Set<string>();
    const scoreAndKeep = async (when: "before" | "after") => {
      taken.add(when);
      const { report, samples } = await score({ signal }, { when, folder: products });
      await writeReplies(join(products, repliesFile(when)), report.steps, samples);
      await session.publish?.(repliesFile(when), `reliability-${when}.svg`, `reliability-${when}.json`);
      return { report, samples };
    };
    const conclude = async () => {
      await model.saveAdapter(join(products, "adapter"));
      await session.publish?.("adapter");
      await saveBestAdapter(model, session).catch((error) => {
        if (!isOutage(error)) throw error;
        session.warn(`${error.message}. Add --resume later to make best-adapter`);
      });
      const { report, samples } = await scoreAndKeep("after");
      return { after: report, replies: compareReplies(await earlierReplies(session, taken.has("before")), samples) };
    };

    if (problem.warning && trainer.steps < supervisedSteps) session.warn(problem.warning);
    const firstStep = trainer.steps;
    const warmUpSteps = Math.min(supervisedSteps, totalSteps ?? 0);
    let seconds = 0;
    const warmUp = async (score?: Report) => {
      if (trainer.steps >= warmUpSteps) return;
      const hooks = { baseline: score?.steps === trainer.steps ? score : undefined };
      seconds += (await trainer.train({ steps: warmUpSteps - trainer.steps, ...trainOptionsOf(session, hooks) }))
        .seconds;
    };
    // A problem's own warm-up teaches only a format, so the score before training is taken after it.
    if (problem.warmUp) await warmUp();
    const isUntrained = trainer.steps <= (problem.warmUp ? warmUpSteps : 0);
    const before = await session.baseline(async () => (await scoreAndKeep("before")).report, isUntrained);
    let warmedUp: Report | undefined;
    if (!problem.warmUp && (before?.steps ?? 0) < warmUpSteps && warmUpSteps < (totalSteps ?? 0)) {
      await warmUp(before);
      const take = async () => (await score({ signal })).report;
      warmedUp = await session.warmedUp(warmUpSteps, trainer.steps === warmUpSteps ? take : undefined);
    }
    const { evaluation, ...summary } = await trainAndEvaluate(trainer, session, conclude, warmedUp ?? before);
    seconds += summary.seconds;
    return {
      ...summary,
      seconds,
      stepsPerSecond: (summary.steps - firstStep) / seconds,
      evaluation: { before, warmedUp, ...evaluation },
    };
  }

  const { source, folder } = LanguageModel.engineOf(model).facts;
  const training = {
    trainer,
    params: problem.params,
    placement: model,
    description: runName(problem.description),
    scoring: scoringOf(opened, problem, request.judgeModel),
    modelFolder: source === folder ? folder : undefined,
    tellsOwnScores: true,
    episodes: problem.episodes,
    run,
    [Symbol.asyncDispose]: () => trainer[Symbol.asyncDispose]().finally(() => resources.generator?.close()),
  } satisfies Training;
  return { ...training, score, playsEpisodes: (resources.env ?? resources.rollout) !== undefined && !problem.warmUp };
}

export const grpoRecipe = { open: openGrpo, freshStart: ", or start a new run from its adapter with --adapter" };
