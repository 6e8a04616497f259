// An architecture in llama.cpp's terms. Much of what a config.json may set is fixed in llama.cpp's code for each family,
// and it would load a model that differs and compute something else. So each difference is made up for, or refused.
import { WhorlError } from "../../core/errors.js";
import type { Architecture, LayerSpec, RopeSettings } from "../architecture.js";
import type { Metadata } from "./format.js";

export interface GgufArchitecture {
  name: "llama" | "qwen2" | "qwen3" | "smollm3" | "gemma3";
  /** The keys that follow the name, such as block_count. */
  hyperparameters: Metadata;
  /** Whether RoPE turns neighbours in a head. In Hugging Face's models it turns each value with one half a head away. */
  rotatesNeighbours: boolean;
  /** What each of RoPE's plain frequencies is divided by, where no key describes the scaling. */
  ropeDivisors: Float32Array | undefined;
  /** Multiplies the weights of the queries' norm, to make up for llama.cpp's own scale of attention. */
  queryScale: number;
  warnings: string[];
}

function cannotCompute(what: string): WhorlError {
  const advice = "Write a merged Hugging Face folder instead, for vLLM or transformers";
  return new WhorlError("UNSUPPORTED_MODEL", `llama.cpp cannot compute ${what}, so this model has no GGUF. ${advice}`);
}

/** The plain frequencies and their scaling. */
function describeRope(name: string, { ropeFrequencies, ropeSettings, ropeScale = 1, headSize }: LayerSpec) {
  const { theta, scaling } = ropeSettings as RopeSettings;
  // llama.cpp lengthens queries and keys by itself under YaRN, and multiplies that by attn_factor.
  const ownScale = scaling?.type === "yarn" ? 0.1 * Math.log(Math.max(scaling.factor, 1)) + 1 : 1;
  const attnFactor = Math.fround(ropeScale / ownScale);
  // In Gemma, it would reach the layers with a sliding window too.
  if (attnFactor !== 1 && name === "gemma3") throw cannotCompute("Gemma 3 with an attention_factor");
  const keys: Metadata = {
    "rope.dimension_count": headSize,
    "rope.freq_base": { float: theta },
    "rope.scaling.attn_factor": attnFactor === 1 ? undefined : { float: attnFactor },
  };
  if (scaling?.type === "other") {
    if (name !== "llama")
      throw cannotCompute(`${name} with llama3 RoPE, or with YaRN's beta_fast, beta_slow or truncate`);
    return { keys, divisors: ropeFrequencies?.map((frequency, pair) => theta ** ((-2 * pair) / headSize) / frequency) };
  }
  if (scaling)
    Object.assign(keys, { "rope.scaling.type": scaling.type, "rope.scaling.factor": { float: scaling.factor } });
  if (scaling?.type === "yarn") keys["rope.scaling.original_context_length"] = Math.round(scaling.trainedPositions);
  return { keys, divisors: undefined };
}

/** Every `period`th layer of Gemma attends to everything, and the others have a window and an unscaled RoPE. */
function describeGemmaWindows(layers: readonly LayerSpec[]): Metadata {
  const sliding = layers.find(({ window }) => window);
  if (!sliding) return {};
  const period = layers.findIndex(({ window }) => !window) + 1;
  if (period === 0) throw cannotCompute("Gemma 3 with a sliding window in every layer");
  if (layers.some(({ window }, layer) => !window !== ((layer + 1) % period === 0)))
    throw cannotCompute("Gemma 3 with layer_types that do not repeat");
  const { theta, scaling } = sliding.ropeSettings as RopeSettings;
  if (scaling) throw cannotCompute("Gemma 3 with a scaled RoPE in its sliding layers");
  return {
    "attention.sliding_window": sliding.window,
    "attention.sliding_window_pattern": period === 6 ? undefined : period,
    "rope.freq_base_swa": { float: theta },
  };
}

function refuseOtherLayers(name: string, { hidden, layers }: Architecture): void {
  const { biased, heads, headSize } = layers[0] as LayerSpec;
  if (name !== "llama" && name !== "qwen2" && biased.length > 0)
    throw cannotCompute(`${name} with attention_bias or mlp_bias`);
  if (name === "qwen2" && heads * headSize !== hidden)
    throw cannotCompute("qwen2 with a head_dim that is not hidden_size / num_attention_heads");
  if (name === "smollm3" && layers.some(({ ropeFrequencies }, layer) => !ropeFrequencies !== (layer % 4 === 3)))
    throw cannotCompute("SmolLM3 unless its layers without RoPE are every fourth");
}

export function describeArchitecture(architecture: Architecture): GgufArchitecture {
  const { family, layers, hidden, positions } = architecture;
  const name = family === "mistral" ? "llama" : family;
  const isGemma = name === "gemma3";
  refuseOtherLayers(name, architecture);
  const first = layers[0] as LayerSpec;
  const { heads, headSize, attentionScale } = first;
  const rope = describeRope(name, (isGemma && layers.find(({ window }) => !window)) || first);
  // Only Gemma has sliding windows there. Within the first window's length they make no difference.
  const context = isGemma ? positions : Math.min(positions, ...layers.map(({ window }) => window ?? positions));
  // llama.cpp knows Gemma 3 27B, whose scale is another, by its number of layers.
  const scaledBy = layers.length === 62 ? Math.floor(hidden / heads) : headSize;
  return {
    name,
    hyperparameters: {
      vocab_size: architecture.vocab,
      context_length: context,
      embedding_length: hidden,
      feed_forward_length: first.intermediate,
      block_count: layers.length,
      "attention.head_count": heads,
      "attention.head_count_kv": first.kvHeads,
      "attention.key_length": headSize,
      "attention.value_length": headSize,
      "attention.layer_norm_rms_epsilon": { float: architecture.normEpsilon },
      ...rope.keys,
      ...(isGemma && describeGemmaWindows(layers)),
    },
    rotatesNeighbours: name === "llama" || name === "smollm3",
    ropeDivisors: rope.divisors,
    queryScale: attentionScale === undefined ? 1 : attentionScale * Math.sqrt(scaledBy),
    warnings:
      context < positions
        ? [
            `llama.cpp has no sliding window for ${family}, so the file's context is ${context} tokens, not ${positions}`,
          ]
        : [],
  };
}
