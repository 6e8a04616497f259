// Parsers and flags that many commands share.

import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import { devices, precisions, quantizations } from "../../core/addon/device.js";
import { defined } from "../../core/checks.js";
import { ioFailure } from "../../core/errors.js";
import type { RowReading } from "../../runs/problems/problem.js";

/** Takes 200000, 200_000 and 2e5. */
export function wholeNumber(least: number): (text: string) => number {
  return (text) => {
    const value = /^\d[\d_.e]*$/i.test(text) ? Number(text.replaceAll("_", "")) : Number.NaN;
    if (Number.isSafeInteger(value) && value >= least) return value;
    throw new InvalidArgumentError(`It must be a whole number of at least ${least}.`);
  };
}

export function seconds(text: string): number {
  if (/^(\d+(?:\.\d*)?|\.\d+)(e-?\d+)?$/i.test(text)) return Number(text);
  throw new InvalidArgumentError("It must be a number of seconds, such as 30 or 0.5.");
}

export const collect = (value: string, earlier: string[] = []) => [...earlier, value];

export const flagOf = (key: string) => `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;

export const readFlagFile = (path: string) =>
  readFile(path).catch((cause) => Promise.reject(ioFailure("read", path, cause)));

export const deviceFlag = (meaning = "where to run (default: auto)") =>
  new Option("--device <name>", meaning).choices(devices);
export const precisionFlag = () =>
  new Option("--precision <name>", "of the model's arithmetic (default: auto, the faster)").choices([
    "auto",
    ...precisions,
  ]);
export const quantizeFlag = () =>
  new Option("--quantize <name>", "round the model's frozen weights, to save memory").choices(quantizations);
export const threadsFlag = () =>
  new Option("--threads <n>", "CPU threads (default: the cores available)").argParser(wholeNumber(1));
export const seedFlag = (meaning = "decides every random draw (default: 0)") =>
  new Option("--seed <n>", meaning).argParser(wholeNumber(0));
export const portFlag = (fallback: number) =>
  new Option("--port <n>", `0 takes any free one (default: ${fallback})`).argParser(wholeNumber(0));

/** Without `known`, a field may have any name. */
export function fieldsFlag(meaning: string, known?: readonly string[]): Option {
  const form = known ? `close=Last, with any of ${known.join(", ")}` : "prompt=question";
  const entryOf = (assignment: string) => {
    const [, field, column] = /^([^=]+)=(.+)$/s.exec(assignment) ?? [];
    if (field !== undefined && known?.includes(field) !== false) return [field, column];
    throw new InvalidArgumentError(`It must have the form ${form}.`);
  };
  return new Option("--fields <field=column,...>", meaning).argParser((list, earlier: object = {}) => ({
    ...earlier,
    ...Object.fromEntries(list.split(/,(?=\w+=)/).map(entryOf)),
  }));
}

/** Adds a flag for each option that says how the rows of `--data` are read. */
export function withRowFlags<T extends Command>(command: T): T {
  const firstChoice = (text: string) => {
    if (["0", "1", "text"].includes(text)) return text === "text" ? text : Number(text);
    throw new InvalidArgumentError("It must be 0, 1 or text.");
  };
  return command
    .addOption(fieldsFlag("which column of --data holds what: prompt=question,answer=target"))
    .addOption(new Option("--decimal-mark <mark>", "in numbers such as 1,234").choices([".", ","]))
    .option(
      "--first-choice <number>",
      "what the answers call the first choice: 0, 1, or text if they quote it",
      firstChoice,
    );
}

export const rowReadingOf = ({ fields, decimalMark, firstChoice }: RowReading) =>
  defined({ fields, decimalMark, firstChoice });

export const adapterFlag = (meaning: string) =>
  new Option("--adapter <folder>", `${meaning}, or the folder of the run that made one`).argParser((folder) =>
    existsSync(join(folder, "run.json")) ? join(folder, "adapter") : folder,
  );

export const graderList = "exactMatch, numericAnswer, multipleChoice or matchesJson";

export const urlFlag = (flag: string, meaning: string) =>
  new Option(`${flag} <url>`, `${meaning}; may be repeated`).argParser(collect);

export class WhorlCommand extends Command {
  /** The end of its help. */
  examples(...lines: string[]): this {
    const heading = lines.length > 1 ? "Examples:" : "Example:";
    return this.addHelpText("after", `\n${[heading, ...lines].join("\n  ")}`);
  }
}
