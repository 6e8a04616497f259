import { fstatSync, writeFileSync } from "node:fs";
import { ioFailure } from "../core/errors.js";
import { formatNumber, plainText, printLine } from "../core/format.js";
import { waitingAt } from "../io/storage.js";
import type { DownloadProgress } from "../llm/hub/find-model.js";

/** Progress and errors go to standard error. */
export function tell(text: string): void {
  printLine(process.stderr, plainText(text));
}

export const warn = (message: string) => tell(`Warning: ${message}`);

export async function warnIfWaiting(checkpoint: string): Promise<void> {
  const path = await waitingAt(checkpoint);
  if (path) warn(`${checkpoint} still cannot be uploaded, so it was read from ${path}, where it is waiting`);
}

const writeToStream = process.stdout.write.bind(process.stdout);
let lostOutput: unknown;

/** Output that cannot be written, as in `whorl train ... | head`, must not cost the run its checkpoint. */
export function outliveOutput(): void {
  process.stdout.on("error", (error) => {
    lostOutput ??= error;
  });
  process.stderr.on("error", () => {});
}

/** Reaches standard output even once that is reserved. */
export function writeOutput(text: string): void {
  try {
    // Node's stream takes no notice when a disk fills up partway through a write. On Windows, not every
    // standard output can be asked whether it is a file.
    if (process.platform !== "win32" && fstatSync(process.stdout.fd).isFile()) writeFileSync(process.stdout.fd, text);
    else writeToStream(text);
  } catch (error) {
    lostOutput ??= error;
  }
}

/** Resolves to whether all of standard output was written, and says so if not. */
export async function flushOutput(): Promise<boolean> {
  if (process.stdout.writableLength > 0) await new Promise((flushed) => writeToStream("", flushed));
  await new Promise(setImmediate); // an error's event follows its write
  if (lostOutput) tell(`error: ${ioFailure("write to", "standard output", lostOutput).message}`);
  await new Promise((flushed) => process.stderr.write("", flushed));
  return !lostOutput;
}

let hasPrinted = false;

/** The result goes to standard output: one JSON object, or lines for people. */
export function printResult(json: boolean | undefined, result: object, lines: readonly string[]): void {
  hasPrinted = true;
  writeOutput(`${json ? JSON.stringify(result) : plainText(lines.join("\n"))}\n`);
}

/** Only in place of a result, since a server that fails has printed its one object already. */
export function printFailure(error: { code: string; message: string }): void {
  if (!hasPrinted) printResult(true, { error }, []);
}

/** Keeps what a user's module prints, with `console` or `process.stdout`, out of the JSON. */
export function reserveStandardOutput(): void {
  process.stdout.write = process.stderr.write.bind(process.stderr);
}

export const threeDigits = (value: number) => formatNumber(Number(value.toPrecision(3)));

/** The first column to the left and the others to the right. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const align = (cell: string, column: number) => (column === 0 ? cell.padEnd(width(0)) : cell.padStart(width(column)));
  return rows.map((row) => row.map(align).join("  ").trimEnd());
}

/** In quotes, on one line, and with its middle left out if it is long: a response's answer is usually at its end. */
export function quoted(text: string, width: number): string {
  const characters = Array.from(text, (character) => plainText(JSON.stringify(character).slice(1, -1)));
  const fitting = (from: string[], room: number) => {
    let used = 0;
    return from.filter((character) => {
      used += character.length;
      return used <= room;
    });
  };
  if (fitting(characters, width - 2).length === characters.length) return `"${characters.join("")}"`;
  const half = (width - 5) / 2;
  return `"${fitting(characters, half).join("")}"…"${fitting(characters.toReversed(), half).reverse().join("")}"`;
}

const formatSize = (bytes: number) =>
  bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${formatNumber(bytes / 1e6)} MB`;

/** A bar that is redrawn on a terminal, and elsewhere a line for each file. */
export function downloadBar(): (progress: DownloadProgress) => void {
  let last = "";
  return ({ file, loadedBytes, totalBytes }) => {
    const done = loadedBytes >= totalBytes;
    const bar = "█".repeat(done ? 20 : (20 * loadedBytes) / totalBytes).padEnd(20, "░");
    const size = `${plainText(file)} (${formatSize(totalBytes)})`;
    const text = process.stderr.isTTY ? `\r\u001b[K${bar} ${size}${done ? "\n" : ""}` : `Downloading ${size}\n`;
    if (text !== last) process.stderr.write(text);
    last = text;
  };
}
