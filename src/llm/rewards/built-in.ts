// The rewards that grade an answer against the row's, and those that check a reply's form.

import { isRegExp } from "node:util/types";
import { boolean, checkOptions, listOf, nonEmpty, number, satisfying, withDefault } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import { isChoiceAnswer, wholeChoice } from "./answers/choice.js";
import { isMathAnswer, referenceMath } from "./answers/math.js";
import { isTextAnswer } from "./answers/text.js";
import { answerText, questionOf, type ReplyInput, wholeTurn } from "./reply.js";
import { answersOf, type BuiltInReward, factoryOptions, refuseUncalled, textsOf, withRowCheck } from "./reward.js";

/** Makes a reward that pays for a finished reply which `isRight` for one of the row's answers. */
function answerGrader<Answer>(
  answersOf: (row: unknown) => Answer[],
  isRight: (reply: string, answer: Answer, input: ReplyInput) => boolean,
  strict: boolean,
): BuiltInReward {
  const reward: BuiltInReward = (input) => {
    const answers = answersOf(input.row);
    const reply = answerText(input, strict);
    if (reply === undefined) return 0;
    return Number(answers.some((answer) => isRight(reply, answer, input)));
  };
  return withRowCheck(reward, answersOf);
}

interface AnswerOptions {
  /** The row's column that holds the right answer, or an array of answers that are all right. Default "answer". */
  column?: string;
  /** Whether the reply must be the answer and nothing else. Default true for `exactMatch`, and false for the others. */
  strict?: boolean;
}

export interface ExactMatchOptions extends AnswerOptions {
  /** Whether capital and small letters count as the same. Default false. */
  ignoreCase?: boolean;
}

export interface NumericAnswerOptions extends AnswerOptions {
  /** How far off a number may be, as a share of the right one. Default 0. */
  tolerance?: number;
}

export interface MultipleChoiceOptions extends AnswerOptions {
  /** The choices' labels, each one word, such as ["yes", "no"]. Default: the letters A to J. */
  choices?: readonly string[];
}

const answerChecks = (strict: boolean) => ({
  column: withDefault("answer", nonEmpty("a column's name")),
  strict: withDefault(strict, boolean),
});

const label = satisfying<string>("one word", (value) => typeof value === "string" && /^[\p{L}\p{N}]+$/u.test(value));

function checkChoices(value: unknown, name: string): string[] {
  const choices = listOf(label, 1000)(value, name);
  if (choices.length >= 2 && new Set(choices.map((choice) => choice.toLowerCase())).size === choices.length)
    return choices;
  throw refuse(name, "two or more different labels", value);
}

/** Makes a reward that gives 1 if the completion is the row's answer, space around it aside, and otherwise 0. */
export function exactMatch(options: ExactMatchOptions = {}): BuiltInReward {
  const checks = { ...answerChecks(true), ignoreCase: withDefault(false, boolean) };
  const { column, strict, ignoreCase } = factoryOptions("exactMatch", options, checks);
  return answerGrader(
    (row) => textsOf(row, column),
    (reply, answer) => isTextAnswer(reply, answer, { strict, ignoreCase }),
    strict,
  );
}

/**
 * Makes a reward that gives 1 if the completion's answer equals the row's, and otherwise 0. The answer may be a number,
 * expression, set, tuple or interval, however either is written.
 */
export function numericAnswer(options: NumericAnswerOptions = {}): BuiltInReward {
  const checks = { ...answerChecks(false), tolerance: withDefault(0, number(0, 1)) };
  const { column, strict, tolerance } = factoryOptions("numericAnswer", options, checks);
  const expected = "a number or a short expression: alone, after #### or in \\boxed{}";
  return answerGrader(
    (row) => answersOf(row, column, expected, referenceMath),
    (reply, answer, input) => isMathAnswer(reply, answer, { strict, tolerance, question: questionOf(input) }),
    strict,
  );
}

/** Makes a reward that gives 1 if the completion picks the row's choice and no other, and otherwise 0. */
export function multipleChoice(options: MultipleChoiceOptions = {}): BuiltInReward {
  const checks = { ...answerChecks(false), choices: withDefault([..."ABCDEFGHIJ"], checkChoices) };
  const { column, strict, choices } = factoryOptions("multipleChoice", options, checks);
  const expected = `one of the choices ${choices.join(", ")} (not its index, which may count from 0 or from 1)`;
  return answerGrader(
    (row) => answersOf(row, column, expected, (text) => wholeChoice(text, choices)),
    (reply, answer) => isChoiceAnswer(reply, answer, choices, strict),
    strict,
  );
}

export interface FormatOptions {
  /** Whether the reply may hold nothing else, space aside. Default false. */
  strict?: boolean;
}

const formatChecks = { strict: withDefault(false, boolean) };
const tagName = satisfying<string>(
  'a name without brackets, such as "answer"',
  (value) => typeof value === "string" && /^[^\s<>/]+$/.test(value),
);

/**
 * Makes a reward that gives 1 if the completion matches the pattern, and otherwise 0. The pattern runs on whatever the
 * model writes, so avoid one that backtracks.
 */
export function matchesPattern(pattern: RegExp, options: FormatOptions = {}): BuiltInReward {
  refuseUncalled("matchesPattern", pattern);
  if (!isRegExp(pattern)) throw refuse("pattern", "a regular expression", pattern);
  const { strict } = checkOptions(options, formatChecks);
  // Under the m flag ^ and $ would match at any line, and under g or y one test would affect the next.
  const source = strict ? `(?<![^])(?:${pattern.source})(?![^])` : pattern.source;
  const stateless = new RegExp(source, pattern.flags.replace(/[gy]/g, ""));
  return ({ completion }) => Number(stateless.test(strict ? completion.trim() : completion));
}

/**
 * Makes a reward that gives 1 if each tag opens and closes exactly once, in this order and with something in it, and
 * otherwise 0. The prompt may open the first tag.
 */
export function hasTags(tags: readonly string[], options: FormatOptions = {}): BuiltInReward {
  refuseUncalled("hasTags", tags);
  const names = listOf(tagName, 100)(tags, "tags");
  if (names.length === 0 || new Set(names).size < names.length)
    throw refuse("tags", "one or more different names", tags);
  const { strict } = checkOptions(options, formatChecks);
  const marks = names.flatMap((name) => [`<${name}>`, `</${name}>`]);

  return (input) => {
    const completion = wholeTurn(input, `<${names[0]}>`, `</${names[0]}>`);
    let position = 0;
    for (const [index, mark] of marks.entries()) {
      const start = completion.indexOf(mark);
      if (start < position || start !== completion.lastIndexOf(mark)) return 0;
      const isBlank = completion.slice(position, start).trim() === "";
      const closes = index % 2 === 1;
      if (closes ? isBlank : strict && !isBlank) return 0;
      position = start + mark.length;
    }
    return Number(!strict || completion.slice(position).trim() === "");
  };
}
