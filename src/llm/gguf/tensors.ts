// A model's tensors, or an adapter's, under llama.cpp's names and in its layout.
import type { Pacer } from "../../core/abort.js";
import { type Architecture, type LayerSpec, linearPath, linearShape } from "../architecture.js";
import { mergedRows, updatesOf } from "../files/merged-rows.js";
import type { StoredTensor } from "../files/tensor-file.js";
import type { LoraAdapter } from "../lora.js";
import type { GgufArchitecture } from "./architecture.js";
import type { GgufTensor, TensorType } from "./format.js";
import { q8BlockSize } from "./q8.js";

/** What decides a tensor's name, order and type. */
export interface Layout {
  architecture: Architecture;
  gguf: GgufArchitecture;
  type: TensorType;
}

const moduleNames: Record<string, string> = {
  embed_tokens: "token_embd",
  norm: "output_norm",
  lm_head: "output",
  input_layernorm: "attn_norm",
  q_proj: "attn_q",
  k_proj: "attn_k",
  v_proj: "attn_v",
  o_proj: "attn_output",
  q_norm: "attn_q_norm",
  k_norm: "attn_k_norm",
  post_attention_layernorm: "ffn_norm",
  pre_feedforward_layernorm: "ffn_norm",
  post_feedforward_layernorm: "post_ffw_norm",
  gate_proj: "ffn_gate",
  up_proj: "ffn_up",
  down_proj: "ffn_down",
};

/** A Hugging Face tensor's name in GGUF, and the rows of each head if they have to be reordered. */
function placeOf(storedName: string, { architecture, gguf }: Layout) {
  const [module = "", kind] = storedName.split(".").slice(-2);
  const layer = /^model\.layers\.(\d+)\./.exec(storedName)?.[1];
  const { outputNorms, headSize } = architecture.layers[0] as LayerSpec;
  // In Gemma this norm takes attention's output, and elsewhere the MLP's input.
  const own = outputNorms && module === "post_attention_layernorm" ? "post_attention_norm" : moduleNames[module];
  return {
    name: `${layer === undefined ? "" : `blk.${layer}.`}${own}.${kind}`,
    headRows: gguf.rotatesNeighbours && (module === "q_proj" || module === "k_proj") ? headSize : undefined,
  };
}

/** llama.cpp wants vectors in F32, and Q8_0's blocks must fill a row. */
function typeOf([, columns]: readonly number[], wanted: TensorType): TensorType {
  if (columns === undefined) return "F32";
  return wanted === "Q8_0" && columns % q8BlockSize !== 0 ? "F16" : wanted;
}

/** Alternates the rows of each head's two halves, which makes neighbours of the pairs that RoPE turns. */
function interleaveHalves(values: Float32Array, columns: number, headRows: number): Float32Array {
  const ordered = new Float32Array(values.length);
  const half = headRows / 2;
  for (let row = 0; row < values.length / columns; row++) {
    const inHead = row % headRows;
    const place = row - inHead + 2 * (inHead % half) + Math.floor(inHead / half);
    ordered.set(values.subarray(row * columns, (row + 1) * columns), place * columns);
  }
  return ordered;
}

/** With the adapter, if there is one, added in. */
export function modelTensors(
  weights: ReadonlyMap<string, StoredTensor>,
  adapter: LoraAdapter | undefined,
  layout: Layout,
  pacer: Pacer,
): GgufTensor[] {
  const { normOffset = 0 } = layout.architecture;
  const { queryScale, ropeDivisors } = layout.gguf;
  const updates = updatesOf(adapter);
  const tensors = [...weights].map(([storedName, source]): GgufTensor => {
    const { name, headRows } = placeOf(storedName, layout);
    const normScale = name.endsWith("attn_q_norm.weight") ? queryScale : 1;
    return {
      name,
      shape: source.shape,
      type: typeOf(source.shape, layout.type),
      async *rows() {
        for await (const values of mergedRows(source, updates.get(storedName), pacer, headRows)) {
          if (name.endsWith("norm.weight")) yield values.map((value) => (value + normOffset) * normScale);
          else yield headRows ? interleaveHalves(values, source.shape[1] ?? 1, headRows) : values;
        }
      },
    };
  });
  if (!ropeDivisors) return tensors;
  return [
    { name: "rope_freqs.weight", shape: [ropeDivisors.length], type: "F32", rows: () => [ropeDivisors] },
    ...tensors,
  ];
}

export function adapterTensors({ rank, alpha, layers }: LoraAdapter, layout: Layout, pacer: Pacer): GgufTensor[] {
  const factor = (name: string, shape: number[], values: () => Float32Array): GgufTensor => ({
    name,
    shape,
    type: typeOf(shape, layout.type),
    async *rows() {
      if (pacer.due) await pacer.pause();
      yield values();
    },
  });
  return layers.flatMap(({ a, b, ...target }) => {
    const { name, headRows } = placeOf(`${linearPath(target)}.weight`, layout);
    const { inputs, outputs } = linearShape(layout.architecture, target);
    return [
      // llama.cpp takes an alpha of zero for a scale of one.
      factor(`${name}.lora_a`, [rank, inputs], () => (alpha === 0 ? new Float32Array(a.length) : a)),
      factor(`${name}.lora_b`, [outputs, rank], () => (headRows ? interleaveHalves(b, rank, headRows) : b)),
    ];
  });
}
