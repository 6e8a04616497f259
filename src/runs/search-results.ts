// The JSON Lines of `whorl search --out`: a result for each prompt, in the prompts' order.
import { existsSync } from "node:fs";
import { type FileHandle, open, truncate } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { parseSearchResult, resultFormat, type SearchNode, type SearchResult } from "../algorithms/search/result.js";
import { precisions, quantizations } from "../core/addon/device.js";
import { isObject, localPath } from "../core/checks.js";
import { ioFailure, messageOf, refuse, WhorlError } from "../core/errors.js";
import { dig, tryParseJson } from "../core/json.js";
import { isFile } from "../io/disk.js";
import { lockFile, type Release } from "../io/lock.js";
import type { Tokenizer } from "../llm/files/tokenizer.js";

/** All that a line must agree with the command on, to be kept. `inputs` is what the result itself does not record. */
export type Expected = Pick<SearchResult, "prompt" | "promptIds" | "generator" | "settings"> & {
  inputs: object;
  /** What an older line means by leaving one of those out. */
  unrecorded?: object;
};

/** Of any version. */
const lineOpening = `{"format":"${resultFormat.format}","version":`;

function isTorn(line: string): boolean {
  if (!lineOpening.startsWith(line.slice(0, lineOpening.length))) return false;
  try {
    JSON.parse(line);
    return false;
  } catch {
    return true;
  }
}

function differenceOf(stored: unknown, expected: unknown, name = ""): string | undefined {
  if (isObject(stored) && isObject(expected))
    return Object.entries(expected)
      .map(([key, value]) => differenceOf(stored[key], value, key))
      .find(Boolean);
  if (isDeepStrictEqual(stored, expected)) return undefined;
  // A line may be from before these two were recorded.
  if (name === "checkDigest")
    return stored === undefined ? undefined : "its check, or a file that it uses, has changed";
  if (name === "weights") return stored === undefined ? undefined : "its model had other weights";
  if (name === "row") return "its row had other columns or values";
  const brief = (value: unknown) => String(JSON.stringify(value)).replace(/(?<=^.{60}).+/s, "...");
  return `its ${name} is ${brief(stored)}, and now it is ${brief(expected)}`;
}

async function firstLineOf(path: string): Promise<unknown> {
  if (!isFile(path)) return undefined;
  await using file = await open(path).catch((cause) => Promise.reject(ioFailure("read", path, cause)));
  for await (const line of file.readLines({ autoClose: false })) if (line.trim()) return tryParseJson(line.trim());
  return undefined;
}

/** What a search that continues the file takes over from its first result. Null if there is none to read. */
export async function beginningOf(path: string | undefined) {
  const first = path === undefined ? undefined : await firstLineOf(path);
  if (!isObject(first)) return null;
  const time = dig(first, "inputs", "templateTime");
  return {
    version: first.version,
    hasToolsColumn: typeof dig(first, "settings", "toolsColumn") === "string",
    templateTime: typeof time === "string" && !Number.isNaN(Date.parse(time)) ? time : null,
    precision: precisions.find((name) => name === dig(first, "inputs", "precision")),
    quantize: quantizations.find((name) => name === dig(first, "inputs", "quantize")),
  };
}

export class ResultFile {
  readonly #path: string;
  readonly #file: FileHandle;
  readonly #release: Release;

  private constructor(path: string, file: FileHandle, release: Release) {
    this.#path = path;
    this.#file = file;
    this.#release = release;
  }

  /** Refuses a file that another search is using. */
  static async open(path: string, onWait?: (message: string) => void): Promise<ResultFile> {
    if (existsSync(localPath(path, "--out")) && !isFile(path))
      throw refuse("--out", "an ordinary file, which a second run can read", path);
    const release = await lockFile(path, { holder: "whorl search", onWait });
    try {
      return new ResultFile(path, await open(path, "a+"), release);
    } catch (cause) {
      await release();
      throw ioFailure("open", path, cause);
    }
  }

