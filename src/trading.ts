export type { Backtest, BacktestSummary } from "./trading/backtest.js";
export type { Bars } from "./trading/bars.js";
export { equityChart } from "./trading/chart.js";
export { tradingEnv } from "./trading/env.js";
export { readPrices } from "./trading/prices/read.js";
export type { Prices } from "./trading/prices/types.js";
export { type Decision, Trader } from "./trading/trader.js";
export { TradingTrainer } from "./trading/trainer.js";
export type { TradingOptions } from "./trading/trainer-options.js";
