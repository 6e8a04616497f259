import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { pythonEnvironment } from "../../scripts/lib/python.js";
import { findModelFolder } from "../../src/llm/hub/find-model.js";
import { defaultModel } from "../../src/llm/model.js";
import { writeTinyModel } from "../support/tiny-model.js";
import { askTransformers, askWhorl, errorsOf } from "../support/transformers-oracle.js";

const llama3 = {
  rope_type: "llama3",
  factor: 8,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 64,
};
const yarn = { rope_type: "yarn", factor: 4, original_max_position_embeddings: 64 };
const models = {
  [defaultModel]: undefined,
  "Llama in bf16": {},
  "Llama 3 with biases in f16": {
    dtype: "F16",
    config: { rope_scaling: llama3, attention_bias: true, mlp_bias: true },
  },
  "Qwen2 in f32": { family: "qwen2", dtype: "F32" },
  "Qwen3 in shards": { family: "qwen3", shards: 3 },
  "Qwen3 with YaRN and attn_factor": { family: "qwen3", config: { rope_scaling: { ...yarn, attn_factor: 0.878 } } },
  "Qwen2 with a window in its last layer": {
    family: "qwen2",
    config: { use_sliding_window: true, sliding_window: 5, max_window_layers: 1 },
  },
  Mistral: { family: "mistral" },
  "SmolLM3 with YaRN and a window": {
    family: "smollm3",
    config: { rope_scaling: yarn, use_sliding_window: true, sliding_window: 9 },
  },
  "Gemma 3": { family: "gemma3_text", config: { tie_word_embeddings: false } },
  "Gemma 3 beside a vision tower": { family: "gemma3_text", multimodal: true, shards: 2 },
};
const runs = new Map();

beforeAll(async () => {
  const python = join(pythonEnvironment("test/interop/transformers-requirements.txt"), "python");
  const work = mkdtempSync(join(tmpdir(), "whorl-test-"));
  for (const [name, tiny] of Object.entries(models)) {
    const scratch = mkdtempSync(join(work, "model-"));
    if (tiny) writeTinyModel(join(scratch, "model"), tiny);
    runs.set(name, await askWhorl(tiny ? join(scratch, "model") : await findModelFolder(name), scratch, "cpu"));
  }
  const all = [...runs.values()];
  const replies = await askTransformers(
    python,
    all.map(({ question }) => ({ ...question, dtype: "float32" })),
  );
  for (const [index, run] of all.entries()) run.theirs = replies[index];
  return () => rmSync(work, { recursive: true });
});

describe.each(Object.keys(models))("%s", (name) => {
  test("has the same prompt and the same greedy text", () => {
    const { answers, theirs } = runs.get(name);
    expect(answers).toMatchObject({ prompt: theirs.prompt, greedy: theirs.greedy, text: theirs.text });
  });

  test("has logprobs within 1e-3, without and with an adapter that whorl trained", () => {
    const { answers, theirs } = runs.get(name);
    expect(errorsOf(answers, theirs).worstLogprob).toBeLessThan(1e-3);
    expect(errorsOf({ ...answers, adapted: answers.frozen }, theirs).worstLogprob).toBeGreaterThan(1e-2);
  });

  test("has each LoRA gradient within 1e-3 of its norm, on a tree against separate rows", () => {
    const { answers, theirs, question } = runs.get(name);
    expect(theirs.gradient.size).toBe(14 * question.architecture.layers.length);
    expect(errorsOf(answers, theirs).worstTensor).toBeLessThan(1e-3);
  });
});
