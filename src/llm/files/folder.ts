// A Hugging Face folder: its files' names, reading and writing the small ones, and the two ways in which it is refused.

import { readFile, stat } from "node:fs/promises";
import { type Check, isObject, object } from "../../core/checks.js";
import { ioFailure, messageOf, WhorlError } from "../../core/errors.js";
import { parseJson } from "../../core/json.js";
import { isMissing, writeAtomically } from "../../io/disk.js";

export const weightsFile = "model.safetensors";
export const indexFile = "model.safetensors.index.json";
export const adapterConfigFile = "adapter_config.json";
export const adapterWeightsFile = "adapter_model.safetensors";
/** It counts only beside chat_template.jinja. */
export const toolTemplateFile = "additional_chat_templates/tool_use.jinja";

/** All that we read of a model besides its weights and its template for tools. */
export const descriptionFiles = [
  "config.json",
  "generation_config.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
  "tokenizer.json",
];

/** What other programs need to show images to a multimodal model. */
export const processorFiles = ["preprocessor_config.json", "processor_config.json", "chat_template.json"];

export type Json = Record<string, unknown>;

/** The largest tokenizers in use take about 35 MB. */
const largestTextFile = 256 * 2 ** 20;

export function invalid(path: string, problem: string): WhorlError {
  return new WhorlError("INVALID_MODEL", `${path}: ${problem}`);
}

export function unsupported(path: string, problem: string): WhorlError {
  return new WhorlError("UNSUPPORTED_MODEL", `${path}: ${problem}`);
}

export async function exists(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined)) !== undefined;
}

export function refuseLfsPointer(path: string, start: string): void {
  if (start.startsWith("version https://git-lfs"))
    throw invalid(path, 'this is a git-lfs pointer, not the file itself. Run "git lfs pull" in its folder');
}

export async function readOptionalText(path: string): Promise<string | undefined> {
  let bytes: Buffer;
  try {
    if ((await stat(path)).size > largestTextFile) throw invalid(path, `it has more than ${largestTextFile} bytes`);
    bytes = await readFile(path);
  } catch (cause) {
    if (isMissing(cause)) return undefined;
    throw cause instanceof WhorlError ? cause : ioFailure("read", path, cause);
  }
  const text = new TextDecoder().decode(bytes);
  refuseLfsPointer(path, text);
  return text;
}

export async function readOptionalJson(path: string): Promise<Json | undefined> {
  const text = await readOptionalText(path);
  if (text === undefined) return undefined;
  let value: unknown;
  try {
    value = parseJson(text);
  } catch (problem) {
    throw invalid(path, `it is not JSON (${messageOf(problem).replace(/\s+/g, " ")})`);
  }
  if (!isObject(value)) throw invalid(path, "it must hold a JSON object");
  return value;
}

export async function readJson(path: string): Promise<Json> {
  const value = await readOptionalJson(path);
  if (!value) throw invalid(path, "there is no such file");
  return value;
}

export function writeJson(path: string, value: Json): Promise<void> {
  return writeAtomically(path, Buffer.from(`${JSON.stringify(value, null, 2)}\n`));
}

/** How Python's libraries write a feature that is not in use. */
export function isOff(value: unknown): boolean {
  return value === false || ((Array.isArray(value) || isObject(value)) && Object.keys(value).length === 0);
}

/** The fields of a configuration file. Python writes null for "not set", so null mostly counts as absent. */
export class Fields {
  readonly path: string;
  /** False for a nested object that the file lacks, whose fields are all absent. */
  readonly isGiven: boolean;
  readonly #values: Json;
  readonly #prefix: string;
  readonly #understood = new Set<string>();

  constructor(path: string, values: Json | undefined, prefix = "") {
    this.path = path;
    this.isGiven = values !== undefined;
    this.#values = values ?? {};
    this.#prefix = prefix;
  }

  nameOf(key: string): string {
    return this.#prefix + key;
  }

  nested(key: string): Fields {
    return new Fields(this.path, this.optional(key, object), `${this.nameOf(key)}.`);
  }

  isNull(key: string): boolean {
    return this.#values[key] === null;
  }

  optional<T>(key: string, check: Check<T>): T | undefined {
    return (this.#values[key] ?? undefined) === undefined ? undefined : this.required(key, check);
  }

  /** For a field that Python gives no meaning to as null: only an absent one takes the default. */
  withDefault<T>(key: string, fallback: T, check: Check<T>): T {
    return this.#values[key] === undefined ? fallback : this.required(key, check);
  }

  required<T>(key: string, check: Check<T>): T {
    this.#understood.add(key);
    try {
      return check(this.#values[key], this.nameOf(key));
    } catch (problem) {
      throw invalid(this.path, messageOf(problem));
    }
  }

  /** Refuses the field if it is set to anything but one of `supported`. */
  allowOnly(key: string, ...supported: unknown[]): void {
    this.#understood.add(key);
    const spellings = supported.map((value) => JSON.stringify(value));
    const given = JSON.stringify(this.#values[key] ?? null);
    if (given === "null" || spellings.includes(given)) return;
    const choices = supported.length > 0 ? `; it must be ${spellings.join(" or ")}` : "";
    throw unsupported(this.path, `${this.#setting(key)} is not supported${choices}`);
  }

  /** Refuses any field that is set, has not been read, and is not known to be `harmless`. */
  refuseOthers(harmless: (key: string, value: unknown) => boolean = () => false): void {
    for (const [key, value] of Object.entries(this.#values)) {
      if (value === null || this.#understood.has(key) || harmless(key, value)) continue;
      const problem = `${this.#setting(key)} is a field that whorl does not know, and its name says that it changes what the model computes. If it does not, remove it`;
      throw unsupported(this.path, problem);
    }
  }

  #setting(key: string): string {
    const value = JSON.stringify(this.#values[key]);
    return `${this.nameOf(key)} = ${value.length > 80 ? `${value.slice(0, 80)}...` : value}`;
  }
}
