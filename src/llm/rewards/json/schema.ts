// Turns a JSON Schema, or a Standard Schema such as zod's, into a test of a value.
import { isObject, isThenable } from "../../../core/checks.js";
import { describe, type ErrorCode, messageOf, refuse, unlessFailing, WhorlError } from "../../../core/errors.js";
import { requireFromPackage } from "../../../core/installation.js";
import { parseJson } from "../../../core/json.js";

/** Says why a value does not fit. Undefined if it does. */
export type SchemaTest = (value: unknown) => string | undefined;

interface StandardSchema {
  "~standard": { validate(value: unknown): { issues?: readonly { message: string }[] } | PromiseLike<unknown> };
}

type Node = Record<string, unknown>;
type Rule = [keywords: string, expected: string, holds: (value: unknown) => boolean];

const types = ["object", "array", "string", "number", "integer", "boolean", "null"];
const isSchema = (value: unknown) => isObject(value) || typeof value === "boolean";
const isText = (value: unknown) => typeof value === "string";
const isPattern = (value: unknown) => isText(value) && unlessFailing(() => new RegExp(value, "u")) !== undefined;
const arrayOf = (holds: Rule[2]) => (value: unknown) => Array.isArray(value) && value.every(holds);
const objectOf = (holds: Rule[2]) => (value: unknown) => isObject(value) && Object.values(value).every(holds);

const oneSchema =
  "not if then else contains propertyNames additionalProperties additionalItems unevaluatedProperties unevaluatedItems";
const schemaLists = "allOf anyOf oneOf prefixItems";
const schemaMaps = "properties patternProperties dependentSchemas $defs definitions";

/** The validator takes any schema on trust, and with a faulty one passes everything or throws halfway through a run. */
const rules: Rule[] = [
  [oneSchema, "a schema", isSchema],
  [schemaLists, "an array of schemas", arrayOf(isSchema)],
  [schemaMaps, "an object of schemas", objectOf(isSchema)],
  ["items", "a schema", (value) => [value].flat().every(isSchema)],
  ["dependencies", "an object of schemas or names", objectOf((value) => isSchema(value) || arrayOf(isText)(value))],
  ["type", `among ${types.join(", ")}`, (value) => [value].flat().every((type) => types.includes(type as string))],
  ["required", "an array of names", arrayOf(isText)],
  ["dependentRequired", "an object of arrays of names", objectOf(arrayOf(isText))],
  ["enum", "an array", Array.isArray],
  ["const", "a value", () => true],
  ["pattern", "a regular expression that is valid with the u flag", isPattern],
  ["format $ref $recursiveRef", "a string", isText],
  ["uniqueItems", "true or false", (value) => typeof value === "boolean"],
  ["minimum maximum multipleOf minLength maxLength minItems maxItems", "a number", Number.isFinite],
  ["minContains maxContains minProperties maxProperties", "a number", Number.isFinite],
  ["exclusiveMinimum exclusiveMaximum", "a number", (value) => Number.isFinite(value) || typeof value === "boolean"],
  ["$dynamicRef", "left out, since it is not supported", () => false],
];
const ruleOf = new Map(rules.flatMap((rule) => rule[0].split(" ").map((keyword) => [keyword, rule])));
const annotation =
  /^(x-.*|\$(schema|id|comment|anchor|recursiveAnchor|dynamicAnchor|vocabulary)|id|title|description|default|examples?|deprecated|readOnly|writeOnly|discriminator|content(Encoding|MediaType|Schema))$/;
const holdsSchemas = new Set(`${oneSchema} ${schemaLists} items`.split(" "));
const namesSchemas = new Set(`${schemaMaps} dependencies`.split(" "));

