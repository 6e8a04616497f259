import { Pacer } from "../../abort.js";
import { readTable } from "../../data/read-table.js";
import type { Prices, ReadPricesOptions } from "./types.js";

/** Reads a CSV file of bars, oldest first, with a header and ISO dates. */
export async function readPrices(path: string, options: ReadPricesOptions = {}): Promise<Prices> {
  const rows = (await readTable(path, "csv", new Pacer(options.signal))).rows as Record<string, string>[];
  const column = (name: RegExp, parse: (cell: string) => number = Number.parseFloat) => {
    const key = Object.keys(rows[0] ?? {}).find((written) => name.test(written)) ?? "";
    return Float64Array.from(rows, (row) => parse(row[key] ?? ""));
  };
  return {
    time: column(/^(date|time)/i, Date.parse),
    open: column(/^open$/i),
    high: column(/^high$/i),
    low: column(/^low$/i),
    close: column(/^close$/i),
    volume: column(/^volume$/i),
    columns: Object.fromEntries((options.columns ?? []).map((name) => [name, column(new RegExp(`^${name}$`))])),
  };
}
