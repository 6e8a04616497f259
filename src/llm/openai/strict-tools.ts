// `strict: true` promises that a call's arguments fit its tool's schema, and clients throw if they do not. The model
// cannot be held to a schema, so the promise is kept by not passing on such a call.

import { tryParseJson } from "../../core/json.js";
import { timedOut, withinTime } from "../../core/time-limit.js";
import { type SchemaTest, schemaTest } from "../rewards/json/schema.js";
import type { Tool } from "../types.js";
import type { ToolRules } from "./api.js";
import { ApiError } from "./errors.js";

/** A client's patterns and references can take exponential time, and every other client would wait. */
function promptly<T>(work: () => T): T {
  const result = withinTime(2000, work);
  if (result !== timedOut) return result;
  throw new ApiError(400, "invalid_value", "tools has a strict schema that takes too long to check", "tools");
}

export function strictnessOf(tools: readonly Tool[]): ToolRules["accepts"] {
  const strict = tools.filter(
    ({ function: { strict, parameters } }) => strict && Object.keys(parameters ?? {}).length > 0,
  );
  if (strict.length === 0) return undefined;
  // The validator is loaded first, since a module that is stopped halfway stays broken.
  schemaTest({ type: "object" }, "tools");
  const testOf = (tool: Tool): [string, SchemaTest] => [
    tool.function.name,
    schemaTest(tool.function.parameters, `tools[${tools.indexOf(tool)}].function.parameters`),
  ];
  const tests = new Map(promptly(() => strict.map(testOf)));
  // OpenAI's models call only the tools that they are given, and the clients that ask for strictness count on that too.
  const names = new Set(tools.map((tool) => tool.function.name));
  return (call) =>
    names.has(call.name) && promptly(() => tests.get(call.name)?.(tryParseJson(call.arguments))) === undefined;
}
