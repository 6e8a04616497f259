// Reads a dataset, and decides which of its columns make its prompt, its completion and its answer.
import { type AbortOptions, Pacer } from "../../core/abort.js";
import {
  abortSignal,
  checkOptions,
  filePath,
  isObject,
  object,
  oneOf,
  optional,
  satisfying,
  withDefault,
} from "../../core/checks.js";
import { describe, WhorlError } from "../../core/errors.js";
import { asText, fieldAt, tryParseJson } from "../../core/json.js";
import { type Format, formatOf, formats, readTable } from "../../io/tables/read-table.js";
import {
  areMostlyNumbers,
  decimalMarks,
  errorValueProblem,
  isErrorValue,
  settleNumbers,
} from "../../io/tables/spreadsheet.js";
import {
  invalidData,
  isTurn,
  listNames,
  missingColumn,
  type Row,
  type Table,
  titleAdvice,
} from "../../io/tables/table.js";
import type { ChatMessage } from "../types.js";
import { asContext, chatOrText, isChat, splitChat, splitTranscript, systemColumn, transcriptColumn } from "./chat.js";
import {
  answerLetters,
  areChosen,
  type Choices,
  checkFirstChoice,
  choiceColumns,
  choicesAcross,
  choicesIn,
  letters,
  notChoicesAdvice,
  withChoices,
} from "./choices.js";
import { type DatasetRow, namingAdvice, rowProblem, withPlace } from "./rows.js";
import { withoutNulls, withToolsNote } from "./tools.js";

/** In any case of letters. A later pattern is tried only if no column matches an earlier one. */
const names = {
  prompt: [
    /^prompt$/,
    /^(question|problem|problem_text|query|messages|conversations?|contents)$/,
    /^input$/,
    /^instructions?$/,
    /^text$/,
  ],
  completion: [/^completion$/, /^(output|response)$/],
  answer: [/^answer$/, /^(reward_model\.)?ground_truth$/],
  answerToChoices: [/^(answer|correct)_?(key|idx|index|answer|option)$/, /^(correct|label|target|gold)$/],
  choices: [/^(choices|options)$/],
  system: [systemColumn],
  history: [/^history$/],
  tools: [/^(tools|functions)$/],
};
const contextName = /^(contexts?|passage|body|story|article|paragraph|background)$/;

/** The columns of each role. */
interface Layout {
  /** What is asked, in the order that it is joined in. */
  parts: string[];
  /** The part that the others were found around. */
  main: string;
  system?: string;
  history?: string;
  tools?: string;
  /** One that holds a list, or one for each choice. */
  choices: string[];
  completion?: string;
  answer?: string;
}

function matching(present: readonly string[], patterns: RegExp[]): string[] {
  const found = patterns.map((name) => present.filter((column) => name.test(column.toLowerCase().replace(" ", "_"))));
  const columns = found.find(({ length }) => length > 0) ?? [];
  // Of `answer` and `ANSWER`, the first is meant.
  const plain = columns.filter((column) => column === column.toLowerCase());
  return columns.filter((column) => plain.includes(column) || !plain.includes(column.toLowerCase()));
}

export const isUsualPrompt = (column: string) => matching([column], names.prompt).length > 0;

/** The columns that together ask what `main` does, in the order that they are joined in. */
export function partsAround(main: string, free: readonly string[]): string[] {
  if (/^(prompt|text|messages|conversations?|contents)$/i.test(main)) return [main];
  const others = (name: RegExp) => matching(free, [name]).filter((column) => column !== main);
  if (/^instruction/i.test(main)) return [main, ...others(contextName), ...others(/^input$/)];
  // Beside an `input`, code is what takes it. Beside a question, it may be the solution.
  const code = /^input$/i.test(main) ? others(/^code$/) : [];
  return [...others(/^instructions?$/), ...others(contextName), ...code, main, ...others(/^input$/)];
}

