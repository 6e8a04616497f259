// A model's chat template: where it is kept, and how it turns a conversation into text.
import { join } from "node:path";
import { Template } from "@huggingface/jinja";
import { isObject } from "../../checks.js";
import { messageOf, WhorlError } from "../../errors.js";
import type { ChatMessage } from "../types.js";
import { invalid, type Json, readOptionalText, unsupported } from "./folder.js";

export class ChatTemplate {
  readonly #path: string;
  readonly #source: string;
  #parsed: Template | undefined;

  private constructor(path: string, source: string) {
    this.#path = path;
    // Python's Jinja reads every kind of line ending as "\n".
    this.#source = source.replace(/\r\n?/g, "\n");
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
    const template = this.#parse();
    try {
      return template.render({ tools: null, documents: null, add_generation_prompt: true, ...variables, messages });
    } catch (cause) {
      const message = `The chat template in ${this.#path} failed on these messages: ${messageOf(cause)}`;
      throw new WhorlError("INVALID_ARGUMENT", message, { cause });
    }
  }

  /** On first use, so that a template we cannot read does not stand in the way of plain prompts. */
  #parse(): Template {
    try {
      this.#parsed ??= new Template(this.#source);
      return this.#parsed;
    } catch (problem) {
      throw unsupported(this.#path, `its chat template cannot be parsed: ${messageOf(problem)}`);
    }
  }
}
