// How the JSON files that the dashboard shows name themselves.

export const reliabilityFormat = { format: "whorl-reliability", version: 1 } as const;
export const backtestFormat = { format: "whorl-backtest", version: 1 } as const;