/** The schema and all those inside it, each with its name. */
function* nodesOf(node: unknown, name: string): Generator<[Node, string]> {
  if (!isObject(node)) return;
  yield [node, name];
  for (const [keyword, value] of Object.entries(node)) {
    const isCollection = namesSchemas.has(keyword) || (holdsSchemas.has(keyword) && Array.isArray(value));
    if (isCollection)
      for (const [key, member] of Object.entries(value as object)) yield* nodesOf(member, `${name}.${keyword}.${key}`);
    else if (holdsSchemas.has(keyword)) yield* nodesOf(value, `${name}.${keyword}`);
  }
}

function jsonSchemaTest(schema: Node, name: string, code: ErrorCode): SchemaTest {
  const { dereference, validate }: typeof import("@cfworker/json-schema") = requireFromPackage("@cfworker/json-schema");
  const fault = (what: string) => new WhorlError(code, `${name} is not a JSON Schema: ${what}`);
  // An example of the JSON, or a wrapper around the schema, would pass every reply.
  const keywords = Object.keys(schema);
  if (keywords.length > 0 && !keywords.some((keyword) => ruleOf.has(keyword)))
    throw fault('it has no keyword such as "type"');
  const lookup = dereference(schema);
  for (const [node, path] of nodesOf(schema, name)) {
    for (const [keyword, value] of Object.entries(node)) {
      const [, expected, holds] = ruleOf.get(keyword) ?? [];
      if (expected && !holds?.(value)) throw refuse(`${path}.${keyword}`, expected, value, code);
      // A dataset's schemas are other people's, and the standard lets them have keywords of their own.
      if (!expected && code === "INVALID_ARGUMENT" && !annotation.test(keyword))
        throw fault(`${path} has the unknown keyword ${describe(keyword)}. One of your own must start with "x-"`);
    }
    const pattern = Object.keys(node.patternProperties ?? {}).find((key) => !isPattern(key));
    if (pattern) throw refuse(`Each key of ${path}.patternProperties`, "a regular expression", pattern, code);
    if (node.$ref !== undefined && lookup[node.__absolute_ref__ as string] === undefined)
      throw refuse(`${path}.$ref`, "a place in the same schema", node.$ref, code);
    // The validator's own pattern for this takes exponential time on a long word.
    if (node.format === "url") node.format = "uri";
  }
  const draft = /draft-0([4-7])/.exec(String(schema.$schema))?.[1];
  const test: SchemaTest = (value) => {
    try {
      const error = validate(value, schema, draft === "4" ? "4" : draft ? "7" : "2020-12", lookup).errors.at(-1);
      return error && `${error.instanceLocation}: ${error.error}`;
    } catch (error) {
      if (error instanceof URIError) return "A key has half of a character";
      throw error;
    }
  };
  test({}); // which overflows the stack if a $ref leads back to itself
  return test;
}

/** `code` is INVALID_DATA for a row's. */
export function schemaTest(schema: unknown, name: string, code: ErrorCode = "INVALID_ARGUMENT"): SchemaTest {
  const standard = (schema as Partial<StandardSchema> | undefined)?.["~standard"];
  // What z.toJSONSchema returns has a hidden one, and may since have been edited.
  if (standard && !(isObject(schema) && "$schema" in schema)) {
    return (value) => {
      const result = standard.validate(value);
      if (!isThenable<unknown>(result)) return (result as { issues?: { message: string }[] }).issues?.[0]?.message;
      Promise.resolve(result).catch(() => {});
      throw new WhorlError(code, `${name} must validate at once, but it returned a promise`);
    };
  }
  try {
    // A copy, since the validator writes to it.
    const copy = parseJson(typeof schema === "string" ? schema : (JSON.stringify(schema) ?? "null"));
    if (isObject(copy)) return jsonSchemaTest(copy, name, code);
  } catch (cause) {
    if (cause instanceof WhorlError) throw cause;
    throw new WhorlError(code, `${name} is not a JSON Schema: ${messageOf(cause)}`, { cause });
  }
  throw refuse(name, "a JSON Schema, or a Standard Schema such as zod's", schema, code);
}
