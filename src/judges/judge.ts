import { callable, isObject, nullable, optional, satisfying, withDefault } from "../checks.js";
import { describe, refuse } from "../errors.js";
import { factoryOptions } from "../rewards/built-in.js";
import type { Reward } from "../rewards/types.js";
import { Chat, type ChatOptions, chatChecks, textOf } from "./chat.js";

export interface LlmJudgeOptions<Row = Record<string, unknown>> extends ChatOptions {
  /** The row's column that holds the right answer, or an array of them. Null judges without one. Default "answer". */
  column?: string | null;
  /** Words the task. The texts come fenced, and the form of the verdict is added. Default: whether the answers agree. */
  prompt?: (parts: {
    /** What the model was asked. */
    question: string;
    /** What it wrote. */
    completion: string;
    /** The right answer, from `column`. */
    reference: string;
    /** The dataset's row, which is not fenced. */
    row: Row;
  }) => string;
}

type Fenced = Record<"question" | "completion" | "reference", string>;

const againstReference = ({ question, completion, reference }: Fenced) =>
  `Decide whether a response answers a question correctly.

The question:
${question}

The response:
${completion}

The right answer, or several that are all right:
${reference}

The response is correct if its final answer means the same as a right answer, however it is worded. It is incorrect if it gives no final answer, or several that differ.`;

const onItsOwn = ({ question, completion }: Fenced) =>
  `Decide whether a response answers a question correctly.

The question:
${question}

The response:
${completion}

Work out the answer yourself first. The response is incorrect if it gives no final answer, or several that differ.`;

function referenceOf(row: unknown, column: string): string {
  const value = isObject(row) ? row[column] : undefined;
  const answers: unknown[] = Array.isArray(value) ? value : [value];
  const isAnswer = (entry: unknown) =>
    Number.isFinite(entry) || (["string", "boolean", "bigint"].includes(typeof entry) && String(entry).trim() !== "");
  if (answers.length > 0 && answers.every(isAnswer)) return answers.join("\nor\n");
  const name = `The row's ${describe(column)}, which llmJudge's column option names,`;
  throw refuse(name, "a right answer or an array of them", value, "INVALID_DATA");
}

const verdicts = new Map([
  ["correct", 1],
  ["incorrect", 0],
]);

const columnName = satisfying<string>("a column's name, or null", (value) => typeof value === "string" && value !== "");

/** 1 if a language model finds the completion correct, and 0 if it finds it incorrect. Anything else is an error. */
export function llmJudge<Row = Record<string, unknown>>(options: LlmJudgeOptions<Row>): Reward<Row> {
  const {
    column,
    prompt: custom,
    ...settings
  } = factoryOptions("llmJudge", options, {
    ...chatChecks,
    column: withDefault("answer", nullable(columnName)),
    prompt: optional(callable<LlmJudgeOptions<Row>["prompt"]>()),
  });
  const write = custom ?? (column === null ? onItsOwn : againstReference);
  const chat = new Chat(settings);
  return async ({ prompt, completion, row, signal }) =>
    chat.ask(
      {
        texts: { question: textOf(prompt), completion, reference: column === null ? "" : referenceOf(row, column) },
        write: (fenced) => write({ ...fenced, row }),
        label: "VERDICT",
        form: (label) => `either "${label}: correct" or "${label}: incorrect", without the quotes.`,
        read: (value) => verdicts.get(value.toLowerCase().replace(/[*`.]/g, "")),
      },
      signal,
    );
}
