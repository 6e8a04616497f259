import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Tokenizer } from "../../../src/llm/files/tokenizer.js";
import { builtPackage, expectError, runScript } from "../../support/helpers.js";
import { tinyTokens } from "../../support/tiny-model.js";
import { editJson, readJson, tinyModel } from "./fixtures.js";

const { bos, eos, user, assistant } = tinyTokens;
const hi = [{ role: "user", content: "Hi" }];

async function load(config: object = {}, files: Record<string, string> = {}) {
  const { folder } = await tinyModel();
  editJson(folder, "tokenizer_config.json", config);
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return Tokenizer.load(folder);
}

const chatText = (tokenizer: Tokenizer, variables?: Record<string, unknown>) =>
  tokenizer.decode(tokenizer.encodeChat(hi, { templateOptions: variables }), { special: true });

test("a plain prompt and a chat each have exactly one BOS, and a continuation none", async () => {
  const tokenizer = await load();
  expect(tokenizer.encode("Hi")).toEqual(Int32Array.of(bos, 72, 105));
  expect(tokenizer.encodeChat(hi)).toEqual(Int32Array.of(bos, user, 72, 105, eos, assistant));
  expect(tokenizer.encodeContinuation("Hi")).toEqual(Int32Array.of(72, 105));
  expect(tokenizer.encode("")).toEqual(Int32Array.of(bos));
  expect(tokenizer).toMatchObject({ hasChatTemplate: true, eosTokenId: eos });
});

test("tokenizer.json alone frames plain text, whatever the class and its settings", async () => {
  const { folder } = await tinyModel();
  const framed = async (config: object) => {
    editJson(folder, "tokenizer_config.json", { tokenizer_class: "LlamaTokenizer", ...config });
    return [...(await Tokenizer.load(folder)).encode("H")];
  };
  expect(await framed({ add_bos_token: false, add_eos_token: true })).toEqual([bos, 72]);
  editJson(folder, "tokenizer.json", { post_processor: null });
  for (const add_bos_token of [undefined, true]) expect(await framed({ add_bos_token })).toEqual([72]);
  const single = [{ SpecialToken: { id: "<start>", type_id: 0 } }, { Sequence: { id: "A", type_id: 0 } }];
  editJson(folder, "tokenizer.json", { post_processor: { type: "TemplateProcessing", single } });
  await expectError(() => framed({}), "INVALID_MODEL", /"<start>" is not in its vocabulary/);
});

test("a template's date is that of loading, with all of Python's directives", async () => {
  vi.useFakeTimers({ toFake: ["Date"], now: new Date(2026, 9, 4, 23, 59, 30) });
  onTestFinished(() => void vi.useRealTimers());
  const tokenizer = await load({ chat_template: "\n{{ strftime_now('%d %b %Y, %A %B %-d, %I:%M %p') }}" });
  vi.setSystemTime(new Date(2026, 9, 5));
  expect(chatText(tokenizer)).toBe("\n04 Oct 2026, Sunday October 4, 11:59 PM");
});

test("a template's date is in English in any locale", async () => {
  const { folder } = await tinyModel();
  editJson(folder, "tokenizer_config.json", { chat_template: "{{ strftime_now('%B') }}" });
  vi.stubEnv("LC_ALL", "ru_RU.UTF-8");
  onTestFinished(() => void vi.unstubAllEnvs());
  const stdout = await runScript(`
    const { LanguageModel } = await import("${new URL("llm.js", builtPackage)}");
    const model = await LanguageModel.load(${JSON.stringify(folder)});
    console.log(model.decode(model.encode(${JSON.stringify(hi)})));`);
  expect(stdout).toMatch(/^[A-Z][a-z]+\s*$/);
});

test.each([
  ["text.lstrip('\\n')", "\n\n a\n", " a\n"],
  ["text.rstrip('ab')", "abcba", "abc"],
  ["{'key': text.strip('😀').strip()}.key", "😀 😁 😀", "😁"],
  ["text | trim", "\u0085\uFEFFa\u001c ", "\uFEFFa"],
  ["text.lstrip() + text.rstrip() + text.strip()", " \n", ""],
])("a template's %s strips what Python strips", async (expression, text, expected) => {
  expect(chatText(await load({ chat_template: `{{ ${expression} }}` }), { text })).toBe(expected);
});

