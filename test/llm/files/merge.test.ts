import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { linearPath } from "../../../src/llm/architecture.js";
import { fromFloat32, toFloat32 } from "../../../src/llm/files/dtypes.js";
import { writeMergedModel } from "../../../src/llm/files/merge.js";
import { readTensor } from "../../../src/llm/files/tensor-file.js";
import { listWeights } from "../../../src/llm/files/weights.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { randomAdapter, readJson, tinyModel } from "./fixtures.js";

test.each([
  { dtype: "BF16", written: "F32", shards: 2 },
  { dtype: "BF16", asked: "bfloat16", written: "BF16", shards: 1, family: "qwen2" },
  { dtype: "F32", asked: "float16", written: "F16", shards: 3, family: "qwen3" },
  // Wide enough that a tensor takes several blocks.
  { dtype: "F32", written: "F32", shards: 1, config: { intermediate_size: 7001 } },
] as const)("%o: adapted weights gain the scaled product, and the rest keep their values", async (options) => {
  const { folder, architecture } = await tinyModel(options);
  const adapter = randomAdapter(architecture, [
    [0, "k_proj"],
    [1, "up_proj"],
    [1, "down_proj"],
  ]);
  const target = join(scratchFolder(), "new/merged");
  await writeMergedModel(folder, target, adapter, architecture, { dtype: options.asked });

  const { written } = options;
  const typeName = options.asked ?? "float32";
  expect(readJson(target, "config.json")).toEqual({
    ...readJson(folder, "config.json"),
    dtype: typeName,
    torch_dtype: typeName,
  });
  expect(readdirSync(target)).toEqual(readdirSync(folder));
  const merged = await listWeights(target, architecture);
  for (const [name, tensor] of await listWeights(folder, architecture)) {
    const lora = adapter.layers.find((target) => name === `${linearPath(target)}.weight`);
    const inputs = tensor.shape[1];
    const expected = toFloat32(await readTensor(tensor), tensor.dtype).map((value, at) => {
      if (!lora) return value;
      const [row, column] = [Math.floor(at / inputs), at % inputs];
      const factors = lora.b.subarray(row * 6, (row + 1) * 6);
      return value + 1.25 * factors.reduce((sum, factor, inner) => sum + factor * lora.a[inner * inputs + column], 0);
    });
    expect(Buffer.compare(await readTensor(merged.get(name)), fromFloat32(expected, written)), name).toBe(0);
  }
});

test("without an adapter it is a copy, with the licence and without other weights", async () => {
  const { folder, architecture } = await tinyModel();
  writeFileSync(join(folder, "LICENSE"), "terms");
  const kept = readdirSync(folder);
  for (const name of ["pytorch_model.bin", "adapter_config.json"]) writeFileSync(join(folder, name), "stale");
  const target = scratchFolder();
  await writeMergedModel(folder, target, undefined, architecture);
  expect(readdirSync(target)).toEqual(kept);
  for (const name of kept.filter((file) => file !== "model.safetensors"))
    expect(readFileSync(join(target, name), "utf8")).toBe(readFileSync(join(folder, name), "utf8"));
  expect((await listWeights(target, architecture)).get("lm_head.weight").dtype).toBe("BF16");
});

test("a copy keeps the template for tools", async () => {
  const { folder, architecture } = await tinyModel();
  const [name, target] = ["additional_chat_templates/tool_use.jinja", scratchFolder()];
  mkdirSync(join(folder, "additional_chat_templates"));
  writeFileSync(join(folder, name), "Tools");
  await writeMergedModel(folder, target, undefined, architecture);
  expect(readFileSync(join(target, name), "utf8")).toBe("Tools");
});

test.each([
  [{ attn_factor: 0.9 }, {}],
  [
    { attn_factor: 0.878, attention_factor: 1 },
    { attn_factor: 0.878, attention_factor: 1 },
  ],
])("YaRN's %o is written as %o, which every program reads alike", async (given, written) => {
  const yarn = { rope_type: "yarn", factor: 4 };
  const { folder, architecture } = await tinyModel({ config: { rope_scaling: { ...yarn, ...given } } });
  const target = scratchFolder();
  await writeMergedModel(folder, target, undefined, architecture);
  expect(readJson(target, "config.json").rope_scaling).toEqual({ ...yarn, ...written });
});

test("the source, a folder in use and a file are left alone", async () => {
  const { folder, architecture } = await tinyModel();
  const used = scratchFolder();
  writeFileSync(join(used, "notes"), "mine");
  const merge = (target: string) => writeMergedModel(folder, target, randomAdapter(architecture), architecture);
  await expectError(() => merge(folder), "INVALID_ARGUMENT", /not empty/);
  await expectError(() => merge(used), "INVALID_ARGUMENT", /not empty/);
  await expectError(() => merge(join(used, "notes")), "IO_FAILED", /notes/);
  expect(readFileSync(join(used, "notes"), "utf8")).toBe("mine");
});

test("a value that the dtype cannot hold stops the merge, and nothing is left", async () => {
  const { folder, architecture } = await tinyModel({ dtype: "F16" });
  const parent = scratchFolder();
  const adapter = { ...randomAdapter(architecture, [[1, "up_proj"]]), alpha: 1e8 };
  const merge = () => writeMergedModel(folder, join(parent, "merged"), adapter, architecture, { dtype: "float16" });
  await expectError(merge, "NON_FINITE", /layers.1.mlp.up_proj.weight .* F16/);
  expect(readdirSync(parent)).toEqual([]);
});

test.each([
  ["an abort", "ABORTED", []],
  ["another writer", "IO_FAILED", ["merged"]],
])("%s during a merge leaves none of it", async (event, code, left) => {
  const { folder, architecture } = await tinyModel({ config: { intermediate_size: 4000 } });
  const [parent, controller] = [scratchFolder(), new AbortController()];
  const adapter = randomAdapter(architecture, undefined, 64);
  const merging = writeMergedModel(folder, join(parent, "merged"), adapter, architecture, {
    signal: controller.signal,
  });
  await expect.poll(() => readdirSync(parent), { interval: 1 }).toEqual([expect.stringMatching(/\.tmp$/)]);
  if (event === "an abort") controller.abort();
  else mkdirSync(join(parent, "merged/theirs"), { recursive: true });
  await expectError(() => merging, code);
  expect(readdirSync(parent)).toEqual(left);
});
