import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { statisticsOf, sum } from "../../../src/core/statistics.js";
import { PpoTrainer, stopEarly } from "../../../src/index.js";
import { TradingTrainer, tradingEnv } from "../../../src/trading.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { echoing, signalled, walk } from "./markets.js";
import { brief, play, trainerOf } from "./support.js";

async function testSummary(options) {
  const trainer = trainerOf({ totalSteps: 80_000, ...options });
  await trainer.train();
  return (await trainer.backtest()).summary;
}

// Over the 450 test bars, luck is worth a Sharpe ratio of about ±0.9.
test.each([
  ["momentum", { prices: echoing(3000, 1, 0.6) }],
  ["mean reversion, with shorts", { prices: echoing(3000, 2, -0.6), short: true }],
  ["a named column", { prices: signalled(3000, 3) }],
  ["a matrix", { prices: signalled(3000, 4), columns: [], features: signalled(3000, 4).columns.signal }],
])("finds a pattern planted in %s", async (_, options) => {
  const summary = await testSummary(options);
  expect(summary.sharpe).toBeGreaterThan(3);
  expect(summary.return).toBeGreaterThan(Math.max(0.5, summary.buyAndHold));
});

test("makes no profit on random walks beyond noise, even with no costs", async () => {
  const gains = [];
  for (let seed = 0; seed < 10; seed++) {
    const summary = await testSummary({
      prices: walk(2000, seed),
      seed,
      short: true,
      fee: 0,
      slippage: 0,
      totalSteps: 40_000,
    });
    expect(summary.trades).toBeGreaterThan(10);
    gains.push(Math.log1p(summary.return));
  }
  const luck = 0.01 * Math.sqrt(300 / gains.length);
  expect(statisticsOf(gains).mean).toBeLessThan(3 * luck);
});

const prices = signalled(600, 1, 0.002);

test("keeps the policy that validation likes best, whose rewards sum to the log of its final equity", async () => {
  const runs = [];
  for (const seed of [0, 1, 2, 3]) {
    const trainer = trainerOf({ prices, short: true, seed, ...brief });
    const heard = [];
    await trainer.train({ listeners: [{ onEvaluation: (evaluation) => heard.push(evaluation) }] });
    expect(heard.map(({ steps }) => steps)).toEqual([256, 512, 768, 1024, 1280, 1536, 1792, 2048]);
    const best = heard.reduce((kept, next) => (next.meanReturn > kept.meanReturn ? next : kept));
    expect(trainer.keptSteps).toBe(best.steps);
    runs.push({ trainer, best });
  }

  const { trainer, best } = runs.find((run) => run.best.steps < 2048);
  const { equity, positions, time } = await trainer.backtest({ part: "validation" });
  const actions = Array.from(positions.subarray(1), (position) => (position + 3) % 3);
  const { rewards } = play({ prices, short: true }, actions, { evaluation: true });
  expect(sum(rewards)).toBe(best.meanReturn);
  expect(Math.log(equity.at(-1))).toBeCloseTo(best.meanReturn, 12);
  expect(trainer.bars).toEqual({ training: 420 - 24, validation: 90, test: 90 });
  expect([time, (await trainer.backtest()).time]).toEqual([prices.time.slice(419, 510), prices.time.slice(509)]);
});

test("the test part changes nothing about the trader", async () => {
  const folder = scratchFolder();
  const files = [];
  for (const close of [prices.close, prices.close.slice().fill(1, 510)]) {
    const trainer = trainerOf({ prices: { ...prices, close }, ...brief });
    await trainer.train();
    using trader = trainer.trader();
    await trader.save(join(folder, "trader"));
    files.push(readFileSync(join(folder, "trader")));
  }
  expect(files[0].equals(files[1])).toBe(true);
});

test("an aborted and resumed run ends as an unbroken one does, whatever the threads", async () => {
  const [whole, broken] = ["whole", "broken"].map((name) => join(scratchFolder(), name));
  const options = { prices, ...brief, episodeBars: 50, window: 3, fee: 0.002 };
  const unbroken = trainerOf(options);
  await unbroken.train();
  expect(await unbroken.save(whole)).toEqual({ exactResume: true });

  const first = trainerOf(options);
  const controller = new AbortController();
  const onUpdate = ({ updates }) => updates === 5 && controller.abort();
  await expectError(() => first.train({ signal: controller.signal, onUpdate }), "ABORTED");
  await first.save(broken);
  using second = await TradingTrainer.load(broken, { prices, overrides: { threads: 2, device: "cpu" } });
  expect([second.steps, second.keptSteps]).toEqual([1280, first.keptSteps]);
  await second.train();
  await second.save(broken);
  expect(readFileSync(broken).equals(readFileSync(whole))).toBe(true);
});

