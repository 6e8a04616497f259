import { findAnswer } from "./find.js";

const wrapping = new Set(" \t\r\n\"'“”‘’*`");

/** Without the quotes and emphasis around it, or the full stop after it. */
export function bareText(text: string): string {
  let [start, end] = [0, text.length];
  while (start < end && wrapping.has(text.charAt(start))) start++;
  while (end > start && (wrapping.has(text.charAt(end - 1)) || ".!".includes(text.charAt(end - 1)))) end--;
  return text.slice(start, end);
}

/** Strictly, the reply is the text. Otherwise it may mark it as its answer, or end in "is <the text>". */
export function isTextAnswer(reply: string, expected: string, strict: boolean, ignoreCase = false): boolean {
  const fold = (text: string) => (ignoreCase ? text.toLowerCase() : text).trim();
  // Normalising is quadratic in a run of combining marks, so only what is short enough to match goes through it.
  const wanted = fold(expected).normalize();
  const same = (text: string, target: string) => text.length <= 4 * target.length && text.normalize() === target;
  if (same(fold(reply), wanted)) return true;
  const found = strict ? undefined : findAnswer(reply);
  if (found === undefined) return false;
  if (same(fold(found.text), wanted)) return true;

  const [given, bare] = [bareText(fold(found.text)), bareText(wanted)];
  if (bare === "") return false;
  if (same(given, bare)) return true;
  const lead = given.slice(0, -bare.length).slice(-16);
  return given.endsWith(bare) && /(?:\b(?:is|are|was|were)|[:=])\s+["'“‘*`]*$/.test(lead);
}
