// What llama.cpp computes from our GGUF files, against what whorl computes.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { run } from "../../scripts/lib/run.js";
import { scratchFolder } from "../support/helpers.js";
import { editWeights, giveAdapter, openModel, recitingFolder, tinyFolder } from "../support/language.js";
import { type LlamaServer, llamaTool, startLlamaServer } from "../support/llama-server.js";
import { randomValues, type TinyModelOptions, tinyTokens } from "../support/tiny-model.js";

const prompts = [1, 9, 60].map((length) => Array.from({ length }, (_, place) => (37 * place + length) % 256));

/** The largest difference in the logprobs of llama.cpp's likeliest tokens after each prompt. */
async function differenceFrom(model, server: LlamaServer, request = {}): Promise<number> {
  const differences = [];
  for (const prompt of prompts) {
    // It reports nothing for a token that is half a character.
    const body = { prompt, n_predict: 1, n_probs: 8, logit_bias: [[97, 100]], cache_prompt: false, ...request };
    const [{ top_logprobs }] = (await server.post("/completion", body)).completion_probabilities;
    for (const { id, logprob } of top_logprobs)
      differences.push(Math.abs(logprob - (await model.logprobs([...prompt, id])).at(-1)));
  }
  expect(differences).toHaveLength(24);
  return Math.max(...differences);
}

async function save(model, options = {}): Promise<string> {
  const file = join(scratchFolder(), "model.gguf");
  await model.saveGguf(file, options);
  return file;
}

const yarn = { rope_type: "yarn", factor: 4, original_max_position_embeddings: 512 };
const llama3 = {
  rope_type: "llama3",
  factor: 8,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 64,
};
const gemma = (config: object) => ({ family: "gemma3_text", config: { rms_norm_eps: 1e-3, ...config } }) as const;

const models: Record<string, TinyModelOptions> = {
  "llama with biases, in shards": { shards: 2, config: { attention_bias: true, mlp_bias: true } },
  "llama with a tied head and llama3 RoPE": {
    config: { tie_word_embeddings: true, head_dim: 16, rope_scaling: llama3 },
  },
  "llama with linear RoPE": { dtype: "F16", config: { rope_scaling: { rope_type: "linear", factor: 3 } } },
  "llama with a YaRN of its own": {
    config: { rope_scaling: { ...yarn, beta_fast: 8, beta_slow: 2, truncate: false } },
  },
  "llama with heads that cross a block's edge": { config: { hidden_size: 600, head_dim: 120, num_hidden_layers: 1 } },
  mistral: { family: "mistral", config: { sliding_window: null } },
  "ministral, within its window": {
    family: "mistral",
    config: { model_type: "ministral", sliding_window: 64, layer_types: ["full_attention", "sliding_attention"] },
  },
  qwen2: { family: "qwen2" },
  "qwen2 with YaRN and an attention_factor": {
    family: "qwen2",
    config: { rope_scaling: { ...yarn, attention_factor: 0.8 } },
  },
  "qwen3 with YaRN and a padded vocabulary": { family: "qwen3", config: { rope_scaling: yarn, vocab_size: 288 } },
  smollm3: { family: "smollm3", config: { num_hidden_layers: 5, no_rope_layer_interval: 4 } },
  gemma3: gemma({}),
  "gemma3 with llama.cpp's rounded GELU": gemma({}),
  "gemma3 beside a vision tower": { ...gemma({ num_hidden_layers: 7, sliding_window_pattern: 6 }), multimodal: true },
  "gemma3 without sliding layers": gemma({ sliding_window_pattern: 1 }),
  "gemma3 with YaRN": gemma({ rope_scaling: yarn }),
};

/** llama.cpp looks GELU up in a table of float16, but only from -10 to 10. Gemma's next norm undoes this scale. */
const bypassGeluTable = (folder: string) =>
  editWeights(folder, (name, count) => (name.includes("gate_proj") ? randomValues(count, 1, 1e5) : undefined));

