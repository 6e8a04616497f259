import { wholeOptions } from "../dotted-names.js";
import { refuse } from "../errors.js";
import { formatCount } from "../format.js";
import { joinPlace } from "../storage/place-names.js";
import type { Table } from "../tracking/events.js";
import { keepBest } from "../tracking/listeners.js";
import type { Backtest, BacktestSummary } from "../trading/backtest.js";
import { formatReturn, formatTime } from "../trading/chart.js";
import { readTradingState } from "../trading/checkpoint.js";
import { marketChecks } from "../trading/options.js";
import { readPrices } from "../trading/prices/read.js";
import { reportFiles, writeReport } from "../trading/report.js";
import { TradingTrainer } from "../trading/trainer.js";
import { tuned } from "../trading/trainer-options.js";
import { runThenClose } from "./lifetime.js";
import { printResult, table, tell } from "./output.js";
import { priceOptionsOf } from "./price-flags.js";
import { checkLogNames, describeTraining, requestedOptions, resumable, runListeners, trainAndEvaluate } from "./run.js";
import { findRunFolder, runFiles, startRunFolder } from "./run-folder.js";
import { RunProducts } from "./run-products.js";
import type { TradeFlags } from "./trade-command.js";

async function prepare(file: string, flags: TradeFlags) {
  const { features: columns, fee, slippage, short, window, validation, test, evalEvery: validateEvery } = flags;
  const flagged = Object.entries({ columns, fee, slippage, short, window, validation, test, validateEvery });
  const requested = {
    ...(await requestedOptions(flags)),
    ...Object.fromEntries(flagged.filter(([, value]) => value !== undefined)),
  };
  const options = wholeOptions(requested, tuned);
  for (const name of ["prices", "features"]) {
    if (name in options) throw refuse(name, "read from the file, and not an option", options[name]);
  }
  const read = (names: readonly string[] = []) => readPrices(file, { ...priceOptionsOf(flags), columns: [...names] });

  if (flags.resume) {
    const folder = await findRunFolder(file, flags.out);
    tell(`Resuming ${folder}`);
    const checkpoint = joinPlace(folder, runFiles.checkpoint);
    const { market, ppo } = await readTradingState(checkpoint);
    const prices = await read(market.columns);
    const overrides = wholeOptions(requested, { ...ppo.settings, ...market });
    return { folder, trainer: await TradingTrainer.load(checkpoint, { prices, overrides }) };
  }
  const prices = await read(marketChecks.columns(options.columns, "columns"));
  const trainer = new TradingTrainer({ ...options, prices });
  try {
    return { folder: await startRunFolder(file, flags.out), trainer };
  } catch (error) {
    trainer.dispose();
    throw error;
  }
}

async function storeReport(folder: string, trainer: TradingTrainer, test: Backtest) {
  const products = new RunProducts(folder);
  await writeReport(products.local, trainer, test);
  await products.send(...Object.values(reportFiles));
  const files = Object.fromEntries(Object.entries(reportFiles).map(([key, name]) => [key, joinPlace(folder, name)]));
  return { files, ending: await products.finish() };
}

function compared(validation: BacktestSummary, test: BacktestSummary): { columns: string[]; rows: string[][] } {
  const percent = (share: number) => `${(100 * share).toFixed(2)}%`;
  const gap = (test.to - test.from) / (test.bars - 1);
  const cells: Record<string, (summary: BacktestSummary) => string> = {
    From: ({ from }) => formatTime(from, gap),
    To: ({ to }) => formatTime(to, gap),
    Bars: ({ bars }) => formatCount(bars),
    Return: (summary) => (summary.ruined ? "ruined" : formatReturn(summary.return)),
    "Buy and hold": ({ buyAndHold }) => formatReturn(buyAndHold),
    "Sharpe ratio": ({ sharpe }) => sharpe?.toFixed(2) ?? "none",
    "Maximum drawdown": ({ maxDrawdown }) => percent(maxDrawdown),
    Trades: ({ trades }) => formatCount(trades),
    "Time in the market": ({ timeInMarket }) => percent(timeInMarket),
  };
  const rows = Object.entries(cells).map(([label, cell]) => [label, cell(validation), cell(test)]);
  return { columns: ["Part", "Validation", "Test"], rows };
}

export async function trade(file: string, flags: TradeFlags): Promise<void> {
  const logNames = checkLogNames(flags.log);
  const { folder, trainer } = await prepare(file, flags);
  const [checkpoint, best] = [joinPlace(folder, runFiles.checkpoint), joinPlace(folder, runFiles.best)];
  const { device, deviceReason, bars } = trainer;
  if (logNames.includes("console")) {
    tell(
      `Training on ${formatCount(bars.training)} bars on the ${device === "cuda" ? "GPU" : "CPU"}, since ${deviceReason}`,
    );
    tell(`Each evaluation is the log return on the ${formatCount(bars.validation)} validation bars that follow them`);
  }

  const trainAndReport = async (signal: AbortSignal) => {
    const listeners = [...runListeners(folder, logNames, { keepCheckpoints: flags.keepCheckpoints }), keepBest(best)];
    const backtestBoth = async (log: (table: Table) => unknown) => {
      const { summary: validation } = await trainer.backtest({ part: "validation", signal });
      const backtest = await trainer.backtest({ signal });
      const comparison = { name: "backtest", steps: trainer.steps, ...compared(validation, backtest.summary) };
      await log(comparison);
      return { validation, backtest, comparison };
    };
    const training = await trainAndEvaluate(trainer, { signal, listeners }, backtestBoth);
    const { steps, updates, seconds, stepsPerSecond } = training;
    const { validation, backtest, comparison } = training.evaluation;
    const { files, ending } = await storeReport(folder, trainer, backtest);
    const { keptSteps } = trainer;
    const run = { file, device, deviceReason, steps, updates, seconds, stepsPerSecond, keptSteps };
    printResult(
      flags.json,
      { ...run, validation, test: backtest.summary, out: folder, checkpoint, best, ...files, ...ending.fields },
      [
        describeTraining(training),
        ...table([comparison.columns, ...comparison.rows]),
        `Validation chose this policy, of step ${formatCount(keptSteps)}, so only the test is a fair measure of it.`,
        `Equity curve: ${files.chart}`,
        `Trader: ${files.trader}`,
        ...ending.lines,
      ],
    );
  };
  await runThenClose(trainer, trainAndReport).catch(async (error) => {
    throw await resumable(error, trainer.steps, checkpoint);
  });
}
