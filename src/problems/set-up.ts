// From a problem and the options that were asked for to a trainer, new or resumed.

import { object } from "../checks.js";
import { wholeOptions } from "../dotted-names.js";
import { refuse } from "../errors.js";
import type { VllmGenerator } from "../generators/vllm.js";
import { readGrpoState } from "../grpo/checkpoint.js";
import { GrpoTrainer } from "../grpo/trainer.js";
import { LanguageModel, type LoadModelOptions } from "../llm/model.js";
import type { Listener } from "../tracking/events.js";
import type { Problem } from "./problem.js";

export const defaultGrpoSteps = 100;

/** Sorts the options of a command or a job by who needs them. */
export function partsOf(options: Record<string, unknown>) {
  const {
    device,
    threads,
    memoryBudgetMb,
    rewardWeights = {},
    scoringConcurrency,
    scoringTimeoutSeconds,
    sampleTable,
    ...settings
  } = options;
  for (const name of ["model", "dataset", "evalDataset", "rewards", "env", "generator"]) {
    if (name in settings) throw refuse(name, "given by its flag, and not as an option", settings[name]);
  }
  return {
    loading: { device, threads, memoryBudgetMb } as LoadModelOptions,
    calling: { scoringConcurrency, scoringTimeoutSeconds, sampleTable } as object,
    weights: object(rewardWeights, "rewardWeights"),
    settings,
  };
}

interface SetUp {
  /** Over the problem's own options, or the checkpoint's. Names may be dotted. */
  requested: Record<string, unknown>;
  /** Trees of the default shape, unless the options or the checkpoint give another. */
  tree?: boolean;
  /** To go on from. */
  checkpoint?: string;
  generator?: VllmGenerator;
  loadModel(options: LoadModelOptions): Promise<LanguageModel>;
}

export async function setUpGrpo(problem: Problem, setUp: SetUp) {
  const { tree, checkpoint, generator, loadModel } = setUp;
  const state = checkpoint === undefined ? undefined : await readGrpoState(checkpoint);
  const base: Record<string, unknown> = { ...problem.options, ...state?.settings };
  const requested = wholeOptions(setUp.requested, base);
  if (requested.tree === true) requested.tree = base.tree || true; // as a job spells --tree
  const [asked, { loading, calling, settings }] = [partsOf(requested), partsOf({ ...problem.options, ...requested })];
  const weights = {
    ...object(problem.resources.rewardWeights ?? {}, "rewardWeights"),
    ...partsOf({ ...problem.options }).weights,
    ...asked.weights,
  } as Record<string, number>;
  const rewardWeights = Object.keys(weights).length > 0 ? weights : undefined;

  const model = await loadModel(loading);
  const resources = { ...problem.resources, ...calling, rewardWeights, model, generator };
  const { supervisedSteps = 0 } = state ? { ...state.settings, ...asked.settings } : settings;
  if (problem.warmUp && (state?.progress.steps ?? 0) < Number(supervisedSteps))
    resources.dataset = await problem.warmUp(model);
  const trees = tree && !(state?.settings.tree ?? settings.tree) ? { tree: true } : {};
  if (checkpoint !== undefined) {
    // The checkpoint has its own settings and its adapter, and only what is asked for now changes them.
    const { lora: _, ...overrides } = { ...trees, ...asked.settings } as Record<string, unknown>;
    return { resources, trainer: await GrpoTrainer.load(checkpoint, { ...resources, overrides }) };
  }
  const chat = LanguageModel.engineOf(model).facts.tokenizer.hasChatTemplate;
  const trainer = new GrpoTrainer({ totalSteps: defaultGrpoSteps, chat, ...settings, ...trees, ...resources });
  await trainer.train({ steps: 0 }); // checks every row, before there is a folder to leave behind
  return { resources, trainer };
}

/** Trains what remains of a warm-up that teaches only a format, and returns the seconds that it took. */
export async function finishWarmUp(
  problem: Problem,
  trainer: Pick<GrpoTrainer, "options" | "steps" | "train">,
  options: { signal: AbortSignal; listeners: Listener[] },
): Promise<number> {
  const { supervisedSteps, totalSteps } = trainer.options;
  const steps = problem.warmUp ? Math.min(supervisedSteps, totalSteps ?? 0) - trainer.steps : 0;
  return steps > 0 ? (await trainer.train({ steps, ...options })).seconds : 0;
}
