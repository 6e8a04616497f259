// The reward for structured output: JSON that fits a schema, and has the reference's fields.
import { boolean, isObject, listOf, nonEmpty, nullable, optional, withDefault } from "../../../core/checks.js";
import { describe, refuse, WhorlError } from "../../../core/errors.js";
import { plainText } from "../../../core/format.js";
import { parseJson } from "../../../core/json.js";
import { answerText } from "../reply.js";
import { type BuiltInReward, columnOf, factoryOptions, withRowCheck } from "../reward.js";
import { shareOfFields } from "./fields.js";
import { findJson, wholeJson } from "./find.js";
import { type SchemaTest, schemaTest } from "./schema.js";

export interface MatchesJsonOptions {
  /** A JSON Schema, or a Standard Schema such as zod's. Default: any object or array fits. */
  schema?: object;
  /** The row's column that holds its own JSON Schema, as an object or as text. Default: none. */
  schemaColumn?: string;
  /** The row's column that holds the right JSON, as a value or as text. Null checks only the form. Default "answer". */
  column?: string | null;
  /** Whether the reply must be the JSON and nothing else, not even a code fence. Default false. */
  strict?: boolean;
  /** Whether JSON that is partly right earns a share. Default true. */
  partial?: boolean;
  /** Fields that are not compared, such as "reason" or, in every entry of an array, "items.note". Default: none. */
  ignore?: readonly string[];
  /** Whether capital and small letters count as the same, in values. Default false. */
  ignoreCase?: boolean;
  /** Whether an array's entries may come in any order. Default false. */
  ignoreOrder?: boolean;
}

const checks = {
  schema: optional(schemaTest),
  schemaColumn: optional(nonEmpty("a column's name")),
  column: withDefault("answer", nullable(nonEmpty("a column's name, or null"))),
  strict: withDefault(false, boolean),
  partial: withDefault(true, boolean),
  ignore: withDefault([], listOf(nonEmpty("a field's name"), 1000)),
  ignoreCase: withDefault(false, boolean),
  ignoreOrder: withDefault(false, boolean),
};

/** As JSON would have it: a Parquet file gives big integers and dates. */
const asJson = (value: unknown, keepsNulls = true) =>
  parseJson(
    JSON.stringify(value, (_, entry) => {
      if (typeof entry === "bigint") return Number(entry);
      return entry === null && !keepsNulls ? undefined : entry;
    }) ?? "null",
  );

function referenceIn(row: unknown, column: string): object {
  const cell = columnOf(row, column);
  const text = typeof cell === "string" ? cell.trim().replace(/^```(json)?|```$/g, "") : undefined;
  const reference = text === undefined ? asJson(cell) : wholeJson(text);
  if (isObject(reference) || Array.isArray(reference)) return reference;
  throw refuse(`The row's ${describe(column)}`, "an object or an array, or the JSON of one", cell, "INVALID_DATA");
}

/**
 * Makes a reward for a reply that holds one JSON object or array. It gives the share of the fields that match the row's
 * answer, or half of that if the JSON does not fit the schema. With no answer, it gives 1 if the JSON fits.
 */
export function matchesJson(options: MatchesJsonOptions = {}): BuiltInReward {
  const { schema, schemaColumn, column, strict, partial, ...leniency } = factoryOptions("matchesJson", options, checks);
  if (schema && schemaColumn) throw refuse("schemaColumn", "left out, since schema is given", schemaColumn);

  function read(row: unknown): { misfitOf: SchemaTest | undefined; reference: object | undefined } {
    const name = `The row's ${describe(schemaColumn)}`;
    const own = schemaColumn && schemaTest(columnOf(row, schemaColumn, "schemaColumn"), name, "INVALID_DATA");
    return { misfitOf: own || schema, reference: column === null ? undefined : referenceIn(row, column) };
  }

  /** No reply could earn 1 for an answer that does not fit. One may lack the fields that are ignored. */
  function checkRow(row: unknown): void {
    const { misfitOf, reference } = read(row);
    const misfit =
      reference && leniency.ignore.length === 0 && misfitOf?.(reference) && misfitOf(asJson(reference, false));
    if (misfit)
      throw new WhorlError(
        "INVALID_DATA",
        plainText(`The row's ${describe(column)} does not fit the schema: ${misfit}`),
      );
  }

  return withRowCheck<BuiltInReward>((input) => {
    const { misfitOf, reference } = read(input.row);
    const text = answerText(input, strict);
    const value = text === undefined ? undefined : (strict ? wholeJson : findJson)(text);
    if (value === undefined) return 0;
    const fits = misfitOf?.(value) === undefined;
    if (reference === undefined) return Number(fits);
    const score = shareOfFields(value, reference, leniency) * (fits ? 1 : 0.5);
    return partial ? score : Math.floor(score);
  }, checkRow);
}
