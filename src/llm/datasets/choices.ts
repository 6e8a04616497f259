// Multiple choice as files have it: where a row's choices are, and which of them its answer means.
import { isObject, satisfying } from "../../core/checks.js";
import { describe, unlessFailing } from "../../core/errors.js";
import { tryParseJson } from "../../core/json.js";
import { invalidData, type Table } from "../../io/tables/table.js";

export const letters = [..."ABCDEFGHIJKLMNOPQRSTUVWXYZ"];

const readings = [0, 1, "text"] as const;
/** An answer that is a number counts the choices from 0, or from 1, or is the text of one. */
export type FirstChoice = (typeof readings)[number];
export const checkFirstChoice = satisfying<FirstChoice>('0, 1 or "text"', (value) =>
  readings.includes(value as FirstChoice),
);

/** A cell of a spreadsheet holds a list as JSON, or with bars between its entries. */
export function listIn(cell: unknown): unknown {
  if (typeof cell !== "string") return cell;
  if (!/^\[\s*(?:["'\]]|-?\d.*\]$)/s.test(cell)) return cell.split("|").filter((entry) => entry.trim() !== "");
  // What is not JSON is refused as not being a list.
  return tryParseJson(cell) ?? cell;
}

/** `String` throws on an object with a key named toString. */
const textOf = (cell: unknown) => (unlessFailing(() => String(cell)) ?? "").trim();

/** One choice's letter, or several. */
const isLetters = (answer: unknown) => /^\(?([a-e]|[A-J](,? ?[A-J]){0,9})\)?$/.test(textOf(answer));

/** Columns that each hold one choice, in order: `A`, `B`, `C`, or `option_a`, `Choice 1` and so on. */
export function choiceColumns(present: readonly string[], firstAnswer: unknown): string[] {
  // `a` and `b` are the terms of a sum unless the answer is a letter, and `answer1` and `answer2` are both right.
  const other = isLetters(firstAnswer) ? /^answer.?\d$/ : /^([a-z]|answer.?\d)$/;
  const labelled = present.flatMap((column) => {
    const [, label] = /^(?:(?:option|choice|answer)[ _]?|op(?=[a-z])|(?=[a-z]))([a-z\d])$/i.exec(column) ?? [];
    return label === undefined || other.test(column) ? [] : [{ column, label: label.toUpperCase() }];
  });
  const from = (labels: string[]) => {
    const found = labels.map((wanted) => labelled.find(({ label }) => label === wanted)?.column);
    return found.slice(0, [...found, undefined].indexOf(undefined)) as string[];
  };
  const areEnough = (columns: string[]) => columns.length >= (columns[0]?.length === 1 ? 3 : 2);
  return [letters, [..."0123456789"], [..."123456789"]].map(from).find(areEnough) ?? [];
}

export interface Choices {
  texts: string[];
  /** The file's own name for each. */
  labels?: string[];
}

const isScalar = (value: unknown) => ["string", "number", "boolean"].includes(typeof value);

/** A list, ARC's texts with their labels, or texts by their labels. Undefined for anything else. */
export function choicesIn(cell: unknown): Choices | undefined {
  const value = typeof cell === "string" && cell.startsWith("{") ? tryParseJson(cell) : listIn(cell);
  let [texts, labels]: unknown[] = [value];
  if (Array.isArray(value) && value.every(isObject))
    [texts, labels] = [value.map(({ text }) => text), value.map(({ label }) => label)];
  else if (isObject(value) && "text" in value) [texts, labels] = [value.text, value.label];
  else if (isObject(value) && Object.keys(value).every(({ length }) => length === 1))
    [texts, labels] = [Object.values(value), Object.keys(value)];
  if (!Array.isArray(texts) || texts.length < 2 || !texts.every(isScalar)) return undefined;
  const strings = (list: unknown[]) => list.map(textOf);
  return { texts: strings(texts), labels: Array.isArray(labels) ? strings(labels) : undefined };
}

/** The filled cells of `choiceColumns`, each by its letter. */
export function choicesAcross(row: Record<string, unknown>, columns: readonly string[]): Record<string, unknown> {
  const cells = columns.map((column, index) => [letters[index], row[column] ?? ""]);
  return Object.fromEntries(cells.filter(([, cell]) => cell !== ""));
}

/** The question with its choices lettered below it, unless it lists them already. */
export function withChoices(asked: string, { texts }: Choices): string {
  if (/(?:^|[\s(])B[.):]/.test(asked) && texts.every((text) => asked.includes(text))) return asked;
  const isLettered = texts.every((text, index) => /^\(?([A-Z])[.):]/.exec(text)?.[1] === letters[index]);
  return [asked, ...texts.map((text, index) => (isLettered ? text : `(${letters[index]}) ${text}`))].join("\n");
}

interface Posed {
  choices: Choices | undefined;
  answer: unknown;
}

export const notChoicesAdvice = "If they are no choices, rename their column";

const wholeNumber = /^\d+(?:\.0+)?$/;

function indexOf({ texts, labels = letters }: Choices, answer: string, reading: FirstChoice): number {
  const counted = reading !== "text" && wholeNumber.test(answer) && !labels.includes(answer);
  const label = answer.replace(/^\(?([a-z])[.)]?$/i, "$1").toUpperCase();
  const candidates = counted
    ? [Number(answer) - reading]
    : [labels.indexOf(answer), texts.indexOf(answer), labels.indexOf(label)];
  return candidates.find((index) => index >= 0 && index < texts.length) ?? -1;
}

/** Whether most answers can mean a choice. If not, the `options` are something else, such as numbers to make a sum of. */
export function areChosen(rows: readonly Posed[]): boolean {
  const chosen = rows.filter(
    ({ choices, answer }) =>
      isLetters(answer) || readings.some((reading) => choices && indexOf(choices, textOf(answer), reading) >= 0),
  );
  return 2 * chosen.length >= rows.length;
}

/**
 * The letter of each row's answer, or undefined if it means none of its choices.
 * A whole file means one thing by a number, so that is the reading that fits every row.
 */
export function answerLetters(table: Table, rows: readonly Posed[], given?: FirstChoice): (string | undefined)[] {
  const written = rows.map(({ answer }) => (isScalar(answer) ? String(answer).trim() : ""));
  const numbered = [...rows.keys()].filter((row) => rows[row]?.choices && wholeNumber.test(written[row] ?? ""));
  const read = (row: number, reading: FirstChoice) => {
    const choices = rows[row]?.choices;
    return choices && letters[indexOf(choices, written[row] ?? "", reading)];
  };
  // A file that tells text from numbers means text by "2", and so does one whose other answers are text.
  const quotesChoices = rows.some(({ choices, answer }, row) => {
    const text = written[row] ?? "";
    const isText = wholeNumber.test(text) ? typeof answer === "string" && !table.delimiter : !letters.includes(text);
    return isText && choices?.texts.includes(text);
  });

  let fitting: readonly FirstChoice[] = given === undefined ? readings : [given];
  for (const row of numbered) {
    const left = fitting.filter((reading) => read(row, reading));
    if (left.length === 0) {
      const problem = `the answer ${written[row]} is none of the choices`;
      const reason = fitting.length === 1 ? `, ${meaningOf(fitting[0])}` : "";
      throw invalidData(table.placeOf(row), `${problem}${reason}. ${notChoicesAdvice}`);
    }
    fitting = left;
  }
  if (quotesChoices && fitting.includes("text")) fitting = ["text"];

  const [reading = "text"] = fitting;
  const doubtful = numbered.find((row) => fitting.some((other) => read(row, other) !== read(row, reading)));
  if (doubtful !== undefined) {
    const meanings = fitting.map((other) => `${read(doubtful, other)}, ${meaningOf(other)}`).join(", or ");
    const remedy = `Write the answers as letters, or set firstChoice (--first-choice) to ${fitting.map(describe).join(" or ")}`;
    const problem = `the answer ${written[doubtful]} could be ${meanings}, and no other row settles it`;
    throw invalidData(table.placeOf(doubtful), `${problem}. ${remedy}`);
  }
  return rows.map((_, row) => read(row, reading));
}

const meaningOf = (reading: FirstChoice | undefined) =>
  reading === "text" ? "if answers are their text" : `if answers count from ${reading}`;
