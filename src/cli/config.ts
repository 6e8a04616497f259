import { readFile } from "node:fs/promises";
import { InvalidArgumentError } from "commander";
import { object } from "../checks.js";
import { ioFailure, messageOf, WhorlError } from "../errors.js";

export type Config = Record<string, unknown>;

/** Reads the JSON object of trainer options behind `--config`. */
export async function readConfig(path: string): Promise<Config> {
  const bytes = await readFile(path).catch((cause) => {
    throw ioFailure("read", path, cause);
  });
  let parsed: unknown;
  try {
    parsed = JSON.parse(new TextDecoder().decode(bytes));
  } catch (problem) {
    throw new WhorlError("INVALID_ARGUMENT", `${path} must be JSON, in UTF-8: ${messageOf(problem)}`);
  }
  return object(parsed, `The contents of ${path}`);
}

/** Adds one `--set key=value`. The value is JSON, or else a string. */
export function addSetting(assignment: string, earlier: Config = {}): Config {
  const [, key, text] = /^([^=]+)=(.*)$/s.exec(assignment) ?? [];
  if (key === undefined || text === undefined) throw new InvalidArgumentError("It must have the form key=value.");
  try {
    return { ...earlier, [key]: JSON.parse(text) };
  } catch {
    return { ...earlier, [key]: /^[-+]?\.\d+$/.test(text) ? Number(text) : text };
  }
}
