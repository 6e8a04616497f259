import type { Pacer } from "../../../core/abort.js";
import { checkOptions, optional } from "../../../core/checks.js";
import { refuse, WhorlError } from "../../../core/errors.js";
import { asText, fieldAt } from "../../../core/json.js";
import { areMostlyNumbers, errorValueProblem, isErrorValue, settleNumbers } from "../../../io/tables/spreadsheet.js";
import { listNames, missingColumn, type Row, type Table } from "../../../io/tables/table.js";
import { isChat, splitChat } from "../../../llm/datasets/chat.js";
import { answerLetters, choiceColumns, choicesAcross, choicesIn, listIn } from "../../../llm/datasets/choices.js";
import {
  columnNamed,
  columnsOf,
  isUsualPrompt,
  joinParts,
  partsAround,
  type TableOptions,
} from "../../../llm/datasets/dataset.js";
import { namingAdvice } from "../../../llm/datasets/rows.js";
import { nonBlank } from "../../../llm/rewards/reward.js";
import type { Question } from "../question.js";
import type { Converter } from "./public-layouts.js";

/** In any case of letters. Each list is tried only if no column has the key's own name, or one of an earlier list. */
const otherNames: Record<keyof Question, string[][]> = {
  question: [
    ["prompt", "problem", "input", "query"],
    ["instruction", "messages", "conversations"],
  ],
  answer: [
    ["answers", "target", "output", "label"],
    ["ground_truth", "reward_model.ground_truth", "response", "completion"],
  ],
  aliases: [["alias"]],
  choices: [["options"]],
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
  return checkOptions(value, Object.fromEntries(keys.map((key) => [key, optional(nonBlank)])), name);
}

function columnFor(
  key: keyof Question,
  rows: readonly Row[],
  present: string[],
  named: string | undefined,
): string | undefined {
  const refusal = (problem: string) => new WhorlError("INVALID_DATA", `${problem}. ${namingAdvice(key, present)}`);
  const given = named && columnNamed(named, rows);
  if (named && !given) throw refusal(missingColumn(named, present));
  const among = (names: string[]) => present.filter((column) => names.includes(column.trim().toLowerCase()));
  const found = given ? [given] : ([[key], ...otherNames[key]].map(among).find(({ length }) => length > 0) ?? []);
  if (found.length > 1) throw refusal(`any of ${listNames(found)} could be the ${key}`);
  if (found.length === 0 && (key === "question" || key === "answer")) throw refusal(missingColumn(key, present));
  return found[0];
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

type Reading = TableOptions & { fields?: Columns; domain?: string };

export async function ownLayout(
  table: Table,
  rows: readonly Row[],
  reading: Reading,
  pacer: Pacer,
): Promise<Converter> {
  const { fields = {} } = reading;
  const present = columnsOf(rows);
  const columns: Columns = table.at(undefined, () =>
    Object.fromEntries(keys.map((key) => [key, columnFor(key, rows, present, fields[key])])),
  );
  const cellAt = (row: Row, key: keyof Question) => columns[key] && cellOf(fieldAt(row, columns[key]));
  const free = present.filter((column) => !Object.values(columns).includes(column));
  const main = columns.question ?? "";
  const parts = isUsualPrompt(main) ? partsAround(main, free) : [main];
  const firstAnswer = cellAt(rows[0] ?? {}, "answer");
  const across = columns.choices === undefined && isUsualPrompt(main) ? choiceColumns(free, firstAnswer) : [];

  if (across.length === 0 && columns.choices === undefined)
    await settleNumbers(table, rows, columns.answer, reading.decimalMark, pacer);
  const posed = rows.map((row) => ({
    choices: choicesIn(across.length > 0 ? choicesAcross(row, across) : cellAt(row, "choices")),
    answer: [cellAt(row, "answer")].flat()[0],
  }));
  const chosen = answerLetters(table, posed, reading.firstChoice);
  const isNumeric = areMostlyNumbers(posed.map(({ answer }) => answer));

  return (row, index) => {
    const cells = Object.fromEntries(keys.map((key) => [key, cellAt(row, key)]));
    const [answer, ...alsoRight] = [cells.answer].flat();
    const aliases = listIn(cells.aliases ?? []);
    const grading = lowerCase(cells.grading);
    if (isErrorValue(cells.question))
      throw new WhorlError("INVALID_DATA", errorValueProblem("question", cells.question));
    const wantsNumber = grading ? grading === "math" : isNumeric || (reading.domain ?? cells.domain) === "math";
    if (wantsNumber && !chosen[index] && (isErrorValue(answer) || /^(n\/a|nan|null|\?|-+)$/i.test(asText(answer))))
      throw refuse("answer", 'a number, as the others are, unless the row\'s grading is "text"', answer);
    return {
      ...cells,
      question: questionIn(joinParts(row, parts, main)),
      answer: chosen[index] ?? answer,
      aliases: Array.isArray(aliases) ? [...alsoRight, ...aliases] : aliases,
      choices: posed[index]?.choices?.texts ?? listIn(cells.choices),
      difficulty: lowerCase(cells.difficulty),
      grading,
      adversarial: truthOf.get(lowerCase(cells.adversarial)) ?? cells.adversarial,
    };
  };
}

/** Of a conversation, everything before the assistant's reply. */
function questionIn(asked: unknown): unknown {
  if (!isChat(asked)) return asked;
  const { prompt } = splitChat(asked);
  return prompt.map(({ content }) => content).join("\n\n");
}
