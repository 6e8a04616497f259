// Every file of a Hugging Face folder and of a PEFT adapter. What loads must also tokenize and generate.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { readVocabulary } from "../../src/llm/generators/model-servers.js";
import { GrpoTrainer, LanguageModel } from "../../src/llm.js";
import { tinyChatTemplate } from "../../test/support/tiny-model.js";
import { mutateJson } from "../mutations/json.js";
import { mutateSafetensors } from "../mutations/tensors.js";
import { mutateText } from "../mutations/text.js";
import { fileSample, jsonBytes } from "../sample.js";
import { tinyModel } from "../tiny-model.js";

const placement = { device: "cpu", threads: 1 } as const;
const words = `qwen2 qwen3 llama3 rope_parameters layer_types head_dim sliding_window attention_bias text_config
  mistral smollm3 gemma3_text yarn no_rope_layers use_sliding_window sliding_attention
  use_rslora LlamaTokenizer added_tokens_decoder pretokenizers Digits Metaspace Unigram WordPiece`.split(/\s+/);

async function use(folder: string, adapter?: string): Promise<void> {
  using model = await LanguageModel.load(folder, { ...placement, adapter });
  const { vocab } = LanguageModel.engineOf(model).facts.architecture;
  const prompts = ["Où? 12", [{ role: "user", content: "a" }]];
  const encoded = prompts.map((prompt) => model.encode(prompt));
  assert(
    encoded.every((ids) => ids.every((id) => id >= 0 && id < vocab)),
    "A token lies outside the vocabulary",
  );
  model.decode([0, 65, 200, 257]);
  if (adapter) await model.saveMerged("merged").finally(() => rmSync("merged", { recursive: true, force: true }));
  // A template may rightly write a prompt of any length.
  const [[completion] = []] = await model.generate({
    prompts: encoded.map((ids) => ids.slice(0, 8)),
    maxTokens: 2,
    seed: 0,
  });
  assert(
    completion?.logprobs.every((logprob) => logprob <= 0),
    "A logprob is no logarithm of a probability",
  );
}

function samplesOf(folder: string, read: () => Promise<unknown>) {
  return readdirSync(folder).map((name) => {
    const forText = name.endsWith(".json") ? mutateJson(words) : mutateText(["{{", "}}", "{%", "%}", "|", "raise"]);
    const path = join(folder, name);
    return fileSample(path, readFileSync(path), name.endsWith(".safetensors") ? mutateSafetensors : forText, read);
  });
}

const rope = { rope_type: "llama3", factor: 8, low_freq_factor: 1, high_freq_factor: 4 };
tinyModel("llama", { config: { rope_scaling: { ...rope, original_max_position_embeddings: 64 } } });
tinyModel("qwen", { family: "qwen3", dtype: "F32", shards: 2, config: { layer_types: ["full_attention"] } });
tinyModel("gemma", { family: "gemma3_text", multimodal: true });
writeFileSync("qwen/chat_template.jinja", tinyChatTemplate);
writeFileSync("qwen/special_tokens_map.json", jsonBytes({ eos_token: { content: "<|eos|>" } }));
{
  using model = await LanguageModel.load("llama", placement);
  new GrpoTrainer({ model, dataset: [{ prompt: "a" }], rewards: { none: () => 0 }, lora: { rank: 2 } }).dispose();
  await model.saveAdapter("adapter");
}

export const samples = [
  ...samplesOf("llama", () => use("llama")),
  ...samplesOf("qwen", () => readVocabulary("qwen", {}).then(() => use("qwen"))),
  ...samplesOf("gemma", () => use("gemma")),
  ...samplesOf("adapter", () => use("llama", "adapter")),
];
