// Turns config.json into an Architecture. A field that would change the arithmetic is either read or refused.
import { join } from "node:path";
import { boolean, type Check, integer, listOf, number } from "../../core/checks.js";
import { describe } from "../../core/errors.js";
import type { Architecture, LayerSpec, LinearName } from "../architecture.js";
import {
  adapterConfigFile,
  exists,
  Fields,
  invalid,
  isOff,
  readJson,
  readOptionalJson,
  unsupported,
} from "./folder.js";
import { type Rope, readGemmaRopes, readRope } from "./rope.js";

type Family = Architecture["family"];

/** What transformers assumes for absent fields, where the families differ. */
interface FamilyDefaults {
  vocab: number;
  hidden: number;
  intermediate: number;
  layers: number;
  heads: number;
  kvHeads?: number;
  headSize?: number;
  positions: number;
  ropeTheta: number;
  window?: number;
  tiedEmbeddings?: boolean;
  stopTokenId?: number;
}

const llama = { vocab: 32_000, hidden: 4096, intermediate: 11_008, layers: 32, heads: 32, ropeTheta: 10_000 };
const qwen = { ...llama, vocab: 151_936, intermediate: 22_016, kvHeads: 32, positions: 32_768, window: 4096 };
const families: Record<Family, FamilyDefaults> = {
  llama: { ...llama, positions: 2048, stopTokenId: 2 },
  mistral: { ...llama, intermediate: 14_336, kvHeads: 8, positions: 131_072, window: 4096, stopTokenId: 2 },
  qwen2: qwen,
  qwen3: { ...qwen, headSize: 128 },
  smollm3: {
    vocab: 128_256,
    hidden: 2048,
    intermediate: 11_008,
    layers: 36,
    heads: 16,
    kvHeads: 4,
    positions: 32_768,
    ropeTheta: 2e6,
    tiedEmbeddings: true,
    stopTokenId: 128_001,
  },
  gemma3: {
    vocab: 262_208,
    hidden: 2304,
    intermediate: 9216,
    layers: 26,
    heads: 8,
    kvHeads: 4,
    headSize: 256,
    positions: 131_072,
    ropeTheta: 1e6,
    window: 4096,
    tiedEmbeddings: true,
    stopTokenId: 1,
  },
};

/** Each model_type, with the classes that its `architectures` may name. */
const modelTypes: Record<string, { family: Family; classes: string[]; multimodal?: true }> = {
  llama: { family: "llama", classes: ["LlamaForCausalLM"] },
  mistral: { family: "mistral", classes: ["MistralForCausalLM"] },
  // What transformers makes of a Mistral with layer_types.
  ministral: { family: "mistral", classes: ["MinistralForCausalLM", "MistralForCausalLM"] },
  qwen2: { family: "qwen2", classes: ["Qwen2ForCausalLM"] },
  qwen3: { family: "qwen3", classes: ["Qwen3ForCausalLM"] },
  smollm3: { family: "smollm3", classes: ["SmolLM3ForCausalLM"] },
  gemma3_text: { family: "gemma3", classes: ["Gemma3ForCausalLM"] },
  gemma3: { family: "gemma3", classes: ["Gemma3ForConditionalGeneration"], multimodal: true },
};

const limits = { vocab: 2 ** 22, width: 2 ** 17, layers: 1024, headSize: 512, positions: 2 ** 31 - 1 };

/** Words in the names by which other architectures and engines change the arithmetic. */
const arithmeticWords = new Set(
  `act activation alibi attention attn bias bidirectional bitnet cap causal clamp clip compression dim embedding embeddings
  expert experts head heads kv layer layernorm layers logit logits logn mlp moe mrope mult multiplier mup norm qk qkv quant
  quantization residual rmsnorm rope rotary router scalar scale scaling softcap softcapping softmax sparse sparsity window
  yarn`.split(/\s+/),
);

/** Words that make such a name one of training, of a kernel's choice, of what is returned, or a remark. */
const sideWords = new Set(
  `aux by comment commit context description dropout flash fuse fused git grad gradient impl implementation init loss lr
  name note notes output pdrop train trained training unsloth version`.split(/\s+/),
);

/** transformers ignores every field that its model does not read, and tools keep notes in such fields. */
function isNote(key: string, value: unknown): boolean {
  const words = key.split(/[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])/).map((word) => word.toLowerCase());
  if (key.startsWith("_") || isOff(value) || words.some((word) => sideWords.has(word))) return true;
  return !words.some((word) => arithmeticWords.has(word));
}

function readModelType(config: Fields) {
  const name = config.optional("model_type", (value) => value);
  const names = Object.keys(modelTypes).join(", ");
  if (name === undefined) throw invalid(config.path, `it has no model_type (one of ${names})`);
  const type = typeof name === "string" && Object.hasOwn(modelTypes, name) ? modelTypes[name] : undefined;
  if (!type)
    throw unsupported(config.path, `model_type ${describe(name)} is not supported; it must be one of ${names}`);
  config.allowOnly("architectures", ...type.classes.map((each) => [each]));
  return type;
}

