import type { Pacer } from "../abort.js";
import { isObject } from "../checks.js";
import { describe } from "../errors.js";
import { missingColumn, namingAdvice, rowProblem } from "./rows.js";
import { invalidData, listNames, type Table } from "./table.js";

/** In any case of letters. A later list is tried only if no column is in an earlier one. */
const promptNames = [
  ["prompt"],
  ["question", "problem", "problem_text", "instruction", "input", "query", "messages"],
  ["text"],
];

function promptColumn(present: readonly string[], path: string): string {
  if (present.includes("prompt")) return "prompt";
  const candidates = promptNames
    .map((names) => present.filter((column) => names.includes(column.toLowerCase())))
    .find((found) => found.length > 0);
  if (candidates?.length === 1) return candidates[0] as string;
  const doubt = candidates ? `, and any of ${listNames(candidates)} could be it` : "";
  throw invalidData(path, `${missingColumn("prompt", present)}${doubt}. ${namingAdvice("prompt", present)}`);
}

/** A spreadsheet's `Answer`, which a reward that reads `row.answer` would otherwise miss without a word. */
function answerColumn(present: readonly string[]): string | undefined {
  const found = present.filter((column) => column.toLowerCase() === "answer");
  return found.length === 1 ? found[0] : undefined;
}

/** The table's rows, checked, with a copy of each mapped column under our name for it. */
export async function mapColumns(table: Table, fields: Record<string, string>, pacer: Pacer): Promise<unknown[]> {
  const { path } = table;
  if (table.rows.length === 0) throw invalidData(path, "has no rows");
  const present = new Set<string>();
  const rows = table.rows.map((row, index) => {
    if (!isObject(row)) throw invalidData(table.placeOf(index), `${rowProblem(row)}`);
    for (const column of Object.keys(row)) present.add(column);
    return row;
  });
  const prompt = fields.prompt ?? promptColumn([...present], path);
  const origin =
    prompt === "prompt" ? "" : ` (from the column ${describe(prompt)}; fields (--fields) can name another)`;
  const mapping = Object.entries({ ...fields, prompt });
  for (const [, theirs] of mapping) {
    if (!present.has(theirs)) throw invalidData(path, missingColumn(theirs, [...present]));
  }

  const answer = answerColumn([...present]);

  for (const [index, row] of rows.entries()) {
    const copies = mapping.map(([ours, theirs]) => {
      if (Object.hasOwn(row, theirs)) return [ours, row[theirs]];
      throw invalidData(table.placeOf(index), missingColumn(theirs, Object.keys(row)));
    });
    if (answer !== undefined && Object.hasOwn(row, answer)) copies.unshift(["answer", row[answer]]);
    rows[index] = { ...row, ...Object.fromEntries(copies) };
    const problem = rowProblem(rows[index]);
    if (problem) throw invalidData(table.placeOf(index), problem + origin);
    if (pacer.due) await pacer.pause();
  }
  return rows;
}
