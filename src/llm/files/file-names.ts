// What Hugging Face calls the files of a model and of an adapter.
export const weightsFile = "model.safetensors";
export const indexFile = "model.safetensors.index.json";
export const adapterConfigFile = "adapter_config.json";
export const adapterWeightsFile = "adapter_model.safetensors";

/** All that we read of a model besides its weights. */
export const descriptionFiles = [
  "config.json",
  "generation_config.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
  "tokenizer.json",
];
