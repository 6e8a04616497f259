// Python takes seconds to start, so each test first states its question, and one process answers them all.
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { pythonEnvironment } from "../../scripts/lib/python.js";
import { linearNames, linearPath } from "../../src/llm/architecture.js";
import { readModelConfig } from "../../src/llm/files/config.js";
import { writeMergedModel } from "../../src/llm/files/merge.js";
import { readAdapter, writeAdapter } from "../../src/llm/files/peft.js";
import { Tokenizer } from "../../src/llm/files/tokenizer.js";
import { findModelFolder, findTokenizerFolder } from "../../src/llm/hub/find-model.js";
import { type LoraAdapter, splitAdapter } from "../../src/llm/lora.js";
import { LanguageModel } from "../../src/llm.js";
import { editJson, type Place, randomAdapter, readJson, storeEmbeddingsAs, tinyModel } from "../llm/files/fixtures.js";
import { expectClose, root } from "../support/helpers.js";
import { adapterOf, giveAdapter, toyTrainer } from "../support/language.js";
import { tinyTokens, writeTinyModel } from "../support/tiny-model.js";

type Answer = ReturnType<typeof readJson>;
interface Comparison {
  question: object;
  check(answer: Answer): unknown;
}

const preparations = new Map<string, (scratch: string) => Promise<Comparison>>();
const comparisons = new Map<string, Comparison>();
let [work, smol, smol3] = ["", "", ""];
let answers: Answer;

function compare(name: string, prepare: (scratch: string) => Promise<Comparison>): void {
  preparations.set(name, prepare);
  test(name, async () => void (await comparisons.get(name).check(answers[name])));
}

beforeAll(async () => {
  const python = join(pythonEnvironment("test/interop/transformers-requirements.txt"), "python");
  work = mkdtempSync(join(tmpdir(), "whorl-test-"));
  smol = await findModelFolder("HuggingFaceTB/SmolLM2-135M-Instruct", {});
  smol3 = await findTokenizerFolder("HuggingFaceTB/SmolLM3-3B");
  vi.stubEnv("HF_HUB_DISABLE_TELEMETRY", "1");

  for (const [name, prepare] of preparations) comparisons.set(name, await prepare(mkdtempSync(join(work, "case-"))));
  const questions = Object.fromEntries([...comparisons].map(([name, { question }]) => [name, question]));
  writeFileSync(join(work, "questions.json"), JSON.stringify(questions));
  const script = join(root, "test/interop/hugging_face_files.py");
  await promisify(execFile)(python, [script, join(work, "questions.json"), join(work, "answers.json")]);
  answers = readJson(work, "answers.json");
});

afterAll(() => {
  vi.unstubAllEnvs();
  rmSync(work, { recursive: true, force: true });
});

const pieces = [
  ...[
    "the",
    "The",
    "I'M",
    "don't",
    "'s",
    "12345",
    "3.14",
    "٣",
    "½",
    "né",
    "e\u0301",
    "中文",
    "Привет",
    "😀",
    "👩‍👩‍👧",
    "ſ",
  ],
  ...[" ", " ", "  ", "\n", "\r\n", "\t", "\u00a0", "\u0085", "\uFEFF", "\u2028", "\u3000", "\0", ".", " ,", "{{", "'"],
  ...["<|im_end|>", "<|im_start|", "<|eos|>", "<|bos|>", "__proto__", "constructor"],
];
const mixtures = fc.sample(fc.array(fc.constantFrom(...pieces), { size: "medium" }), { seed: 1, numRuns: 400 });
const allTexts = ["", "What is 17 + 25?", "a\u0004 b", ...mixtures.map((parts) => parts.join(""))];

