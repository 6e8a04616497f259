import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readModelConfig } from "../../../src/llm/files/config.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { editJson, tinyModel } from "./fixtures.js";

function read(config: object) {
  const folder = scratchFolder();
  writeFileSync(join(folder, "config.json"), JSON.stringify({ model_type: "llama", ...config }));
  return readModelConfig(folder);
}

const architectureOf = async (config: object) => (await read(config)).architecture;

const layerOf = async (config: object) => (await architectureOf(config)).layers[0];

const llama3 = {
  rope_type: "llama3",
  factor: 32,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 8192,
};

const yarn = { rope_type: "yarn", factor: 4, original_max_position_embeddings: 32_768 };

test("every size comes from its field", async () => {
  const layer = {
    heads: 4,
    kvHeads: 2,
    headSize: 12,
    intermediate: 72,
    ropeFrequencies: expect.objectContaining({ 0: 1, 3: expect.closeTo(1000 ** -0.5, 8) }),
    ropeSettings: { theta: 1000 },
    qkNorm: true,
    biased: [],
  };
  expect((await tinyModel({ family: "qwen3" })).architecture).toEqual({
    family: "qwen3",
    vocab: 261,
    hidden: 40,
    positions: 2048,
    normEpsilon: 1e-5,
    tiedEmbeddings: false,
    layers: [layer, layer],
  });
});

test.each([
  [{ num_attention_heads: 64 }, { vocab: 32_000, kvHeads: 64, headSize: 64, positions: 2048, qkNorm: false }],
  [
    { model_type: "qwen2", num_attention_heads: 64 },
    { vocab: 151_936, kvHeads: 32, headSize: 64, biased: ["q_proj", "k_proj", "v_proj"] },
  ],
  [
    { model_type: "qwen3", num_attention_heads: 64, num_key_value_heads: null },
    { kvHeads: 64, headSize: 128 },
  ],
  [{ attention_bias: true }, { biased: ["q_proj", "k_proj", "v_proj", "o_proj"] }],
  [{ mlp_bias: true }, { biased: ["gate_proj", "up_proj", "down_proj"] }],
])("%o takes its family's defaults", async (config, expected) => {
  const { layers, ...whole } = await architectureOf(config);
  for (const layer of layers) expect({ ...whole, ...layer }).toMatchObject(expected);
});

test("Llama 3's scaling keeps short waves, slows long ones and blends the rest, in either spelling", async () => {
  const plain = (await layerOf({ rope_theta: 5e5 })).ropeFrequencies;
  const scaled = (await layerOf({ rope_theta: 5e5, rope_scaling: llama3 })).ropeFrequencies;
  const kept = ((8192 * plain[32]) / (2 * Math.PI) - 1) / 3;
  expect([scaled[28], scaled[35]]).toEqual([plain[28], plain[35] / 32]);
  expect(scaled[32] / plain[32]).toBeCloseTo(kept + (1 - kept) / 32, 6);
  expect((await layerOf({ rope_parameters: { ...llama3, rope_theta: 5e5 } })).ropeFrequencies).toEqual(scaled);
  const unscaled = { rope_parameters: { rope_type: "default", rope_theta: 5e5 }, rope_scaling: null };
  expect((await layerOf(unscaled)).ropeFrequencies).toEqual(plain);
});

test("YaRN lengthens a model whose max_position_embeddings was left as it was, and ignores attn_factor", async () => {
  const config = { max_position_embeddings: 40_960, rope_scaling: yarn };
  const architecture = await architectureOf(config);
  expect(architecture.positions).toBe(131_072);
  expect(architecture.layers[0].ropeScale).toBeCloseTo(1.138629, 6);
  expect(await architectureOf({ ...config, rope_scaling: { ...yarn, attn_factor: 0.878 } })).toEqual(architecture);
});

