// A model's chat template, which gives the text that Python's Jinja gives.

import { join } from "node:path";
import { Template } from "@huggingface/jinja";
import strftime from "strftime";
import { isObject } from "../../core/checks.js";
import { describe, messageOf, WhorlError } from "../../core/errors.js";
import type { ChatMessage } from "../types.js";
import { invalid, type Json, readOptionalText, unsupported } from "./folder.js";

/** The engine's own strftime_now follows the locale and the clock, and only a template can replace it. */
const preamble = "{% set strftime_now = whorl_strftime %}\n";

const isPythonSpace = (character: string) =>
  /\p{White_Space}/u.test(character) || "\x1c\x1d\x1e\x1f".includes(character);

/** Python's strip, lstrip and rstrip. The engine's own ignore their argument, and take JavaScript's white space. */
function strip(method: string, text: unknown, characters?: unknown): string {
  if (typeof text !== "string") throw new Error(`${method} needs text; got ${describe(text)}`);
  const isKept = (each: string) => !(typeof characters === "string" ? characters.includes(each) : isPythonSpace(each));
  const all = [...text];
  const first = method === "rstrip" ? 0 : all.findIndex(isKept);
  const end = method === "lstrip" ? all.length : all.findLastIndex(isKept) + 1;
  return first < 0 ? "" : all.slice(first, end).join("");
}

/** Makes a parsed template call `strip` in place of the engine's methods and its filter `trim`. */
function redirectStrips(node: unknown): void {
  if (typeof node !== "object" || node === null) return;
  for (const child of node instanceof Map ? node : Object.values(node)) redirectStrips(child);
  const redirect = (method: unknown, ...args: unknown[]) =>
    Object.assign(node, {
      type: "CallExpression",
      callee: { type: "Identifier", value: "whorl_strip" },
      args: [{ type: "StringLiteral", value: method }, ...args],
    });
  const { type, filter, operand, callee, args } = node as Json;
  if (type === "FilterExpression" && isObject(filter) && filter.value === "trim") redirect("strip", operand);
  if (type !== "CallExpression" || !isObject(callee) || callee.computed || !isObject(callee.property)) return;
  const method = callee.property.value;
  if (/^[lr]?strip$/.test(String(method))) redirect(method, callee.object, ...(args as unknown[]));
}

export class ChatTemplate {
  /** The local time that the template takes for now, such as "2026-07-04T00:00:00". Null if it never asks. */
  time: string | null = null;
  readonly #path: string;
  readonly #source: string;
  #parsed: Template | undefined;

  private constructor(path: string, source: string) {
    this.#path = path;
    // Python's Jinja reads every kind of line ending as "\n".
    this.#source = source.replace(/\r\n?/g, "\n");
    // Most show only the day, and runs of one day then have the same checkpoints.
    if (source.includes("strftime_now"))
      this.time = strftime(/%-?[cHIklMprRSTX]/.test(source) ? "%FT%T" : "%FT00:00:00");
  }

  /** chat_template.jinja wins over tokenizer_config.json, as in transformers. */
  static async find(folder: string, tokenizerConfig: Json): Promise<ChatTemplate | undefined> {
    const ownFile = join(folder, "chat_template.jinja");
    const ownSource = await readOptionalText(ownFile);
    if (ownSource === "") throw invalid(ownFile, "it is empty");
    if (ownSource !== undefined) return new ChatTemplate(ownFile, ownSource);

    const path = join(folder, "tokenizer_config.json");
    const given = tokenizerConfig.chat_template;
    const source: unknown = Array.isArray(given)
      ? given.filter(isObject).find(({ name }) => name === "default")?.template
      : given;
    if (source === undefined || source === null || source === "") return undefined;
    if (typeof source !== "string") throw invalid(path, "chat_template must be a string or a list of named templates");
    return new ChatTemplate(path, source);
  }

  /** Ends with the opening of the assistant's turn. */
  render(messages: readonly ChatMessage[], variables: Json): string {
    this.#parsed ??= this.#parse();
    try {
      return this.#parsed.render({
        tools: null,
        documents: null,
        add_generation_prompt: true,
        ...variables,
        messages,
        whorl_strip: strip,
        whorl_strftime: (format: string) => strftime.utc()(format, new Date(`${this.time}Z`)),
      });
    } catch (cause) {
      const message = `The chat template in ${this.#path} failed on these messages: ${messageOf(cause)}`;
      throw new WhorlError("INVALID_ARGUMENT", message, { cause });
    }
  }

  /** On first use, so that a template we cannot read does not stand in the way of plain prompts. */
  #parse(): Template {
    try {
      const template = new Template(preamble + this.#source);
      redirectStrips(template.parsed);
      return template;
    } catch (problem) {
      throw unsupported(this.#path, `its chat template cannot be parsed: ${messageOf(problem)}`);
    }
  }
}