test("decoding gives back the very text, without special tokens and ids that have no token", async () => {
  const tokenizer = await load({ clean_up_tokenization_spaces: true });
  const text = "\uFEFF so , it 's \r\n né 😀 .";
  expect(tokenizer.decode(tokenizer.encode(text))).toBe(text);
  expect(tokenizer.decode([bos, 72, 261, -1, 105, eos], { special: true })).toBe("<|bos|>Hi<|eos|>");
  expect([[], [eos], [999], [0xc3]].map((ids) => tokenizer.decode(ids))).toEqual(["", "", "", "\uFFFD"]);
});

test("words end at Unicode's white space, which is not JavaScript's", async () => {
  const { folder } = await tinyModel();
  const { model } = readJson(folder, "tokenizer.json");
  // A space merges with the first byte of U+FEFF, or of U+0085, only within one word.
  const vocab = { ...model.vocab, Ġï: 261, ĠÂ: 262 };
  editJson(folder, "tokenizer.json", { model: { ...model, vocab, merges: ["Ġ ï", "Ġ Â"] } });
  const tokenizer = await Tokenizer.load(folder);
  expect(tokenizer.encodeContinuation(" \uFEFFa")[0]).toBe(261);
  expect(tokenizer.encodeContinuation(" \u0085a")[0]).toBe(32);
});

test("any numeral is a digit to a tokenizer that splits digits off", async () => {
  const { folder } = await tinyModel();
  const { model, pre_tokenizer: bytes } = readJson(folder, "tokenizer.json");
  editJson(folder, "tokenizer.json", {
    model: { ...model, vocab: { ...model.vocab, ĠÂ: 261 }, merges: ["Ġ Â"] },
    pre_tokenizer: { type: "Sequence", pretokenizers: [{ type: "Digits", individual_digits: true }, bytes] },
  });
  const tokenizer = await Tokenizer.load(folder);
  expect([" ½", " °"].map((text) => tokenizer.encodeContinuation(text)[0])).toEqual([32, 261]);
});

test("tokens may be named by objects, in special_tokens_map.json, and be added by the config", async () => {
  expect((await load({ eos_token: { content: "<|user|>" } })).eosTokenId).toBe(user);
  expect((await load({}, { "special_tokens_map.json": '{"eos_token": "<|user|>"}' })).eosTokenId).toBe(user);
  expect((await load({ eos_token: null })).eosTokenId).toBeUndefined();
  const tokenizer = await load({ added_tokens_decoder: { 261: { content: "<think>", special: false } } });
  expect([...tokenizer.encodeContinuation("<think>")]).toEqual([261]);
  expect(tokenizer.decode([261])).toBe("<think>");
});

test("a template may be one of a named list, or a file, which wins; it sees the caller's variables", async () => {
  const named = ["tool_use", "default"].map((name) => ({ name, template: name }));
  expect(chatText(await load({ chat_template: named }))).toBe("default");
  const template = "{% if enable_thinking is false %}\r\nquick\r\n{% endif %}\r\n{{ messages[0].content }}\r\n";
  const tokenizer = await load({}, { "chat_template.jinja": template });
  expect([chatText(tokenizer), chatText(tokenizer, { enable_thinking: false })]).toEqual(["Hi", "quick\nHi"]);
});

test.each([
  [undefined, "INVALID_ARGUMENT", /no chat template/],
  ["{{ raise_exception('Roles must alternate') }}", "INVALID_ARGUMENT", /Roles must alternate/],
  ["{% nonsense %}", "UNSUPPORTED_MODEL", /cannot be parsed/],
])("with the template %s a chat fails and plain text works", async (template, code, message) => {
  const tokenizer = await load({ chat_template: template });
  expect(tokenizer.hasChatTemplate).toBe(template !== undefined);
  await expectError(() => tokenizer.encodeChat(hi), code, message);
  expect([...tokenizer.encode("H")]).toEqual([bos, 72]);
});

test("a damaged, absent or older tokenizer is explained", async () => {
  await expectError(() => load({}, { "tokenizer.json": "{}" }), "INVALID_MODEL", /usable tokenizer/);
  await expectError(() => load({}, { "chat_template.jinja": "" }), "INVALID_MODEL", /jinja: it is empty/);
  const pointer = { "tokenizer.json": "version https://git-lfs.github.com/spec/v1\n" };
  await expectError(() => load({}, pointer), "INVALID_MODEL", /git lfs pull/);
  const { folder } = await tinyModel();
  renameSync(join(folder, "tokenizer.json"), join(folder, "tokenizer.model"));
  await expectError(() => Tokenizer.load(folder), "UNSUPPORTED_MODEL", /tokenizer.model but no tokenizer.json/);
  await expectError(() => Tokenizer.load(join(folder, "absent")), "INVALID_MODEL", /no such file/);
});
