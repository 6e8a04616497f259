// The chat template that an exported model carries, so that other programs prompt it as whorl did.
import { type Checks, isObject, optional, text } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import { checkTemplateOptions } from "../chat/messages.js";
import type { Tokenizer } from "./tokenizer.js";

/** How a model was prompted in training. Both are written into its chat template. */
export interface PromptingOptions {
  /** The system message of every chat that has none. Default: the template's own. */
  systemPrompt?: string;
  /** Fixed values for the template's variables, such as `{ enable_thinking: false }`. Default: none. */
  templateOptions?: Readonly<Record<string, unknown>>;
}

export const promptingChecks: Checks<PromptingOptions> = {
  systemPrompt: optional(text),
  templateOptions: checkTemplateOptions,
};

const escapes: Record<string, string> = { "\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r" };

/** Unlike JSON, it has only the escapes and numbers that every implementation of Jinja reads. */
function literal(value: unknown, name: string): string {
  if (typeof value === "string") return `"${value.replace(/[\\"\n\r]/g, (character) => escapes[character] as string)}"`;
  if (value === null) return "none";
  if (typeof value === "boolean" || (typeof value === "number" && /^-?[\d.]+$/.test(`${value}`))) return `${value}`;
  if (Array.isArray(value)) return `[${value.map((each) => literal(each, name)).join(", ")}]`;
  if (!isObject(value)) throw refuse(name, "JSON, with no number that has an exponent", value);
  const entries = Object.entries(value).map(([key, each]) => `${literal(key, name)}: ${literal(each, name)}`);
  return `{ ${entries.join(", ")} }`;
}

/** With whorl's format for tools, if the model has none. Undefined for a model without a template. */
export function shippedTemplate(
  tokenizer: Tokenizer,
  { systemPrompt, templateOptions }: PromptingOptions,
): string | undefined {
  if (!tokenizer.hasChatTemplate) {
    for (const [name, value] of Object.entries({ systemPrompt, templateOptions }))
      if (value !== undefined) throw refuse(name, "left out, since this model has no chat template", value);
    return undefined;
  }
  const { chatTemplate } = tokenizer;
  if (templateOptions) chatTemplate.checkOptions(templateOptions, "templateOptions");
  // Not mere defaults: llama-server gives enable_thinking a value of its own.
  const lines = Object.entries(templateOptions ?? {}).map(
    ([name, value]) => `{% set ${name} = ${literal(value, `templateOptions.${name}`)} %}`,
  );
  if (systemPrompt !== undefined) {
    const message = literal({ role: "system", content: systemPrompt }, "systemPrompt");
    lines.push(
      `{% if not messages or messages[0].role != "system" %}{% set messages = [${message}] + messages %}{% endif %}`,
    );
  }
  // Jinja drops one line break after a tag, so the template's own first character is safe.
  return [...lines, chatTemplate.source].join("\n");
}