function readSize(config: Fields, key: string, fallback: number, limit: number): number {
  const derivable = key === "head_dim" || key === "num_key_value_heads";
  const size = derivable && config.isNull(key) ? fallback : config.withDefault(key, fallback, integer(1));
  if (size > limit) throw unsupported(config.path, `${key} is ${size}, above the limit of ${limit}`);
  return size;
}

function readHeads(config: Fields, defaults: FamilyDefaults, hidden: number) {
  const heads = readSize(config, "num_attention_heads", defaults.heads, limits.width);
  const usualKvHeads = config.isNull("num_key_value_heads") ? heads : (defaults.kvHeads ?? heads);
  const kvHeads = readSize(config, "num_key_value_heads", usualKvHeads, limits.width);
  const headSize = readSize(config, "head_dim", defaults.headSize ?? Math.floor(hidden / heads), limits.headSize);
  if (heads % kvHeads !== 0)
    throw invalid(config.path, `num_attention_heads (${heads}) must be a multiple of num_key_value_heads (${kvHeads})`);
  if (headSize === 0 || headSize % 2 !== 0)
    throw invalid(config.path, `head_dim must be even and positive, since RoPE rotates pairs; got ${headSize}`);
  if (heads * headSize > limits.width) {
    const problem = `num_attention_heads times head_dim is ${heads * headSize}, above the limit of ${limits.width}`;
    throw unsupported(config.path, problem);
  }
  return { heads, kvHeads, headSize };
}

function requireEachLayer(config: Fields, key: string, list: readonly unknown[], layers: number): void {
  if (list.length < layers) throw invalid(config.path, `${key} has ${list.length} entries for ${layers} layers`);
}

/** Whether a layer has RoPE. Only in SmolLM3 do some go without. */
function readHasRope(config: Fields, family: Family, layers: number): (layer: number) => boolean {
  if (family !== "smollm3") return () => true;
  const interval = config.withDefault("no_rope_layer_interval", 4, integer(1));
  // Despite the name, 1 marks a layer with RoPE.
  const marks = config.optional("no_rope_layers", listOf(integer(0, 1), limits.layers));
  if (marks) requireEachLayer(config, "no_rope_layers", marks, layers);
  return (layer) => (marks ? marks[layer] === 1 : (layer + 1) % interval !== 0);
}

/** Each layer's sliding window, if it has one. Many configs describe a window that no layer uses. */
function readWindows(config: Fields, family: Family, layers: number, hasRope: (layer: number) => boolean) {
  if (family === "llama") config.allowOnly("sliding_window");
  const switchedOn = config.optional("use_sliding_window", boolean) || family === "mistral" || family === "gemma3";
  const size = config.optional("sliding_window", integer(0, limits.positions)) ?? families[family].window;
  const window = switchedOn && !config.isNull("sliding_window") ? size : undefined;
  const firstWindowed = config.optional("max_window_layers", integer(0)) ?? 28;
  const pattern = family === "gemma3" ? config.withDefault("sliding_window_pattern", 6, integer(1)) : 1;
  const usuallySlides = (layer: number) => {
    if (family === "gemma3") return (layer + 1) % pattern !== 0;
    if (window === undefined) return false;
    return family === "smollm3" ? !hasRope(layer) : family === "mistral" || layer >= firstWindowed;
  };

  const types = config.optional("layer_types", listOf(String, limits.layers));
  const other = types?.find((type) => type !== "full_attention" && type !== "sliding_attention");
  if (other !== undefined) {
    const problem = `layer_types holds ${describe(other)}; only "full_attention" and "sliding_attention" are supported`;
    throw unsupported(config.path, problem);
  }
  if (types?.includes("sliding_attention")) requireEachLayer(config, "layer_types", types, layers);
  return Array.from({ length: layers }, (_, layer) => {
    if (types ? types[layer] !== "sliding_attention" : !usuallySlides(layer)) return undefined;
    if (window) return window;
    throw invalid(config.path, `layer ${layer} has sliding attention, but no sliding_window is in use`);
  });
}

function readBiased(config: Fields, family: Family): LinearName[] {
  if (family !== "llama" && family !== "smollm3") config.allowOnly("mlp_bias", false);
  if (family === "mistral") config.allowOnly("attention_bias", false);
  const attention = config.optional("attention_bias", boolean);
  // Qwen2 has these three whatever attention_bias says.
  if (family === "qwen2") return ["q_proj", "k_proj", "v_proj"];
  const biased: LinearName[] = attention ? ["q_proj", "k_proj", "v_proj", "o_proj"] : [];
  return config.optional("mlp_bias", boolean) ? [...biased, "gate_proj", "up_proj", "down_proj"] : biased;
}

