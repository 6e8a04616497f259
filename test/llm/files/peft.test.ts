import { readdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { encodeSafetensors } from "../../../src/io/safetensors.js";
import { readAdapter, writeAdapter } from "../../../src/llm/files/peft.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { editJson, type Place, randomAdapter, readJson, tinyModel } from "./fixtures.js";

const configFile = "adapter_config.json";

async function saved(places?: Place[], config: object = {}) {
  const { architecture } = await tinyModel({ family: "qwen3" });
  const [folder, adapter] = [join(scratchFolder(), "new"), randomAdapter(architecture, places)];
  await writeAdapter(folder, adapter, architecture, "owner/base");
  editJson(folder, configFile, config);
  return { folder, adapter, architecture };
}

test.each([
  [[0, "v_proj", 1, "v_proj"], ["v_proj"]],
  [
    [0, "o_proj", 1, "up_proj"],
    ["model.layers.0.self_attn.o_proj", "model.layers.1.mlp.up_proj"],
  ],
])("an adapter on %o comes back as it was, and targets %o", async (places, targets) => {
  const { folder, adapter, architecture } = await saved([places.slice(0, 2), places.slice(2)] as Place[]);
  expect(await readAdapter(folder, architecture)).toEqual(adapter);
  expect(readdirSync(folder)).toEqual([configFile, "adapter_model.safetensors"]);
  expect(readJson(folder, configFile)).toMatchObject({
    target_modules: targets,
    base_model_name_or_path: "owner/base",
  });
});

test("beside a vision tower, the names of transformers before 4.52 load too, and a trained tower is refused", async () => {
  const { architecture } = await tinyModel({ family: "gemma3_text", multimodal: true });
  const [folder, adapter] = [scratchFolder(), randomAdapter(architecture, [[1, "v_proj"]])];
  await writeAdapter(folder, adapter, architecture, "owner/base");
  const store = (towerValue: number) => {
    const [{ a, b }] = adapter.layers;
    const path = "base_model.model.language_model.model.layers.1.self_attn.v_proj";
    const tensors = new Map([
      [`${path}.lora_A.weight`, { shape: [6, 40], data: a }],
      [`${path}.lora_B.weight`, { shape: [24, 6], data: b }],
      ["base_model.model.vision_tower.q_proj.lora_B.weight", { shape: [1], data: Float32Array.of(towerValue) }],
    ]);
    writeFileSync(join(folder, "adapter_model.safetensors"), encodeSafetensors({ format: "pt" }, tensors));
  };
  store(0);
  expect(await readAdapter(folder, architecture)).toEqual(adapter);
  store(0.1);
  await expectError(() => readAdapter(folder, architecture), "UNSUPPORTED_MODEL", /changes the vision tower/);
});

test("rsLoRA becomes the alpha of the same scale, and notes and features that are off are no obstacle", async () => {
  const off = {
    use_future: false,
    future_config: null,
    loftq_config: {},
    modules_to_save: [],
    model_name: "mine",
    steps: 5,
  };
  const { folder, architecture } = await saved(undefined, { use_rslora: true, lora_dropout: 0.1, ...off });
  const { alpha, rank } = await readAdapter(folder, architecture);
  expect(alpha / rank).toBeCloseTo(7.5 / Math.sqrt(6), 12);
});

test.each([
  ["peft_type", "IA3"],
  ["task_type", "SEQ_CLS"],
  ["use_dora", true],
  ["modules_to_save", ["lm_head"]],
  ["bias", "all"],
  ["lora_bias", true],
  ["rank_pattern", { q_proj: 4 }],
  ["alpha_pattern", { q_proj: 4 }],
  ["init_lora_weights", "pissa"],
  ["alora_invocation_tokens", [5]],
  ["use_future", true],
])("%s = %o is refused by name", async (key, value) => {
  const { folder, architecture } = await saved(undefined, { [key]: value });
  await expectError(() => readAdapter(folder, architecture), "UNSUPPORTED_MODEL", new RegExp(`: ${key} = `));
});

test.each([
  ["lm_head.lora_A.weight", 0, "UNSUPPORTED_MODEL", /lm_head.lora_A.weight is not supported/],
  ["model.embed_tokens.lora_embedding_A", 0, "UNSUPPORTED_MODEL", /embed_tokens/],
  ["model.layers.2.mlp.up_proj.lora_A.weight", 0, "INVALID_MODEL", /another model: this one has 2 layers/],
  ["model.layers.1.mlp.up_proj.lora_A.weight", 0, "INVALID_MODEL", /up_proj.lora_B.weight is missing/],
  ["model.layers.1.mlp.up_proj.lora_A.weight", Number.NaN, "INVALID_MODEL", /not finite/],
])("a file with only %s, full of %d, is refused", async (name, value, code, message) => {
  const { folder, architecture } = await saved();
  const tensors = new Map([[`base_model.model.${name}`, { shape: [6, 40], data: new Float32Array(240).fill(value) }]]);
  writeFileSync(join(folder, "adapter_model.safetensors"), encodeSafetensors({}, tensors));
  await expectError(() => readAdapter(folder, architecture), code, message);
});

test("another model's adapter, a wrong rank and a pickled adapter are explained", async () => {
  const { folder, architecture } = await saved();
  await expectError(() => readAdapter(folder, { ...architecture, hidden: 44 }), "INVALID_MODEL", /needs \[6, 44\]/);
  editJson(folder, configFile, { r: 4 });
  await expectError(() => readAdapter(folder, architecture), "INVALID_MODEL", /rank 4 on this model/);
  editJson(folder, configFile, { lora_alpha: null });
  await expectError(() => readAdapter(folder, architecture), "INVALID_MODEL", /lora_alpha/);
  editJson(folder, configFile, { lora_alpha: 1 });
  renameSync(join(folder, "adapter_model.safetensors"), join(folder, "adapter_model.bin"));
  await expectError(() => readAdapter(folder, architecture), "UNSUPPORTED_MODEL", /adapter_model.bin/);
});

test("a faulty adapter does not replace a good one", async () => {
  const { folder, adapter, architecture } = await saved();
  const [first] = adapter.layers;
  for (const [layers, code, message] of [
    [[], "INVALID_ARGUMENT", /at least one/],
    [[first, first], "INVALID_ARGUMENT", /twice/],
    [[{ ...first, layer: 2 }], "INVALID_ARGUMENT", /from 0 to 1/],
    [[{ ...first, b: first.a }], "INVALID_ARGUMENT", /48 x 6 values/],
    [[{ ...first, a: first.a.with(5, Number.NaN) }], "NON_FINITE", /q_proj/],
  ])
    await expectError(() => writeAdapter(folder, { ...adapter, layers }, architecture, "base"), code, message);
  expect(await readAdapter(folder, architecture)).toEqual(adapter);
});