function layoutOf(present: readonly string[], first: Row, fields: Record<string, string>, path: string): Layout {
  const free = present.filter((column) => !Object.values(fields).includes(column));
  const only = (patterns: RegExp[], among = free) => {
    const [column, another] = matching(among, patterns);
    return another === undefined ? column : undefined;
  };
  const besidePrompt = present.filter((column) => column !== fields.prompt);
  const answer = fields.answer ?? only(names.answer, besidePrompt);
  const completion = fields.completion ?? only(names.completion, besidePrompt);
  if (fields.prompt === undefined && fields.messages !== undefined && matching(present, names.prompt).length === 0)
    return {
      ...layoutOf(present, first, { ...fields, prompt: fields.messages }, path),
      system: only(names.system),
      tools: fields.tools ?? only(names.tools),
    };
  // Around a column with a name of the user's own, nothing is known of the others.
  if (fields.prompt !== undefined && !isUsualPrompt(fields.prompt))
    return { parts: [fields.prompt], main: fields.prompt, choices: [], answer, completion };

  const candidates = fields.prompt === undefined ? matching(present, names.prompt) : [fields.prompt];
  const [main] = candidates;
  if (main === undefined || candidates.length > 1) {
    const doubt = main ? `, and any of ${listNames(candidates)} could be it` : "";
    throw invalidData(path, `${missingColumn("prompt", present)}${doubt}. ${namingAdvice("prompt", present)}`);
  }
  const list = only(names.choices);
  const answerToChoices = answer ?? only(names.answerToChoices);
  const choices = list === undefined ? choiceColumns(free, fieldAt(first, answerToChoices ?? "")) : [list];
  return {
    parts: partsAround(main, free),
    main,
    system: only(names.system),
    history: only(names.history),
    tools: only(names.tools),
    choices,
    completion,
    answer: choices.length > 0 ? answerToChoices : answer,
  };
}

/** All the text in a cell, which may be nested, as a list of passages is. */
function textsIn(cell: unknown): string[] {
  if (typeof cell === "object") return Object.values(cell ?? {}).flatMap(textsIn);
  return cell === undefined || String(cell).trim() === "" ? [] : [String(cell)];
}

/** The row's parts as one text, or as the user's last turn. A long part that the main one quotes is not repeated. */
export function joinParts(row: Row, parts: readonly string[], main: string): unknown {
  const cells = parts.map((column) => chatOrText(fieldAt(row, column), column));
  const chat = cells.find(isChat);
  const whole = cells[parts.indexOf(main)];
  // Alpaca's `input` is often blank, and a question never is.
  if (parts.length === 1 || (!/^input$/i.test(main) && textsIn(whole).length === 0)) return whole;
  const isQuoted = (text: string) => text.length > 20 && typeof whole === "string" && whole.includes(text);
  const text = cells
    .filter((cell) => cell !== chat)
    .map((cell) => textsIn(cell).filter((piece) => cell === whole || !isQuoted(piece)))
    .flatMap((pieces) => (pieces.length > 0 ? pieces.join("\n") : []))
    .join("\n\n");
  if (!chat || text === "") return chat ?? text;
  const first = chat.findIndex(({ role }) => role === "user");
  return chat.map((turn, index) => (index === first ? { ...turn, content: `${text}\n\n${turn.content}` } : turn));
}

const asChat = (prompt: string | ChatMessage[]) => (isChat(prompt) ? prompt : [{ role: "user", content: prompt }]);

/** The system prompt, and Alpaca's earlier pairs of an instruction and its output. */
function turnsBefore(row: Row, { system, history }: Layout, prompt: string | ChatMessage[]): ChatMessage[] {
  const [content] = system === undefined ? [] : textsIn(chatOrText(row[system], system));
  const isSaid = isChat(prompt) ? prompt[0]?.role === "system" : content !== undefined && prompt.includes(content);
  const pairs = history === undefined ? [] : chatOrText(tryParseJson(row[history]) ?? row[history], history);
  const turns = (Array.isArray(pairs) ? pairs : []).flatMap((pair) => {
    if (!Array.isArray(pair)) return isChat(pairs) ? [pair as ChatMessage] : [];
    if (!pair.every((said) => typeof said === "string")) return [];
    return pair.map((content, index) => ({ role: index % 2 ? "assistant" : "user", content }));
  });
  return content === undefined || isSaid ? turns : [{ role: "system", content }, ...turns];
}

