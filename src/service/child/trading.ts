import { join } from "node:path";
import { writeAtomically } from "../../storage/atomic-write.js";
import type { BacktestSummary } from "../../trading/backtest.js";
import { equityChart, thinned } from "../../trading/chart.js";
import { readPrices } from "../../trading/prices/read.js";
import { TradingTrainer } from "../../trading/trainer.js";
import type { JobResult, TradingJobSpec } from "../types.js";
import type { Session } from "./session.js";

const files = { trader: "trader.safetensors", chart: "equity.svg", backtest: "backtest.json" };
const mostPoints = 5000;

const figuresOf = (part: string, summary: BacktestSummary) =>
  Object.entries(summary).flatMap(([name, value]) => (value === null ? [] : [[`${part}/${name}`, Number(value)]]));

/** As `whorl trade`. */
export async function trainTrader(
  { file, reading, options = {} }: TradingJobSpec,
  session: Session,
): Promise<JobResult> {
  const { signal, task } = session;
  const prices = await readPrices(file, { columns: (options.columns ?? []) as string[], ...reading, signal });
  const placement = { device: options.device, threads: task.threads } as object;
  const trainer =
    task.resumeFrom === undefined
      ? new TradingTrainer({ ...options, ...placement, prices })
      : await TradingTrainer.load(task.resumeFrom, { prices, overrides: placement });

  return session.finish(trainer, async () => {
    const { summary: validation } = await trainer.backtest({ part: "validation", signal });
    const test = await trainer.backtest({ signal });
    using trader = trainer.trader();
    await trader.save(join(task.products, files.trader));
    const report = { format: "whorl-backtest", version: 1, summary: test.summary, ...thinned(test, mostPoints) };
    await writeAtomically(join(task.products, files.backtest), Buffer.from(`${JSON.stringify(report)}\n`));
    await writeAtomically(join(task.products, files.chart), Buffer.from(equityChart(test)));
    const metrics = Object.fromEntries([...figuresOf("validation", validation), ...figuresOf("test", test.summary)]);
    return { score: validation.return, metrics, files };
  });
}
