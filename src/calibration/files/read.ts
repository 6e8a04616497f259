import { basename } from "node:path";
import { type AbortOptions, Pacer } from "../../abort.js";
import { abortSignal, checkOptions, filePath, integer, isObject, oneOf, optional } from "../../checks.js";
import { type Format, formats, readTable } from "../../data/read-table.js";
import { invalidData } from "../../data/table.js";
import { refuse, WhorlError } from "../../errors.js";
import { checkDifficulty, checkQuestion, type Difficulty, type Question, someText } from "../question.js";
import type { Layout, Row } from "./layout.js";
import { type Columns, checkColumns, ownLayout } from "./own-layout.js";
import { publicLayouts } from "./public-layouts.js";

export interface ReadQuestionsOptions extends AbortOptions {
  /** The file's names for a question's keys, as in `{ question: "text", answer: "label" }`. Default: by its layout. */
  fields?: Columns;
  /** Given to every question. Default: the file's, or its layout's. */
  domain?: string;
  /** Given to every question. Default: the file's, or its layout's. */
  difficulty?: Difficulty;
  /** What MedMCQA's `cop` calls the first choice. Default: 0 if any row has a 0, and 1 if any has a 4. */
  firstChoice?: 0 | 1;
  /** Default: by the file's extension. */
  format?: Format;
}

const optionChecks = {
  fields: optional(checkColumns),
  domain: optional(someText),
  difficulty: optional(checkDifficulty),
  firstChoice: optional(integer(0, 1)),
  format: optional(oneOf(formats)),
  signal: optional(abortSignal),
};

/** A layout says what is wrong, and this says where. */
function at<T>(place: () => string, read: () => T): T {
  try {
    return read();
  } catch (cause) {
    throw cause instanceof WhorlError ? invalidData(place(), cause.message, cause) : cause;
  }
}

function checkRow(row: unknown): Row {
  if (isObject(row)) return row;
  throw refuse("A row", 'an object, such as {"question": "...", "answer": "..."}', row);
}

/** Reads a file of your own questions, or a public set in its own layout. Each row becomes one question. */
export async function readQuestions(path: string, options: ReadQuestionsOptions = {}): Promise<Question[]> {
  filePath(path, "path");
  const { fields, domain, difficulty, firstChoice, format, signal } = checkOptions(options, optionChecks);
  const pacer = new Pacer(signal);
  const table = await readTable(path, format, pacer, signal);
  const placeOf = (index: number) => () => table.placeOf(index);
  const rows = table.rows.map((row, index) => at(placeOf(index), () => checkRow(row)));
  const [first] = rows;
  if (first === undefined) throw invalidData(path, "has no rows");

  const known: Layout | undefined = fields ? undefined : publicLayouts.find(({ fits }) => fits(first));
  const source = known?.name ?? basename(path);
  const convert = at(
    () => path,
    () => (known ? known.open({ path, rows, firstChoice }) : ownLayout(rows, fields)),
  );
  const questions: Question[] = [];
  for (const [index, row] of rows.entries()) {
    const question = at(placeOf(index), () => {
      const own = convert(row, index);
      const labels = { domain: domain ?? own.domain, difficulty: difficulty ?? own.difficulty };
      return checkQuestion({ ...own, ...labels, source: own.source ?? source }, `${basename(path)}:${index + 1}`);
    });
    questions.push(question);
    if (pacer.due) await pacer.pause();
  }
  return questions;
}
