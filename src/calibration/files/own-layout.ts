import { checkOptions, optional } from "../../checks.js";
import { missingColumn, namingAdvice } from "../../data/rows.js";
import { listNames } from "../../data/table.js";
import { WhorlError } from "../../errors.js";
import { tryParseJson } from "../../json.js";
import { type Question, someText } from "../question.js";
import type { Converter, Row } from "./layout.js";

/** In any case of letters. The others are tried only if no column has the key's own name. */
const otherNames: Record<keyof Question, string[]> = {
  question: ["prompt", "problem", "input", "query"],
  answer: ["answers", "target", "output", "label"],
  aliases: ["alias"],
  choices: ["options"],
  domain: [],
  difficulty: [],
  grading: [],
  adversarial: [],
  group: [],
  id: [],
  source: [],
};
const keys = Object.keys(otherNames) as (keyof Question)[];

export type Columns = Partial<Record<keyof Question, string>>;

export function checkColumns(value: unknown, name: string): Columns {
  return checkOptions(value, Object.fromEntries(keys.map((key) => [key, optional(someText)])), name);
}

function columnFor(key: keyof Question, present: string[], named: string | undefined): string | undefined {
  const refusal = (problem: string) => new WhorlError("INVALID_DATA", `${problem}. ${namingAdvice(key, present)}`);
  if (named !== undefined && !present.includes(named)) throw refusal(missingColumn(named, present));
  const among = (names: string[]) => present.filter((column) => names.includes(column.trim().toLowerCase()));
  const found = named ? [named] : ([among([key]), among(otherNames[key])].find(({ length }) => length > 0) ?? []);
  if (found.length > 1) throw refusal(`any of ${listNames(found)} could be the ${key}`);
  if (found.length === 0 && (key === "question" || key === "answer")) throw refusal(missingColumn(key, present));
  return found[0];
}

/** A cell of a spreadsheet holds a list as JSON, or with bars between its entries. */
function listIn(cell: unknown): unknown {
  if (typeof cell !== "string") return cell;
  if (!/^\[\s*(?:["'\]]|-?\d.*\]$)/s.test(cell)) return cell.split("|").filter((entry) => entry.trim() !== "");
  // What is not JSON is refused as not being a list.
  return tryParseJson(cell) ?? cell;
}

const lowerCase = (cell: unknown) => (typeof cell === "string" ? cell.toLowerCase() : cell);
const truthOf = new Map<unknown, boolean>([
  ...["true", "yes", "1", 1].map((cell) => [cell, true] as const),
  ...["false", "no", "0", 0].map((cell) => [cell, false] as const),
]);

/** A blank cell is one that is left out. */
function cellOf(value: unknown): unknown {
  return typeof value === "string" ? value.trim() || undefined : (value ?? undefined);
}

export function ownLayout(rows: readonly Row[], columns: Columns = {}): Converter {
  const present = new Set<string>();
  for (const row of rows) for (const column of Object.keys(row)) present.add(column);
  const mapping = keys.map((key) => [key, columnFor(key, [...present], columns[key])] as const);
  return (row) => {
    const cells = Object.fromEntries(mapping.map(([key, column]) => [key, column && cellOf(row[column])]));
    const [answer, ...alsoRight] = [cells.answer].flat();
    const aliases = listIn(cells.aliases ?? []);
    return {
      ...cells,
      answer,
      aliases: Array.isArray(aliases) ? [...alsoRight, ...aliases] : aliases,
      choices: listIn(cells.choices),
      difficulty: lowerCase(cells.difficulty),
      grading: lowerCase(cells.grading),
      adversarial: truthOf.get(lowerCase(cells.adversarial)) ?? cells.adversarial,
    };
  };
}
