// What a spreadsheet does to the cells that it saves: decimal commas, and error values in place of results.
import type { Pacer } from "../../core/abort.js";
import { describe } from "../../core/errors.js";
import { invalidData, type Row, type Table } from "./table.js";

export const decimalMarks = [".", ","] as const;
export type DecimalMark = (typeof decimalMarks)[number];

/** A number, perhaps with a currency before it or a unit after it. */
const quantity = /^(\s*[-+−]?(?:\p{Sc}\s?)?)(\d(?:[\d.,'’ \xa0\u202f]{0,40}\d)?)((?:e[-+]?\d+)?[^\d,]{0,12})$/iu;
const digitsWith = {
  ".": /^(?:\d+|[1-9]\d{0,2}(?:[,'’\s]\d{3})+)(?:\.\d+)?$/,
  ",": /^(?:\d+|[1-9]\d{0,2}(?:[.'’\s]\d{3})+)(?:,\d+)?$/,
};

/** For each mark, the first row that fits it alone; and the first that both fit, with different values. */
type Evidence = Partial<Record<DecimalMark | "doubt", number>> & { isNumeric: boolean };

async function evidenceIn(rows: readonly Row[], column: string, pacer: Pacer): Promise<Evidence> {
  const evidence: Evidence = { isNumeric: true };
  for (const [index, row] of rows.entries()) {
    const cell = String(row[column] ?? "");
    const digits = quantity.exec(cell)?.[2] ?? "";
    const [mark, other] = decimalMarks.filter((way) => digitsWith[way].test(digits));
    if (!mark) evidence.isNumeric &&= cell === "";
    else if (!other) evidence[mark] ??= index;
    else if (/[.,]/.test(digits)) evidence.doubt ??= index;
    if (index % 1024 === 0 && pacer.due) await pacer.pause();
  }
  return evidence;
}

function withPoint(cell: string): string {
  const [, before, digits = "", after] = quantity.exec(cell) ?? [];
  return digitsWith[","].test(digits) ? before + digits.replace(/[^\d,]/g, "").replace(",", ".") + after : cell;
}

/** Accounts write -7 as (7) or 7-. Among plain numbers that is likely meant, and a grader would read 7. */
function refuseAccounts(table: Table, answers: readonly string[]): void {
  const row = answers.findIndex((answer) => /^\(\p{Sc}?\d+(?:\.\d+)?\)$|^\p{Sc}?\d[\d.,]*-$/u.test(answer.trim()));
  if (row < 0 || !areMostlyNumbers(answers.toSpliced(row, 1))) return;
  const problem = `the answer ${describe(answers[row])} may be a negative number`;
  throw invalidData(table.placeOf(row), `${problem}. Write it as a plain one, with any minus sign in front`);
}

/** Rewrites decimal commas as points, in the answers and in the other columns that hold numbers alone. */
export async function settleNumbers(
  table: Table,
  rows: readonly Row[],
  answer: string | undefined,
  given: DecimalMark | undefined,
  pacer: Pacer,
): Promise<void> {
  if (table.delimiter && answer !== undefined)
    refuseAccounts(
      table,
      rows.map((row) => String(row[answer] ?? "")),
    );
  if (given === "." || (given === undefined && !table.delimiter)) return;
  // Spreadsheets put semicolons between cells where the comma is the decimal mark.
  const expectsCommas = table.delimiter === ";";
  const columns = new Map<string, Evidence>();
  for (const column of new Set([...Object.keys(rows[0] ?? {}), answer ?? []].flat())) {
    if (column !== answer && !expectsCommas && !given) continue;
    const evidence = await evidenceIn(rows, column, pacer);
    if (evidence.isNumeric || column === answer) columns.set(column, evidence);
  }
  const shown = (among: Iterable<Evidence>) => {
    const all = [...among];
    return decimalMarks.filter((mark) => all.some((evidence) => evidence[mark] !== undefined));
  };

  for (const [column, own] of columns) {
    const marks = given ? [given] : shown(shown([own]).length > 0 ? [own] : columns.values());
    const hasCommas = marks.join() === ",";
    const row = own[","] ?? own.doubt;
    if (hasCommas && (expectsCommas || given)) {
      for (const cells of rows) if (typeof cells[column] === "string") cells[column] = withPoint(cells[column]);
    } else if (column === answer && row !== undefined) {
      // Between other delimiters, "3,5" is as likely a list, unless every answer is a number.
      if (expectsCommas ? marks.join() === "." : !(hasCommas && own.isNumeric)) continue;
      const problem = `the answer ${describe(rows[row]?.[column])} can be read in more than one way`;
      const remedy = `Write decimals with a point and no thousands separator, or set decimalMark (--decimal-mark) to "." or ","`;
      throw invalidData(table.placeOf(row), `${problem}, and the other rows do not settle it. ${remedy}`);
    }
  }
}

/** As Excel writes them in English, German, French, Spanish and Italian, and as LibreOffice does. */
const errorValue =
  /^(?:#(?:[¡¿]?(?:DIV\/0|N[AOU]ME?|NOMBRE|NUL[LO]?O?|REF|RIF|BEZUG|VALUE|VALEUR|VALORE?|WERT|ZAHL|SPILL|CALC|ERROR)[!?]|N\/?[ADV]|#{3,})|Err:\d{3})$/;

export const isErrorValue = (cell: unknown) => typeof cell === "string" && errorValue.test(cell.trim());

export const errorValueProblem = (what: string, cell: unknown) =>
  `the ${what} is ${describe(cell)}, a spreadsheet's error. Correct the cell, or remove the row`;

export const isQuantity = (cell: unknown) =>
  typeof cell === "number" || (typeof cell === "string" && quantity.test(cell));

/** Whether half of the answers or more are numbers, among which an error value cannot be meant. */
export const areMostlyNumbers = (answers: readonly unknown[]) =>
  2 * answers.filter(isQuantity).length >= answers.filter((answer) => !isErrorValue(answer)).length;
