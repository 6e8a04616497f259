// What a transformer computes, layer by layer, and the names and shapes of the tensors that this takes.

export const linearNames = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"] as const;

/** A linear layer of each transformer block, by its name in Hugging Face's models. */
export type LinearName = (typeof linearNames)[number];

/** What RoPE's frequencies were made from, for formats that store this in their place. */
export interface RopeSettings {
  theta: number;
  /** Absent if it is not scaled. "other" is any scaling that a factor does not describe, such as YaRN with its own ramp. */
  scaling?:
    | { type: "linear"; factor: number }
    | { type: "yarn"; factor: number; trainedPositions: number }
    | { type: "other" };
}

/** All in which one layer may differ from the next. native/llm/architecture.h is the addon's side of it. */
export interface LayerSpec {
  heads: number;
  kvHeads: number;
  headSize: number;
  /** The width of the MLP. */
  intermediate: number;
  /** RoPE's angle per position for each pair of a head, with any scaling applied: headSize / 2 of them, if it has RoPE. */
  ropeFrequencies: Float32Array | undefined;
  ropeSettings?: RopeSettings;
  /** Multiplies RoPE's cosines and sines. Default 1. */
  ropeScale?: number;
  /** A token attends to this many tokens, itself included. Default: to all before it. */
  window?: number;
  /** Multiplies attention's scores. Default 1 / sqrt(headSize). */
  attentionScale?: number;
  /** The MLP's activation. GELU is its approximation by tanh. Default "silu". */
  gate?: "silu" | "gelu";
  /** Whether what attention and the MLP each add to the hidden states first goes through an RMS norm. */
  outputNorms?: boolean;
  /** Whether each head's queries and keys go through an RMS norm. */
  qkNorm: boolean;
  biased: readonly LinearName[];
}

/** All that the arithmetic needs of a model's config.json. */
export interface Architecture {
  family: "llama" | "mistral" | "qwen2" | "qwen3" | "smollm3" | "gemma3";
  /** Whether its files hold it as the text model of a larger one, beside a vision tower. */
  multimodal?: boolean;
  vocab: number;
  hidden: number;
  /** The longest sequence. */
  positions: number;
  normEpsilon: number;
  /** Is added to every norm's stored weights. Default 0. */
  normOffset?: number;
  /** Multiplies the embeddings, but not the LM head. Default 1. */
  embeddingScale?: number;
  /** Whether the embedding is also the LM head. */
  tiedEmbeddings: boolean;
  layers: readonly LayerSpec[];
}

/** One linear of one layer. */
export interface LinearId {
  layer: number;
  linear: LinearName;
}

/** In the model's order: layer by layer, and within one as in `linearNames`. */
export function linearsOf({ layers }: Architecture, wanted: readonly LinearName[] = linearNames): LinearId[] {
  const linears = linearNames.filter((linear) => wanted.includes(linear));
  return layers.flatMap((_, layer) => linears.map((linear) => ({ layer, linear })));
}

export function linearPath({ layer, linear }: LinearId): string {
  return `model.layers.${layer}.${/^[qkvo]_/.test(linear) ? "self_attn" : "mlp"}.${linear}`;
}

export function linearShape({ hidden, layers }: Architecture, { layer, linear }: LinearId) {
  const { intermediate, heads, kvHeads, headSize } = layers[layer] as LayerSpec;
  const [queries, keys] = [heads * headSize, kvHeads * headSize];
  return {
    q_proj: { outputs: queries, inputs: hidden },
    k_proj: { outputs: keys, inputs: hidden },
    v_proj: { outputs: keys, inputs: hidden },
    o_proj: { outputs: hidden, inputs: queries },
    gate_proj: { outputs: intermediate, inputs: hidden },
    up_proj: { outputs: intermediate, inputs: hidden },
    down_proj: { outputs: hidden, inputs: intermediate },
  }[linear];
}

export const embeddingName = "model.embed_tokens.weight";
export const lmHeadName = "lm_head.weight";

export interface TensorSpec {
  /** In Hugging Face's files, and in the addon. */
  name: string;
  kind: "matrix" | "bias" | "norm";
  shape: number[];
  /** Absent for a tensor outside the layers. */
  layer?: number;
}

/** Every tensor of the model. */
export function tensorSpecs(architecture: Architecture): TensorSpec[] {
  const { vocab, hidden, layers, tiedEmbeddings } = architecture;
  const tensors: TensorSpec[] = [{ name: embeddingName, kind: "matrix", shape: [vocab, hidden] }];
  for (const [layer, { headSize, qkNorm, outputNorms, biased }] of layers.entries()) {
    const addNorm = (name: string, size: number) =>
      tensors.push({ name: `model.layers.${layer}.${name}.weight`, kind: "norm", shape: [size], layer });
    addNorm("input_layernorm", hidden);
    addNorm("post_attention_layernorm", hidden);
    if (outputNorms)
      for (const name of ["pre_feedforward_layernorm", "post_feedforward_layernorm"]) addNorm(name, hidden);
    if (qkNorm) for (const name of ["self_attn.q_norm", "self_attn.k_norm"]) addNorm(name, headSize);
    for (const linear of linearNames) {
      const path = linearPath({ layer, linear });
      const { outputs, inputs } = linearShape(architecture, { layer, linear });
      tensors.push({ name: `${path}.weight`, kind: "matrix", shape: [outputs, inputs], layer });
      if (biased.includes(linear)) tensors.push({ name: `${path}.bias`, kind: "bias", shape: [outputs], layer });
    }
  }
  tensors.push({ name: "model.norm.weight", kind: "norm", shape: [hidden] });
  if (!tiedEmbeddings) tensors.push({ name: lmHeadName, kind: "matrix", shape: [vocab, hidden] });
  return tensors;
}
