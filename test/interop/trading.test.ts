import { existsSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { readPrices } from "../../src/trading.js";
import { root, scratchFolder, startProcess } from "../support/helpers.js";

const folder = join(root, "../shared/data/ohlcv");

beforeEach(({ skip }) => skip(!existsSync(folder), `The price files are not in ${folder}`));

function trade(name, flags = []) {
  const line = [join(root, "dist/cli/main.js"), "trade", join(folder, name), "--json", ...flags];
  return startProcess(process.execPath, line, { cwd: scratchFolder() }).ended;
}

test.each([
  ["binance_btcusdt_1h.csv"],
  ["mt5_eurusd_1d.csv"],
  ["ninjatrader_spy_1m.csv"],
  ["yahoo_googl_1d.csv"],
  ["yahoo_orcl_2000.csv"],
  ["stocks.parquet", "IBM"],
])("whorl trade reports on the last bars of %s", async (name, symbol) => {
  const { status, stdout, stderr } = await trade(name, ["--steps", "20000", ...(symbol ? ["--symbol", symbol] : [])]);
  expect(status, stderr).toBe(0);
  const { time, open, close } = await readPrices(join(folder, name), { symbol });
  const bars = Math.round(0.15 * time.length);
  const report = JSON.parse(stdout).test;
  expect(report).toMatchObject({ bars, from: time.at(-bars), to: time.at(-1), ruined: false });
  expect(report.buyAndHold).toBeCloseTo(close.at(-1) / (open.at(-bars) * 1.001 * 1.0005) - 1, 9);
});

test("whorl trade says that a month of days is too few", async () => {
  const { status, stdout } = await trade("nasdaq_goog_1d.csv");
  expect(status).toBe(1);
  expect(JSON.parse(stdout).error).toEqual({
    code: "INVALID_DATA",
    message: expect.stringMatching(/too few bars.*20/),
  });
});
