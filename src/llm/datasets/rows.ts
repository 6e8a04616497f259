import { isInt32Array } from "node:util/types";
import { isObject } from "../../core/checks.js";
import { describe, refuse } from "../../core/errors.js";
import { invalidData, missingColumn, titleAdvice } from "../../io/tables/table.js";
import type { ChatMessage } from "../types.js";

/** A row of a data file, with all of its columns. */
export type DatasetRow = Record<string, unknown> & {
  /** Plain text, or a conversation. */
  prompt: string | ChatMessage[];
};

const isTokenId = (value: unknown) => typeof value === "number" && value >= 0 && (value | 0) === value;
const isMessage = (value: unknown) =>
  isObject(value) &&
  typeof value.role === "string" &&
  (typeof value.content === "string" || Array.isArray(value.content) || Array.isArray(value.tool_calls));

function promptProblem(prompt: unknown): string | undefined {
  if (typeof prompt === "string" && prompt !== "") return undefined;
  if (!(Array.isArray(prompt) || isInt32Array(prompt)) || prompt.length === 0) {
    return `the prompt must be text, chat messages or token ids, and not empty; got ${describe(prompt)}`;
  }
  const [isSound, expected] =
    typeof prompt[0] === "number"
      ? [isTokenId, "a token id, which is an integer of at least 0"]
      : [isMessage, "a chat message, with a role and content"];
  const index = prompt.findIndex((entry: unknown) => !isSound(entry));
  if (index >= 0) return `prompt[${index}] must be ${expected}; got ${describe(prompt[index])}`;
  if (prompt.at(-1).role !== "assistant") return undefined;
  return "the prompt ends with the assistant's turn, which shows the model its answer. Make that turn's text the row's completion";
}

const placeKey = Symbol("place");

/** The place is no column, so it is not copied, compared or logged with the row. */
export function withPlace<Row extends object>(row: Row, place: string): Row {
  return Object.defineProperty(row, placeKey, { value: place });
}

/** The file and line that `readDataset` read a row from, such as "a.csv, line 7". */
export function placeOfRow(row: unknown): string | undefined {
  return (row as { [placeKey]?: string } | undefined)?.[placeKey];
}

/** What to do about a column that was not found. A CSV file's columns are known by number where its first line is blank. */
export function namingAdvice(field: string, present: readonly string[]): string {
  const advice = `Name one with fields: { ${field}: "..." } (--fields ${field}=...)`;
  return present.includes("column 2") ? `${advice}, or ${titleAdvice}` : advice;
}

/** What keeps this from being a row with a prompt, if anything. */
export function rowProblem(row: unknown): string | undefined {
  if (!isObject(row)) return `a row must be an object, such as {"prompt": "..."}; got ${describe(row)}`;
  return "prompt" in row ? promptProblem(row.prompt) : missingColumn("prompt", Object.keys(row));
}

/** Returns the same array, once each of its rows is known to be an object, and with `prompts` to have a prompt. */
export function checkRows<Row = DatasetRow>(rows: unknown, name: string, { prompts = true } = {}): Row[] {
  if (!Array.isArray(rows) || rows.length === 0) throw refuse(name, "an array of one or more rows", rows);
  for (const [index, row] of rows.entries()) {
    const problem = (prompts || !isObject(row)) && rowProblem(row);
    if (problem) throw invalidData(`${name}[${index}]`, problem);
  }
  return rows;
}
