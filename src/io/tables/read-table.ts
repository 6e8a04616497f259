// Reads a data file's rows, in whichever format and encoding it has.

import { isUtf8 } from "node:buffer";
import { extname } from "node:path";
import { type Pacer, throwIfAborted } from "../../core/abort.js";
import { WhorlError } from "../../core/errors.js";
import { chardet, decodeText, encodingOf, iconv, readableEncodings } from "../text.js";
import { readDelimited } from "./csv.js";
import { readBytes } from "./file.js";
import { readJson, readJsonLines } from "./json.js";
import { readParquet } from "./parquet.js";
import { invalidData, lineBreaksIn, type Table } from "./table.js";

export const formats = ["jsonl", "json", "csv", "tsv", "parquet"] as const;
export type Format = (typeof formats)[number];

export function formatOf(path: string): Format {
  const extension = extname(path.toLowerCase().replace(/\.gz$/, "")).slice(1);
  const format = extension === "ndjson" ? "jsonl" : formats.find((name) => name === extension);
  if (format) return format;
  throw new WhorlError(
    "INVALID_ARGUMENT",
    `The name ${path} does not show its format. Give it the extension, or in code set format to one of ${formats.join(", ")}`,
  );
}

/** Rows that were copied from a chat with a model come between lines of backticks. Lines keep their numbers. */
function withoutFence(text: string): string {
  const opening = /^```\w*(?=[\r\n])/.exec(text);
  return opening ? text.slice(opening[0].length).trimEnd().replace(/```$/, "") : text;
}

/** A file's rows as they are, whatever their columns. */
export async function readTable(
  path: string,
  { format = formatOf(path), fields = {}, signal }: { format?: Format; fields?: object; signal?: AbortSignal },
  pacer: Pacer,
): Promise<Table> {
  throwIfAborted(signal);
  const bytes = await readBytes(path, signal);
  if (format === "parquet") return readParquet(bytes, path, pacer);
  const decoded = decodeText(bytes);
  refuseGarbled(decoded, bytes, path);
  const text = withoutFence(decoded);
  if (format === "csv" || format === "tsv")
    return readDelimited(text, path, pacer, format === "csv" ? "," : "\t", Object.values(fields).filter(Boolean));
  return (format === "json" || /^\s*\[/.test(text) ? readJson : readJsonLines)(text, path, pacer);
}

const otherCodePages = [
  ...["cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "cp932", "big5hkscs"],
  ...["euc_jis_2004", "koi8-r", "cp866", "cp850", "mac-roman"],
];
/** Below this, a line of French or Italian may score better as another language. */
const clearLead = 1.3;
/** A byte that stands for no letter, or a sign inside a word, as ł, ą and ż become. */
const misread = /\ufffd|\p{Ll}[³¹¿]\p{Ll}/u;

/** The code page that suits the lines with accents far better than the one that they were read in. */
function likelierThan(encoding: string, bytes: Buffer): string | undefined {
  const lines = bytes.toString("latin1").split(/[\r\n]+/);
  const sample = Buffer.from(lines.filter((line) => /[\x80-\xff]/.test(line)).join("\n"), "latin1");
  const includeEncodings = [...readableEncodings, ...otherCodePages];
  const guesses = chardet().detectAll(sample, { includeEncodings, ignoreThreshold: true });
  const [best] = guesses;
  const confidence = guesses.find((guess) => guess.encoding === encoding)?.confidence ?? 0;
  if (!best?.encoding || best.confidence <= clearLead * confidence) return undefined;
  return iconv().decode(sample, best.encoding) === iconv().decode(sample, encoding) ? undefined : best.encoding;
}

/**
 * Refuses text that came out as other letters than were written, since nothing else would stop a model from being
 * trained on it. `text` is what `decodeText` made of `bytes`. Whole Unicode is never refused, however odd it looks.
 */
function refuseGarbled(text: string, bytes: Buffer, path: string): void {
  if (isUtf8(bytes)) return;
  const encoding = encodingOf(bytes);
  if (/^utf-(16|32)/i.test(encoding)) return;
  const asUtf8 = bytes.toString();
  const refusal = (cause: string) =>
    invalidData(
      `${path}, line ${1 + lineBreaksIn(asUtf8.slice(0, asUtf8.indexOf("\ufffd")))}`,
      `is not UTF-8 text${cause}; save the file as UTF-8`,
    );
  const isMostlyUtf8 = asUtf8.replace(/[\0-\x7f\ufffd]+/g, "").length >= asUtf8.replace(/[^\ufffd]+/g, "").length;
  if (isMostlyUtf8) throw refusal(", though the rest of the file is");
  const likelier = likelierThan(encoding, bytes);
  if (likelier) throw refusal(`, and seems to be ${likelier}`);
  if (misread.test(text)) throw refusal("");
}
