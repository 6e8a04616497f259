import { type TinyModelOptions, writeTinyModel } from "../test/support/tiny-model.js";

/** Small enough to be loaded for every case. Returns the folder. */
export function tinyModel(folder: string, { config, ...options }: TinyModelOptions = {}): string {
  const sizes = { hidden_size: 8, intermediate_size: 8, num_hidden_layers: 1, num_attention_heads: 2 };
  writeTinyModel(folder, { ...options, config: { ...sizes, ...config } });
  return folder;
}