async function tokenizing(folder: string, { texts = allTexts, asStored = false } = {}): Promise<Comparison> {
  const chats = [["user"], ["system", "user"], ["user", "assistant", "user"]].map((roles, chat) =>
    roles.map((role, turn) => ({ role, content: ` Turn ${turn}:${texts[10 + 3 * chat + turn]}\n` })),
  );
  const tokenizer = await Tokenizer.load(folder);
  const time = "2026-07-04T00:00:00";
  tokenizer.templateTime = time;
  return {
    question: { task: "tokenize", folder, texts, chats, as_stored: asStored, time },
    check(answer) {
      for (const [index, text] of texts.entries()) {
        expect([...tokenizer.encode(text)], JSON.stringify(text)).toEqual(answer.plain[index]);
        expect([...tokenizer.encodeContinuation(text)]).toEqual(answer.continued[index]);
        expect(tokenizer.decode(answer.plain[index])).toBe(answer.decoded[index]);
      }
      expect(chats.map((chat) => [...tokenizer.encodeChat(chat)])).toEqual(answer.chats);
      expect(tokenizer.eosTokenId).toBe(answer.eos);
    },
  };
}

// transformers' GPT-2 class drops the splitting of numerals that SmolLM2 was trained with, which shows after white space.
compare("SmolLM2's token ids, by its tokenizer.json", () => tokenizing(smol, { asStored: true }));
compare("SmolLM2's token ids, by its class", () =>
  tokenizing(smol, { texts: allTexts.filter((text) => !/[\s\u0085]\p{N}/u.test(text)) }),
);

compare("SmolLM3's token ids, with a template that marks the assistant's words and shows the date", () =>
  tokenizing(smol3),
);

compare("the tiny model's token ids", async (scratch) => tokenizing((await tinyModel({}, scratch)).folder));

compare("token ids under Llama's tokenizer class, with a template in a file with CRLF", async (scratch) => {
  writeTinyModel(scratch);
  const settings = { tokenizer_class: "LlamaTokenizerFast", add_bos_token: false, add_eos_token: true };
  editJson(scratch, "tokenizer_config.json", settings);
  const template = `{{- bos_token }}{{ strftime_now("%Y") | length }}{{ strftime_now("%b") in "JanFebMarAprMayJunJulAugSepOctNovDec" and "!" }}
{% for message in messages if tools is none %}
  {% if loop.last %}last{% endif %}
<|{{ message['role'] }}|>{{ message.content.split(':')[0] | trim }}
{% endfor %}
`;
  writeFileSync(join(scratch, "chat_template.jinja"), template.replaceAll("\n", "\r\n"));
  return tokenizing(scratch);
});

const spaceMark = { type: "Replace", pattern: { String: " " }, content: "▁" };
const unmarking = [
  { type: "Replace", pattern: { String: "▁" }, content: " " },
  { type: "ByteFallback" },
  { type: "Fuse" },
];
const prepending = {
  normalizer: { type: "Sequence", normalizers: [{ type: "Prepend", prepend: "▁" }, spaceMark] },
  pre_tokenizer: null,
  decoder: { type: "ByteFallback" },
};
const mistralSteps = {
  pre_tokenizer: { type: "Metaspace", replacement: "▁", prepend_scheme: "first", split: false },
  decoder: { type: "Sequence", decoders: [...unmarking, { type: "Strip", content: " ", start: 1, stop: 0 }] },
};
const gemmaSteps = {
  normalizer: spaceMark,
  pre_tokenizer: { type: "Split", pattern: { String: " " }, behavior: "MergedWithPrevious", invert: false },
  decoder: { type: "Sequence", decoders: unmarking },
};
for (const [family, steps, settings] of [
  ["llama", prepending, { legacy: false }],
  ["llama", prepending, { legacy: true }],
  ["llama", prepending, { add_prefix_space: false }],
  ["mistral", mistralSteps, { legacy: true }],
  ["mistral", { ...prepending, decoder: mistralSteps.decoder }, { legacy: false }],
  ["gemma3_text", gemmaSteps, { tokenizer_class: "GemmaTokenizer", mask_token: "<unk>" }],
] as const) {
  compare(
    `token ids of a SentencePiece vocabulary in a ${family} with ${JSON.stringify(settings)}`,
    async (scratch) => {
      writeTinyModel(scratch, { family });
      const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
      const merges = ["▁ t", "h e", "▁t he", "▁ ▁", "▁ T"];
      const specials = Object.keys(tinyTokens).map((name) => `<|${name}|>`);
      const spellings = [...bytes, ...specials, "<unk>", ..."▁theT", ...merges.map((merge) => merge.replace(" ", ""))];
      const vocab = Object.fromEntries(spellings.map((spelling, id) => [spelling, id]));
      editJson(scratch, "tokenizer.json", {
        ...steps,
        model: { type: "BPE", vocab, merges, unk_token: "<unk>", byte_fallback: true, fuse_unk: true },
      });
      editJson(scratch, "tokenizer_config.json", { tokenizer_class: "LlamaTokenizer", ...settings });
      // The package's decoder of byte tokens takes U+FEFF for a byte-order mark.
      return tokenizing(scratch, { texts: allTexts.map((text) => text.replaceAll("\uFEFF", "")) });
    },
  );
}

