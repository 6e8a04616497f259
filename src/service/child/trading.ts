import { wholeOptions } from "../../dotted-names.js";
import type { BacktestSummary } from "../../trading/backtest.js";
import { readPrices } from "../../trading/prices/read.js";
import { reportFiles, writeReport } from "../../trading/report.js";
import { TradingTrainer } from "../../trading/trainer.js";
import { tuned } from "../../trading/trainer-options.js";
import type { JobResult, TradingJobSpec } from "../types.js";
import type { Session } from "./session.js";

const figuresOf = (part: string, summary: BacktestSummary) =>
  Object.entries(summary).flatMap(([name, value]) => (value === null ? [] : [[`${part}/${name}`, Number(value)]]));

/** As `whorl trade`. */
export async function trainTrader(
  { file, reading, options: requested }: TradingJobSpec,
  session: Session,
): Promise<JobResult> {
  const { signal, task } = session;
  const options = wholeOptions(requested, tuned);
  const prices = await readPrices(file, { columns: (options.columns ?? []) as string[], ...reading, signal });
  const placement = { device: options.device, threads: task.threads } as object;
  const trainer =
    task.resumeFrom === undefined
      ? new TradingTrainer({ ...options, ...placement, prices })
      : await TradingTrainer.load(task.resumeFrom, { prices, overrides: placement });

  return session.finish(trainer, async () => {
    const { summary: validation } = await trainer.backtest({ part: "validation", signal });
    const test = await trainer.backtest({ signal });
    await writeReport(task.products, trainer, test);
    const metrics = Object.fromEntries([...figuresOf("validation", validation), ...figuresOf("test", test.summary)]);
    return { score: validation.return, metrics, files: reportFiles };
  });
}
