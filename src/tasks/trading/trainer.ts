import { ppoFormat } from "../../algorithms/ppo/checkpoint.js";
import type { PpoMetrics } from "../../algorithms/ppo/metrics.js";
import { Ppo } from "../../algorithms/ppo/ppo.js";
import type { AbortOptions } from "../../core/abort.js";
import type { ChosenDevice } from "../../core/addon/device.js";
import { abortSignal, checkOptions, filePath, oneOf, optional, refuseUnknown, withDefault } from "../../core/checks.js";
import { WhorlError } from "../../core/errors.js";
import { formatCount } from "../../core/format.js";
import { blamingFile, readMetadata } from "../../io/checkpoint.js";
import type { PrepareContext, Snapshot, StepContext, StepResult } from "../../training/algorithm.js";
import { summarize } from "../../training/evaluate.js";
import type { Evaluation, SaveResult, TrainingSummary } from "../../training/events.js";
import { TrainingLoop, type TrainOptions } from "../../training/loop.js";
import { type Backtest, backtestOf, replay } from "./backtest.js";
import type { MarketData } from "./bars.js";
import { type Kept, readTradingState, toTradingCheckpoint } from "./checkpoint.js";
import { type History, type PartName, type Period, partNames } from "./history.js";
import { decide, modelOf, type Strategy, Trader } from "./trader.js";
import { checkTradingOptions, type LearningOptions, resumedOptions, type TradingOptions } from "./trainer-options.js";

export interface TradingLoadOptions extends MarketData {
  /** Options to change. The market's and the networks' cannot. Default: none. */
  overrides?: Omit<LearningOptions, "hidden" | "activation">;
}

/** Which part `backtest` trades. */
interface PartBacktestOptions extends AbortOptions {
  /** Default "test". */
  part?: PartName;
}

/** PPO on the training part of some bars, which keeps the policy that does best on the validation part. */
export class TradingTrainer {
  /** The device that was chosen. */
  readonly device: ChosenDevice;
  /** Why that device was chosen, for people to read. */
  readonly deviceReason: string;
  /** How many bars each part trades. */
  readonly bars: Readonly<Record<PartName, number>>;
  readonly #ppo: ValidatedPpo;
  readonly #loop: TrainingLoop<PpoMetrics>;