compare("no BOS under Llama's tokenizer class when tokenizer.json adds none", async (scratch) => {
  writeTinyModel(scratch);
  editJson(scratch, "tokenizer.json", { post_processor: null });
  editJson(scratch, "tokenizer_config.json", { tokenizer_class: "LlamaTokenizer" });
  return tokenizing(scratch);
});

for (const add_bos_token of [true, false]) {
  compare(`a tokenizer that transformers saved with add_bos_token=${add_bos_token}`, async (scratch) => {
    const [folder, resaved] = [join(scratch, "model"), join(scratch, "resaved")];
    writeTinyModel(folder);
    return {
      question: { task: "resave_tokenizer", folder, resaved, add_bos_token },
      async check(ids) {
        expect(ids.includes(tinyTokens.bos)).toBe(add_bos_token);
        expect([...(await Tokenizer.load(resaved)).encode("Hi")]).toEqual(ids);
      },
    };
  });
}

compare("token ids with words split as Qwen and Llama 3 split them", async (scratch) => {
  const words = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
  const pretokenizers = [
    { type: "Split", pattern: { Regex: words }, behavior: "Isolated", invert: false },
    { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false },
  ];
  const changes = { normalizer: { type: "NFC" }, pre_tokenizer: { type: "Sequence", pretokenizers } };
  writeFileSync(join(scratch, "tokenizer.json"), JSON.stringify({ ...readJson(smol, "tokenizer.json"), ...changes }));
  const config = { ...readJson(smol, "tokenizer_config.json"), tokenizer_class: "Qwen2Tokenizer" };
  writeFileSync(join(scratch, "tokenizer_config.json"), JSON.stringify(config));
  return tokenizing(scratch);
});