test.each([
  { is_llama_config: true, rope_interleaved: false, pretraining_tp: 1, "transformers.js_config": { dtype: "q4" } },
  { _name_or_path: "a/b", unsloth_fixed: true, pad_token_id: -1, dtype: "bfloat16", quantization_config: null },
  { model_type: "qwen2", sliding_window: 32_768, use_sliding_window: false, max_window_layers: 21, use_mrope: false },
  { model_type: "qwen2", sliding_window: 64, use_sliding_window: true, max_window_layers: 32 },
  { model_type: "qwen3", sliding_window: null, num_hidden_layers: 1, layer_types: ["full_attention"] },
  { model_name: "unsloth/Qwen3-0.6B", unsloth_version: "2026.1", license: "mit", tags: ["a"], training_steps: 500 },
  { git_head: "3b53a96", context_window: 8192, quantization_notes: "none", trained_layers: [0], flash_attn_version: 2 },
  { quantized_by: "me", base_model: "a/b", max_grad_norm: 1, hidden_dropout: 0.1, use_flash_attention_2: true },
  {
    output_router_logits: false,
    use_qk_norm: false,
    is_causal: true,
    per_layer_config: {},
    trainedWith: { name: "x" },
  },
])("%o changes nothing", async (config) => {
  const { model_type = "llama", num_hidden_layers } = config;
  expect(await read(config)).toEqual(await read({ model_type, num_hidden_layers }));
});

test.each([
  [{ model_type: "mixtral" }, /model_type "mixtral"/],
  [{ model_type: "constructor" }, /model_type "constructor"/],
  [{ architectures: ["LlamaForSequenceClassification"] }, /LlamaForSequenceClassification/],
  [{ hidden_act: "gelu" }, /hidden_act = "gelu"/],
  [{ quantization_config: { bits: 4 } }, /quantization_config/],
  [{ auto_map: { AutoModel: "own.Model" } }, /auto_map/],
  [{ rope_scaling: { type: "dynamic", factor: 2 } }, /rope_scaling.type = "dynamic"/],
  [{ rope_parameters: { rope_type: "longrope" } }, /rope_parameters.rope_type = "longrope"/],
  [{ rope_scaling: { factor: 2 } }, /rope_scaling.factor/],
  [{ rope_parameters: { partial_rotary_factor: 0.5 } }, /partial_rotary_factor/],
  [{ partial_rotary_factor: 0.5 }, /partial_rotary_factor/],
  [{ rope_interleaved: true }, /rope_interleaved/],
  [{ sliding_window: 64 }, /sliding_window/],
  [{ rope_scaling: { ...yarn, extrapolation_factor: 2 } }, /rope_scaling.extrapolation_factor/],
  [{ model_type: "qwen3", layer_types: ["chunked_attention"] }, /layer_types holds "chunked_attention"/],
  [{ model_type: "mistral", attention_bias: true }, /attention_bias/],
  [{ model_type: "gemma3_text", final_logit_softcapping: 30 }, /final_logit_softcapping = 30 is not supported/],
  [{ model_type: "gemma3_text", use_bidirectional_attention: true }, /use_bidirectional_attention/],
  [{ model_type: "gemma3_text", rope_parameters: yarn }, /rope_parameters.rope_type/],
  [{ model_type: "gemma3", quantization_config: { bits: 4 } }, /quantization_config/],
  [{ model_type: "gemma3", text_config: { model_type: "llama" } }, /text_config.model_type/],
  [{ model_type: "gemma3", text_config: { hidden_activation: "gelu" } }, /text_config.hidden_activation/],
  [{ model_type: "gemma3", text_config: { logit_scale: 2 } }, /text_config.logit_scale/],
  [{ model_type: "qwen3", mlp_bias: true }, /mlp_bias/],
  ...Object.entries({
    logit_scale: 0.5,
    final_logit_softcapping: 30,
    embedding_multiplier: 12,
    scale_depth: 1.4,
    clip_qkv: 8,
    num_local_experts: 8,
    no_rope_layers: [1, 0],
    use_qk_norm: true,
    is_causal: false,
    attention_chunk_size: 8192,
    hidden_activation: "gelu",
    use_parallel_residual: true,
    per_layer_config: { 0: { intermediate_size: 8 } },
    quantization: { bits: 4 },
  }).map(([key, value]) => [{ [key]: value }, new RegExp(`${key} = `)]),
  [{ vocab_size: 2 ** 22 + 1 }, /vocab_size .* limit/],
  [{ hidden_size: 2 ** 17 + 1 }, /hidden_size .* limit/],
  [{ intermediate_size: 2 ** 17 + 1 }, /intermediate_size .* limit/],
  [{ num_hidden_layers: 1025 }, /num_hidden_layers .* limit/],
  [{ head_dim: 514 }, /head_dim .* limit/],
  [{ head_dim: 512, num_attention_heads: 257 }, /times head_dim .* limit/],
])("%o is unsupported", async (config, message) => {
  await expectError(() => read(config), "UNSUPPORTED_MODEL", message);
});

