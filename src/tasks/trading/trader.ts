// A trained policy with all that it needs to read bars, its file, and the positions that it takes.
import { type AbortOptions, Pacer, throwIfAborted } from "../../core/abort.js";
import { availableCores } from "../../core/addon/machine.js";
import type { NativeFeatures, NativeModel } from "../../core/addon/types.js";
import { at } from "../../core/arrays.js";
import {
  abortSignal,
  boolean,
  checkOptions,
  filePath,
  integer,
  nullable,
  object,
  optional,
  withDefault,
} from "../../core/checks.js";
import { refuse, WhorlError } from "../../core/errors.js";
import { blamingFile, readCheckpoint, writeCheckpoint } from "../../io/checkpoint.js";
import type { Tensor } from "../../io/safetensors.js";
import { checkStoredSpec, modelSpec } from "../../policies/build-spec.js";
import { type ModelSpec, parameterCount } from "../../policies/model-spec.js";
import { createModel } from "../../policies/native-model.js";
import { type NetworkOptions, networkChecks } from "../../policies/networks.js";
import { Lifetime } from "../../training/lifetime.js";
import { type Backtest, backtestOf } from "./backtest.js";
import { dataChecks, type MarketData, mostFeatures, readSeries } from "./bars.js";
import { barsNeededBy, type FeatureLayout, featureRows, type Normalizer, spacesOf, widthOf } from "./features.js";
import { type Period, periodOf } from "./history.js";
import { type Costs, columnNames, cost, marketChecks } from "./options.js";

interface StrategySettings extends FeatureLayout, Required<Costs>, Pick<NetworkOptions, "hidden" | "activation"> {
  short: boolean;
}

export interface Strategy {
  settings: StrategySettings;
  normalizer: Normalizer;
  parameters: Float32Array;
}

/** Version 1 stores no model spec. */
const traderFormat = { name: "whorl-trader", version: 2 };

const settingChecks = {
  window: marketChecks.window,
  matrixWidth: nullable(integer(1, mostFeatures)),
  columns: columnNames,
  fee: cost,
  slippage: cost,
  short: boolean,
  hidden: networkChecks.hidden,
  activation: networkChecks.activation,
};

function specOf(settings: StrategySettings): ModelSpec {
  return modelSpec(spacesOf(settings, settings.short), settings);
}

export function modelOf({ settings, parameters }: Strategy, threads: number): NativeModel {
  return createModel(specOf(settings), { parameters }, threads);
}

function writeStrategy(path: string, { settings, normalizer, parameters }: Strategy): Promise<void> {
  const arrays = Object.entries({ parameters, ...normalizer });
  const tensors = new Map<string, Tensor>(arrays.map(([name, data]) => [name, { shape: [data.length], data }]));
  return writeCheckpoint(path, traderFormat, { run: { ...settings, model: specOf(settings) }, tensors });
}

async function readStrategy(path: string): Promise<Strategy> {
  const { run, tensors } = await readCheckpoint(path, traderFormat);
  const take = <T extends Float32Array | Float64Array>(name: string, type: new () => T, length: number): T => {
    const data = tensors.get(name)?.data;
    if (data instanceof type && data.length === length && data.every(Number.isFinite)) return data;
    throw new Error(`the tensor ${name} does not hold ${length} finite numbers`);
  };
  return blamingFile(path, () => {
    const { model, ...stored } = object(run, "run");
    const settings = checkOptions<StrategySettings>(stored, settingChecks);
    const spec = checkStoredSpec(model, spacesOf(settings, settings.short), settings);
    const width = widthOf(settings);
    return {
      settings,
      normalizer: { means: take("means", Float64Array, width), deviations: take("deviations", Float64Array, width) },
      parameters: take("parameters", Float32Array, parameterCount(spec)),
    };
  });
}

/** The position that each of the network's choices leads to, as in native/rl/envs/market.h. */
const positionOfChoice = [0, 1, -1] as const;

/** Writes what the market's environment would show at this step. */
function observe(features: NativeFeatures, step: number, position: number, target: Float32Array, row: number): void {
  const size = features.window * features.width;
  const start = step * features.width;
  target.set(features.rows.subarray(start, start + size), row * (size + 1));
  target[row * (size + 1) + size] = position;
}

const batchNumbers = 2 ** 17;

/**
 * The position for each bar, starting flat. A choice depends on the one before, so each bar is asked about every
 * position that it might find. Whole batches of those cost far less than one call a bar, and give the same answers.
 */
export async function decide(
  model: NativeModel,
  { bars, features }: Period,
  short: boolean,
  signal?: AbortSignal,
): Promise<Int32Array> {
  throwIfAborted(signal);
  const [choices, size] = [short ? 3 : 2, features.window * features.width + 1];
  const batchBars = Math.ceil(batchNumbers / (choices * size));
  const observations = new Float32Array(batchBars * choices * size);
  const answers = new Float32Array(batchBars * choices);
  const positions = new Int32Array(bars);
  const pacer = new Pacer(signal);
  let choice = 0;
  for (let first = 0; first < bars; first += batchBars) {
    if (pacer.due) await pacer.pause();
    const rows = Math.min(batchBars, bars - first) * choices;
    for (let row = 0; row < rows; row++)
      observe(features, first + Math.floor(row / choices), at(positionOfChoice, row % choices), observations, row);
    model.act(observations.subarray(0, rows * size), undefined, 0, 0, true, answers.subarray(0, rows));
    for (let row = 0; row < rows; row += choices) {
      choice = at(answers, row + choice);
      positions[first + row / choices] = at(positionOfChoice, choice);
    }
  }
  return positions;
}