const llama3 = { rope_type: "llama3", low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192 };
const yarn = { rope_type: "yarn", factor: 4, original_max_position_embeddings: 32_768 };
const withYarn = (fields: object) => () => ({
  model_type: "qwen3",
  num_hidden_layers: 1,
  max_position_embeddings: 131_072,
  rope_theta: 1e6,
  rope_scaling: { ...yarn, ...fields },
});
const largeGemma = (sizes: object) => () => ({
  model_type: "gemma3",
  text_config: {
    model_type: "gemma3_text",
    rope_scaling: { factor: 8, rope_type: "linear" },
    sliding_window: 1024,
    ...sizes,
  },
});
const fourLayers = { num_hidden_layers: 4, sliding_window: 64 };
const layer_types = ["full_attention", "sliding_attention", "sliding_attention", "full_attention"];
for (const [name, config] of Object.entries({
  "Llama's defaults": () => ({ model_type: "llama" }),
  "Qwen2's defaults": () => ({ model_type: "qwen2", rope_theta: 1e6 }),
  "Qwen3's defaults": () => ({ model_type: "qwen3", hidden_size: 1024 }),
  SmolLM2: () => readJson(smol, "config.json"),
  "Llama 3.1": () => ({ model_type: "llama", rope_theta: 5e5, rope_scaling: { ...llama3, factor: 8 } }),
  "Llama 3.2": () => ({ model_type: "llama", head_dim: 64, rope_theta: 5e5, rope_scaling: { ...llama3, factor: 32 } }),
  "DeepSeek-R1-0528-Qwen3-8B's YaRN": withYarn({ attn_factor: 0.8782488562869419 }),
  "YaRN with attention_factor": withYarn({ attention_factor: 0.9, mscale: 1, mscale_all_dim: 2, factor: 2.7 }),
  "YaRN with both mscales": withYarn({ mscale: 0.6, mscale_all_dim: 1, beta_fast: 20, beta_slow: 2 }),
  "YaRN with one mscale, not truncated": withYarn({ mscale: 0.6, truncate: false }),
  "YaRN without a factor": withYarn({ factor: null, beta_fast: 4, beta_slow: 4, truncate: false }),
  "YaRN without the original length": withYarn({ original_max_position_embeddings: undefined, factor: 0.5 }),
  "linear scaling": () => ({
    model_type: "llama",
    ...fourLayers,
    sliding_window: null,
    rope_scaling: { type: "linear", factor: 3 },
  }),
  "Qwen2 with windows": () => ({ model_type: "qwen2", use_sliding_window: true }),
  "Qwen3 with layer_types": () => ({ model_type: "qwen3", ...fourLayers, use_sliding_window: true, layer_types }),
  "Mistral's defaults": () => ({ model_type: "mistral" }),
  "Mistral without a window": () => ({ model_type: "mistral", ...fourLayers, sliding_window: null, rope_theta: 1e6 }),
  "Mistral with layer_types": () => ({ model_type: "mistral", ...fourLayers, head_dim: 128, layer_types }),
  "SmolLM3's defaults": () => ({ model_type: "smollm3" }),
  "SmolLM3 with windows": () => ({
    model_type: "smollm3",
    ...fourLayers,
    use_sliding_window: true,
    no_rope_layers: [0, 1, 0, 1],
  }),
  "SmolLM3-3B": () => readJson(smol3, "config.json"),
  "Gemma 3's defaults": () => ({ model_type: "gemma3_text" }),
  "Gemma 3 with its own pattern": () => ({
    model_type: "gemma3_text",
    ...fourLayers,
    sliding_window_pattern: 3,
    rope_local_base_freq: 500,
  }),
  "Gemma 3 1B": () => ({
    model_type: "gemma3_text",
    hidden_size: 1152,
    intermediate_size: 6912,
    num_attention_heads: 4,
    num_key_value_heads: 1,
    vocab_size: 262_144,
    max_position_embeddings: 32_768,
    sliding_window: 512,
    cache_implementation: "hybrid",
    attn_logit_softcapping: null,
    final_logit_softcapping: null,
    hidden_activation: "gelu_pytorch_tanh",
    rope_scaling: null,
  }),
  "Gemma 3 4B": largeGemma({ hidden_size: 2560, intermediate_size: 10_240, num_hidden_layers: 34 }),
  "Gemma 3 27B": largeGemma({
    head_dim: 128,
    hidden_size: 5376,
    intermediate_size: 21_504,
    num_attention_heads: 32,
    num_hidden_layers: 62,
    num_key_value_heads: 16,
    query_pre_attn_scalar: 168,
  }),
})) {
  compare(`sizes, windows and RoPE of ${name}`, async (folder) => {
    writeFileSync(join(folder, "config.json"), JSON.stringify(config()));
    const { architecture } = await readModelConfig(folder);
    return {
      question: { task: "describe", folder, resaved: join(folder, "resaved") },
      async check({ layers, ...sizes }) {
        expect(architecture).toMatchObject({ ...sizes, layers: { length: layers.length } });
        for (const [index, { ropeFrequencies, ropeScale, attentionScale, ...exact }] of layers.entries()) {
          const layer = architecture.layers[index];
          expect({ window: null, ...layer }).toMatchObject(exact);
          expectClose(
            [layer.ropeScale ?? 1, layer.attentionScale ?? layer.headSize ** -0.5],
            [ropeScale, attentionScale],
            1e-12,
          );
          // torch's power function is now and then a last bit away from the correctly rounded one.
          const ratios = Array.from(
            layer.ropeFrequencies ?? [],
            (frequency, pair) => frequency / ropeFrequencies[pair],
          );
          expectClose(ratios, Array(ropeFrequencies.length).fill(1), 2 ** -22);
          expect(ratios.filter((ratio) => ratio !== 1).length).toBeLessThanOrEqual(2);
        }
        expect((await readModelConfig(join(folder, "resaved"))).architecture).toEqual(architecture);
      },
    };
  });
}

