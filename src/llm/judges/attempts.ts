// Writes a group's conversations out for a judge, a message a line.
import { at } from "../../core/arrays.js";
import { WhorlError } from "../../core/errors.js";
import { formatCount } from "../../core/format.js";
import { tryParseJson } from "../../core/json.js";
import { sum } from "../../core/statistics.js";
import { finalText } from "../rewards/reply.js";
import type { RewardInput } from "../rewards/reward.js";
import type { ChatMessage } from "../types.js";
import { isConversation, questionIn } from "./chat.js";

/** What a judge's tokenizer may read as the end of a turn, such as <|im_end|>. */
const specialToken = /<(?=[|｜]|\/?s>|\w+_of_turn>)|\[(?=\/?INST\])/g;

/** As JSON, so that no text can pass for another message, such as a tool's result. */
export const lineOf = (value: object) =>
  JSON.stringify(value).replace(specialToken, (mark) => `\\u00${mark.charCodeAt(0).toString(16)}`);

/** Without the thinking, which is not judged, or the calls' ids, which would make equal conversations differ. */
function linesOf(messages: readonly ChatMessage[]): string[] {
  const toolNames = new Map<string | undefined, string>();
  return messages.map(({ role, content, tool_calls = [], tool_call_id }) => {
    const calls = tool_calls.map(({ id, function: call }) => {
      toolNames.set(id, call.name);
      return { name: call.name, arguments: tryParseJson(call.arguments) ?? call.arguments };
    });
    return lineOf({ role, tool: toolNames.get(tool_call_id), content, ...(calls.length > 0 && { calls }) });
  });
}

/** Undefined if the model was cut off, or never finished thinking. */
export function attemptOf(input: RewardInput<unknown>): string[] | undefined {
  const content = finalText(input);
  if (content === undefined) return undefined;
  const { prompt, transcript } = input;
  const before = isConversation(prompt) ? prompt : [{ role: "user", content: questionIn(input) }];
  return linesOf(transcript ?? [...before, { role: "assistant", content }]);
}

const shortestCut = 200;

/** The length that the longest lines are cut to, for all to fit. */
function longestThatFits(lines: readonly string[], maxCharacters: number): number {
  const lengths = lines.map((line) => line.length).sort((a, b) => a - b);
  if (sum(lengths) <= maxCharacters) return Infinity;
  let left = maxCharacters;
  for (const [index, length] of lengths.entries()) {
    const share = Math.floor(left / (lengths.length - index));
    if (length > share && share >= shortestCut) return share;
    left -= length;
  }
  const held = `${formatCount(lines.length)} messages`;
  throw new WhorlError("INVALID_ARGUMENT", `maxCharacters is ${maxCharacters}, which is too few for a group's ${held}`);
}

/** Keeps both ends, and no half of a character. */
function cut(line: string, longest: number): string {
  if (line.length <= longest) return line;
  const kept = Math.floor(longest / 2) - 20;
  const joined = `${line.slice(0, kept)} [${line.length - 2 * kept} characters left out] ${line.slice(-kept)}`;
  return joined.replace(/\p{Surrogate}/gu, "");
}

/** The messages that all the attempts start with, and the rest of each, which has at least its last message. */
export function splitAtCommonStart(attempts: readonly string[][], maxCharacters: number) {
  const first = at(attempts, 0);
  const shared = first.findIndex((line, index) =>
    attempts.some((other) => other[index] !== line || index === other.length - 1),
  );
  const parts = [first.slice(0, shared), ...attempts.map((lines) => lines.slice(shared))];
  const longest = longestThatFits(parts.flat(), maxCharacters);
  const [start = "", ...rests] = parts.map((lines) => lines.map((line) => cut(line, longest)).join("\n"));
  return { start, rests };
}
