// Finds the JSON in a reply, which may have a code fence or prose around it.
import { isDeepStrictEqual } from "node:util";
import { tryParseJson } from "../../../core/json.js";

/** The outermost stretches in brackets, in one pass. What lies inside a broken or unclosed one is never taken for JSON. */
function* bracketed(text: string): Generator<string> {
  let [start, depth, inString] = [0, 0, false];
  for (let index = 0; index < text.length; index++) {
    const character = text[index];
    if (inString) {
      if (character === "\\") index++;
      else inString = character !== '"' && character !== "\n";
    } else if (character === "{" || character === "[") {
      if (depth++ === 0) start = index;
    } else if (depth === 0) continue;
    else if (character === '"') inString = true;
    // Prose may leave a bracket open before the fence, as in "[0, 1)".
    else if (text.startsWith("```", index)) depth = 0;
    else if ((character === "}" || character === "]") && --depth === 0) yield text.slice(start, index + 1);
  }
}

/** Undefined unless the whole text is an object or an array. */
export function wholeJson(text: string): object | undefined {
  const value = tryParseJson(text.trim());
  return typeof value === "object" && value !== null ? value : undefined;
}

/** Such as "[1]" or "[ ]". */
const mayBeProse = (value: object) => Array.isArray(value) && value.every(Number.isInteger);

/** The one object or array in the text. Undefined if there is none, or there are several that differ. */
export function findJson(text: string): object | undefined {
  const values = Array.from(bracketed(text), wholeJson).filter((value) => value !== undefined);
  const [first, ...others] = values.every(mayBeProse) ? values : values.filter((value) => !mayBeProse(value));
  return others.every((other) => isDeepStrictEqual(other, first)) ? first : undefined;
}