  /** The results so far. Once they have all been accepted, a last line that was cut short is removed. */
  async *earlier(expectedAt: (index: number) => Expected | undefined): AsyncGenerator<SearchResult> {
    const { size } = await this.#file.stat();
    if (size === 0) return;
    const { buffer: lastByte } = await this.#file.read(Buffer.alloc(1), 0, 1, size - 1);
    let [index, lineNumber, held] = [0, 0, ""];
    const accept = (bytes: string) =>
      this.#accept(Buffer.from(bytes, "latin1").toString(), lineNumber, expectedAt(index++));
    // A character for each byte, so that a line torn inside a character still has its length.
    for await (const line of this.#file.readLines({ start: 0, encoding: "latin1", autoClose: false })) {
      if (held.trim()) yield accept(held);
      [held, lineNumber] = [line, lineNumber + 1];
    }
    const unended = lastByte.toString() !== "\n";
    if (unended && isTorn(held)) return await this.#changing(truncate(this.#path, size - held.length));
    if (held.trim()) yield accept(held);
    if (unended) await this.#changing(this.#file.appendFile("\n"));
  }

  /** `tokenTexts` lets a reader without the tokenizer, such as the dashboard, show the tokens. */
  append(result: SearchResult, inputs: object, tokenTexts: string[][]): Promise<void> {
    return this.#changing(this.#file.appendFile(`${JSON.stringify({ ...result, inputs, tokenTexts })}\n`));
  }

  close(): Promise<void> {
    return this.#file.close().finally(this.#release);
  }

  #accept(line: string, lineNumber: number, expected: Expected | undefined): SearchResult {
    const place = `${this.#path}, line ${lineNumber}`;
    let result: SearchResult;
    try {
      result = parseSearchResult(line);
    } catch (cause) {
      throw new WhorlError("INVALID_DATA", `${place}: ${messageOf(cause)}`, { cause });
    }
    const { unrecorded, ...wanted } = expected ?? {};
    // A file may go on in a later version than it began in.
    const stored = { ...result, ...resultFormat, inputs: { ...unrecorded, ...JSON.parse(line.trim()).inputs } };
    const difference = expected ? differenceOf(stored, wanted) : "there are not that many prompts now";
    if (difference === undefined) return result;
    throw new WhorlError(
      "INVALID_ARGUMENT",
      `${place}, is of another search: ${difference}. Give the same flags and prompts again, or another --out`,
    );
  }

  #changing(change: Promise<void>): Promise<void> {
    return change.catch((cause) => {
      throw ioFailure("write", this.#path, cause);
    });
  }
}

type Decoder = Pick<Tokenizer, "decode">;
type Tokens = Pick<SearchNode, "parent" | "split" | "tokenIds">;

/** A character has at most four bytes, and so spans at most four tokens. */
const longestCharacter = 4;

/** Each token is decoded after the one before it, since some tokenizers drop the space that a text begins with. */
function piecesOf(ids: readonly number[], tokenizer: Decoder): string[] {
  const decode = (start: number, end: number) => tokenizer.decode(ids.slice(start, end), { special: true });
  let [context, pending] = [0, 0];
  return ids.map((_, index) => {
    const text = decode(context, index + 1);
    const mayGoOn = index + 1 < ids.length && index + 1 - pending < longestCharacter;
    if (text.endsWith("\ufffd") && mayGoOn) return "";
    const piece = text.slice(decode(context, pending).length);
    [context, pending] = [pending, index + 1];
    return piece;
  });
}

/** For each node, the text of each of its own tokens. A character of several tokens belongs to the last of them. */
export function tokenTexts(nodes: readonly Tokens[], tokenizer: Decoder): string[][] {
  const leads: number[][] = [];
  return nodes.map(({ parent, split, tokenIds }) => {
    const before = parent === null ? [] : [leads[parent] ?? [], nodes[parent]?.tokenIds.slice(0, split ?? 0) ?? []];
    const lead = before.flat().slice(-2 * longestCharacter);
    leads.push(lead);
    return piecesOf([...lead, ...tokenIds], tokenizer).slice(lead.length);
  });
}
