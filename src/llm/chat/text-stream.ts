// A completion's text, a piece at a time.
import type { Tokenizer } from "../files/tokenizer.js";

/** Where the first of `markers` is, or else where the end of the text may be the start of one. */
export function findMarker(text: string, markers: readonly string[]): { at: number; isWhole: boolean } {
  const whole = markers.map((marker) => text.indexOf(marker)).filter((at) => at >= 0);
  if (whole.length > 0) return { at: Math.min(...whole), isWhole: true };
  let first = text.length;
  for (const marker of markers) {
    let at = text.indexOf(marker.charAt(0), text.length - marker.length + 1);
    while (at >= 0 && !marker.startsWith(text.slice(at))) at = text.indexOf(marker.charAt(0), at + 1);
    if (at >= 0) first = Math.min(first, at);
  }
  return { at: first, isWhole: false };
}

/** A character has at most four bytes, and so this many tokens decode alike whatever came before them. */
const context = 4;

/** Its pieces join into what decoding all the tokens gives, up to the first stop string. */
export class TextStream {
  /** Whether a stop string has ended the text. */
  isStopped = false;
  /** The length of all that has been decoded, some of which may be held back. */
  decodedLength = 0;
  readonly #tokenizer: Tokenizer;
  readonly #stopStrings: readonly string[];
  /** The latest tokens that have text, and how much of their text has been read. */
  #window: number[] = [];
  #read = 0;
  /** What may be the start of a stop string. */
  #held = "";

  constructor(tokenizer: Tokenizer, stopStrings: readonly string[]) {
    this.#tokenizer = tokenizer;
    this.#stopStrings = stopStrings;
  }

  /** The text that these tokens make certain. After the last tokens, that is all of it. */
  write(tokenIds: readonly number[], areLast: boolean): string {
    if (this.isStopped) return "";
    const text = this.#held + this.#decode(tokenIds, areLast);
    const { at, isWhole } = findMarker(text, this.#stopStrings);
    this.isStopped = isWhole;
    const end = areLast && !isWhole ? text.length : at;
    this.#held = text.slice(end);
    return text.slice(0, end);
  }

  #decode(tokenIds: readonly number[], areLast: boolean): string {
    const tokenizer = this.#tokenizer;
    this.#window = this.#window.concat(tokenIds.filter((id) => tokenizer.hasText(id)));
    const text = tokenizer.decode(this.#window);
    // The bytes of half a character decode as U+FFFD.
    const unfinished = !areLast && text.endsWith("\uFFFD") ? 1 : 0;
    const fresh = text.slice(this.#read, text.length - unfinished);
    this.#read += fresh.length;
    this.decodedLength += fresh.length;
    if (!areLast && this.#window.length > 2 * context) {
      this.#window = this.#window.slice(-context);
      this.#read = tokenizer.decode(this.#window).length - (text.length - this.#read);
    }
    return fresh;
  }
}