/** What all the layers of a family have in common, besides their sizes. */
function readLayerParts(config: Fields, family: Family) {
  if (family !== "gemma3") {
    config.allowOnly("hidden_act", "silu", "swish");
    return { qkNorm: family === "qwen3" };
  }
  for (const key of ["hidden_activation", "hidden_act"]) config.allowOnly(key, "gelu_pytorch_tanh");
  for (const key of ["attn_logit_softcapping", "final_logit_softcapping"]) config.allowOnly(key);
  config.allowOnly("use_bidirectional_attention", false);
  const attentionScale = config.withDefault("query_pre_attn_scalar", 256, number(1e-6, 1e6)) ** -0.5;
  return { qkNorm: true, outputNorms: true, gate: "gelu" as const, attentionScale };
}

function readLayers(config: Fields, family: Family, hidden: number): Pick<Architecture, "layers" | "positions"> {
  const defaults = families[family];
  const count = readSize(config, "num_hidden_layers", defaults.layers, limits.layers);
  const positions = readSize(config, "max_position_embeddings", defaults.positions, limits.positions);
  const shared = {
    ...readHeads(config, defaults, hidden),
    intermediate: readSize(config, "intermediate_size", defaults.intermediate, limits.width),
    biased: readBiased(config, family),
    ...readLayerParts(config, family),
  };
  const context = { headSize: shared.headSize, positions, defaultTheta: defaults.ropeTheta };
  const { full, sliding = full }: { full: Rope; sliding?: Rope } =
    family === "gemma3" ? readGemmaRopes(config, context) : { full: readRope(config, context) };
  const hasRope = readHasRope(config, family, count);
  const layers = readWindows(config, family, count, hasRope).map((window, layer): LayerSpec => {
    const { positions: _, ...rope } = window ? sliding : full;
    return { ...shared, ...(hasRope(layer) ? rope : { ropeFrequencies: undefined }), ...(window && { window }) };
  });
  // People add YaRN to a config, and leave max_position_embeddings as it was.
  return { layers, positions: Math.min(Math.max(positions, full.positions ?? 0), limits.positions) };
}

function refuseOtherModels(config: Fields): void {
  for (const key of ["quantization_config", "auto_map"]) config.allowOnly(key);
  for (const key of ["use_mrope", "is_encoder_decoder", "add_cross_attention"]) config.allowOnly(key, false);
  for (const key of ["is_causal", "use_rope"]) config.allowOnly(key, true);
  config.allowOnly("pruned_heads", {});
}

/** `text` is the part of the config that describes the text model: all of it, unless the model is multimodal. */
function readArchitecture(config: Fields): { architecture: Architecture; text: Fields } {
  const { family, multimodal } = readModelType(config);
  const defaults = families[family];
  const text = multimodal ? config.nested("text_config") : config;
  if (multimodal) text.allowOnly("model_type", "gemma3_text");
  for (const part of [config, text]) refuseOtherModels(part);

  const hidden = readSize(text, "hidden_size", defaults.hidden, limits.width);
  const [tied, textTied] = [config, text].map((part) => part.optional("tie_word_embeddings", boolean));
  const architecture: Architecture = {
    family,
    ...(multimodal && { multimodal }),
    vocab: readSize(text, "vocab_size", defaults.vocab, limits.vocab),
    hidden,
    normEpsilon: text.withDefault("rms_norm_eps", 1e-6, number(0, 1)),
    ...(family === "gemma3" && { normOffset: 1, embeddingScale: Math.sqrt(hidden) }),
    tiedEmbeddings: tied ?? textTied ?? defaults.tiedEmbeddings ?? false,
    ...readLayers(text, family, hidden),
  };
  for (const part of [config, text]) part.refuseOthers(isNote);
  return { architecture, text };
}

/** The end-of-text tokens that generation_config.json and then these configs name. */
export async function readEosTokenIds(folder: string, vocab: number, ...configs: Fields[]): Promise<number[]> {
  const path = join(folder, "generation_config.json");
  const generation = new Fields(path, (await readOptionalJson(path)) ?? {});
  const id = integer(0, vocab - 1);
  const ids: Check<number[]> = (value, name) =>
    Array.isArray(value) ? listOf(id, vocab)(value, name) : [id(value, name)];
  return [...new Set([generation, ...configs].flatMap((fields) => fields.optional("eos_token_id", ids) ?? []))];
}

export async function readModelConfig(folder: string): Promise<{ architecture: Architecture; stopTokenIds: number[] }> {
  const path = join(folder, "config.json");
  if (!(await exists(path)) && (await exists(join(folder, adapterConfigFile))))
    throw invalid(folder, "this is an adapter, not a model. Load its base model, with this folder as the adapter");
  const config = new Fields(path, await readJson(path));
  const { architecture, text } = readArchitecture(config);
  const named = await readEosTokenIds(folder, architecture.vocab, config, text);
  const { stopTokenId = Infinity } = families[architecture.family];
  const takesDefault = named.length === 0 && !text.isNull("eos_token_id") && stopTokenId < architecture.vocab;
  return { architecture, stopTokenIds: takesDefault ? [stopTokenId] : named };
}
