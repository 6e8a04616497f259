// Group relative policy optimisation, and RLOO. A step samples a group of completions for each prompt, scores them, and
// makes those that beat their group more likely. It happens whole or not at all.
import { awaitTask } from "../../core/addon/background.js";
import { at } from "../../core/arrays.js";
import { abortSignal, boolean, callable, checkOptions, integer, optional, withDefault } from "../../core/checks.js";
import { WhorlError } from "../../core/errors.js";
import { valueAt } from "../../core/schedule.js";
import { deriveSeed, Stream } from "../../core/seeds.js";
import { sum } from "../../core/statistics.js";
import type { TextEnvFactory } from "../../envs/text.js";
import type { Engine } from "../../llm/engine.js";
import type { TokenGenerator } from "../../llm/generator.js";
import type { AdapterShape, LoraAdapter } from "../../llm/lora.js";
import { NativeGenerator } from "../../llm/native-generator.js";
import type { Scores } from "../../llm/passes.js";
import type { Algorithm, Snapshot, StepContext, StepResult } from "../../training/algorithm.js";
import { PhaseTimer } from "../../training/diagnostics/phase-timer.js";
import { requireForking } from "../search/grow.js";
import { advantagesOf, comparedRewards, isTied, treeAdvantages } from "./advantages.js";
import { backpropagateSamples, scoreSamples } from "./branches.js";
import { type GrpoState, grpoFormat, type Progress, toCheckpoint } from "./checkpoint.js";
import { DatasetSampler } from "./dataset-sampler.js";
import { Datasets } from "./datasets.js";
import { debugStep, grpoHealthChecks, sampleTable } from "./diagnostics.js";
import { EnvSampler } from "./env-sampler.js";
import { PolicyLoss, type Trajectory } from "./loss.js";
import {
  checkSampleCount,
  evaluationMetrics,
  type GrpoEvaluation,
  type GrpoMetrics,
  heldOutSamples,
  logprobGap,
  meanMetrics,
  samplingMetrics,
} from "./metrics.js";
import { checkSampleTable, type GrpoResources, type GrpoSettings, type SampleTableSettings } from "./options.js";
import { RolloutSampler } from "./rollout/sampler.js";
import { collect } from "./row-set.js";
import {
  checkServers,
  type Group,
  type HeldOutPlan,
  type Sample,
  type Sampler,
  samplingOf,
  sequencesOf,
  type WarnOnce,
} from "./sampler.js";
import { Scoring, scoreUnfinished } from "./scoring.js";
import { addSupervisedGradient, heldOutLoss, heldOutReplies, isSupervisedAt } from "./supervised.js";

export class Grpo<Row extends object> implements Algorithm<GrpoMetrics, GrpoEvaluation> {
  readonly stepsPerUpdate = 1;
  readonly healthChecks = grpoHealthChecks;
  readonly totalSteps: number | null;
  readonly engine: Engine;
  readonly settings: GrpoSettings;
  readonly #datasets: Datasets;
  readonly #sampler: Sampler;
  /** A run that is not only supervised has one of these two: an environment gives its own rewards. */
  readonly #env: EnvSampler | undefined;
  readonly #scorer: Scoring | undefined;
  readonly #native: TokenGenerator;
  /** Keeps its activations for the update. */
  readonly #recording: TokenGenerator;
  readonly #servers: TokenGenerator | undefined;
  readonly #sampleTable: SampleTableSettings | null;
  /** By topic. Each waits here until the next step ends, and is then null. */
  readonly #warnings = new Map<string, string | null>();
  #progress: Progress = { steps: 0, prompts: 0, tokens: 0, envStates: null, lowestReward: null };
  #earlierPrecision: GrpoState["precision"] = null;

