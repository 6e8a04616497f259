// A model's chat template, which gives the text that transformers gives.

import { join } from "node:path";
import strftime from "strftime";
import { isObject, suggestion } from "../../core/checks.js";
import { describe, messageOf, WhorlError } from "../../core/errors.js";
import { type CallFormat, deepSeek } from "../chat/call-formats.js";
import { Jinja, jsonVariable } from "../chat/jinja.js";
import type { ChatSettings } from "../chat/messages.js";
import { findToolSupport, forTemplate, type ToolSupport } from "../chat/tool-support.js";
import type { ChatMessage } from "../types.js";
import { invalid, type Json, readOptionalText, toolTemplateFile, unsupported } from "./folder.js";

/** The engine's own strftime_now follows the locale and the clock, and only a template can replace it. */
const preamble = "{% set strftime_now = whorl_strftime %}\n";

/** Python's Jinja reads every kind of line ending as "\n". */
const withNewlines = (source: string) => source.replace(/\r\n?/g, "\n");

const usesTools = ({ role, tool_calls }: ChatMessage) => role === "tool" || tool_calls !== undefined;

/**
 * How a rendered conversation ends: with the opening of the assistant's turn, with its last message closed, or within
 * that message, for the model to go on.
 */
export type Ending = "opening" | "closed" | "continued";

/** What a template is made from. */
export interface TemplateData {
  path: string;
  namedTokens: Json;
  source: string;
  /** The template named "tool_use", which renders a conversation that has tools. */
  toolSource: string | undefined;
}

export class ChatTemplate {
  /** The local time that the template takes for now, such as "2026-07-04T00:00:00". Null if it never asks. */
  time: string | null = null;
  readonly #path: string;
  readonly #source: string;
  /** The one for tools, or else the only one. */
  readonly #toolSource: string;
  readonly #namedTokens: Json;
  readonly #parsed = new Map<string, Jinja>();
  readonly #support = new Map<string, ToolSupport>();

  constructor({ path, namedTokens, source, toolSource = source }: TemplateData) {
    this.#path = path;
    this.#namedTokens = namedTokens;
    this.#source = withNewlines(source);
    this.#toolSource = withNewlines(toolSource);
    // Most show only the day, and runs of one day then have the same checkpoints.
    const both = source + toolSource;
    if (both.includes("strftime_now")) this.time = strftime(/%-?[cHIklMprRSTX]/.test(both) ? "%FT%T" : "%FT00:00:00");
  }

  /** chat_template.jinja wins over tokenizer_config.json, as in transformers. */
  static async find(folder: string, tokenizerConfig: Json, namedTokens: Json): Promise<TemplateData | undefined> {
    const ownFile = join(folder, "chat_template.jinja");
    const ownSource = await readOptionalText(ownFile);
    if (ownSource === "") throw invalid(ownFile, "it is empty");
    if (ownSource !== undefined) {
      const toolSource = await readOptionalText(join(folder, toolTemplateFile));
      return { path: ownFile, namedTokens, source: ownSource, toolSource: toolSource || undefined };
    }

    const path = join(folder, "tokenizer_config.json");
    const given = tokenizerConfig.chat_template;
    const templates = Array.isArray(given) ? given.filter(isObject) : [{ name: "default", template: given }];
    const [source, toolSource] = ["default", "tool_use"].map((wanted) => {
      const found = templates.find(({ name }) => name === wanted)?.template ?? "";
      if (typeof found !== "string") throw invalid(path, "chat_template must be a string or a list of named templates");
      return found || undefined;
    });
    return source === undefined ? undefined : { path, namedTokens, source, toolSource };
  }

