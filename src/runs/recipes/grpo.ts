// The recipe of `whorl grpo` and of a "grpo" job.
import { join } from "node:path";
import { readGrpoState } from "../../algorithms/grpo/checkpoint.js";
import { wholeOptions } from "../../core/dotted-names.js";
import { messageOf } from "../../core/errors.js";
import { isOutage } from "../../io/s3/errors.js";
import { isStored } from "../../io/storage.js";
import { writeAdapter } from "../../llm/files/peft.js";
import { splitAdapter } from "../../llm/lora.js";
import { LanguageModel } from "../../llm/model.js";
import type { Evaluation, Listener } from "../../training/events.js";
import { runName } from "../folder.js";
import { digestOf } from "../inputs.js";
import { type Drawing, openProblem, type Problem, type Report } from "../problems/problem.js";
import {
  type GrpoRequest,
  type RecipeContext,
  type Session,
  type Training,
  trainAndEvaluate,
  trainOptionsOf,
} from "../recipe.js";
import { compareReplies, exampleCount, mostReplies, readReplies, repliesFile, writeReplies } from "../replies.js";
import { openTrainer, partsOf } from "./grpo-trainer.js";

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
