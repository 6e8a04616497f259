import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { throwIfAborted, unlessAborted } from "../abort.js";
import { ioFailure, messageOf, WhorlError } from "../errors.js";
import { dataLimits, invalidData, tooLarge } from "./table.js";

/** The file's bytes, unpacked if they are gzip. */
export async function readBytes(path: string, signal: AbortSignal | undefined): Promise<Buffer> {
  const bytes = await readStored(path, signal);
  if (bytes[0] !== 0x1f || bytes[1] !== 0x8b) return bytes;
  const unpacking = promisify(gunzip)(bytes, { maxOutputLength: dataLimits.bytes, chunkSize: 2 ** 20 });
  return unlessAborted(unpacking, signal).catch((cause) => {
    throwIfAborted(signal);
    if (cause instanceof RangeError) throw tooLarge(path, "bytes");
    throw invalidData(path, `is not a whole gzip file: ${messageOf(cause)}`, cause);
  });
}

async function readStored(path: string, signal: AbortSignal | undefined): Promise<Buffer> {
  try {
    if ((await stat(path)).size > dataLimits.bytes) throw tooLarge(path, "bytes");
    // A pipe has no size to check beforehand.
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of createReadStream(path, { signal, highWaterMark: 2 ** 20 })) {
      size += chunk.length;
      if (size > dataLimits.bytes) throw tooLarge(path, "bytes");
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  } catch (cause) {
    throwIfAborted(signal);
    throw cause instanceof WhorlError ? cause : ioFailure("read", path, cause);
  }
}

export function lineBreaksIn(text: string): number {
  let count = 0;
  for (const _ of text.matchAll(/\r\n?|\n/g)) count++;
  return count;
}

/** UTF-8, or UTF-16 with a byte-order mark. Bytes that are neither are refused, not replaced. */
export function decodeText(bytes: Buffer, path: string): string {
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
  const notText = (text: string, flaw: string) =>
    invalidData(
      `${path}, line ${1 + lineBreaksIn(text.slice(0, Math.max(0, text.indexOf(flaw))))}`,
      `is not ${encoding.toUpperCase()} text; save the file as UTF-8`,
    );
  let text: string;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw notText(new TextDecoder(encoding).decode(bytes), "\ufffd");
  }
  // Other wide encodings decode without complaint, into text that is full of these.
  if (text.slice(0, 4).includes("\0")) throw notText(text, "\0");
  return text;
}
