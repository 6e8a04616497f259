import { InvalidArgumentError, Option } from "commander";
import { devices } from "../native/device.js";

/** Takes 200000, 200_000 and 2e5. */
export function wholeNumber(least: number): (text: string) => number {
  return (text) => {
    const value = /^\d[\d_.e]*$/i.test(text) ? Number(text.replaceAll("_", "")) : Number.NaN;
    if (Number.isSafeInteger(value) && value >= least) return value;
    throw new InvalidArgumentError(`It must be a whole number of at least ${least}.`);
  };
}

export const jsonFlag = () => new Option("--json", "print the result as one JSON object");
export const deviceFlag = (meaning = "where to run (default: auto)") =>
  new Option("--device <name>", meaning).choices(devices);
export const threadsFlag = () =>
  new Option("--threads <n>", "CPU threads (default: the cores available)").argParser(wholeNumber(1));

export function addColumn(assignment: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, ours, theirs] = /^([^=]+)=(.+)$/s.exec(assignment) ?? [];
  if (ours === undefined || theirs === undefined)
    throw new InvalidArgumentError("It must have the form prompt=question.");
  return { ...earlier, [ours]: theirs };
}

export const urlFlag = (flag: string, meaning: string) =>
  new Option(`${flag} <url>`, `${meaning}; may be repeated`).argParser((url, earlier: string[] = []) => [
    ...earlier,
    url,
  ]);
