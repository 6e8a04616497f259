// A row's prompt as tokens.
import { describe, WhorlError } from "../../core/errors.js";
import { ownToolsOf, type Posed, promptOf } from "../../llm/datasets/transcripts.js";
import type { TextFacts } from "../../llm/generator.js";
import { encodePrompt } from "../../llm/prompts.js";
import type { CheckedPrompt, Prompt, Tool } from "../../llm/types.js";
import type { GrpoSettings, PromptRow } from "./options.js";
import type { NamedRow, RowEncoder, Rules } from "./row-set.js";

export interface Example extends NamedRow<PromptRow> {
  prompt: Int32Array;
  /** The prompt as rewards read it. */
  asked: CheckedPrompt;
  /** The row's own, or the trainer's. */
  tools: readonly Tool[] | undefined;
}

/** The most tokens of a prompt, and the words that say why. */
export function promptLimit({ maxPromptLength, maxCompletionLength }: GrpoSettings, { architecture }: TextFacts) {
  const longest = Math.min(maxPromptLength ?? Infinity, architecture.positions - maxCompletionLength);
  const limit =
    longest === maxPromptLength ? "maxPromptLength allows" : "the model's limit and maxCompletionLength allow";
  return { longest, allows: `${limit} ${Math.max(0, longest)}` };
}

export function outlineOf({ prompt, tools }: Pick<Posed, "prompt" | "tools">): { spelling: string; shape: string } {
  if (typeof prompt === "string") return { spelling: prompt + (tools ? JSON.stringify(tools) : ""), shape: "text" };
  const parts = [...prompt];
  const lines = parts.map((part) => {
    if (typeof part === "number") return part;
    const isPlain = typeof part.content === "string" && !(tools && part.tool_calls);
    return `${part.role}: ${isPlain ? part.content : JSON.stringify([part.content, part.tool_calls])}`;
  });
  // Which roles speak, and in what order.
  const turns = new Set(parts.map((part, turn) => (typeof part === "number" ? "" : `${turn % 2} ${part.role}`)));
  return { spelling: lines.join("\n") + (tools ? JSON.stringify(tools) : ""), shape: [...turns].join() };
}

export function exampleEncoder({ facts, settings }: Rules): RowEncoder<Example> {
  const { longest, allows } = promptLimit(settings, facts);
  const beginningOf = (prompt: Prompt, name: string) =>
    describe(facts.tokenizer.decode(encodePrompt(prompt, name, facts).subarray(0, 100)));
  return {
    noun: "prompt",
    allows,
    outline({ row, name }) {
      const { prompt } = row as PromptRow;
      return outlineOf({ prompt, tools: ownToolsOf(row as PromptRow, name, settings) });
    },
    encode(named) {
      const { row, name } = named as NamedRow<PromptRow>;
      const { prompt, asked, ...options } = promptOf(row, name, settings);
      return {
        ...named,
        row,
        asked,
        prompt: encodePrompt(prompt, `${name}.prompt`, facts, options),
        tools: options.tools,
      };
    },
    tokensOf: ({ prompt }) => [prompt],
    roomFor: ({ prompt }) => prompt.length + settings.maxCompletionLength,
    fits: ({ prompt }) => prompt.length <= longest,
    tooLong({ asked, name, prompt }, advice) {
      const problem = `${name}.prompt has ${prompt.length} tokens, and ${allows}`;
      return new WhorlError(
        "INVALID_DATA",
        `${problem}. ${advice ? `${advice} ` : ""}It begins ${beginningOf(asked, name)}`,
      );
    },
  };
}
