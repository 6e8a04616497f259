import { describe, expect, test } from "vitest";
import { z } from "zod";
import { matchesJson } from "../../../src/llm/rewards/json/matches-json.js";
import { checkRowFor } from "../../../src/llm/rewards/reward.js";
import { expectError } from "../../support/helpers.js";

const ada = { name: "Ada", born: 1815 };
const json = JSON.stringify(ada);
const schema = Object.freeze({
  type: "object",
  properties: { name: { type: "string" }, born: { type: "integer" } },
  required: ["name", "born"],
});

const score = (reply, answer: unknown = ada, options = {}) =>
  matchesJson(options)({ completion: typeof reply === "string" ? reply : JSON.stringify(reply), row: { answer } });

describe("finding the JSON", () => {
  test.each([
    [` ${json}\r\n`, 1, 1],
    [`\`\`\`json\n${json}\n\`\`\``, 1, 0],
    [`As [1] and {the form} say, it's "this": ${json}. [ ] done`, 1, 0],
    [`In [0, 1) a 5" nail:\n\`\`\`\n${json}\n\`\`\``, 1, 0],
    [`<think>{"name": "Bo"}?</think>${json}`, 1, 0],
    [`${json}, that is, {"born": 1815, "name": "Ada"}`, 1, 0],
    [`<think>${json}`, 0, 0],
    [`${json} or {"name": "Ada", "born": 1816}`, 0, 0],
    [`[${json}, {"name": "Bo"}]`, 0, 0],
    [`{"person": ${json},}`, 0, 0],
    [`{"person": ${json}`, 0, 0],
    ["{'name': 'Ada', 'born': 1815}", 0, 0],
    ["", 0, 0],
  ])("%j earns %i, and strictly %i", (reply, lenient, strictly) => {
    expect([score(reply), score(reply, ada, { strict: true })]).toEqual([lenient, strictly]);
  });

  test("brackets, quotes and fences in a string are its text", () => {
    const answer = { code: '```\n}] "{" \\' };
    expect(score(`Here: ${JSON.stringify(answer)}`, answer)).toBe(1);
  });

  test("an array of numbers is an answer where there is no other", () => {
    expect([score("It is [1, 2].", [1, 2]), score("[1, 2] or [2, 1]", [1, 2])]).toEqual([1, 0]);
  });

  test("a reply that was cut off earns nothing", () => {
    expect(matchesJson()({ completion: json, finishReason: "length", row: { answer: ada } })).toBe(0);
  });

  test("no reply is an error, however deep, long or odd", () => {
    const open = { additionalProperties: { type: "string", format: "url" } };
    const deep = "[".repeat(1e5);
    const replies = [deep, deep + "]".repeat(1e5), '{"'.repeat(1e5), '{"\\ud83d": "a"}', '{"__proto__": 1e999}'];
    for (const reply of [...replies, `{"a": "http://${"a".repeat(80)} "}`])
      expect(score(reply, null, { schema: open, column: null })).toBe(0);
  });
});

describe("the share of fields", () => {
  const order = { id: 7, to: { city: "Oslo", zip: null }, items: [{ sku: "a" }, { sku: "b" }], notes: [] };

  test.each([
    [order, 1],
    [{ ...order, to: { city: " Oslo" }, gift: null }, 1],
    [{ ...order, id: "7" }, 3 / 4],
    [{ ...order, to: { city: "oslo" } }, 3 / 4],
    [{ ...order, to: { city: "Oslo", zip: "0150" } }, 4 / 5],
    [{ ...order, items: [{ sku: "a" }] }, 3 / 4],
    [{ ...order, items: [{ sku: "b" }, { sku: "a" }] }, 2 / 4],
    [{ ...order, to: { city: ["Oslo", "Bergen"] } }, 3 / 5],
    [{ ...order, notes: {} }, 4 / 5],
    [{ id: null, to: { zip: null }, items: [], notes: [] }, 0],
    [{}, 0],
  ])("of %j is %d", (reply, share) => {
    expect(score(reply, order)).toBe(share);
    expect(score(reply, order, { partial: false })).toBe(Number(share === 1));
  });

  test("ignore, ignoreCase and ignoreOrder forgive only what they name", () => {
    const reply = { ...order, to: { city: "OSLO" }, why: "x", items: [{ sku: "b", why: "y" }, { sku: "a" }] };
    const lenient = { ignore: ["why", "items.why"], ignoreCase: true, ignoreOrder: true };
    expect(score(reply, order, lenient)).toBe(1);
    for (const off of [{ ignore: ["why"] }, { ignoreCase: false }, { ignoreOrder: false }])
      expect(score(reply, order, { ...lenient, ...off })).toBeLessThan(1);
  });

  test("listing every guess, or one many times, does not pay", () => {
    const unordered = (reply) => score(reply, ["a", "b"], { ignoreOrder: true });
    expect([["b"], [..."abcdefgh"], [..."aaaa"]].map(unordered)).toEqual([1 / 2, 2 / 8, 1 / 4]);
  });

  test("an empty answer is matched only by its like", () => {
    expect(["[]", "{}", '["a"]'].map((reply) => score(reply, []))).toEqual([1, 0, 0]);
  });

  test("the answer may be text, fenced text, or what a Parquet file gives", () => {
    for (const answer of [`\uFEFF${json}\r\n`, `\`\`\`json\n${json}\n\`\`\``, { name: "Ada", born: 1815n, died: null }])
      expect(score(json, answer)).toBe(1);
    expect(matchesJson({ column: "gold.person" })({ completion: json, row: { gold: `{"person": ${json}}` } })).toBe(1);
  });
});

