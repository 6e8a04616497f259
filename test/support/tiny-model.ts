// Writes a complete Hugging Face folder with seeded random weights, which transformers loads too.
import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { encodeHeader } from "../../src/io/safetensors.js";
import { type Dtype, dtypeBytes, fromFloat32 } from "../../src/llm/files/dtypes.js";

export interface TinyTokenizerOptions {
  chatTemplate?: string | { name: string; template: string }[];
  /** More added tokens, from id 261 on, and whether each is special. */
  addedTokens?: Record<string, boolean>;
}

export interface TinyModelOptions extends TinyTokenizerOptions {
  family?: keyof typeof familyFields;
  /** Gemma 3 as its larger sizes are published: beside a vision tower. `config` is then that of the text model. */
  multimodal?: boolean;
  dtype?: Dtype;
  shards?: number;
  seed?: number;
  /** Merged over config.json. */
  config?: object;
}

/** Ids 0 to 255 are the bytes of UTF-8. */
export const tinyTokens = { bos: 256, eos: 257, system: 258, user: 259, assistant: 260 };

export const tinyChatTemplate =
  "{{ bos_token }}{% for message in messages %}<|{{ message.role }}|>{{ message.content }}{{ eos_token }}{% endfor %}" +
  "{% if add_generation_prompt %}<|assistant|>{% endif %}";

/** The tiny model's template, but it lists tools, and writes each call's name and arguments between these texts. */
export function callingTemplate(before: string, between: string, after: string): string {
  const [first, second, third] = [before, between, after].map((text) => `{{ ${JSON.stringify(text)} }}`);
  const calls = `{% for call in message.tool_calls or [] %}${first}{{ call.function.name }}${second}{{ call.function.arguments | tojson }}${third}{% endfor %}`;
  const listing = "{% if tools %}{{ tools | tojson }}{% endif %}";
  return listing + tinyChatTemplate.replace("{{ message.content }}", () => `{{ message.content }}${calls}`);
}

const familyFields = {
  llama: { architectures: ["LlamaForCausalLM"], tie_word_embeddings: false },
  qwen2: { architectures: ["Qwen2ForCausalLM"], tie_word_embeddings: true },
  qwen3: { architectures: ["Qwen3ForCausalLM"], tie_word_embeddings: false, head_dim: 12 },
  // Their windows are shorter than most tests' sequences, and each has a layer of each of its kinds.
  mistral: { architectures: ["MistralForCausalLM"], tie_word_embeddings: false, sliding_window: 7 },
  smollm3: {
    architectures: ["SmolLM3ForCausalLM"],
    tie_word_embeddings: true,
    no_rope_layer_interval: 2,
    pad_token_id: null,
  },
  gemma3_text: {
    architectures: ["Gemma3ForCausalLM"],
    tie_word_embeddings: true,
    head_dim: 12,
    hidden_act: undefined,
    query_pre_attn_scalar: 7,
    sliding_window: 7,
    sliding_window_pattern: 2,
    rope_local_base_freq: 50,
    rope_scaling: { rope_type: "linear", factor: 8 },
  },
};

function configOf({ family = "llama", dtype = "BF16", config, addedTokens = {} }: TinyModelOptions) {
  return {
    model_type: family,
    vocab_size: 261 + Object.keys(addedTokens).length,
    hidden_size: 40,
    intermediate_size: 72,
    num_hidden_layers: 2,
    num_attention_heads: 4,
    num_key_value_heads: 2,
    head_dim: undefined as number | undefined,
    attention_bias: undefined as boolean | undefined,
    mlp_bias: undefined as boolean | undefined,
    hidden_act: "silu",
    max_position_embeddings: 2048,
    rms_norm_eps: 1e-5,
    rope_theta: 1000,
    bos_token_id: tinyTokens.bos,
    eos_token_id: tinyTokens.eos,
    torch_dtype: { BF16: "bfloat16", F16: "float16", F32: "float32" }[dtype],
    ...familyFields[family],
    ...config,
  };
}

interface RandomTensor {
  name: string;
  shape: number[];
  mean: number;
  deviation: number;
}

