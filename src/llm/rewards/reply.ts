// Separates what a model has finished saying from its thinking. Every grader starts here.
import { isObject } from "../../core/checks.js";
import type { CheckedPrompt, FinishReason } from "../types.js";

/** A completion, with as much as the caller knows of how it came about. */
export interface ReplyInput {
  /** The text to score. */
  completion: string;
  /** Why it ended. Default "stop". */
  finishReason?: FinishReason | undefined;
  /** The prompt as the model read it. Default: `prompt`, as far as that is text. */
  promptText?: string | undefined;
  /** What the completion follows. Default: nothing. */
  prompt?: CheckedPrompt | undefined;
}

/** Without `promptText`, only a conversation that ends in the assistant's own words can leave a tag open. */
function textBefore({ promptText, prompt }: ReplyInput): string {
  if (promptText !== undefined) return promptText;
  if (typeof prompt === "string") return prompt;
  const last: unknown = prompt?.at(-1);
  return isObject(last) && last.role === "assistant" && typeof last.content === "string" ? last.content : "";
}

/** The prompt if it is text, or else its last message from the user. */
export function lastUserText(prompt: CheckedPrompt | undefined): string | undefined {
  if (typeof prompt === "string") return prompt;
  return Array.isArray(prompt) ? prompt.findLast((message) => message.role === "user")?.content : undefined;
}

/** The end of what the model was asked. */
export function questionOf({ promptText, prompt }: ReplyInput): string {
  const asked = lastUserText(prompt);
  return (typeof asked === "string" ? asked : (promptText ?? "")).slice(-2000);
}

/** Whether the completion starts inside this tag. An instruction that only mentions the tag does not open it. */
function promptOpens(input: ReplyInput, opening: string, closing: string): boolean {
  const text = textBefore(input);
  const start = text.lastIndexOf(opening);
  if (start < 0) return false;
  const rest = text.slice(start + opening.length);
  const isOnItsOwnLine = /[\n>]/.test(text.charAt(start - 1)) && rest.startsWith("\n");
  // Words that were put into the model's mouth may follow, but not the special tokens of another turn.
  return rest.trim() === "" || (isOnItsOwnLine && !rest.includes(closing) && !/<[|｜/]|_turn>|\[\/INST\]/.test(rest));
}

/** The completion, after the opening tag if the prompt wrote that for it. */
export const wholeTurn = (input: ReplyInput, opening: string, closing: string) =>
  promptOpens(input, opening, closing) ? opening + input.completion : input.completion;

const thinkingTags = [
  ["<think>", "</think>"],
  ["<thinking>", "</thinking>"],
  ["<reasoning>", "</reasoning>"],
  ["<thought>", "</thought>"],
  ["<scratchpad>", "</scratchpad>"],
  ["<start_working_out>", "<end_working_out>"],
  ["<seed:think>", "</seed:think>"],
  ["<|begin_of_thought|>", "<|end_of_thought|>"],
  ["[THINK]", "[/THINK]"],
  ["◁think▷", "◁/think▷"],
] as const;

/** Whether the prompt left the model no choice but to think first. */
const startsInThought = (input: ReplyInput) =>
  thinkingTags.some(([opening, closing]) => promptOpens(input, opening, closing));

/** What follows the thinking. Undefined if the model never got there, or was cut off before it had finished. */
export function finalText(input: ReplyInput): string | undefined {
  const { completion, finishReason } = input;
  if (finishReason === "length") return undefined;
  let start = 0;
  for (const [opening, closing] of thinkingTags) {
    const closed = completion.lastIndexOf(closing);
    if (closed >= 0) start = Math.max(start, closed + closing.length);
    else if (promptOpens(input, opening, closing)) return undefined;
  }
  const text = completion.slice(start);
  return thinkingTags.some(([opening]) => text.includes(opening)) ? undefined : text;
}

/** As `finalText`. A strict grader takes thinking for something else in the reply, unless the prompt left no choice. */
export function answerText(input: ReplyInput, strict: boolean): string | undefined {
  const text = finalText(input);
  return strict && text !== input.completion && !startsInThought(input) ? undefined : text;
}
