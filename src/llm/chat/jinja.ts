// Jinja that gives the text that Python's gives, where the engine's own follows JavaScript.
import { randomUUID } from "node:crypto";
import { Template } from "@huggingface/jinja";
import { isObject } from "../../core/checks.js";
import { describe } from "../../core/errors.js";

type Node = Record<string, unknown>;

/** A value in the engine. A function is given only each argument's `value`. */
interface Wrapped {
  type: string;
  value: string | number | boolean | undefined | Wrapped[] | Map<string, Wrapped>;
}

const isPythonSpace = (character: string) =>
  /\p{White_Space}/u.test(character) || "\x1c\x1d\x1e\x1f".includes(character);

/** Python's strip, lstrip and rstrip. The engine's own ignore their argument, and take JavaScript's white space. */
function strip(method: string, text: unknown, characters?: unknown): string {
  if (typeof text !== "string") throw new Error(`${method} needs text; got ${describe(text)}`);
  const isKept = (each: string) => !(typeof characters === "string" ? characters.includes(each) : isPythonSpace(each));
  const all = [...text];
  const first = method === "rstrip" ? 0 : all.findIndex(isKept);
  const end = method === "lstrip" ? all.length : all.findLastIndex(isKept) + 1;
  return first < 0 ? "" : all.slice(first, end).join("");
}

const escapes: Record<string, string> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function escaped(character: string): string {
  const code = character.codePointAt(0) as number;
  const [letter, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return escapes[character] ?? `\\${letter}${code.toString(16).padStart(digits, "0")}`;
}

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  return quote + text.replace(/(?! )[\\\p{C}\p{Z}]/gu, escaped).replaceAll(quote, `\\${quote}`) + quote;
}

/** Python's repr, in which SmolLM3 lists its tools. The engine would write JSON. */
function repr({ type, value }: Wrapped): string {
  if (Array.isArray(value)) return `[${value.map(repr).join(", ")}]`;
  if (value instanceof Map)
    return `{${Array.from(value, ([key, item]) => `${quoted(key)}: ${repr(item)}`).join(", ")}}`;
  if (typeof value === "string") return quoted(value);
  if (typeof value === "boolean") return value ? "True" : "False";
  if (type === "FloatValue" && Number.isInteger(value)) return `${value}.0`;
  return type === "NullValue" ? "None" : String(value ?? "");
}

/** Python compares lists and dicts by what they hold, which Mistral's templates do to find the user's last message. */
function equal(one: Wrapped["value"], other: Wrapped["value"]): boolean {
  if (Array.isArray(one) && Array.isArray(other))
    return one.length === other.length && one.every((item, index) => equal(item.value, other[index]?.value));
  if (one instanceof Map && other instanceof Map)
    return one.size === other.size && [...one].every(([key, item]) => equal(item.value, other.get(key)?.value));
  // biome-ignore lint/suspicious/noDoubleEquals: as the engine compares, so that 1 is True
  return one == other;
}

const helpers = {
  whorl_strip: strip,
  whorl_string: ([item]: [Wrapped]) => (typeof item.value === "string" ? item.value : repr(item)),
  whorl_equal: equal,
};

/** Visits a parsed template's nodes, each after its children. */
function walk(node: unknown, visit: (node: Node) => void): void {
  if (typeof node !== "object" || node === null) return;
  for (const child of node instanceof Map ? node : Object.values(node)) walk(child, visit);
  visit(node as Node);
}

/** Makes a node call one of `helpers` in place of what the engine would do. */
function redirect(node: Node): void {
  const call = (helper: keyof typeof helpers, ...args: unknown[]) =>
    Object.assign(node, { type: "CallExpression", callee: { type: "Identifier", value: helper }, args });
  const literal = (value: unknown) => ({ type: "StringLiteral", value });
  const isLiteral = (side: unknown) => String((side as Node).type).endsWith("Literal");
  const { type, filter, operand, operator, left, right, callee, args } = node;
  if (type === "FilterExpression" && isObject(filter)) {
    if (filter.value === "trim") call("whorl_strip", literal("strip"), operand);
    if (filter.value === "string") call("whorl_string", { type: "ArrayLiteral", value: [operand] });
  } else if (type === "BinaryExpression" && isObject(operator) && operator.value === "==") {
    if (!isLiteral(left) && !isLiteral(right)) call("whorl_equal", left, right);
  } else if (type === "CallExpression" && isObject(callee) && !callee.computed && isObject(callee.property)) {
    const method = callee.property.value;
    if (/^[lr]?strip$/.test(String(method)))
      call("whorl_strip", literal(method), callee.object, ...(args as unknown[]));
  }
}

/** A JSON string or number. The usual pattern for a string overflows the stack on millions of escapes. */
export const jsonScalar = /"[\s\S]*?(?<!\\)(?:\\\\)*"|-?\d[\d.eE+-]*/;

/** Marks what JavaScript's values cannot hold, on its way through a template. */
const mark = randomUUID();
const marked = new RegExp(`["']${mark}=([^"']*)["']|${mark}:`, "g");
const keysAndScalars = new RegExp(`"(\\d+)"(?=\\s*:)|${jsonScalar.source}`, "g");

/** A JSON number as Python writes it again. */
function pythonNumber(written: string): string {
  const value = Number(written);
  if (!/[.eE]/.test(written) || !Number.isFinite(value)) return written === "-0" ? "0" : written;
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e16)) return value.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
  return `${Object.is(value, -0) ? "-" : ""}${value}${Number.isInteger(value) ? ".0" : ""}`;
}

/**
 * Valid JSON as a template's variable, which prints as it would after Python's `json.loads`. `JSON.parse` alone would
 * turn 1.0 into 1, round a long integer, and sort the keys that are digits.
 */
export function jsonVariable(json: string): unknown {
  const kept = json.replace(keysAndScalars, (token, digits?: string) => {
    if (digits !== undefined) return `"${mark}:${digits}"`;
    if (token.startsWith('"')) return token;
    const number = pythonNumber(token);
    return number === String(Number(token)) ? token : `"${mark}=${number}"`;
  });
  return JSON.parse(kept);
}

/** Every name that a parsed template reads, but for attributes, filters, functions and the variables of loops. */
function variablesOf(parsed: unknown): string[] {
  const identifiers = new Set<unknown>();
  const loopVariables = new Set<unknown>(["loop"]);
  walk(parsed, (node) => {
    if (node.type === "Identifier") identifiers.add(node);
    const names = [node.filter, node.callee, node.key, node.assignee, node.name];
    if (node.type === "TestExpression") names.push(node.test);
    if (!node.computed) names.push(node.property);
    for (const name of names) identifiers.delete(name);
    walk(node.loopvar, ({ value }) => loopVariables.add(value));
  });
  const names = Array.from(identifiers, (node) => (node as Node).value as string);
  return [...new Set(names)].filter((name) => !loopVariables.has(name) && !/^(true|false|none)$/i.test(name));
}

export class Jinja {
  readonly variables: readonly string[];
  readonly #template: Template;

  /** Throws the engine's own errors, as `render` does. */
  constructor(source: string) {
    this.#template = new Template(source);
    this.variables = variablesOf(this.#template.parsed);
    walk(this.#template.parsed, redirect);
  }

  render(variables: Record<string, unknown>): string {
    return this.#template.render({ ...variables, ...helpers }).replace(marked, "$1");
  }
}