/** Short, flat or long, with the whole account. */
export type Position = -1 | 0 | 1;

export interface Situation extends MarketData {
  /** What is held at the last bar's close. */
  position: number;
}

/** What a trader would do next. */
export interface Decision {
  /** The order for the next bar's open. */
  action: "buy" | "sell" | "hold";
  /** What is held once it has filled. */
  position: Position;
}

export interface BacktestOptions extends MarketData, AbortOptions {
  /** The share of each fill's value that is paid as a fee. Default: that of training. */
  fee?: number;
  /** How far each fill is from the open, against the trader, as a share of it. Default: that of training. */
  slippage?: number;
}

/** A trained policy that reads bars. It needs neither its trainer nor the data that it was trained on. */
export class Trader {
  /** How many of the most recent bars a decision reads. Earlier ones change nothing. */
  readonly barsNeeded: number;
  /** The names that it needs in `prices.columns`. */
  readonly columns: readonly string[];
  readonly #strategy: Strategy;
  readonly #model: NativeModel;
  readonly #lifetime = new Lifetime("trader");

  private constructor(strategy: Strategy, threads: number) {
    if (!strategy?.settings)
      throw new WhorlError("INVALID_ARGUMENT", "Use Trader.load, or a TradingTrainer's trader()");
    this.#strategy = strategy;
    this.barsNeeded = barsNeededBy(strategy.settings);
    this.columns = [...strategy.settings.columns];
    this.#model = modelOf(strategy, threads);
  }

  /** @internal */
  static of(strategy: Strategy, threads: number): Trader {
    return new Trader(strategy, threads);
  }

  /** Opens a file that `save` or `whorl trade` wrote. */
  static async load(path: string): Promise<Trader> {
    const strategy = await readStrategy(filePath(path, "path"));
    return blamingFile(path, () => new Trader(strategy, availableCores()));
  }

  /** The order to place after the last bar's close: the one that a backtest places there. */
  act(situation: Situation): Decision {
    const choice = new Float32Array(1);
    this.#model.act(this.observe(situation), undefined, 0, 0, true, choice);
    const position = at(positionOfChoice, at(choice, 0));
    const change = position - situation.position;
    return { action: change > 0 ? "buy" : change < 0 ? "sell" : "hold", position };
  }

  /** @internal The observation, as the network takes it. */
  observe(situation: Situation): Float32Array {
    const { settings } = this.#strategy;
    const { position, ...data } = checkOptions(situation, {
      ...dataChecks,
      position: integer(settings.short ? -1 : 0, 1),
    });
    const { rows } = this.#read(data, this.barsNeeded, this.barsNeeded);
    const observation = new Float32Array(rows.length + 1);
    observe({ rows, width: widthOf(settings), window: settings.window }, 0, position, observation, 0);
    return observation;
  }

  /** Trades every bar after the first `barsNeeded`, starting flat. The costs default to those of training. */
  async backtest(options: BacktestOptions): Promise<Backtest> {
    const { settings } = this.#strategy;
    const { fee, slippage, signal, ...data } = checkOptions(options, {
      ...dataChecks,
      fee: withDefault(settings.fee, cost),
      slippage: withDefault(settings.slippage, cost),
      signal: optional(abortSignal),
    });
    const { series, rows } = this.#read(data, this.barsNeeded + 1);
    const range = { first: this.barsNeeded, end: series.time.length };
    const period = periodOf(series, rows, settings, { fee, slippage }, range);
    const deciding = (either: AbortSignal) => decide(this.#model, period, settings.short, either);
    return backtestOf(period, await this.#lifetime.during(signal, deciding));
  }

  /** Writes one safetensors file, replacing it whole or not at all. */
  async save(path: string): Promise<void> {
    this.#lifetime.requireAlive();
    await writeStrategy(filePath(path, "path"), this.#strategy);
  }

  /** Frees the native memory now; any later call is an error. */
  dispose(): void {
    this.#lifetime.end();
    this.#model.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #read(data: Parameters<typeof readSeries>[0], fewest: number, recent?: number) {
    this.#lifetime.requireAlive();
    const { settings, normalizer } = this.#strategy;
    const series = readSeries(data, settings.columns, recent);
    if (series.time.length < fewest)
      throw new WhorlError("INVALID_DATA", `prices must hold at least ${fewest} bars; got ${series.time.length}`);
    if (series.matrixWidth !== settings.matrixWidth) {
      const expected = settings.matrixWidth === null ? "absent" : `a row of ${settings.matrixWidth} for each bar`;
      throw refuse("features", `${expected}, as in training`, data.features);
    }
    return { series, rows: featureRows(series, settings, normalizer) };
  }
}