test.each([
  [{ model_type: undefined }, /no model_type/],
  [{ hidden_size: "4096" }, /hidden_size must be an integer/],
  [{ num_hidden_layers: 0 }, /num_hidden_layers/],
  [{ head_dim: 7 }, /head_dim must be even/],
  [{ num_key_value_heads: 5 }, /multiple of num_key_value_heads/],
  [{ rms_norm_eps: -1 }, /rms_norm_eps/],
  [{ rms_norm_eps: null }, /rms_norm_eps/],
  [{ rope_theta: null }, /rope_theta/],
  [{ hidden_size: null }, /hidden_size/],
  [{ rope_theta: 0 }, /rope_theta/],
  [{ rope_theta: 5, rope_parameters: { rope_theta: 6 } }, /disagree/],
  [{ rope_scaling: llama3, rope_parameters: { rope_type: "default" } }, /disagree/],
  [{ rope_scaling: { ...llama3, factor: undefined } }, /rope_scaling.factor/],
  [{ rope_scaling: { ...llama3, high_freq_factor: 1 } }, /must exceed/],
  [{ rope_scaling: { rope_type: "yarn" } }, /rope_scaling.factor/],
  [{ rope_scaling: yarn, rope_theta: 1 }, /rope_theta above 1/],
  [{ rope_scaling: yarn, rope_parameters: { ...yarn, attention_factor: 1 } }, /disagree/],
  [{ model_type: "mistral", sliding_window: 0 }, /no sliding_window is in use/],
  [{ model_type: "qwen3", num_hidden_layers: 1, layer_types: ["sliding_attention"] }, /no sliding_window is in use/],
  [{ model_type: "gemma3_text", layer_types: ["sliding_attention"] }, /layer_types has 1 entries for 26 layers/],
  [{ model_type: "smollm3", no_rope_layers: [1, 0] }, /no_rope_layers has 2 entries for 36 layers/],
  [{ eos_token_id: [2, 32_000] }, /eos_token_id\[1\]/],
])("%o is invalid", async (config, message) => {
  await expectError(() => read(config), "INVALID_MODEL", message);
});

test("every end-of-sequence id that the model lists stops it", async () => {
  const { folder } = await tinyModel({ config: { eos_token_id: 1 } });
  editJson(folder, "generation_config.json", { eos_token_id: [1, 106] });
  expect((await readModelConfig(folder)).stopTokenIds).toEqual([1, 106]);
  editJson(folder, "config.json", { eos_token_id: 0 });
  expect((await readModelConfig(folder)).stopTokenIds).toEqual([1, 106, 0]);
  const gemma = { model_type: "gemma3", text_config: { eos_token_id: 106 } };
  expect((await read({ ...gemma, eos_token_id: 1 })).stopTokenIds).toEqual([1, 106]);
  expect((await read({})).stopTokenIds).toEqual([2]);
  expect((await read({ eos_token_id: null })).stopTokenIds).toEqual([]);
});

test("a byte-order mark is fine; a broken or absent file, or an adapter's folder, is named", async () => {
  const { folder, architecture } = await tinyModel();
  const path = join(folder, "config.json");
  writeFileSync(path, `\uFEFF${readFileSync(path, "utf8")}`);
  expect((await readModelConfig(folder)).architecture).toEqual(architecture);
  writeFileSync(path, '{"model_type": "lla');
  await expectError(() => readModelConfig(folder), "INVALID_MODEL", /config.json: it is not JSON/);
  writeFileSync(path, "\uFEFF{}", "utf16le");
  await expectError(() => readModelConfig(folder), "INVALID_MODEL", /not JSON/);
  renameSync(path, join(folder, "adapter_config.json"));
  await expectError(() => readModelConfig(folder), "INVALID_MODEL", /is an adapter/);
  await expectError(() => readModelConfig(scratchFolder()), "INVALID_MODEL", /config.json: there is no such file/);
});