function factorsOf({ rank, alpha, layers }: LoraAdapter) {
  const scale = expect.closeTo(alpha / rank, 12);
  return Object.fromEntries(layers.map(({ a, b, ...target }) => [linearPath(target), { scale, a: [...a], b: [...b] }]));
}

const multimodal = { family: "gemma3_text", multimodal: true } as const;
for (const [dtype, config, options = { family: "qwen3" } as const] of [
  ["float32", { r: 4, lora_alpha: 12, target_modules: "all-linear" }],
  ["bfloat16", { r: 5, use_rslora: true, target_modules: ["q_proj", "down_proj"], layers_to_transform: [1] }],
  ["float16", { lora_dropout: 0.1, target_modules: ".*0.*[kv]_proj" }],
  ["float32", { target_modules: "all-linear" }, multimodal],
] as const) {
  compare(`an adapter that peft saved in ${dtype} for a ${options.family}`, async (scratch) => {
    const { folder, architecture } = await tinyModel(options, scratch);
    const adapter = join(scratch, "adapter");
    return {
      question: { task: "make_adapter", folder, adapter, dtype, config },
      check: async (factors) => expect(factors).toEqual(factorsOf(await readAdapter(adapter, architecture))),
    };
  });
}

// peft shortens a long list of paths to their distinguishing ends, where layers 1 and 11 could be confused.
const manyPlaces = [1, 2, 10].flatMap((layer) => linearNames.map((linear): Place => [layer, linear]));
for (const [name, options, places, dtype] of [
  ["a biased Llama", { dtype: "F32", config: { attention_bias: true, mlp_bias: true } }, undefined, "float32"],
  ["one linear of a sharded Qwen2", { family: "qwen2", shards: 3 }, [[1, "v_proj"]], "bfloat16"],
  [
    "some layers of a Qwen3",
    { family: "qwen3", dtype: "F16", config: { num_hidden_layers: 12 } },
    manyPlaces,
    "float16",
  ],
  ["a Mistral", { family: "mistral" }, undefined, "float32"],
  ["a SmolLM3", { family: "smollm3" }, undefined, "float32"],
  ["a Gemma 3", { family: "gemma3_text" }, undefined, "float32"],
  [
    "a Gemma 3 beside a vision tower",
    { ...multimodal, shards: 2, config: { num_hidden_layers: 12 } },
    manyPlaces,
    "float32",
  ],
] as const) {
  compare(`our adapter for ${name} loads in peft, and merges as it does there`, async (scratch) => {
    const { folder, architecture } = await tinyModel(options, join(scratch, "base"));
    const [adapter, merged, lora] = [
      join(scratch, "adapter"),
      join(scratch, "merged"),
      randomAdapter(architecture, places),
    ];
    await writeAdapter(adapter, lora, architecture, folder);
    await writeMergedModel(folder, merged, lora, architecture, { dtype });
    return {
      question: { task: "merge", folder, adapter, merged },
      check(answer) {
        expect(answer.factors).toEqual(factorsOf(lora));
        const { bos, user, eos } = tinyTokens;
        expect(answer).toMatchObject({ dtype: `torch.${dtype}`, ids: [bos, user, 72, 105, eos] });
        // A sum next to a tie may round the other way, by one unit.
        expect(answer.differing).toBeLessThanOrEqual(10);
        expect(answer.largestError).toBeLessThanOrEqual({ float32: 1e-6, bfloat16: 2 ** -8, float16: 2 ** -11 }[dtype]);
      },
    };
  });
}