/** A row's prompt, with all of its parts and none of its answer, and what else it has of a completion, `messages` and tools. */
function exchangeOf(row: Row, layout: Layout, choices: Choices | undefined): Row {
  const joined = joinParts(row, layout.parts, layout.main);
  const own = layout.completion === undefined ? undefined : chatOrText(fieldAt(row, layout.completion), "completion");
  if (!isChat(joined) && (typeof joined !== "string" || joined === "")) return { prompt: joined };

  const isTranscript = /^text$/i.test(layout.main) && own === undefined;
  let { prompt, reply, turns }: { prompt: string | ChatMessage[]; reply: string; turns?: ChatMessage[] } = isChat(
    joined,
  )
    ? splitChat(joined)
    : isTranscript
      ? splitTranscript(joined)
      : { prompt: joined, reply: "" };
  // Choices that are one text already stay as they are written.
  const written = layout.choices.length === 1 ? row[layout.choices[0] ?? ""] : undefined;
  if (choices) prompt = extended(prompt, (asked) => withChoices(asked, choices));
  else if (typeof written === "string")
    prompt = extended(prompt, (asked) => (asked.includes(written) ? asked : `${asked}\n${written}`));
  if (isChat(own)) {
    // A completion may repeat the prompt, or go on from it by way of tools.
    const later = own[0]?.role === "assistant" || own[0]?.role === "tool" ? [...asChat(prompt), ...own] : own;
    const split = splitChat(later);
    if (split.prompt.length > asChat(prompt).length) prompt = split.prompt;
    ({ reply, turns } = split);
  } else if (typeof own === "string" || typeof own === "number") reply = String(own) || reply;
  const before = turnsBefore(row, layout, prompt);
  if (before.length > 0) prompt = [...before, ...asChat(prompt)];
  // A completion is text, so a reply that calls tools is kept as a transcript, in which it alone is learned.
  const calls =
    turns?.some(({ tool_calls }) => tool_calls?.length) &&
    !Object.keys(row).some((column) => transcriptColumn.test(column));
  const messages = calls ? [...asContext(asChat(prompt)), ...(turns ?? [])] : undefined;
  const tools = layout.tools === undefined ? undefined : row[layout.tools];
  const listed = tryParseJson(tools) ?? tools;
  const hasTools = Array.isArray(listed) && isObject(listed[0]);
  if (hasTools && isChat(prompt)) prompt = withToolsNote(prompt, listed);
  return { prompt, completion: reply || undefined, messages, tools: hasTools ? tools : undefined };
}

function extended(prompt: string | ChatMessage[], extend: (asked: string) => string): string | ChatMessage[] {
  if (!isChat(prompt)) return extend(prompt);
  return prompt.map((turn, index) => (index === prompt.length - 1 ? { ...turn, content: extend(turn.content) } : turn));
}

const choicesCell = (row: Row, { choices }: Layout) =>
  choices.length > 1 ? choicesAcross(row, choices) : row[choices[0] ?? ""];