  /** Only checks the resources. The model is left as it is. */
  constructor(engine: Engine, settings: GrpoSettings, resources: GrpoResources<Row>) {
    const { env, rollout, generator } = resources;
    const warnOnce: WarnOnce = (topic, warning) => {
      if (!this.#warnings.has(topic)) this.#warnings.set(topic, warning);
    };
    this.engine = engine;
    this.settings = settings;
    this.totalSteps = settings.totalSteps;
    this.#datasets = new Datasets(engine, settings, resources, (row) => this.#scorer?.checkRow(row));
    if (env === undefined) {
      if (!settings.supervisedOnly) this.#scorer = new Scoring(resources, engine.facts, warnOnce);
    } else {
      const factory = callable<TextEnvFactory>()(env, "env, which makes an instance at each call,");
      this.#env = new EnvSampler(factory, settings, engine.facts, warnOnce);
    }
    this.#sampler =
      rollout === undefined
        ? (this.#env ?? new DatasetSampler(this.#datasets, settings))
        : new RolloutSampler(engine, this.#datasets, settings, resources, warnOnce);
    this.#sampleTable = checkSampleTable(resources.sampleTable, "sampleTable");
    this.#native = new NativeGenerator(engine);
    this.#recording = new NativeGenerator(engine, { recordedPlans: 1 + settings.resampleTies });
    this.#servers = generator === undefined ? undefined : checkServers(generator, engine);
    if (settings.tree) requireForking(settings.tree, (this.#servers ?? this.#native).info);
  }

  async step({ signal, warn }: StepContext): Promise<StepResult<GrpoMetrics>> {
    const { engine, settings } = this;
    const timer = new PhaseTimer("learning");
    const learningRate = this.#learningRate();
    const next = { ...this.#progress, steps: this.steps + 1 };
    const { groups, ...measured } = await (isSupervisedAt(this.steps, settings)
      ? this.#supervisedStep(next, signal)
      : this.#policyStep(next, timer, signal));

    const { seconds, timing } = timer.stop();
    const { steps, tokens } = next;
    const metrics = { steps, updates: steps, stepsPerSecond: 1 / seconds, tokens, learningRate, ...measured, timing };
    debugStep(metrics, groups);
    for (const warning of this.#datasets.takeWarnings()) warn(warning);
    for (const [topic, warning] of this.#warnings) {
      if (warning !== null) warn(warning);
      this.#warnings.set(topic, null);
    }
    const table = this.#sampleTable;
    if (!table || groups.length === 0) return { metrics };
    const isDue = steps % table.everySteps === 0 || steps === settings.supervisedSteps + 1;
    return { metrics, table: isDue ? sampleTable(steps, groups, this.#rewardNames, table, engine.facts) : undefined };
  }

  async #policyStep(next: Progress, timer: PhaseTimer, signal: AbortSignal) {
    const { engine, settings } = this;
    const [servers, scorer] = [this.#servers, this.#scorer];
    const draw = () => {
      const place = next.prompts++;
      return { place, seed: deriveSeed(settings.seed, Stream.training, place) };
    };

    timer.enter("generation");
    await this.#env?.restore(this.#progress, signal);
    await servers?.useAdapter?.((await engine.readAdapter(signal)) as LoraAdapter, engine.facts.architecture, signal);
    const [sampled, kept]: [Group[], Group[]] = [[], []];
    for (let round = 0; kept.length < settings.promptsPerStep; round++) {
      // 1. Sample a group of completions for each prompt.
      const wanted = settings.promptsPerStep - kept.length;
      const groups = await this.#sampler.sampleGroups(wanted, draw, servers ?? this.#recording, signal, timer);

      // 2. Score them. A group whose rewards all tie teaches nothing, so it may give way to a new prompt's.
      if (scorer) await timer.during("rewards", () => scorer.score(groups, signal));
      next.lowestReward = scoreUnfinished(groups, next.lowestReward, settings);
      for (const group of groups) {
        sampled.push(group);
        if (round >= settings.resampleTies || !isTied(comparedRewards(group, settings))) kept.push(group);
      }
    }
    await this.#env?.saveTo(next, signal);
    timer.enter("learning");

    const samples = sampled.flatMap((group) => group.samples);
    next.tokens += sum(samples.flatMap(sequencesOf).map(({ tokens }) => tokens.length));
    return {
      phase: "policy" as const,
      groups: sampled,
      ...samplingMetrics(sampled, this.#rewardNames, settings),
      ...(await this.#atomically(next, signal, () => this.#updatePolicy(kept, signal))),
    };
  }

  async #updatePolicy(groups: readonly Group[], signal: AbortSignal) {
    const { engine, settings } = this;
    const { tree, numGenerations } = settings;
    const pass = { temperature: settings.temperature, signal };
    // Supervision's gradients are far larger, and Adam's memory of them would stall these steps.
    if (this.steps > 0 && this.steps === settings.supervisedSteps) engine.native.setOptimizer(true);
    const gap = await logprobGap(engine, this.#servers, groups, pass);

    // 3. Estimate advantages: against the rest of the group, or for each segment of a tree.
    const leaves = tree && groups.flatMap((group) => treeAdvantages(group, tree));
    const samples = leaves?.map(({ sample }) => sample) ?? groups.flatMap((group) => group.samples);
    const scoreWith = (adapted: boolean) => scoreSamples(engine, samples, { ...pass, adapted });
    // The KL penalty's reference is the model without its adapter.
    const references = settings.beta === 0 ? [] : await scoreWith(false);
    // Only the model's own generation gives entropies. A server's logprobs are never trained on.
    let atSampling: readonly Scores[] | undefined = samples.every(hasScores) ? samples : undefined;
    if (settings.algorithm === "rloo" && settings.beta !== 0) atSampling ??= await scoreWith(true);
    const trajectories: Trajectory[] = samples.map(({ tokenIds, finishReason, mask }, index) => ({
      length: tokenIds.length,
      truncated: finishReason === "length",
      mask,
      old: atSampling?.[index]?.logprobs,
      reference: references[index]?.logprobs,
    }));
    const rewards = samples.map(({ total }) => total);
    const advantages =
      leaves?.map((leaf) => leaf.advantages) ?? advantagesOf(rewards, numGenerations, trajectories, settings);

    const iterations = [];
    for (let iteration = 0; iteration < settings.numIterations; iteration++) {
      // 4. Compute the loss's gradient: by each token's logprob, and from there back to the adapter's weights.
      const loss = new PolicyLoss(settings, settings.maxCompletionLength, trajectories, advantages);
      // Until the weights move, the scores at sampling are the current ones.
      let current = iteration === 0 ? atSampling : undefined;
      if (loss.needsEntropies) {
        current ??= await scoreWith(true);
        loss.keepHighEntropy(current.map(({ entropies }) => entropies));
      }
      const gradientOf = (index: number, { logprobs, entropies }: Scores) => {
        // On policy the ratio is exactly 1, even on a GPU, where a pass rounds otherwise than generation did.
        if (iteration === 0) at(trajectories, index).old = logprobs;
        return loss.add(index, logprobs, entropies);
      };
      // A completion without a gradient, as in a tied group, needs no pass if its scores are known.
      const indices: number[] = [];
      for (const index of samples.keys()) {
        if (current && !loss.contributes(index)) gradientOf(index, at(current, index));
        else indices.push(index);
      }
      await backpropagateSamples(engine, { samples, indices, current }, gradientOf, pass);

      // 5. Update the weights.
      const gradientNorm = await this.#optimizerStep(signal);
      iterations.push({ ...loss.metrics(), gradientNorm });
    }
    return { ...meanMetrics(iterations), ...gap };
  }

  /** Clips the gradient, and moves the adapter's weights by AdamW. Returns the gradient's norm before clipping. */
  async #optimizerStep(signal: AbortSignal): Promise<number> {
    const { engine, settings } = this;
    const adamW = { ...settings, learningRate: this.#learningRate(), maxGradNorm: settings.maxGradNorm ?? 0 };
    const norm = await awaitTask(engine.native.step(adamW), signal);
    if (Number.isFinite(norm)) return norm;
    throw new WhorlError(
      "NON_FINITE",
      "The gradient is not finite, so this step was undone. Try a lower learningRate, or smaller rewards",
    );
  }

  /** Of the step to come, after the schedule and the warm-up. */
  #learningRate(): number {
    const { learningRate, totalSteps, warmupSteps, supervisedLearningRate, supervisedSteps } = this.settings;
    const scheduled =
      supervisedLearningRate !== null && this.steps < supervisedSteps
        ? valueAt(supervisedLearningRate, this.steps / supervisedSteps)
        : valueAt(learningRate, totalSteps === null ? 0 : this.steps / totalSteps);
    return scheduled * Math.min(1, (this.steps + 1) / (warmupSteps + 1));
  }

  async #supervisedStep(next: Progress, signal: AbortSignal) {
    const { supervisedBatchSize, promptsPerStep, numGenerations } = this.settings;
    const demonstrations = await this.#datasets.demonstrations(signal);
    const count = supervisedBatchSize ?? promptsPerStep * numGenerations;
    const batch = await collect(count, () => demonstrations.at(next.prompts++), signal);
    next.tokens += sum(batch.map(({ tokens }) => tokens));
    return this.#atomically(next, signal, async () => {
      const means = await addSupervisedGradient(this.engine, batch, signal);
      return { phase: "supervised" as const, groups: [], ...means, gradientNorm: await this.#optimizerStep(signal) };
    });
  }

  /** Commits the new weights together with the progress, or neither. No other call on the model sees a step half done. */
  #atomically<T>(next: Progress, signal: AbortSignal, update: () => Promise<T>): Promise<T> {
    const { engine } = this;
    return engine.exclusive(signal, async () => {
      try {
        const result = await update();
        engine.native.commit();
        this.#progress = next;
        return result;
      } catch (error) {
        engine.native.rollBack();
        throw error;
      }
    });
  }

  /** Always with the model itself, since servers hold the adapter of the step before. */
  async evaluate(options: object, signal: AbortSignal): Promise<GrpoEvaluation> {
    const { engine, settings } = this;
    const {
      episodes,
      seed,
      deterministic,
      samples: shown,
    } = checkOptions(options, {
      samples: optional(checkSampleCount),
      episodes: optional(integer(1, 2 ** 20)),
      seed: withDefault(settings.seed, integer(0)),
      deterministic: withDefault(true, boolean),
      signal: optional(abortSignal),
    });
    const sampling = { ...samplingOf(settings, engine.facts.stopTokenIds), ...(deterministic && { temperature: 0 }) };
    const plan = { episodes, sampling, seedOf: (episode: number) => deriveSeed(seed, Stream.evaluation, episode) };
    if (settings.supervisedOnly) return engine.keepingMemory(() => this.#evaluateSupervised(plan, shown, signal));
    // A step may end while this waits for the model, so the count is read when it has it.
    let steps: number | undefined;
    const counting: TokenGenerator = {
      ...this.#native,
      generating: (sizes, work) =>
        this.#native.generating(sizes, (complete) => {
          steps ??= this.steps;
          return work(complete);
        }),
    };
    return engine.keepingMemory(async () => {
      const { groups, skipped } = await this.#sampler.sampleHeldOut(plan, counting, signal);
      await this.#scorer?.score(groups, signal);
      scoreUnfinished(groups, this.#progress.lowestReward, settings);
      const samples = groups.flatMap((group) => group.samples);
      return {
        steps: steps ?? this.steps,
        ...evaluationMetrics(samples, this.#rewardNames),
        skipped,
        ...(shown !== undefined && { samples: heldOutSamples(samples.slice(0, shown), engine.facts) }),
      };
    });
  }

  async #evaluateSupervised(
    plan: HeldOutPlan,
    shown: number | undefined,
    signal: AbortSignal,
  ): Promise<GrpoEvaluation> {
    const { engine, settings } = this;
    const rows = await this.#datasets.transcripts("evalDataset", signal);
    const { items, skipped } = await rows.first(plan.episodes ?? Infinity, signal);
    const measure = async () => ({ steps: this.steps, ...(await heldOutLoss(engine, items, signal)), skipped });
    const measured = await engine.exclusive(signal, measure);
    if (shown === undefined) return measured;
    return { ...measured, samples: await heldOutReplies(items.slice(0, shown), plan, this.#native, settings, signal) };
  }

  async prepare({ signal, warn }: StepContext): Promise<void> {
    await this.#datasets.checkAll(isSupervisedAt(this.steps, this.settings), signal);
    for (const warning of this.#datasets.takeWarnings()) warn(warning);
    const { precision } = this.engine;
    if ((this.#earlierPrecision ?? precision) !== precision)
      warn(
        `The checkpoint was trained in ${this.#earlierPrecision}, so in ${precision} this run will differ from an unbroken one`,
      );
    this.#earlierPrecision = null;
  }

  get steps(): number {
    return this.#progress.steps;
  }

  get updates(): number {
    return this.#progress.steps;
  }

  get config(): Record<string, unknown> {
    const rewardWeights = this.#scorer?.weightsByName;
    return { trainer: "grpo", model: this.engine.facts.source, ...structuredClone(this.settings), rewardWeights };
  }

  get #rewardNames(): readonly string[] {
    return this.#scorer?.names ?? ["env"];
  }

  snapshot(): Snapshot {
    const { engine, settings } = this;
    const { native, facts } = engine;
    engine.requireAlive();
    const checkpoint = toCheckpoint({
      model: { source: facts.source, fingerprint: facts.fingerprint },
      ...this.#datasets.state,
      rewardWeights: this.#scorer?.weightsByName ?? null,
      budget: engine.budget,
      precision: engine.precision,
      quantize: facts.quantize,
      templateTime: facts.tokenizer.templateTime,
      adapter: engine.adapter as AdapterShape,
      settings,
      progress: this.#progress,
      arrays: new Map(native.stateNames().map((name) => [name, native.read(name)])),
    });
    const hasPlayed = this.#env !== undefined && this.steps > settings.supervisedSteps;
    return { format: grpoFormat, checkpoint, exactResume: !hasPlayed || this.#progress.envStates !== null };
  }

  restore(state: GrpoState): void {
    const { adapter, arrays, progress, budget, templateTime } = state;
    const { engine } = this;
    engine.setAdapter(adapter, arrays.get("parameters") as Float32Array);
    engine.native.setOptimizer(true);
    for (const name of engine.native.stateNames()) engine.native.write(name, arrays.get(name) as Float32Array);
    this.#progress = progress;
    this.#datasets.restore(state);
    if (budget && !engine.facts.budgetIsGiven) engine.budget = budget;
    engine.setPrecision(engine.precisionToResume(state.precision));
    this.#earlierPrecision = state.precision;
    engine.facts.tokenizer.templateTime = templateTime;
  }

  async dispose(): Promise<void> {
    const { engine } = this;
    const release = () => {
      if (engine.owner !== this) return;
      engine.owner = undefined;
      engine.budget = engine.facts.budget;
      engine.native.setOptimizer(false);
    };
    try {
      if (engine.idle) release();
      else await engine.exclusive(undefined, release);
    } catch (error) {
      // A disposed model has freed the optimizer with all else.
      if (!(error instanceof WhorlError) || error.code !== "DISPOSED") throw error;
    }
    await this.#env?.close();
  }
}

function hasScores(sample: Sample): sample is Sample & Scores {
  return sample.entropies !== null;
}
