import { findAnswer, withoutExplanation } from "./find.js";
import { bareText } from "./text.js";

/** The choice that the whole text names, in either case: B, (b), B) or **B.** */
export function wholeChoice(text: string, choices: readonly string[]): string | undefined {
  const label = bareText(text.replace(/\\text(?:bf)?\{|[()[\]}]/g, " ")).toLowerCase();
  return choices.find((choice) => choice.toLowerCase() === label);
}

interface Mention {
  choice: string;
  start: number;
  end: number;
  /** Set off as a label is: (B), B), or a leading "B." or "Yes,". */
  labelled: boolean;
}

function mentionsIn(text: string, choices: readonly string[]): Mention[] {
  const byLabel = new Map(choices.map((choice) => [choice.toLowerCase(), choice]));
  const mentions: Mention[] = [];
  for (const { 0: word, index: start } of text.matchAll(/[\p{L}\p{N}]+(?:['’.-][\p{L}\p{N}]+)*/gu)) {
    const choice = byLabel.get(word.toLowerCase());
    if (choice === undefined) continue;
    const end = start + word.length;
    const [before, after] = [text.slice(Math.max(0, start - 8), start), text.slice(end, end + 12)];
    const labelled = after.startsWith(")") || (/^\**[.:,]/.test(after) && /(?:^|\n)[ *]{0,4}$/.test(before));
    const isLetter = /^\p{L}$/u.test(word);
    const isEnglish = /^[AI]$/.test(word) && /^ (?!(?:or|and|is|because)\b)\p{Ll}/u.test(after);
    if (labelled || !isLetter || (word === choice && !isEnglish)) mentions.push({ choice, start, end, labelled });
  }
  return mentions;
}

/** The one choice that the reply makes, wherever it stands. Undefined if it names several alike. */
export function statedChoice(reply: string, choices: readonly string[]): string | undefined {
  const found = findAnswer(reply);
  if (found === undefined) return undefined;
  const offersSeveral = (text: string) =>
    mentionsIn(text, choices).some(({ choice, start }, index, all) => {
      const previous = all[index - 1];
      if (previous === undefined || previous.choice === choice) return false;
      return /^(?:or|and|ormaybe)?$/i.test(text.slice(previous.end, start).replace(/[^\p{L}\p{N}]/gu, ""));
    });
  if (offersSeveral(found.text)) return undefined;

  const text = withoutExplanation(found);
  const mentions = mentionsIn(text, choices);
  const labelled = mentions.filter((mention) => mention.labelled);
  const named = new Set((labelled.length > 0 ? labelled : mentions).map(({ choice }) => choice));
  return wholeChoice(text, choices) ?? (named.size === 1 ? [...named][0] : undefined);
}

export function isChoiceAnswer(reply: string, expected: string, choices: readonly string[], strict: boolean): boolean {
  return (wholeChoice(reply, choices) ?? (strict ? undefined : statedChoice(reply, choices))) === expected;
}
