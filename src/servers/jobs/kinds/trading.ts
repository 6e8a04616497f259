import { settingChecks } from "../../../algorithms/ppo/options.js";
import { boolean, checkOptions, integer, optional } from "../../../core/checks.js";
import { refuse, WhorlError } from "../../../core/errors.js";
import type { BacktestSummary } from "../../../tasks/trading/backtest.js";
import { checkJobOptions, type JobKind, type JobOptions, jobLimits, renamed } from "./kind.js";
import { checkPpoSize, ppo } from "./ppo.js";

/** PPO on a price file. */
export interface TradingJobSpec {
  /** Tells it from the other specs. */
  readonly kind: "trading";
  /** Relative to the data root. */
  readonly file: string;
  /** `readPrices`'s options. Default: none. */
  readonly reading?: JobOptions;
  /** `TradingTrainer`'s. Default: none. */
  readonly options?: JobOptions;
}

const differentBars = "the configurations would be scored on different bars, and some on the test bars of others";

export const trading: JobKind<TradingJobSpec> = {
  fields: { file: { type: "file" }, reading: { type: "object" } },
  parameters: ppo.parameters,
  metric: "validation/return",
  command: { name: "trade", argument: "file" },
  fixedInSweeps: { validation: differentBars, test: differentBars },
  source: ({ file }) => file,
  describe: ({ file }) => `trading on ${file}`,
  checkOptions: checkTradingJob,
  async train(spec, { threads, opening, run }) {
    const { openTrading } = await import("../../../runs/recipes/trading.js");
    const options = { ...spec.options, threads };
    const { validation, test, files } = await run(await openTrading({ ...spec, options }, opening));
    const metrics = Object.fromEntries([...figuresOf("validation", validation), ...figuresOf("test", test)]);
    return { score: validation.return, metrics, files };
  },
};

const figuresOf = (part: string, summary: BacktestSummary) =>
  Object.entries(summary).flatMap(([name, value]) => (value === null ? [] : [[`${part}/${name}`, Number(value)]]));

const { normalizeObservations, normalizeActions, initialLogStd, noiseCorrelation, ...learningChecks } = settingChecks;

async function checkTradingJob({ file, reading = {}, options }: TradingJobSpec): Promise<void> {
  const { marketChecks } = await import("../../../tasks/trading/options.js");
  const { readPrices } = await import("../../../tasks/trading/prices/read.js");
  const { refuseOtherNetworks, tuned } = await import("../../../tasks/trading/trainer-options.js");
  if ("signal" in reading) throw refuse("reading.signal", "left out", reading.signal);
  // It checks its options, and then stops before it opens the file.
  await readPrices(file, { ...reading, signal: AbortSignal.abort() }).catch((error) => {
    if (!(error instanceof WhorlError) || error.code !== "ABORTED") throw renamed(error, "reading");
  });
  const checks = { ...marketChecks, ...learningChecks, normalizeRewards: boolean, validateEvery: optional(integer(1)) };
  checkJobOptions(options, tuned, (given) => {
    refuseOtherNetworks(given);
    const settings = checkOptions({ ...tuned, ...given }, checks);
    checkPpoSize(settings);
    integer(1, jobLimits.window)(settings.window, "window");
    const bars = settings.numEnvs * settings.rolloutSteps * settings.window;
    integer(1, jobLimits.rolloutBars)(bars, "numEnvs x rolloutSteps x window");
    const heldOut = settings.validation + settings.test;
    if (heldOut >= 1) throw refuse("validation + test", "below 1", heldOut);
  });
}
