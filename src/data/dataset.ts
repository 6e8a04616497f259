import { extname } from "node:path";
import { Pacer, throwIfAborted } from "../abort.js";
import { abortSignal, checkOptions, filePath, object, oneOf, optional, satisfying, withDefault } from "../checks.js";
import { WhorlError } from "../errors.js";
import { mapColumns } from "./columns.js";
import { readDelimited } from "./csv.js";
import { decodeText, readBytes } from "./file.js";
import { readJson, readJsonLines } from "./json.js";
import { readParquet } from "./parquet.js";
import type { DatasetRow } from "./rows.js";
import type { Table } from "./table.js";

export { checkRows } from "./rows.js";

const formats = ["jsonl", "json", "csv", "tsv", "parquet"] as const;
type Format = (typeof formats)[number];

export interface ReadDatasetOptions {
  /** Copies the file's columns to the names that training uses, as in `{ prompt: "question", answer: "target" }`. */
  columns?: Record<string, string>;
  /** Default: by the file's extension. Gzip is recognised by itself. */
  format?: Format;
  signal?: AbortSignal;
}

const columnName = satisfying<string>("the name of one of the file's columns", (value) => typeof value === "string");

function checkColumns(value: unknown, name: string): Record<string, string> {
  const entries = Object.entries(object(value, name));
  return Object.fromEntries(entries.map(([ours, theirs]) => [ours, columnName(theirs, `${name}.${ours}`)]));
}

const optionChecks = {
  columns: withDefault<Record<string, string>>({}, checkColumns),
  format: optional(oneOf(formats)),
  signal: optional(abortSignal),
};

function formatOf(path: string): Format {
  const extension = extname(path.toLowerCase().replace(/\.gz$/, "")).slice(1);
  const format = extension === "ndjson" ? "jsonl" : formats.find((name) => name === extension);
  if (format) return format;
  throw new WhorlError(
    "INVALID_ARGUMENT",
    `The name ${path} does not show its format; set format to one of ${formats.join(", ")}`,
  );
}

function parse(bytes: Buffer, format: Format, path: string, pacer: Pacer): Promise<Table> {
  if (format === "parquet") return readParquet(bytes, path, pacer);
  const text = decodeText(bytes, path);
  if (format === "csv" || format === "tsv") return readDelimited(text, path, pacer, format === "csv" ? "," : "\t");
  return (format === "json" || /^\s*\[/.test(text) ? readJson : readJsonLines)(text, path, pacer);
}

/** Reads a whole file of rows, each with a `prompt`. `Row` is your word for the other columns: it is not checked. */
export async function readDataset<Row = DatasetRow>(path: string, options: ReadDatasetOptions = {}): Promise<Row[]> {
  filePath(path, "path");
  const { columns, format = formatOf(path), signal } = checkOptions(options, optionChecks);
  throwIfAborted(signal);
  const bytes = await readBytes(path, signal);
  const pacer = new Pacer(signal);
  return (await mapColumns(await parse(bytes, format, path, pacer), columns, pacer)) as Row[];
}
