// Damage to text, a token or a line at a time.
import type { Random } from "../random.js";
import type { Mutation } from "../sample.js";
import { copies, mutateBytes, nearOrOdd, repeatedly } from "./bytes.js";

export const oddTexts = [
  ["", " ", "\t", "\n", "\r", "\r\n", "\0", "\ufeff", "\u2028", "\ud800", "é", "İ", "\u0301", "😀", "\u001b[2J"],
  ['"', "'", "`", "\\", ",", ";", ":", ".", "-", "=", "*", "%", "/", "(", ")", "[", "]", "{", "}", "<", ">", "$&"],
  ["0", "1", "a", "NaN", "Infinity", "null", "1e999", "9007199254740993", "__proto__", "constructor", "toString"],
].flat();

function changeTokens(text: string, random: Random, dictionary: readonly string[]): string {
  const tokens: string[] = text.match(/\d+(?:\.\d+)?|[a-z]+|[\s\S]/gi) ?? [];
  const place = random.below(tokens.length);
  const word = random.pick(random.pick([oddTexts, tokens, dictionary].filter(({ length }) => length > 0)));
  const stretch = random.pick([word, tokens.slice(place, place + random.between(1, 4)).join("")]);
  const number = tokens.findIndex((token, index) => index >= place && /^\d/.test(token));
  return random
    .pick([
      () => tokens.toSpliced(place, 1, word),
      () => tokens.toSpliced(place, 0, word),
      () => tokens.toSpliced(place, random.between(1, 3)),
      () => tokens.toSpliced(number, 1, String(nearOrOdd(Number(tokens[number]), random))),
      () => tokens.toSpliced(place, 0, stretch.repeat(copies(stretch.length, random))),
    ])()
    .join("");
}

function changeLines(text: string, random: Random): string {
  const lines = text.split("\n");
  const [place, line] = [random.below(lines.length), random.pick(lines)];
  const added = random.pick([[], [line], [line], new Array<string>(copies(line.length + 20, random)).fill(line)]);
  return [lines.slice(0, place), added, lines.slice(place + random.below(2))].flat().join("\n");
}

/** `dictionary` holds what the format gives a meaning to and the sample lacks. */
export function mutateText(dictionary: readonly string[] = []): Mutation {
  return repeatedly((input, random) => {
    if (random.chance(0.1)) return mutateBytes(input, random);
    const text = input.toString();
    const byLine = text.includes("\n") && random.chance(0.2);
    return Buffer.from(byLine ? changeLines(text, random) : changeTokens(text, random, dictionary));
  });
}
