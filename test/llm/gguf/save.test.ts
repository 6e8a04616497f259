// What llama.cpp makes of these files is in test/interop/gguf-*.test.ts.
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeArchitecture } from "../../../src/llm/gguf/architecture.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { editWeights, giveAdapter, openModel, tinyFolder } from "../../support/language.js";
import { editJson, readJson, tinyModel } from "../files/fixtures.js";

const newPath = () => join(scratchFolder(), "model.gguf");
const yarn = { rope_type: "yarn", factor: 4, original_max_position_embeddings: 512 };

test("it says what it wrote, and replaces an earlier export but no other file", async () => {
  const [model, path] = [await openModel(), join(scratchFolder(), "new", "model.gguf")];
  expect(await model.saveGguf(path)).toEqual({
    contents: "base",
    dtype: "float16",
    bytes: statSync(path).size,
    warnings: [],
  });
  const base = readFileSync(path);
  giveAdapter(model);
  expect(await model.saveGguf(path, { adapterOnly: true })).toMatchObject({ contents: "adapter", dtype: "float32" });
  expect(await model.saveGguf(path, { dtype: "q8_0" })).toMatchObject({ contents: "merged", dtype: "q8_0" });
  await model.saveGguf(path, { baseOnly: true });
  expect(readFileSync(path).equals(base)).toBe(true);

  writeFileSync(path, "GGUF of someone else's");
  await expectError(() => model.saveGguf(path), "INVALID_ARGUMENT", /not an earlier export/);
  expect(readFileSync(path, "utf8")).toBe("GGUF of someone else's");
  const folder = newPath();
  mkdirSync(folder);
  await expectError(() => model.saveGguf(folder), "IO_FAILED", /EISDIR/);
});

test("a value that does not fit, or an abort, leaves the earlier file and nothing else", async () => {
  const folder = tinyFolder({ config: { hidden_size: 32 } });
  await editWeights(folder, (name) => (name === "lm_head.weight" ? Float32Array.of(1e7) : undefined));
  const [model, out] = [await openModel(folder), scratchFolder()];
  const path = join(out, "model.gguf");
  await model.saveGguf(path, { dtype: "bfloat16" });
  const earlier = readFileSync(path);
  await expectError(() => model.saveGguf(path), "NON_FINITE", /output.weight.*F16 cannot hold.*"bfloat16"/);
  await expectError(() => model.saveGguf(path, { dtype: "q8_0" }), "NON_FINITE", /Q8_0 cannot hold/);

  const controller = new AbortController();
  const saving = expectError(() => model.saveGguf(path, { dtype: "float32", signal: controller.signal }), "ABORTED");
  while (readdirSync(out).length === 1) await new Promise(setImmediate);
  controller.abort();
  await saving;
  expect(readdirSync(out)).toEqual(["model.gguf"]);
  expect(readFileSync(path).equals(earlier)).toBe(true);
});

test("a training so light that rounding undoes much of it is a warning", async () => {
  const model = await openModel();
  const { engine, shape, parameters } = giveAdapter(model);
  const warningsAt = async (scale: number, options = {}) => {
    engine.setAdapter({ ...shape, alpha: shape.alpha * scale }, parameters);
    return (await model.saveGguf(newPath(), options)).warnings;
  };
  expect(await warningsAt(1e-3)).toEqual([expect.stringMatching(/float16 keeps only about [4-7]\d%.*"float32"/)]);
  expect(await warningsAt(1e-2)).toEqual([]);
  expect(await warningsAt(1e-2, { dtype: "bfloat16" })).toEqual([expect.stringMatching(/bfloat16 keeps only/)]);
  expect(await warningsAt(0)).toEqual([]);
  for (const options of [{ dtype: "float32" }, { adapterOnly: true }, { baseOnly: true }])
    expect(await warningsAt(1e-3, options)).toEqual([]);
});

test("a merge that is not two tokens is refused", async () => {
  const folder = tinyFolder();
  const model = await openModel(folder);
  const bpe = readJson(folder, "tokenizer.json").model;
  editJson(folder, "tokenizer.json", { model: { ...bpe, merges: [["a", { toString: 0 }]] } });
  await expectError(() => model.saveGguf(newPath()), "INVALID_MODEL", /each merge must be two tokens/);
});