function choicesOf(row: Row, layout: Layout): Choices | undefined {
  const [list, ...others] = layout.choices;
  if (list === undefined) return undefined;
  const choices = choicesIn(choicesCell(row, layout));
  if (choices && choices.texts.length > letters.length)
    throw new WhorlError("INVALID_DATA", `has more than ${letters.length} choices. ${notChoicesAdvice}`);
  if (!choices && others.length === 0 && /^\[\s*'/.test(asText(row[list])))
    throw new WhorlError("INVALID_DATA", `${list} must be a list in JSON, or have | between its entries`);
  return choices;
}

/** The names of the columns, and of the fields one level inside them. */
export function columnsOf(rows: readonly Row[]): string[] {
  const columns = new Set<string>();
  for (const row of rows) for (const column of Object.keys(row)) columns.add(column);
  const nested = Object.entries(rows[0] ?? {}).flatMap(([column, cell]) => {
    const inner = typeof cell === "string" && cell.startsWith("{") ? tryParseJson(cell) : cell;
    return isObject(inner) && !ArrayBuffer.isView(inner) ? Object.keys(inner).map((key) => `${column}.${key}`) : [];
  });
  return [...columns, ...nested];
}

/** The column that the user means by a name, which may be dotted or in another case of letters. */
export function columnNamed(name: string, rows: readonly Row[]): string | undefined {
  if (rows.some((row) => fieldAt(row, name) !== undefined)) return name;
  const [found, another] = Object.keys(rows[0] ?? {}).filter((column) => column.toLowerCase() === name.toLowerCase());
  return another === undefined ? found : undefined;
}

/** How to read a file of prompts or of questions. */
export interface TableOptions extends AbortOptions {
  /** Of the answers, and of other columns of numbers. Default: in a CSV file, the only one that fits them all. */
  decimalMark?: "." | ",";
  /** What an answer that is a number calls the first choice, or "text" if it quotes one. Default: what fits every row. */
  firstChoice?: 0 | 1 | "text";
  /** Default: by the file's extension. Gzip is recognised by itself. */
  format?: Format;
}

export const tableChecks = {
  decimalMark: optional(oneOf(decimalMarks)),
  firstChoice: optional(checkFirstChoice),
  format: optional(oneOf(formats)),
  signal: optional(abortSignal),
};

type Reading = TableOptions & { fields: Record<string, string> };

/** The table's rows, its columns' names, and for each of the `fields` the column that it names. */
function rowsOf(table: Table, fields: Reading["fields"]) {
  const { path } = table;
  if (table.rows.length === 0) throw invalidData(path, "has no rows");
  const rows = table.rows.map((row, index) => {
    if (!isObject(row)) throw invalidData(table.placeOf(index), `${rowProblem(row)}`);
    return row;
  });
  const present = columnsOf(rows);
  const mapping = Object.entries(fields).map(([ours, theirs]) => {
    const column = columnNamed(theirs, rows);
    if (column === undefined) throw invalidData(path, missingColumn(theirs, present));
    return [ours, column] as const;
  });
  return { rows, present, mapping };
}

function cellAt(row: Row, column: string, place: string): unknown {
  const cell = fieldAt(row, column);
  if (cell === undefined) throw invalidData(place, missingColumn(column, Object.keys(row)));
  return cell;
}

function withCopies(row: Row, mapping: (readonly [ours: string, theirs: string])[], place: string): Row {
  const copies = mapping.map(([ours, theirs]) => [ours, cellAt(row, theirs, place)]);
  // Copying every row would take as long as parsing it.
  return withPlace(copies.length > 0 ? { ...row, ...Object.fromEntries(copies) } : row, place);
}

/** The table's rows, checked, with `prompt`, `completion`, `answer` and the mapped columns beside the file's own. */
async function mapColumns(table: Table, reading: Reading, pacer: Pacer): Promise<unknown[]> {
  const { path } = table;
  const { rows, present, mapping } = rowsOf(table, reading.fields);
  const layout = layoutOf(present, rows[0] as Row, Object.fromEntries(mapping), path);
  const { main } = layout;
  const origin = main === "prompt" ? "" : ` (from the column ${describe(main)}; fields (--fields) can name another)`;

  const answerOf = (row: Row) => (layout.answer === undefined ? undefined : fieldAt(row, layout.answer));
  // A column called `prompt` may be whole already, with `options` that are for the rewards.
  if (main === "prompt" && layout.choices.some((column) => !/^choices$/i.test(column))) {
    const asWritten = rows.map((row) => ({ choices: choicesIn(choicesCell(row, layout)), answer: answerOf(row) }));
    if (!areChosen(asWritten)) layout.choices = [];
  }
  if (layout.choices.length === 0) await settleNumbers(table, rows, layout.answer, reading.decimalMark, pacer);
  const posed = rows.map((row, index) => ({
    choices: table.at(index, () => choicesOf(row, layout)),
    answer: answerOf(row),
  }));
  const chosen = layout.choices.length > 0 ? answerLetters(table, posed, reading.firstChoice) : [];
  const broken = posed.findIndex(({ answer }) => isErrorValue(answer));
  if (broken >= 0 && areMostlyNumbers(posed.map(({ answer }) => answer)))
    throw invalidData(table.placeOf(broken), errorValueProblem("answer", posed[broken]?.answer));

  for (const [index, row] of rows.entries()) {
    const place = table.placeOf(index);
    const asked = layout.parts.length > 1 ? fieldAt(row, main) : cellAt(row, main, place);
    if (isErrorValue(asked)) throw invalidData(place, errorValueProblem("prompt", asked));
    const whole = withCopies(row, mapping, place);
    const { prompt, completion, messages, tools } = table.at(index, () =>
      exchangeOf(row, layout, posed[index]?.choices),
    );
    const answer = chosen[index] ?? posed[index]?.answer;
    whole.prompt = prompt;
    if (completion !== undefined) whole.completion = completion;
    if (answer !== undefined) whole.answer = answer;
    if (messages !== undefined) whole.messages ??= messages;
    if (tools !== undefined) whole.tools ??= tools;
    rows[index] = whole;
    const problem = rowProblem(whole);
    if (problem) throw invalidData(place, problem + origin);
    if (pacer.due) await pacer.pause();
  }
  return rows;
}

export interface ReadDatasetOptions extends TableOptions {
  /**
   * Copies the file's columns to the names that training uses, as in `{ prompt: "question", answer: "target" }`.
   * A dotted name reaches a nested field. Default: by the columns' names.
   */
  fields?: Record<string, string>;
}

const columnName = satisfying<string>("the name of one of the file's columns", (value) => typeof value === "string");

function checkColumns(value: unknown, name: string): Record<string, string> {
  const entries = Object.entries(object(value, name));
  return Object.fromEntries(entries.map(([ours, theirs]) => [ours, columnName(theirs, `${name}.${ours}`)]));
}

const optionChecks = { fields: withDefault<Record<string, string>>({}, checkColumns), ...tableChecks };

/** Or each call would be learned with the arguments of all other tools, as nulls. */
async function dropNullsWithinTurns({ rows }: Table, pacer: Pacer): Promise<void> {
  for (const row of rows as Row[]) {
    for (const turn of Object.values(row).filter(Array.isArray).flat().filter(isTurn))
      for (const [field, value] of Object.entries(turn)) turn[field] = withoutNulls(value);
    if (pacer.due) await pacer.pause();
  }
}

/** Reads a whole file of rows, each with a `prompt`. `Row` is your word for the other columns: it is not checked. */
export async function readDataset<Row = DatasetRow>(path: string, options: ReadDatasetOptions = {}): Promise<Row[]> {
  filePath(path, "path");
  const reading = checkOptions(options, optionChecks);
  const pacer = new Pacer(reading.signal);
  const table = await readTable(path, reading, pacer);
  if ((reading.format ?? formatOf(path)) === "parquet") await dropNullsWithinTurns(table, pacer);
  return (await mapColumns(table, reading, pacer)) as Row[];
}

/** Reads a whole file of rows with any columns, as a `rollout` takes them. `Row` is your word for those: it is not checked. */
export async function readRows<Row = Record<string, unknown>>(
  path: string,
  options: Omit<ReadDatasetOptions, "firstChoice"> = {},
): Promise<Row[]> {
  filePath(path, "path");
  const { firstChoice: _, ...checks } = optionChecks;
  const reading = checkOptions(options, checks);
  const pacer = new Pacer(reading.signal);
  const table = await readTable(path, reading, pacer);
  const { rows, present, mapping } = rowsOf(table, reading.fields);
  // With no usual name to know the header by, a spreadsheet's title passes for it.
  const unnamed = present.filter((column) => /^column \d+$/.test(column));
  if (table.delimiter && present.length === 1 + unnamed.length && unnamed.includes("column 2"))
    throw invalidData(path, `names only its first column; name the others, or ${titleAdvice}`);
  await settleNumbers(table, rows, undefined, reading.decimalMark, pacer);
  return rows.map((row, index) => withCopies(row, mapping, table.placeOf(index))) as Row[];
}