/** Worked out apart from the readers, so that tests of those compare two accounts of the layout. */
function tensorsOf(config: ReturnType<typeof configOf>): RandomTensor[] {
  const { hidden_size: hidden, intermediate_size: intermediate, model_type: family } = config;
  const headSize = config.head_dim ?? Math.floor(hidden / config.num_attention_heads);
  const queries = config.num_attention_heads * headSize;
  const keys = (config.num_key_value_heads ?? config.num_attention_heads) * headSize;
  const tensors: RandomTensor[] = [];
  const isGemma = family === "gemma3_text";
  const norm = (path: string, size: number) =>
    tensors.push({ name: `${path}.weight`, shape: [size], mean: isGemma ? 0 : 1, deviation: 0.2 });
  const linear = (path: string, outputs: number, inputs: number, biased = false, gain = 1) => {
    tensors.push({ name: `${path}.weight`, shape: [outputs, inputs], mean: 0, deviation: gain / Math.sqrt(inputs) });
    if (biased) tensors.push({ name: `${path}.bias`, shape: [outputs], mean: 0, deviation: 0.3 });
  };
  const logitDeviation = 1.5;
  linear("model.embed_tokens", config.vocab_size, hidden, false, logitDeviation);
  for (let layer = 0; layer < config.num_hidden_layers; layer++) {
    const block = `model.layers.${layer}`;
    const inputsBiased = family === "qwen2" || config.attention_bias;
    norm(`${block}.input_layernorm`, hidden);
    linear(`${block}.self_attn.q_proj`, queries, hidden, inputsBiased);
    linear(`${block}.self_attn.k_proj`, keys, hidden, inputsBiased);
    linear(`${block}.self_attn.v_proj`, keys, hidden, inputsBiased);
    linear(`${block}.self_attn.o_proj`, hidden, queries, family !== "qwen2" && config.attention_bias);
    for (const name of family === "qwen3" || isGemma ? ["q_norm", "k_norm"] : [])
      norm(`${block}.self_attn.${name}`, headSize);
    norm(`${block}.post_attention_layernorm`, hidden);
    for (const place of isGemma ? ["pre", "post"] : []) norm(`${block}.${place}_feedforward_layernorm`, hidden);
    linear(`${block}.mlp.gate_proj`, intermediate, hidden, config.mlp_bias);
    linear(`${block}.mlp.up_proj`, intermediate, hidden, config.mlp_bias);
    linear(`${block}.mlp.down_proj`, hidden, intermediate, config.mlp_bias);
  }
  norm("model.norm", hidden);
  if (!config.tie_word_embeddings) linear("lm_head", config.vocab_size, hidden, false, logitDeviation);
  return tensors;
}

/** Puts the text model beside the smallest vision tower that transformers takes. */
function withVisionTower(text: ReturnType<typeof configOf>, textTensors: RandomTensor[]) {
  const [width, tower] = [4, "vision_tower.vision_model"];
  const { architectures: _, eos_token_id, torch_dtype, ...text_config } = text;
  const sizes = { hidden_size: width, intermediate_size: width, num_hidden_layers: 1, num_attention_heads: 1 };
  const config = {
    model_type: "gemma3",
    architectures: ["Gemma3ForConditionalGeneration"],
    eos_token_id,
    torch_dtype,
    mm_tokens_per_image: 1,
    text_config,
    vision_config: {
      model_type: "siglip_vision_model",
      ...sizes,
      image_size: 2,
      patch_size: 2,
      vision_use_head: false,
    },
  };
  const linears = [..."qkv", "out"].map((name) => `self_attn.${name}_proj`).concat("mlp.fc1", "mlp.fc2");
  const biased = (path: string, ...inputs: number[]) => [
    { name: `${tower}.${path}.weight`, shape: [width, ...inputs] },
    { name: `${tower}.${path}.bias`, shape: [width] },
  ];
  const vision = [
    ...biased("embeddings.patch_embedding", 3, 2, 2),
    { name: `${tower}.embeddings.position_embedding.weight`, shape: [1, width] },
    ...linears.flatMap((name) => biased(`encoder.layers.0.${name}`, width)),
    ...["encoder.layers.0.layer_norm1", "encoder.layers.0.layer_norm2", "post_layernorm"].flatMap((path) =>
      biased(path),
    ),
    { name: "multi_modal_projector.mm_input_projection_weight", shape: [width, text.hidden_size] },
    { name: "multi_modal_projector.mm_soft_emb_norm.weight", shape: [width] },
  ];
  const tensors = [
    ...textTensors.map((tensor) => ({ ...tensor, name: `language_model.${tensor.name}` })),
    ...vision.map((tensor) => ({ ...tensor, mean: 0, deviation: 1 })),
  ];
  return { config, tensors };
}

