import { plainText } from "../format.js";
import { printLine } from "../terminal.js";

/** Progress and errors go to standard error. */
export function tell(text: string): void {
  printLine(process.stderr, plainText(text));
}

export const warn = (message: string) => tell(`Warning: ${message}`);

/** Reaches standard output even once that is reserved. */
export const writeOutput = process.stdout.write.bind(process.stdout);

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

/** The first column to the left and the others to the right. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const align = (cell: string, column: number) => (column === 0 ? cell.padEnd(width(0)) : cell.padStart(width(column)));
  return rows.map((row) => row.map(align).join("  ").trimEnd());
}
