export { LlamaCppGenerator, type LlamaCppOptions } from "./llama-cpp.js";
export { VllmGenerator, type VllmOptions } from "./vllm.js";
