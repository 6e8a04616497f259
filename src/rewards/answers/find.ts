/** The part of a reply that holds its answer. */
export interface FoundAnswer {
  text: string;
  /** What set it apart. With "none" it is the whole reply, less any reasoning in <think> tags. */
  marker: "box" | "tag" | "line" | "none";
}

/** No answer is longer. Patterns that may backtrack only ever see this much, which keeps grading linear. */
export const longestAnswer = 500;

/**
 * Narrows a reply to the one answer that it commits to, without a look at the right one, so that offering several is
 * never better than guessing. Undefined when its boxes or tags disagree.
 */
export function findAnswer(reply: string): FoundAnswer | undefined {
  let found: FoundAnswer = { text: reply.split("</think>").at(-1) ?? "", marker: "none" };
  for (const [marker, contentsOf] of [
    ["tag", tagContents],
    ["box", boxContents],
  ] as const) {
    const contents = contentsOf(found.text).filter((content) => content.trim() !== "");
    if (new Set(contents.map((content) => content.replace(/\s/g, ""))).size > 1) return undefined;
    if (contents[0] !== undefined) found = { text: contents[0].trim(), marker };
  }
  if (found.marker === "box") return found;
  const line = afterHashes(found.text) ?? afterPhrase(found.text);
  return line ? { text: line, marker: "line" } : found;
}

function tagContents(text: string): string[] {
  return text
    .split(/<answer>/i)
    .slice(1)
    .flatMap((part) => {
      const end = part.search(/<\/answer>/i);
      return end < 0 ? [] : [part.slice(0, end)];
    });
}

/** The contents of each outermost \boxed{} that is closed. */
export function boxContents(text: string): string[] {
  const contents: string[] = [];
  let [start, depth] = [0, 0];
  for (const { 0: token, index } of text.matchAll(/\\(?:boxed|fbox) ?\{|\\[\\{}]|[{}]/g)) {
    const opensBox = token.length > 2;
    if (opensBox && depth === 0) start = index + token.length;
    if (opensBox || (token === "{" && depth > 0)) depth++;
    else if (token === "}" && depth > 0 && --depth === 0) contents.push(text.slice(start, index));
  }
  return contents;
}

/** GSM8K's "#### 42". One with words that is not the last line is a Markdown heading. */
export function afterHashes(text: string): string | undefined {
  const start = text.lastIndexOf("####");
  if (start < 0) return undefined;
  const [line = "", ...rest] = text
    .slice(start + "####".length)
    .trim()
    .split("\n");
  return line !== "" && (rest.length === 0 || !/\p{L}/u.test(line)) ? line.trim() : undefined;
}

/** The line after the last "answer is" or "Answer:". */
function afterPhrase(text: string): string | undefined {
  const parts = text.split(/\banswer\*{0,2}(?: is\b(?:\*\*(?=[:\s]))?:?| ?:)(?:\*\*(?=\s))?/i);
  return parts.length > 1 ? parts.at(-1)?.trim().split("\n", 1)[0]?.trim() : undefined;
}

/** What follows a marker, without the explanation that may come after the answer itself. */
export function withoutExplanation({ text, marker }: FoundAnswer): string {
  if (marker !== "line") return text;
  return text.split(/[.!]\s|, (?:as|not|so|which)\b| (?:because|since)\b|(?<=\d) \((?!or\b)/i, 1)[0] ?? "";
}
