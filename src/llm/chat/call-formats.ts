// How each family of models writes a tool call, and how to read one.
import { isObject } from "../../core/checks.js";
import { tryParseJson } from "../../core/json.js";
import type { ToolCall } from "../types.js";
import { jsonScalar } from "./jinja.js";

type Call = ToolCall["function"];

interface Found {
  calls: Call[];
  end: number;
}

export interface CallFormat {
  /** What a call begins with. */
  marker: string;
  /** The marker is ordinary text, and so counts only at the start of an answer. */
  isBare?: boolean;
  /** What closes a call, if `read` does not take it. */
  closing?: string;
  /** Those of its markers that may be special tokens, and so missing from a reply's text. */
  tokens: readonly string[];
  /** What comes before a tool's name, and between that and the arguments. */
  around: readonly [string, string];
  /** The calls that begin with the marker at `at`, unless they are malformed or cut off. */
  read(text: string, at: number): Found | undefined;
}

const jsonToken = new RegExp(`\\s*(${jsonScalar.source}|[[\\]{}:,]|true|false|null)`, "y");

/** The JSON array or object at `at`, with the very text of each item, or of each key and value. */
function readJson(text: string, at: number): { json: string; parts: string[]; end: number } | undefined {
  const parts: string[] = [];
  let [depth, from] = [0, at];
  jsonToken.lastIndex = at;
  do {
    const token = jsonToken.exec(text)?.[1];
    if (token === undefined) return undefined;
    const end = jsonToken.lastIndex;
    if (depth === 1 && ",:]}".includes(token)) {
      parts.push(text.slice(from, end - 1).trim());
      from = end;
    }
    if (token === "[" || token === "{") {
      if (depth++ === 0) from = end;
    } else if (token === "]" || token === "}") depth--;
  } while (depth > 0);
  const json = text.slice(at, jsonToken.lastIndex).trim();
  return /^[[{]/.test(json) && tryParseJson(json) ? { json, parts, end: jsonToken.lastIndex } : undefined;
}

/** `{"name": ..., "arguments": ...}`. The arguments stay as they were written. */
function callOf(json: string, withoutArguments?: string): Call | undefined {
  const parts = json.startsWith("{") ? (readJson(json, 0)?.parts ?? []) : [];
  const member = (key: string) => parts.find((_, index) => index % 2 === 1 && parts[index - 1] === `"${key}"`);
  const name = tryParseJson(member("name"));
  // Other keys beside the name are arguments that have lost their place.
  const written = member("arguments") ?? member("parameters") ?? (parts.length === 2 ? withoutArguments : undefined);
  // Some models put the arguments' JSON in a string, as OpenAI's protocol does.
  const given = written?.startsWith('"') ? (tryParseJson(written) as string) : written;
  if (typeof name !== "string" || !/^[^\p{Cc}"\\]+$/u.test(name) || !isObject(tryParseJson(given))) return undefined;
  return { name, arguments: given as string };
}

/** One call, or a list of them. */
function readCalls(text: string, at: number, withoutArguments?: string): Found | undefined {
  const found = readJson(text, at);
  if (!found) return undefined;
  const calls = (found.json.startsWith("[") ? found.parts : [found.json]).map((json) => callOf(json, withoutArguments));
  return calls.every((call) => call !== undefined) ? { calls, end: found.end } : undefined;
}

function matchAt(pattern: RegExp, text: string, at: number): { captured: string; end: number } | undefined {
  pattern.lastIndex = at;
  const match = pattern.exec(text);
  return match ? { captured: match[1] ?? "", end: pattern.lastIndex } : undefined;
}

/** A name that `opening` captures, then the arguments. */
function readNamed(opening: RegExp, text: string, at: number): Found | undefined {
  const name = matchAt(opening, text, at);
  const found = name && readJson(text, name.end);
  if (!name || !found?.json.startsWith("{")) return undefined;
  return { calls: [{ name: name.captured, arguments: found.json }], end: found.end };
}

/** Qwen's and SmolLM3's, and whorl's default. */
export const hermes: CallFormat = {
  marker: "<tool_call>",
  closing: "</tool_call>",
  tokens: ["<tool_call>", "</tool_call>"],
  around: ['<tool_call>\n{"name": "', '", "arguments":'],
  read: (text, at) => readCalls(text, at + hermes.marker.length, "{}"),
};

const llama: CallFormat = {
  marker: "{",
  isBare: true,
  tokens: [],
  around: ['{"name": "', '", "parameters":'],
  read(text, at) {
    const found = readCalls(text, at);
    return found && { ...found, end: matchAt(/\s*[;,](?=\s*\{)/y, text, found.end)?.end ?? found.end };
  },
};

const mistralList = (space: string): CallFormat => ({
  marker: "[TOOL_CALLS]",
  tokens: ["[TOOL_CALLS]"],
  around: [`[TOOL_CALLS]${space}[{"name": "`, '", "arguments":'],
  read: (text, at) => readCalls(text, at + "[TOOL_CALLS]".length, "{}"),
});

/** Mistral's since 2025, some of which have the model write an id. */
const mistralNamed = (afterName: string): CallFormat => ({
  marker: "[TOOL_CALLS]",
  tokens: ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
  around: ["[TOOL_CALLS]", afterName],
  read: (text, at) => readNamed(/\[TOOL_CALLS\]([^\s"\\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\]/y, text, at),
});

/** Those that a chat template may be found to write. */
export const templateFormats = [
  hermes,
  llama,
  ...["", " "].map(mistralList),
  ...["[ARGS]", "[CALL_ID]"].map(mistralNamed),
];

/** DeepSeek-R1's templates list no tools, so its models get the default format, but may answer in their own. */
export const deepSeek: CallFormat = {
  marker: "<｜tool▁calls▁begin｜>",
  closing: "<｜tool▁calls▁end｜>",
  tokens: ["calls▁begin", "calls▁end", "call▁begin", "call▁end", "sep"].map((name) => `<｜tool▁${name}｜>`),
  around: ["<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>", "\n```json\n"],
  read(text, at) {
    const all: Found = { calls: [], end: at + deepSeek.marker.length };
    for (;;) {
      const found = readNamed(/\s*<｜tool▁call▁begin｜>function<｜tool▁sep｜>([^\s"\\]+)\s*```json/y, text, all.end);
      const closed = found && matchAt(/\s*```\s*<｜tool▁call▁end｜>/y, text, found.end);
      if (!found || !closed) return all.calls.length > 0 ? all : undefined;
      all.calls.push(...found.calls);
      all.end = closed.end;
    }
  },
};

/**
 * Takes the calls out of the end of a reply, which begins with a marker, and gives the stretches of text around them.
 * A call needs its closing, unless a stop string may have taken that.
 */
export function splitCalls(
  text: string,
  formats: readonly CallFormat[],
  { wasStopped, accepts = () => true }: { wasStopped: boolean; accepts: ((call: Call) => boolean) | undefined },
): { calls: Call[]; around: string[] } {
  const calls: Call[] = [];
  const around: string[] = [];
  let from = 0;
  for (let at = 0; at < text.length; at++) {
    const format = formats.find(({ marker }) => text.startsWith(marker, at));
    if (!format) continue;
    const found = format.read(text, at);
    const end = found && afterClosing(text, found.end, format.closing, wasStopped);
    if (end !== undefined && found?.calls.every((call) => accepts(call))) {
      around.push(text.slice(from, at));
      for (const call of found.calls) calls.push(call);
      [from, at] = [end, end - 1];
    } else if (format.isBare) break;
  }
  return { calls, around: [...around, text.slice(from)] };
}

function afterClosing(text: string, end: number, closing: string | undefined, wasStopped: boolean): number | undefined {
  if (closing === undefined) return end;
  const at = matchAt(/\s*/y, text, end)?.end ?? end;
  if (text.startsWith(closing, at)) return at + closing.length;
  return wasStopped && at === text.length ? at : undefined;
}