test("its checkpoint is a PPO checkpoint, and is resumed only on the same market", async () => {
  const path = join(scratchFolder(), "run.safetensors");
  const trainer = trainerOf({ prices, ...brief });
  await trainer.train({ steps: 256 });
  await trainer.save(path);
  const load = (options) => () => TradingTrainer.load(path, { prices, ...options });
  await expectError(load({ prices: signalled(600, 2) }), "INVALID_DATA", /not the bars and features/);
  await expectError(load({ overrides: { fee: 0 } }), "INVALID_ARGUMENT", /fee must be 0.001, as in the checkpoint/);
  await expectError(load({ overrides: { hidden: [8] } }), "INVALID_ARGUMENT", /hidden must be \[32\]/);
  await expectError(load({ overrides: { layerNorm: true } }), "INVALID_ARGUMENT", /layerNorm must be left out/);
  await expectError(load({ overrides: { gama: 1 } }), "UNKNOWN_OPTION", /"gamma"/);

  using plain = await PpoTrainer.load(path, { env: tradingEnv({ prices }) });
  const { summary } = await trainer.backtest({ part: "validation" });
  expect((await plain.evaluate({ episodes: 1 })).meanReturn).toBeCloseTo(Math.log1p(summary.return), 12);
  await plain.save(path);
  await expectError(load({}), "CHECKPOINT_FOREIGN", /not of a trading run/);
});

test("listeners may stop it, and hear when the run is too short for the bars", async () => {
  const warnings = [];
  const listeners = [stopEarly({ meanReturn: -10 }), { onWarning: (message) => warnings.push(message) }];
  const trainer = trainerOf({ prices: walk(4000, 1), ...brief });
  expect(await trainer.train({ listeners })).toMatchObject({ outcome: "stopped", steps: 256 });
  expect(warnings).toContainEqual(expect.stringMatching(/less than the 2,776 bars/));
});

test("by default a run passes through the training part twice, however long that is", async () => {
  const [time, flat] = [new Float64Array(300_000).map((_, bar) => bar), new Float64Array(300_000).fill(1)];
  const trainer = trainerOf({
    prices: { time, open: flat, high: flat, low: flat, close: flat, volume: flat },
    features: time,
  });
  let target = 0;
  const onStart = (run) => {
    target = run.targetSteps;
    run.stop();
  };
  await trainer.train({ listeners: [{ onStart }] });
  expect(target).toBeGreaterThanOrEqual(2 * 209_995);
});

test("refuses bad options, a second train, and use after disposal", async () => {
  await expectError(() => trainerOf({ prices, normalizeObservations: true }), "UNKNOWN_OPTION");
  await expectError(() => trainerOf({ prices, recurrent: "gru" }), "INVALID_ARGUMENT", /recurrent must be left out/);
  await expectError(() => trainerOf({ prices, validateEvery: 0 }), "INVALID_ARGUMENT", /validateEvery/);
  await expectError(() => trainerOf({ prices, totalSteps: null }).train(), "INVALID_ARGUMENT", /steps must be given/);
  const trainer = trainerOf({ prices, ...brief, totalSteps: 1e9 });
  await expectError(() => trainer.backtest({ part: "train" }), "INVALID_ARGUMENT", /Did you mean "training"/);
  await expectError(() => trainer.backtest({ signal: AbortSignal.abort() }), "ABORTED");
  const training = expectError(() => trainer.train(), "DISPOSED");
  await expectError(() => trainer.train(), "BUSY");
  trainer.dispose();
  await training;
  for (const call of ["train", "trader", "backtest"]) await expectError(() => trainer[call](), "DISPOSED");
});

test("listeners hear of the trainer's own save during training, as those of PpoTrainer do", async () => {
  const [trainer, path, heard] = [trainerOf({ prices: walk(400, 1), ...brief }), join(scratchFolder(), "run"), []];
  const listeners = [{ onSave: (checkpoint) => heard.push(checkpoint) }];
  await trainer.train({ steps: 1, onUpdate: () => trainer.save(path), listeners });
  expect(heard).toMatchObject([{ path, steps: 256 }]);
});
