import { Pacer } from "../abort.js";
import { abortSignal, boolean, checkOptions, integer, optional, withDefault } from "../checks.js";
import { checkRows } from "../data/dataset.js";
import { refuse } from "../errors.js";
import type { Engine } from "../llm/engine.js";
import { checkRewardConcurrency, checkRewardTimeout, RewardScorer } from "../rewards/scorer.js";
import { valueAt } from "../schedule.js";
import { deriveSeed, Stream } from "../seeds.js";
import type { EvaluateOptions, Evaluation, UpdateMetrics } from "../tracking/events.js";
import { isTied, shapedRewards, type Totals } from "./advantages.js";
import { type Sample, sampleGroups } from "./groups.js";
import { imitate, type Lesson, reinforce } from "./learning.js";
import {
  type CompletionMetrics,
  completionMetrics,
  type LossMetrics,
  type RewardMetrics,
  rewardMetrics,
} from "./metrics.js";
import type { GrpoResources, GrpoSettings, PromptRow } from "./options.js";
import { demonstration, PromptSet } from "./prompt-set.js";
import { statisticsOf, sum } from "./statistics.js";

interface StepMetrics extends UpdateMetrics, Pick<LossMetrics, "loss" | "entropy"> {
  readonly learningRate: number;
  /** Before clipping. */
  readonly gradientNorm: number;
  /** Of all sequences so far, each with its prompt. */
  readonly tokens: number;
}

/** Those of rewards and completions cover every group that was sampled, replaced ties too. */
export type GrpoMetrics =
  | (StepMetrics & LossMetrics & RewardMetrics & CompletionMetrics & { readonly phase: "policy" })
  | (StepMetrics & { readonly phase: "supervised" });

export type GrpoEvaluateOptions = Omit<EvaluateOptions, "maxEpisodeSteps">;

/** An episode is one held-out prompt, its return the weighted total of its rewards, and its length in tokens. */
export interface GrpoEvaluation extends Evaluation {
  /** Each reward function's mean, without its weight; null if it scored nothing. */
  readonly rewards: Readonly<Record<string, number | null>>;
  /** The rows of `evalDataset` that are left out, since their prompts are too long. */
  readonly skipped: number;
}

/** Where a run stands between two steps. */
export interface Progress {
  steps: number;
  /** Drawn from the dataset so far. */
  prompts: number;
  tokens: number;
}

/** The state of a run, and the step that advances it whole or not at all. */
export class Learner<Row extends PromptRow> {
  progress: Progress = { steps: 0, prompts: 0, tokens: 0 };
  readonly engine: Engine;
  readonly settings: GrpoSettings;
  readonly #scorer: RewardScorer<Row>;
  readonly #rows: { dataset: readonly Row[]; evalDataset: readonly Row[] | undefined };
  readonly #sets: { dataset?: PromptSet<Row>; evalDataset?: PromptSet<Row> } = {};