test.each(Object.entries(models))("%s: merged, base and adapter give whorl's logprobs", async (name, options) => {
  const folder = tinyFolder(options);
  const isRounded = name.includes("GELU");
  if (options.family === "gemma3_text" && !isRounded) await bypassGeluTable(folder);
  const [base, tuned] = [
    await openModel(folder, { precision: "float32" }),
    await openModel(folder, { precision: "float32" }),
  ];
  giveAdapter(tuned);
  const merged = await startLlamaServer(await save(tuned, { dtype: "float32" }));
  const adapter = await save(tuned, { adapterOnly: true });
  const apart = await startLlamaServer(await save(tuned, { dtype: "float32", baseOnly: true }), "--lora", adapter);
  const tolerance = isRounded ? 1e-2 : 1e-4;
  expect(await differenceFrom(tuned, merged)).toBeLessThan(tolerance);
  expect(await differenceFrom(tuned, apart)).toBeLessThan(tolerance);
  expect(await differenceFrom(base, apart, { lora: [{ id: 0, scale: 0 }] })).toBeLessThan(tolerance);
  expect(await differenceFrom(base, merged)).toBeGreaterThan(0.2);
});

test.each([
  ["float16", 0.01],
  ["bfloat16", 0.1],
  ["q8_0", 0.2],
])(
  "%s differs only by rounding, with rows that Q8_0's blocks fill and rows that they do not",
  async (dtype, tolerance) => {
    const model = await openModel(tinyFolder({ config: { hidden_size: 64 } }), { precision: "float32" });
    giveAdapter(model);
    expect(await differenceFrom(model, await startLlamaServer(await save(model, { dtype })))).toBeLessThan(tolerance);
    const files = [
      await save(model, { baseOnly: true }),
      "--lora",
      await save(model, { dtype, adapterOnly: true }),
    ] as const;
    expect(await differenceFrom(model, await startLlamaServer(...files))).toBeLessThan(tolerance);
  },
);

test("Q8_0 has the bytes that llama-quantize gives", async () => {
  const model = await openModel(tinyFolder({ config: { hidden_size: 64, intermediate_size: 96 } }));
  giveAdapter(model);
  const theirs = join(scratchFolder(), "theirs.gguf");
  run(llamaTool("llama-quantize"), [await save(model, { dtype: "float32" }), theirs, "q8_0", "1"], { stdio: "pipe" });
  const ours = readFileSync(await save(model, { dtype: "q8_0" }));
  // It puts the tensors in another order. The last 90 kB of ours are tensors' data alone.
  const blocks = (bytes: Buffer) => bytes.toString("hex").match(/.{64}/g);
  const known = new Set(blocks(readFileSync(theirs)));
  expect(blocks(ours.subarray(-32 * 2800)).filter((block) => !known.has(block))).toEqual([]);
});

test("an adapter whose alpha is zero changes nothing", async () => {
  const model = await openModel(tinyFolder(), { precision: "float32" });
  const { engine, shape, parameters } = giveAdapter(model);
  engine.setAdapter({ ...shape, alpha: 0 }, parameters);
  const base = await save(model, { dtype: "float32", baseOnly: true });
  const server = await startLlamaServer(base, "--lora", await save(model, { adapterOnly: true }));
  expect(await differenceFrom(model, server)).toBeLessThan(1e-4);
});

test.each([tinyTokens.eos, tinyTokens.user, tinyTokens.system])("a reply ends at the stop token %i", async (stop) => {
  const eos_token_id = [tinyTokens.user, tinyTokens.system];
  const model = await openModel(await recitingFolder([97, 98, stop, 99], { eos_token_id }));
  const server = await startLlamaServer(await save(model));
  const reply = await server.post("/completion", { prompt: "x", temperature: 0, n_predict: 9 });
  expect(reply).toMatchObject({ content: "ab", stop_type: "eos" });
});
