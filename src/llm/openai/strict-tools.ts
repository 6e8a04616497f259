// `strict: true` promises that a call's arguments fit its tool's schema, and clients throw if they do not. The model
// cannot be held to a schema, so the promise is kept by not passing on such a call.

import { isObject } from "../../core/checks.js";
import { messageOf, WhorlError } from "../../core/errors.js";
import { tryParseJson } from "../../core/json.js";
import { timedOut, withinTime } from "../../core/time-limit.js";
import { type SchemaTest, schemaTest } from "../rewards/json/schema.js";
import type { Tool } from "../types.js";
import type { ToolRules } from "./api.js";
import { ApiError } from "./errors.js";

/** Of a request's strict schemas together, as JSON. It is over 100,000 tokens. */
const mostCharacters = 2 ** 19;

const tooCostly = (problem: string) => new ApiError(400, "invalid_value", `tools has ${problem}`, "tools");

/** A client's patterns and references can take exponential time, and every other client waits. So a request has this long in all. */
function timeAllowance(milliseconds: number) {
  let left = milliseconds;
  return <T>(work: () => T): T => {
    const timed = () => {
      const began = performance.now();
      const result = work();
      left -= performance.now() - began;
      return result;
    };
    const result = left > 0 ? withinTime(Math.ceil(left), timed) : timedOut;
    if (result !== timedOut) return result;
    left = 0;
    throw tooCostly("a strict schema that takes too long to check");
  };
}

/** OpenAPI's `nullable`, which the openai package writes for zod 3, as JSON Schema has it. */
function withNull(_: string, node: unknown): unknown {
  if (!isObject(node) || node.nullable !== true || typeof node.type !== "string") return node;
  return { ...node, type: [node.type, "null"] };
}

function testOf(schema: unknown, name: string): SchemaTest {
  try {
    // As for a dataset's schemas, which may have keywords of their own.
    return schemaTest(JSON.stringify(schema, withNull), name, "INVALID_DATA");
  } catch (cause) {
    throw new WhorlError("INVALID_ARGUMENT", messageOf(cause), { cause });
  }
}

export function strictnessOf(tools: readonly Tool[]): ToolRules["accepts"] {
  const strict = tools.filter(
    ({ function: { strict, parameters } }) => strict && Object.keys(parameters ?? {}).length > 0,
  );
  if (strict.length === 0) return undefined;
  if (JSON.stringify(strict.map((tool) => tool.function.parameters)).length > mostCharacters)
    throw tooCostly(`strict schemas of more than ${mostCharacters} characters in all`);
  const promptly = timeAllowance(2000);
  // The validator is loaded first, since a module that is stopped halfway stays broken.
  schemaTest({ type: "object" }, "tools");
  const entryOf = (tool: Tool) =>
    [
      tool.function.name,
      testOf(tool.function.parameters, `tools[${tools.indexOf(tool)}].function.parameters`),
    ] as const;
  const tests = new Map(promptly(() => strict.map(entryOf)));
  // OpenAI's models call only the tools that they are given, and the clients that ask for strictness count on that too.
  const names = new Set(tools.map((tool) => tool.function.name));
  return (call) =>
    names.has(call.name) && promptly(() => tests.get(call.name)?.(tryParseJson(call.arguments))) === undefined;
}