const countOf = (shape: number[]) => shape.reduce((product, length) => product * length, 1);

/** Uniform values from a xorshift generator. */
export function randomValues(count: number, seed: number, deviation: number, mean = 0): Float32Array {
  const values = new Float32Array(count);
  const step = (deviation * Math.sqrt(3)) / 2 ** 31;
  let state = Math.imul(seed + 1, 0x9e3779b1) || 1;
  for (let index = 0; index < count; index++) {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    values[index] = mean + Math.imul(state, 0x2c1b3c6d) * step;
  }
  return values;
}

function writeJson(folder: string, name: string, value: unknown): void {
  writeFileSync(join(folder, name), `${JSON.stringify(value, null, 2)}\n`);
}

function writeWeights(folder: string, tensors: RandomTensor[], options: TinyModelOptions): void {
  const { dtype = "BF16", shards = 1, seed = 0 } = options;
  const numbered = (number: number) => String(number).padStart(5, "0");
  const entries = tensors.map((tensor, index) => ({
    ...tensor,
    dtype,
    bytes: countOf(tensor.shape) * dtypeBytes[dtype],
    seed: seed * 65_537 + index,
    file:
      shards === 1 ? "model.safetensors" : `model-${numbered((index % shards) + 1)}-of-${numbered(shards)}.safetensors`,
  }));
  for (const file of new Set(entries.map((entry) => entry.file))) {
    const held = entries.filter((entry) => entry.file === file);
    writeFileSync(join(folder, file), encodeHeader({ format: "pt" }, held));
    for (const { shape, seed, deviation, mean } of held)
      appendFileSync(join(folder, file), fromFloat32(randomValues(countOf(shape), seed, deviation, mean), dtype));
  }
  if (shards === 1) return;
  writeJson(folder, "model.safetensors.index.json", {
    metadata: { total_size: entries.reduce((sum, { bytes }) => sum + bytes, 0) },
    weight_map: Object.fromEntries(entries.map(({ name, file }) => [name, file])),
  });
}

/** Byte-level vocabularies spell the bytes that do not print as the characters from U+0100 on. */
function byteVocabulary(): Record<string, number> {
  let substitute = 256;
  const prints = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Object.fromEntries(
    Array.from({ length: 256 }, (_, byte) => [String.fromCharCode(prints(byte) ? byte : substitute++), byte]),
  );
}

export function writeTinyTokenizer(
  folder: string,
  { chatTemplate = tinyChatTemplate, addedTokens = {} }: TinyTokenizerOptions,
): void {
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: true };
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
  const framed = (id: string) => [{ SpecialToken: { id: "<|bos|>", type_id: 0 } }, { Sequence: { id, type_id: 0 } }];
  writeJson(folder, "tokenizer.json", {
    version: "1.0",
    added_tokens: [
      ...Object.entries(tinyTokens).map(([name, id]) => ({ id, content: `<|${name}|>`, ...flags })),
      ...Object.entries(addedTokens).map(([content, special], index) => ({
        id: 261 + index,
        content,
        ...flags,
        special,
      })),
    ],
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: {
      type: "TemplateProcessing",
      single: framed("A"),
      pair: [...framed("A"), ...framed("B")],
      special_tokens: { "<|bos|>": { id: "<|bos|>", ids: [tinyTokens.bos], tokens: ["<|bos|>"] } },
    },
    decoder: byteLevel,
    model: { type: "BPE", vocab: byteVocabulary(), merges: [] },
  });
  writeJson(folder, "tokenizer_config.json", {
    tokenizer_class: "PreTrainedTokenizerFast",
    model_input_names: ["input_ids", "attention_mask"],
    bos_token: "<|bos|>",
    eos_token: "<|eos|>",
    pad_token: "<|eos|>",
    chat_template: chatTemplate,
  });
}

/** By default a Llama in BF16, in one file. */
export function writeTinyModel(folder: string, options: TinyModelOptions = {}): void {
  const text = configOf(options);
  const { config, tensors } = options.multimodal
    ? withVisionTower(text, tensorsOf(text))
    : { config: text, tensors: tensorsOf(text) };
  mkdirSync(folder, { recursive: true });
  writeJson(folder, "config.json", config);
  writeJson(folder, "generation_config.json", { bos_token_id: text.bos_token_id, eos_token_id: text.eos_token_id });
  writeWeights(folder, tensors, options);
  writeTinyTokenizer(folder, options);
}
