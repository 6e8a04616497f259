import { afterHashes, boxContents, findAnswer, longestAnswer, withoutExplanation } from "./find.js";
import { plainExpression, plainNotation } from "./notation.js";
import { isClose, parseRational, type Rational, unsignedNumber } from "./rational.js";

/** A number, or else an expression without its spaces, which is compared as text. */
export type MathAnswer = Rational | string;

const numbers = new RegExp(String.raw`(?:(?<![\w)}])-)?${unsignedNumber}`, "g");
/** Words after a number that do not change it or offer another. */
const unit =
  /(?<=[\d}])(?: (?!(?:or|not|to|is|pi|plus|minus|halves|(?:third|quarter|fourth|fifth|tenth)s|squared|cubed|factorial|(?:hundred|thousand|[mb]illion|trillion)s?)\b)\p{L}{2,}(?:\/\p{L}+)?)+ ?(?:\^\d)?$/u;
/** What stands between two numbers of a list or an unfinished sum. */
const joiner = /^[ ,;(]*(?:or(?: maybe)?|and|to|[-+*/x×÷|]|\\times|\\cdot|\\pm)? *$/i;

function read(text: string, withUnit: boolean): MathAnswer | undefined {
  if (text.length > longestAnswer) return undefined;
  const plain = plainNotation(text);
  const value = plain.replace(/^[a-z] ?= ?/i, "");
  return parseRational(withUnit ? value.replace(unit, "") : value) ?? (plainExpression(plain) || undefined);
}

/** A dataset's answer: bare, or at the end of a worked solution after #### or in a \boxed{}. */
export function referenceMath(reference: string): MathAnswer | undefined {
  return read(boxContents(reference).at(-1) ?? afterHashes(reference) ?? reference.trim(), true);
}

function alone(reply: string, withUnit: boolean): MathAnswer | undefined {
  const text = reply.trim();
  if (text.length > longestAnswer) return undefined;
  const [box] = boxContents(text);
  const isOnlyBox = box !== undefined && /^\\(?:boxed|fbox) ?\{\}$/.test(plainNotation(text.replace(`{${box}}`, "{}")));
  return isOnlyBox ? read(box, true) : read(text, withUnit);
}

/** The reply as an answer and nothing else, bare or in one \boxed{}. */
export const wholeMath = (reply: string) => alone(reply, false);

/** The same, but for a unit in words that may follow a number. */
export const loneMath = (reply: string) => alone(reply, true);

export function firstNumber(text: string): Rational | undefined {
  return parseRational(plainNotation(text.slice(0, longestAnswer)).match(numbers)?.[0] ?? "");
}

/** The last number, unless it is one of a list or a part of an expression. */
function lastNumber(text: string): Rational | undefined {
  let end = text.length;
  while (end > 0 && !/\d/.test(text.charAt(end - 1))) end--;
  const tail = plainNotation(text.slice(Math.max(0, end - longestAnswer), end + 20));
  const matches = [...tail.matchAll(numbers)];
  const [last, previous] = [matches.at(-1), matches.at(-2)];
  // One that fills the tail may have lost its first digits.
  if (last === undefined || last[0].length > longestAnswer / 2) return undefined;
  const [before, after] = [tail.slice(0, last.index), tail.slice(last.index + last[0].length)];
  if (/(?:[\^_{√/a-z]|\^-|\\[a-z]*(?:sqrt|log|ln|sin|cos|tan) ?\(?)$/i.test(before)) return undefined;
  if (/^(?: ?(?:[\\^π]|pi\b)|[_}/(]|[a-z]\b(?<![gms]))/.test(after)) return undefined;
  if (previous !== undefined && previous[0] !== last[0]) {
    const gap = before.slice(previous.index + previous[0].length);
    const oneToALine = /^[\s,*-]*$/.test(gap) && /(?:^|\n)[ *-]*$/.test(before.slice(0, previous.index));
    if (oneToALine || joiner.test(gap)) return undefined;
  }
  return parseRational(last[0]);
}

/** The one answer that the reply gives, wherever it stands. */
export function statedMath(reply: string): MathAnswer | undefined {
  const found = findAnswer(reply);
  if (found === undefined) return undefined;
  const text = withoutExplanation(found).trim();
  const whole = read(text, true);
  return found.marker === "box" || typeof whole === "object" ? whole : (lastNumber(text) ?? whole);
}

export function sameMath(given: MathAnswer | undefined, expected: MathAnswer, tolerance = 0): boolean {
  if (typeof given === "object" && typeof expected === "object") return isClose(given, expected, tolerance);
  return given === expected;
}

export function isMathAnswer(reply: string, expected: MathAnswer, strict: boolean, tolerance = 0): boolean {
  if (sameMath(wholeMath(reply), expected, tolerance)) return true;
  if (strict) return false;
  if (typeof expected === "object") return sameMath(statedMath(reply), expected, tolerance);
  // An expression may end in a number, which must not be taken for the whole of it.
  const found = findAnswer(reply);
  return found !== undefined && read(withoutExplanation(found).trim(), true) === expected;
}