  /** One template that gives whorl's prompts in other engines too, with the default tool format if the model needs it. */
  get source(): string {
    const whole = (source: string) => this.#supportOf(source).prelude + source;
    if (this.#toolSource === this.#source) return whole(this.#source);
    // Jinja drops a template's last newline, and white space beside a block's tag unless an expression shields it.
    const branch = (source: string) => `{{ "" }}${whole(source).replace(/\n$/, "")}{{ "" }}`;
    return `{% if tools %}${branch(this.#toolSource)}{% else %}${branch(this.#source)}{% endif %}`;
  }

  /** How the model is asked to write calls, and then any other way that it knows. */
  get callFormats(): [CallFormat, ...CallFormat[]] {
    const { format } = this.#supportOf(this.#toolSource);
    return this.#toolSource.includes(deepSeek.marker) ? [format, deepSeek] : [format];
  }

  /** Whether a turn may have several calls. */
  get parallelCalls(): boolean {
    return this.#supportOf(this.#toolSource).parallelCalls;
  }

  /** Refuses an option that the template never reads. */
  checkOptions(templateOptions: Json, name: string): void {
    const read = [this.#source, this.#toolSource].flatMap((source) => this.#parse(source).variables);
    // A model that never thinks does as it is asked.
    const isMet = templateOptions.enable_thinking === false && !this.#source.includes("think>");
    const unread = Object.keys(templateOptions).find(
      (key) => !read.includes(key) && !(isMet && key === "enable_thinking"),
    );
    if (unread === undefined) return;
    const hint = suggestion(unread, read);
    throw new WhorlError("UNKNOWN_OPTION", `${name}.${unread} is not a variable of this model's chat template.${hint}`);
  }

  render(messages: readonly ChatMessage[], settings: ChatSettings, ending: Ending): string {
    if (ending === "continued") return this.#renderContinued(messages, settings);
    const { tools, templateOptions } = settings;
    if (templateOptions) this.checkOptions(templateOptions, "templateOptions");
    const variables = { ...templateOptions, add_generation_prompt: ending === "opening" };
    if (!tools && !messages.some(usesTools)) return this.#run(this.#source, { ...variables, messages });

    const source = tools ? this.#toolSource : this.#source;
    const support = this.#supportOf(source);
    const text = this.#run(support.prelude + source, {
      ...variables,
      messages: forTemplate(messages, support),
      tools: tools ? jsonVariable(JSON.stringify(tools)) : null,
    });
    // Mistral's templates list tools only beside a user's message, and SmolLM3's not after "/system_override".
    const dropped = tools?.find((tool) => !text.includes(tool.function.name))?.function.name;
    if (dropped === undefined) return text;
    const message = `The chat template leaves the tool ${describe(dropped)} out of these messages`;
    throw new WhorlError("INVALID_ARGUMENT", message);
  }

  /** As transformers' continue_final_message: the text is cut where a mark after the last message's content comes out. */
  #renderContinued(messages: readonly ChatMessage[], settings: ChatSettings): string {
    const last = messages.at(-1) as ChatMessage;
    if (last.tool_calls)
      throw new WhorlError("INVALID_ARGUMENT", "The last message calls tools, so their results must follow it");
    const mark = "whorl-continues";
    const text = this.render(messages.with(-1, { ...last, content: `${last.content}${mark} ` }), settings, "closed");
    const at = text.lastIndexOf(mark);
    if (at < 0) throw new WhorlError("INVALID_ARGUMENT", "The chat template drops the last message, which is to go on");
    // A template that trims the space after the mark would have trimmed the content's own.
    return text.startsWith(`${mark} `, at) ? text.slice(0, at) : text.slice(0, at).trimEnd();
  }

  #supportOf(source: string): ToolSupport {
    const support = this.#support.get(source) ?? findToolSupport((variables) => this.#run(source, variables));
    this.#support.set(source, support);
    return support;
  }

  #run(source: string, variables: Json): string {
    const jinja = this.#parse(source);
    try {
      return jinja.render({
        tools: null,
        documents: null,
        add_generation_prompt: true,
        ...this.#namedTokens,
        ...variables,
        whorl_strftime: (format: string) => strftime.utc()(format, new Date(`${this.time}Z`)),
      });
    } catch (cause) {
      const message = `The chat template failed on these messages: ${messageOf(cause)}`;
      throw new WhorlError("INVALID_ARGUMENT", message, { cause });
    }
  }

  /** On first use, so that a template we cannot read does not stand in the way of plain prompts. */
  #parse(source: string): Jinja {
    try {
      const jinja = this.#parsed.get(source) ?? new Jinja(preamble + source);
      this.#parsed.set(source, jinja);
      return jinja;
    } catch (problem) {
      throw unsupported(this.#path, `its chat template cannot be parsed: ${messageOf(problem)}`);
    }
  }
}