  constructor(engine: Engine, settings: GrpoSettings, resources: GrpoResources<Row>) {
    const {
      dataset,
      evalDataset,
      rewards,
      rewardWeights,
      rewardConcurrency = 16,
      rewardTimeoutSeconds = 60,
    } = resources;
    const copyOf = (rows: unknown, name: string) => [...checkRows(rows, name)] as unknown as Row[];
    this.engine = engine;
    this.settings = settings;
    this.#rows = {
      dataset: copyOf(dataset, "dataset"),
      evalDataset: evalDataset === undefined ? undefined : copyOf(evalDataset, "evalDataset"),
    };
    this.#scorer = new RewardScorer({
      rewards,
      rewardWeights,
      concurrency: checkRewardConcurrency(rewardConcurrency, "rewardConcurrency"),
      timeoutSeconds: checkRewardTimeout(rewardTimeoutSeconds, "rewardTimeoutSeconds"),
    });
  }

  get steps(): number {
    return this.progress.steps;
  }

  get updates(): number {
    return this.progress.steps;
  }

  /** Undefined until training has begun. */
  get datasetDigest(): string | undefined {
    return this.#sets.dataset?.digest;
  }

  get hasEvalDataset(): boolean {
    return this.#rows.evalDataset !== undefined;
  }

  async promptSet(name: "dataset" | "evalDataset", signal: AbortSignal | undefined): Promise<PromptSet<Row>> {
    const rows = this.#rows[name];
    if (!rows) throw refuse(name, "given to the trainer, for it to evaluate", rows);
    if (!this.#sets[name]) {
      const set = await PromptSet.prepare(rows, name, this.engine.facts, this.settings, signal);
      await this.#checkAhead(set, name === "dataset", signal);
      this.#sets[name] = set;
    }
    return this.#sets[name];
  }

  /** Fails now for a row that would fail in its turn: it has nothing to imitate, or outgrows the memory budget. */
  async #checkAhead({ examples }: PromptSet<Row>, trained: boolean, signal: AbortSignal | undefined): Promise<void> {
    const { engine, settings } = this;
    const imitated = trained && this.steps < settings.supervisedSteps;
    const pacer = new Pacer(signal);
    let longest = 0;
    for (const example of examples) {
      if (pacer.due) await pacer.pause();
      const shown = imitated ? demonstration(example, engine.facts).tokens.length : 0;
      longest = Math.max(longest, shown, example.prompt.length + settings.maxCompletionLength);
    }
    const { cached, layerInputs } = await engine.exclusive(signal, () => engine.native.bytesPerToken());
    engine.tokensWithin(trained ? Math.max(cached, layerInputs) : cached, longest - 1);
  }

  async step(signal: AbortSignal): Promise<GrpoMetrics> {
    const { engine, settings } = this;
    const started = performance.now();
    const next = { ...this.progress, steps: this.steps + 1 };
    const scheduled = valueAt(
      settings.learningRate,
      settings.totalSteps === null ? 0 : this.steps / settings.totalSteps,
    );
    const learningRate = scheduled * Math.min(1, next.steps / (settings.warmupSteps + 1));
    const lesson = { engine, settings, learningRate, signal };
    const prompts = await this.promptSet("dataset", signal);
    const measured = await (this.steps < settings.supervisedSteps
      ? this.#supervise(lesson, prompts, next)
      : this.#explore(lesson, prompts, next));
    const stepsPerSecond = 1000 / (performance.now() - started);
    return { steps: next.steps, updates: next.steps, stepsPerSecond, tokens: next.tokens, learningRate, ...measured };
  }

  /** As many rows as a later step has completions. */
  async #supervise(lesson: Lesson, prompts: PromptSet<Row>, next: Progress) {
    const { promptsPerStep, numGenerations, seed } = this.settings;
    const sequences = Array.from({ length: promptsPerStep * numGenerations }, () =>
      demonstration(prompts.at(next.prompts++, seed), this.engine.facts),
    );
    next.tokens += sum(sequences.map(({ tokens }) => tokens.length));
    return { phase: "supervised" as const, ...(await this.#commit(lesson, next, () => imitate(lesson, sequences))) };
  }

  async #explore(lesson: Lesson, prompts: PromptSet<Row>, next: Progress) {
    const { promptsPerStep, numGenerations: size, resampleTies, temperature, seed } = this.settings;
    const sampled: Sample[] = [];
    let groups: Sample[][] = [];
    for (let round = 0; groups.length < promptsPerStep; round++) {
      const examples = Array.from({ length: promptsPerStep - groups.length }, () => {
        const place = next.prompts++;
        return { example: prompts.at(place, seed), seed: deriveSeed(seed, Stream.training, place) };
      });
      const fresh = await sampleGroups(
        this.engine,
        this.#scorer,
        this.settings,
        { examples, size, temperature },
        lesson.signal,
      );
      for (const sample of fresh.flat()) sampled.push(sample);
      groups = groups.concat(fresh.filter((group) => round === resampleTies || !isTied(this.#compared(group))));
    }
    next.tokens += sum(sampled.map(({ prompt, tokenIds }) => prompt.length + tokenIds.length));
    return {
      phase: "policy" as const,
      ...rewardMetrics(
        this.#scorer.names,
        sampled.map(({ scores }) => scores),
        sampled.map(({ total }) => total),
        size,
        this.#compared(sampled),
      ),
      ...completionMetrics(
        sampled.map(({ tokenIds, finishReason }) => ({
          length: tokenIds.length,
          truncated: finishReason === "length",
        })),
      ),
      ...(await this.#commit(lesson, next, () => reinforce(lesson, groups.flat()))),
    };
  }

  /** What ties are judged on: after RLOO's clamp, but before its KL penalty, which would hide every tie. */
  #compared(samples: readonly Sample[]): Totals {
    return shapedRewards(
      samples.map(({ total }) => total),
      [],
      { ...this.settings, beta: 0 },
    );
  }

  /** No other call on the model ever sees a step half done. */
  #commit<T>({ engine, signal }: Lesson, next: Progress, learn: () => Promise<T>): Promise<T> {
    return engine.exclusive(signal, async () => {
      try {
        const result = await learn();
        engine.native.commit();
        this.progress = next;
        return result;
      } catch (error) {
        engine.native.rollBack();
        throw error;
      }
    });
  }

  async evaluate(options: unknown, signal: AbortSignal): Promise<GrpoEvaluation> {
    const { episodes, seed, deterministic } = checkOptions(options, {
      episodes: optional(integer(1)),
      seed: withDefault(this.settings.seed, integer(0)),
      deterministic: withDefault(true, boolean),
      signal: optional(abortSignal),
    });
    const set = await this.promptSet("evalDataset", signal);
    const chosen = set.examples.slice(0, episodes);
    const examples = chosen.map((example, index) => ({ example, seed: deriveSeed(seed, Stream.evaluation, index) }));
    const plan = { examples, size: 1, temperature: deterministic ? 0 : this.settings.temperature };
    // A step may end while this waits for the model, so the count is read in the turn just before its own.
    const [steps, groups] = await Promise.all([
      this.engine.exclusive(signal, () => this.steps),
      sampleGroups(this.engine, this.#scorer, this.settings, plan, signal),
    ]);
    const samples = groups.flat();

    const returns = samples.flatMap(({ total }) => (total === null ? [] : [total]));
    const { mean, min, max } = statisticsOf(returns);
    if (mean === null)
      throw refuse("The rewards of evalDataset", "numbers for at least one row", null, "REWARD_FAILED");
    const meanScore = (index: number) => statisticsOf(samples.map(({ scores }) => scores[index] ?? null)).mean;
    return {
      steps,
      episodes: returns.length,
      meanReturn: mean,
      stdReturn: Math.sqrt(sum(returns.map((value) => (value - mean) ** 2)) / returns.length),
      minReturn: min as number,
      maxReturn: max as number,
      meanLength: sum(samples.map(({ tokenIds }) => tokenIds.length)) / samples.length,
      rewards: Object.fromEntries(this.#scorer.names.map((name, index) => [name, meanScore(index)])),
      skipped: set.skipped,
    };
  }
}