  /** Checks the bars and the options, and splits the bars into the three parts. */
  constructor(options: TradingOptions) {
    this.#ppo = new ValidatedPpo(checkTradingOptions(options));
    this.#ppo.initialize();
    this.#loop = new TrainingLoop(this.#ppo);
    const { training, validation, test } = this.#ppo.history.parts;
    this.bars = { training: training.bars, validation: validation.bars, test: test.bars };
    ({ device: this.device, reason: this.deviceReason } = this.#ppo.choice);
  }

  /** Opens a checkpoint to go on training, given the same bars. */
  static async load(path: string, options: TradingLoadOptions): Promise<TradingTrainer> {
    refuseUnknown(options, ["prices", "features", "overrides"]);
    const { overrides = {}, ...data } = options;
    const state = await readTradingState(filePath(path, "path"));
    const trainer = new TradingTrainer({ ...resumedOptions(state, overrides), ...data });
    try {
      if (trainer.#ppo.history.digest !== state.digest)
        throw new WhorlError("INVALID_DATA", `These are not the bars and features that ${path} was trained on`);
      blamingFile(path, () => trainer.#ppo.restore(state.ppo));
      trainer.#ppo.kept = state.kept;
      trainer.#loop.resume(await readMetadata(path));
    } catch (error) {
      trainer.dispose();
      throw error;
    }
    return trainer;
  }

  /** Environment steps trained on so far. */
  get steps(): number {
    return this.#ppo.steps;
  }

  /** How many steps the kept policy had trained for. Until the first validation, it is the latest. */
  get keptSteps(): number {
    return this.#ppo.kept?.steps ?? this.steps;
  }

  /** As `PpoTrainer`'s. Listeners hear each validation as an evaluation, whose return is the log of the final equity. */
  async train(options: TrainOptions<PpoMetrics> = {}): Promise<TrainingSummary> {
    return this.#loop.train(options);
  }

  /** A copy of the kept policy, which outlives the trainer. */
  trader(): Trader {
    this.#loop.requireAlive();
    return Trader.of(this.#ppo.strategy(), this.#ppo.threads);
  }

  /** Trades one part with the kept policy, by default the test part. Nothing else reads that part. */
  async backtest(options: PartBacktestOptions = {}): Promise<Backtest> {
    const { part, signal } = checkOptions(options, {
      part: withDefault<PartName>("test", oneOf(partNames)),
      signal: optional(abortSignal),
    });
    this.#loop.requireAlive();
    const period = this.#ppo.history.parts[part];
    return backtestOf(period, await this.#ppo.trade(period, undefined, signal));
  }

  /** Writes the last completed update and the kept policy to one file, which is also a PPO checkpoint. */
  async save(path: string): Promise<SaveResult> {
    return this.#loop.save(path);
  }

  /** Stops training and frees the native memory. Any later call is an error. */
  dispose(): void {
    void this.#loop.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#loop.dispose();
  }
}

/** PPO whose step also validates now and then, so that no checkpoint holds an update without its validation. */
class ValidatedPpo extends Ppo {
  readonly history: History;
  kept: Kept | undefined;
  readonly #validateEvery: number | undefined;
  /** A validation follows each update that passes a multiple of one of these. */
  #periods: number[] = [];

  constructor({ history, validateEvery, ...options }: ReturnType<typeof checkTradingOptions>) {
    super(options);
    this.history = history;
    this.#validateEvery = validateEvery;
  }

  override get config(): Record<string, unknown> {
    return { trainer: "trading", device: this.choice.device, ...this.history.settings, ...this.settings };
  }

  override prepare({ steps, targetSteps, warn }: PrepareContext): void {
    const { training, validation } = this.history.parts;
    const length = this.totalSteps ?? steps;
    this.#periods = [this.#validateEvery ?? Math.max(length / 20, validation.bars), length];
    if (this.totalSteps !== null && Math.max(this.totalSteps, targetSteps) < training.bars)
      warn(`totalSteps is less than the ${formatCount(training.bars)} bars of the training part, so some go unused`);
  }

  override async step(context: StepContext): Promise<StepResult<PpoMetrics>> {
    const before = this.steps;
    const { metrics } = await super.step(context);
    const isDue = this.#periods.some((period) => Math.floor(this.steps / period) > Math.floor(before / period));
    if (!isDue) return { metrics };
    const parameters = this.#latest();
    const evaluation = await this.#validate(parameters);
    const { steps, meanReturn: score } = evaluation;
    if (!this.kept || score > this.kept.score) this.kept = { steps, score, parameters };
    return { metrics, evaluation };
  }

  override evaluate(_options: object, signal: AbortSignal): Promise<Evaluation> {
    return this.#validate(this.#latest(), signal);
  }

  override snapshot(): Snapshot {
    const { settings: market, digest } = this.history;
    const state = { ppo: this.state(), market, digest, validateEvery: this.#validateEvery, kept: this.kept };
    return { format: ppoFormat, checkpoint: toTradingCheckpoint(state), exactResume: true };
  }

  /** By default, the kept one. */
  strategy(parameters = this.kept?.parameters ?? this.#latest()): Strategy {
    const { layout, normalizer, settings } = this.history;
    const { fee, slippage, short } = settings;
    const { hidden, activation } = this.settings;
    return { settings: { ...layout, fee, slippage, short, hidden, activation }, normalizer, parameters };
  }

  /** The position that a policy, by default the kept one, takes at each bar. */
  async trade(period: Period, parameters?: Float32Array, signal?: AbortSignal): Promise<Int32Array> {
    const model = modelOf(this.strategy(parameters), this.threads);
    try {
      return await decide(model, period, this.history.settings.short, signal);
    } finally {
      model.dispose();
    }
  }

  #latest(): Float32Array {
    return this.state().arrays.get("parameters") as Float32Array;
  }

  async #validate(parameters: Float32Array, signal?: AbortSignal): Promise<Evaluation> {
    const { steps } = this;
    const period = this.history.parts.validation;
    const { rewards } = replay(period, await this.trade(period, parameters, signal));
    const score = rewards.reduce((total, reward) => total + reward, 0);
    return summarize({ returns: Float64Array.of(score), lengths: Float64Array.of(period.bars) }, steps);
  }
}