for (const [name, prepare] of Object.entries({
  "a head that differs": (folder) => writeTinyModel(folder, { dtype: "F32" }),
  "a head that is the same": (folder) => storeEmbeddingsAs(folder, ["model.embed_tokens.weight", "lm_head.weight"]),
  "only a head": (folder) => storeEmbeddingsAs(folder, ["lm_head.weight"]),
})) {
  compare(`tied embeddings with ${name}, and notes in the config`, async (folder) => {
    writeTinyModel(folder, { dtype: "F32", config: { tie_word_embeddings: true } });
    await prepare(folder);
    editJson(folder, "config.json", { tie_word_embeddings: true, model_name: "tiny", training_steps: 5 });
    const tokens = [tinyTokens.bos, 72, 105, 33];
    using model = await LanguageModel.load(folder);
    const ours = await model.logprobs(tokens);
    return { question: { task: "score", folder, tokens }, check: (theirs) => expectClose(ours, theirs, 1e-4) };
  });
}

for (const original_format of [true, false]) {
  compare(
    `a Gemma 3 beside a vision tower, saved by transformers with original_format=${original_format}`,
    async (scratch) => {
      const [folder, resaved, tokens] = [
        join(scratch, "model"),
        join(scratch, "resaved"),
        [tinyTokens.bos, 72, 105, 33],
      ];
      writeTinyModel(folder, multimodal);
      return {
        question: { task: "resave", folder, resaved, tokens, original_format },
        async check(theirs) {
          using model = await LanguageModel.load(resaved);
          expectClose(await model.logprobs(tokens), theirs, 1e-4);
        },
      };
    },
  );
}

for (const [name, options] of Object.entries({ Llama: {}, "Gemma 3 beside a vision tower": multimodal })) {
  compare(
    `transformers, left to choose the type, finds in a merged ${name} all that the adapter changed`,
    async (scratch) => {
      const [base, merged, tokens] = [join(scratch, "base"), join(scratch, "merged"), [tinyTokens.bos, 72, 105, 33]];
      writeTinyModel(base, options);
      using model = await LanguageModel.load(base);
      giveAdapter(model);
      await model.saveMerged(merged);
      const ours = await model.logprobs(tokens);
      return {
        question: { task: "score", folder: merged, tokens },
        check: (theirs) => expectClose(ours, theirs, 1e-4),
      };
    },
  );
}

compare("an adapter that was trained on int4 weights loads in peft", async (scratch) => {
  const [folder, adapter] = [join(scratch, "base"), join(scratch, "adapter")];
  writeTinyModel(folder);
  using model = await LanguageModel.load(folder, { quantize: "int4" });
  using trainer = (await toyTrainer({ model })).trainer;
  await trainer.train({ steps: 2 });
  await model.saveAdapter(adapter);
  const engine = LanguageModel.engineOf(model);
  const trained = splitAdapter(engine.adapter, adapterOf(model), engine.facts.architecture);
  return {
    question: { task: "open_adapter", folder, adapter },
    check(factors) {
      expect(trained.layers.every(({ b }) => b.some((value) => value !== 0))).toBe(true);
      expect(factors).toEqual(factorsOf(trained));
    },
  };
});

const passage = `The river rises in the hills, where it is so narrow that a child can step across it. For its first 40 km it
falls quickly, and the villages on its banks once used it to turn their mills. Lower down it meets two other streams, and
from there on barges can carry grain, timber and stone to the coast. In the spring of 1927 it broke its banks, and the
town council voted to build a wall three metres high. If a barge makes 9 km an hour, and the port is 135 km away, the
journey takes 135 / 9 = 15 hours. Few people make it now, since the railway is both cheaper and faster.`;

compare("SmolLM2's logprobs in bfloat16 are no further from float32 than transformers' are", async () => {
  using model = await LanguageModel.load(smol, { precision: "bfloat16" });
  const tokens = [...model.encode(passage)];
  const ours = [...(await model.logprobs(tokens))];
  return {
    question: { task: "score_in_types", folder: smol, tokens },
    check({ float32, bfloat16 }) {
      const meanError = (found: number[]) =>
        found.reduce((sum, value, index) => sum + Math.abs(value - float32[index]), 0) / found.length;
      expect(meanError(ours)).toBeLessThanOrEqual(meanError(bfloat16));
    },
  };
});
