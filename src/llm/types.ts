/** One turn of a conversation. */
export interface ChatMessage {
  /** Such as "system", "user" or "assistant". */
  role: string;
  /** What was said. */
  content: string;
}

export type TokenIds = Int32Array | readonly number[];

/** Plain text, a conversation for the model's chat template, or token ids that are used as they are. */
export type Prompt = string | readonly ChatMessage[] | TokenIds;

/** "stop" after a stop token or a stop string, and "length" when the tokens allowed ran out. */
export type FinishReason = "stop" | "length";

export const linearNames = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"] as const;

/** A linear layer of each transformer block, by its name in Hugging Face's models. */
export type LinearName = (typeof linearNames)[number];

/** All that the arithmetic needs of a model's config.json. */
export interface Architecture {
  family: "llama" | "qwen2" | "qwen3";
  vocab: number;
  hidden: number;
  intermediate: number;
  layers: number;
  heads: number;
  kvHeads: number;
  headSize: number;
  /** The longest sequence. */
  positions: number;
  normEpsilon: number;
  /** The angle that one position turns each pair of a head by, with any scaling applied: headSize / 2 of them. */
  ropeFrequencies: Float32Array;
  /** Whether each head's queries and keys go through an RMS norm. */
  headNorms: boolean;
  biased: readonly LinearName[];
  tiedEmbeddings: boolean;
}

/** LoRA on one linear layer: its output gains `scale * b * a * input`. */
export interface LoraLayer {
  layer: number;
  linear: LinearName;
  /** [rank][inputs] */
  a: Float32Array;
  /** [outputs][rank] */
  b: Float32Array;
}

export interface LoraAdapter {
  rank: number;
  /** The scale is alpha / rank. */
  alpha: number;
  layers: LoraLayer[];
}