describe("schemas", () => {
  const person = z.object({ name: z.string(), born: z.int() });

  test.each([
    ["a JSON Schema", schema],
    ["zod's", person],
    ["one that zod wrote", z.toJSONSchema(person)],
    ["one with a $ref", { $ref: "#/$defs/person", $defs: { person: schema } }],
  ])("JSON that does not fit %s earns half its share, or with no answer nothing", (_, schema) => {
    const replies = [ada, { name: "Ada", born: 1 }, { name: "Ada", born: "1815" }];
    expect(replies.map((reply) => score(reply, ada, { schema }))).toEqual([1, 0.5, 0.25]);
    expect(replies.map((reply) => score(reply, null, { schema, column: null }))).toEqual([1, 1, 0]);
  });

  test("a row's own schema may be text, have keywords of its own, be of an old draft, or be empty", () => {
    const reward = matchesJson({ schemaColumn: "schema", column: null });
    const born = { minimum: 1815, exclusiveMinimum: true };
    const old = { $schema: "http://json-schema.org/draft-04/schema#", properties: { born } };
    const schemas = [JSON.stringify({ ...schema, javaType: "Person" }), { type: "array" }, old, {}];
    expect(schemas.map((schema) => reward({ completion: json, row: { schema } }))).toEqual([1, 0, 0, 1]);
  });

  test.each([
    [{ name: "string" }, /schema is not a JSON Schema: it has no keyword/],
    [{ name: "person", schema }, /no keyword/],
    [{ ...schema, requried: [] }, /unknown keyword "requried"/],
    [{ properties: { a: { type: "int" } } }, /schema.properties.a.type must be among/],
    [{ properties: { a: "string" } }, /schema.properties must be an object of schemas/],
    [{ anyOf: [{ required: "a" }] }, /schema.anyOf.0.required must be/],
    [{ items: { pattern: "(" } }, /schema.items.pattern must be/],
    [{ patternProperties: { "(": {} } }, /key of schema.patternProperties/],
    [{ items: { $ref: "#/$defs/lost" } }, /schema.items.\$ref must be/],
    [{ $ref: "#" }, /schema is not a JSON Schema/],
    [{ $dynamicRef: "#a" }, /not supported/],
    [[], /schema must be a JSON Schema/],
  ])("%j is refused when the reward is made", (schema, message) =>
    expectError(() => matchesJson({ schema }), "INVALID_ARGUMENT", message),
  );

  test("a schema that validates later, or two schemas, are refused", async () => {
    const later = person.refine(async () => true);
    await expectError(() => score(json, ada, { schema: later }), "INVALID_ARGUMENT", /returned a promise/);
    await expectError(() => matchesJson({ schema, schemaColumn: "schema" }), "INVALID_ARGUMENT", /schemaColumn/);
  });
});

test("a row that no reply could satisfy is refused before training", async () => {
  const check = (options, row) => () => checkRowFor(matchesJson(options), row);
  await expectError(check({}, {}), "INVALID_DATA", /no column "answer"/);
  for (const answer of ["{'a': 1}", "42", null, ""])
    await expectError(check({}, { answer }), "INVALID_DATA", /"answer" must be an object or an array/);
  await expectError(check({ schema }, { answer: { ...ada, born: "1815" } }), "INVALID_DATA", /not fit.*#\/born/);
  const own = { schemaColumn: "schema" };
  await expectError(check(own, { answer: ada }), "INVALID_DATA", /schemaColumn option/);
  await expectError(check(own, { answer: ada, schema: "{" }), "INVALID_DATA", /"schema" is not a JSON Schema/);
  check({ schema: { ...schema, additionalProperties: false } }, { answer: { ...ada, died: null } })();
  check({ schema, ignore: ["born"] }, { answer: { name: "Ada" } })();
});
