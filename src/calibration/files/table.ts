import { type Pacer, throwIfAborted } from "../../abort.js";
import { readDelimited } from "../../data/csv.js";
import { decodeText, readBytes } from "../../data/file.js";
import { readJson, readJsonLines } from "../../data/json.js";
import { readParquet } from "../../data/parquet.js";
import type { Table } from "../../data/table.js";
import { refuse } from "../../errors.js";

export const formats = ["jsonl", "json", "csv", "tsv", "parquet"] as const;
export type Format = (typeof formats)[number];

/** A file's rows as they are, with no prompt required of them. */
export async function readTable(
  path: string,
  given: Format | undefined,
  pacer: Pacer,
  signal?: AbortSignal,
): Promise<Table> {
  const name = path
    .toLowerCase()
    .replace(/\.gz$/, "")
    .replace(/\.ndjson$/, ".jsonl");
  const format = given ?? formats.find((extension) => name.endsWith(`.${extension}`));
  if (!format) throw refuse("format", `one of ${formats.join(", ")}, since the name ${path} does not show it`, given);
  throwIfAborted(signal);
  const bytes = await readBytes(path, signal);
  if (format === "parquet") return readParquet(bytes, path, pacer);
  const text = decodeText(bytes, path);
  if (format.endsWith("sv")) return readDelimited(text, path, pacer, format === "csv" ? "," : "\t");
  return (format === "json" || /^\s*\[/.test(text) ? readJson : readJsonLines)(text, path, pacer);
}
