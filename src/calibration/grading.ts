import { longestAnswer } from "../rewards/answers/find.js";
import { loneMath, type MathAnswer, sameMath, wholeMath } from "../rewards/answers/math.js";
import { bareText } from "../rewards/answers/text.js";
import { canonicalLiteral } from "./python-literal.js";
import type { Item } from "./question.js";
import { isAbstention } from "./reply.js";

/** All that counts as the right answer to one question. */
export interface AnswerKey {
  /** Normalised, or else Python literals. */
  texts: Set<string>;
  maths: MathAnswer[];
  /** The letters on offer, if the answer is one of them. */
  labels: string[];
  /** Quotes, or words that would abstain, are a part of the right answer. */
  verbatim: boolean;
  /** No longer answer is looked at, which bounds the work of grading. */
  longest: number;
}

const numberWords = `zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
  sixteen seventeen eighteen nineteen twenty`.split(/\s+/);

/** Without case, accents, a leading article, or the punctuation of names. Other symbols stay: C++ is not C. */
export function normalText(text: string): string {
  return (bareText(text) || text)
    .toLowerCase()
    .normalize("NFD")
    .replace(/(?<=[a-z])\p{M}+/gu, "")
    .replaceAll("’", "'")
    .replace(/(?<=\p{L}{2})-(?=\p{L}{2})|\s+/gu, " ")
    .replace(/^(?:the|an?) (?=\p{L}{2})(?!(?:or|and) )/u, "")
    .replace(/(?<=\p{L})\.|(?<=\p{L}),(?= )/gu, "");
}

/** The lettered choices that the question lists, one to a line. */
function choicesIn(question: string): Map<string, string> {
  const lines = question.matchAll(/^[ \t]*\(?([A-Z])[).:] (.+)/gm);
  return new Map(Array.from(lines, ([, label = "", text = ""]) => [label, text.trim()]));
}

function waysToChoose(label: string, choices: Map<string, string>): string[] {
  const marks = [label, `(${label})`, `${label})`, `${label}.`, `${label}:`, `option ${label}`];
  const text = choices.get(label);
  if (text === undefined) return marks;
  // The text alone counts unless it could stand for another choice.
  const isAmbiguous = [...choices].some(
    ([other, otherText]) => other !== label && [other, otherText].map(normalText).includes(normalText(text)),
  );
  return [...marks, ...marks.slice(1).map((mark) => `${mark} ${text}`), ...(isAmbiguous ? [] : [text])];
}

function buildKey({ question, answer, aliases, domain, grading }: Item): AnswerKey {
  const references = [answer, ...aliases];
  const longest = references.reduce((most, { length }) => Math.max(most, 4 * length), longestAnswer);
  const key = { maths: [], labels: [], verbatim: references.some(isAbstention), longest };
  if (grading === "python") {
    return { ...key, verbatim: true, texts: new Set(references.map((text) => canonicalLiteral(text) ?? text)) };
  }

  const label = /^(?:\\text\{)?\(?([A-Z])\)?\}?$/.exec(answer)?.[1];
  if (label !== undefined) {
    const choices = choicesIn(question);
    const texts = new Set([...references, ...waysToChoose(label, choices)].map(normalText));
    // A letter may also come boxed, or in other LaTeX.
    return { ...key, texts, maths: [label, `(${label})`], labels: [...new Set([label, ...choices.keys()])] };
  }

  const isMath = grading === "math" || (grading === undefined && domain === "math");
  const maths = (grading === "text" ? [] : references)
    .map(isMath ? loneMath : wholeMath)
    .filter((math): math is MathAnswer => typeof math === "object" || (isMath && math !== undefined));
  // In mathematics, case matters to a variable but not to a word.
  const words = references
    .map((text) => text.replace(/^\\text\{([^{}]*)\}$/, "$1"))
    .filter((text) => !isMath || maths.length === 0 || /^[\d.,\s]*\p{L}[\p{L}\s]*$/u.test(text));
  return { ...key, maths, texts: new Set(words.map(normalText)) };
}

const keys = new WeakMap<Item, AnswerKey>();

export function keyOf(item: Item): AnswerKey {
  const key = keys.get(item) ?? buildKey(item);
  keys.set(item, key);
  return key;
}

function matches(answer: string, { texts, maths }: AnswerKey): boolean {
  const text = normalText(answer);
  if (texts.has(text)) return true;
  if (maths.length === 0) return false;
  const given = loneMath(numberWords.includes(text) ? String(numberWords.indexOf(text)) : answer);
  return maths.some((expected) => sameMath(given, expected));
}

/** Whether the whole answer is the right one, however it is written. Being near it or containing it is not enough. */
export function isEquivalent(answer: string, item: Item): boolean {
  const key = keyOf(item);
  if (answer.length > key.longest) return false;
  if (item.grading === "python") return key.texts.has(canonicalLiteral(answer.replace(/^`(.*)`$/s, "$1")) ?? answer);
  const announcement = /^(?:the )?(?:final )?answer(?: is\b:?|:)\s*/i.exec(answer)?.[0];
  return matches(answer, key) || (announcement !== undefined && matches(answer.slice(announcement.length), key));
}