test("options that cannot be met are refused by name", async () => {
  const model = await openModel();
  const refused = (options, message, code = "INVALID_ARGUMENT") =>
    expectError(() => model.saveGguf(newPath(), options), code, message);
  await refused({ adapterOnly: true }, /no adapter/);
  giveAdapter(model);
  await refused({ dtype: "q4_0" }, /dtype/);
  await refused({ adapterOnly: true, baseOnly: true }, /baseOnly/);
  await refused({ adapterOnly: true, systemPrompt: "Hi" }, /systemPrompt.*base model's file/);
  await refused({ templateOptions: { tone: "dry" } }, /templateOptions.tone/, "UNKNOWN_OPTION");
  await expectError(() => model.saveGguf("s3://bucket/model.gguf"), "INVALID_ARGUMENT", /path/);
});

test.each([
  ["qwen3", { attention_bias: true }, /qwen3 with attention_bias/],
  ["qwen2", { head_dim: 12 }, /head_dim/],
  ["qwen2", { rope_scaling: { ...yarn, beta_fast: 8 } }, /beta_fast/],
  ["smollm3", {}, /every fourth/],
  ["gemma3_text", { sliding_window_pattern: 6 }, /window in every layer/],
  ["gemma3_text", { layer_types: ["full_attention", "sliding_attention"] }, /do not repeat/],
  ["gemma3_text", { rope_scaling: { ...yarn, attention_factor: 2 } }, /attention_factor/],
  ["gemma3_text", { rope_parameters: { sliding_attention: { rope_type: "linear", factor: 2 } } }, /scaled RoPE/],
] as const)("%s with %o, which llama.cpp would compute otherwise, is refused", async (family, config, message) => {
  const { architecture } = await tinyModel({ family, config });
  await expectError(() => describeArchitecture(architecture), "UNSUPPORTED_MODEL", message);
});

test("a sliding window that llama.cpp lacks becomes the context's length", async () => {
  const { hyperparameters, warnings } = describeArchitecture((await tinyModel({ family: "mistral" })).architecture);
  expect(hyperparameters.context_length).toBe(7);
  expect(warnings).toEqual([expect.stringMatching(/7 tokens, not 2048/)]);
});

test("Gemma 3 27B has the scale that llama.cpp gives a model of 62 layers", async () => {
  const config = { num_hidden_layers: 62, query_pre_attn_scalar: 40 / 4 };
  const { architecture } = await tinyModel({ family: "gemma3_text", config });
  expect(describeArchitecture(architecture).queryScale).toBeCloseTo(1, 12);
});

const byteLevel = { type: "ByteLevel", add_prefix_space: false, use_regex: true };

test.each([
  { pre_tokenizer: { type: "Sequence", pretokenizers: [{ type: "Punctuation", behavior: "Isolated" }, byteLevel] } },
  { pre_tokenizer: { ...byteLevel, add_prefix_space: true } },
  { pre_tokenizer: { type: "Metaspace", replacement: "▁", split: false } },
  { normalizer: { type: "Lowercase" } },
])("a tokenizer with %j is refused", async (fields) => {
  const folder = tinyFolder();
  editJson(folder, "tokenizer.json", fields);
  await expectError(
    async () => (await openModel(folder)).saveGguf(newPath()),
    "UNSUPPORTED_MODEL",
    /tokenizer.json.*splits text/,
  );
});

test("what a GGUF cannot say of a tokenizer is a warning", async () => {
  const folder = tinyFolder({ config: { eos_token_id: [258, 259, 260] } });
  editJson(folder, "tokenizer_config.json", { chat_template: "{{ messages[0].content }}" });
  const [first, ...others] = readJson(folder, "tokenizer.json").added_tokens;
  editJson(folder, "tokenizer.json", { added_tokens: [{ ...first, rstrip: true }, ...others] });
  expect((await (await openModel(folder)).saveGguf(newPath())).warnings).toEqual([
    expect.stringContaining('adds "<|bos|>" to a prompt that is not a chat'),
    expect.stringContaining('may not stop at "<|assistant|>"'),
    expect.stringContaining('spaces beside tokens such as "<|bos|>"'),
  ]);
});
