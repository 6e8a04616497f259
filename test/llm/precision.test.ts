import { describe, expect, test } from "vitest";
import { heldMemory, instructionSets } from "../../src/core/addon/diagnostics.js";
import { backpropagate } from "../../src/llm/passes.js";
import { LanguageModel } from "../../src/llm.js";
import { builtPackage, expectError, runScript } from "../support/helpers.js";
import { editWeights, giveAdapter, openModel, tinyFolder } from "../support/language.js";

const tokens = Int32Array.from(Buffer.from("The quick brown fox jumps over the lazy dog"));
const wide = { hidden_size: 128, intermediate_size: 256 };

const norm = (values) => Math.hypot(...values);
const distance = (found, exact) => norm(found.map((value, index) => value - exact[index])) / norm(exact);

async function resultsOf(folder, options) {
  const model = await openModel(folder, options);
  const { engine } = giveAdapter(model);
  engine.native.setOptimizer(true);
  const ones = (_, { logprobs }) => logprobs.map(() => 1);
  const pass = { temperature: 1, signal: undefined };
  await engine.exclusive(undefined, () => backpropagate(engine, [{ tokens, firstScored: 1 }], ones, pass));
  return { logprobs: await model.logprobs(tokens), gradient: engine.native.readGradient() };
}

describe.each([
  [{ precision: "bfloat16" }, 0.03],
  [{ quantize: "int8", precision: "float32" }, 0.08],
  [{ quantize: "int8", precision: "bfloat16" }, 0.08],
  [{ quantize: "int4", precision: "bfloat16" }, 0.8],
] as const)("%j", (options, tolerance) => {
  test.each([{ family: "qwen3" }, { family: "qwen2", dtype: "F16" }, { family: "gemma3_text", dtype: "F32" }] as const)(
    "%j is near float32, and the same at any thread count",
    async (model) => {
      const folder = tinyFolder(model);
      const [exact, found] = [await resultsOf(folder, { precision: "float32" }), await resultsOf(folder, options)];
      expect(distance(found.logprobs, exact.logprobs)).toBeGreaterThan(0);
      expect(distance(found.logprobs, exact.logprobs)).toBeLessThan(tolerance / 10);
      expect(distance(found.gradient, exact.gradient)).toBeLessThan(tolerance);
      expect(await resultsOf(folder, { ...options, threads: 3 })).toEqual(found);
    },
  );

  test("a completion does not depend on its batch, and is scored as it was drawn", async () => {
    const model = await openModel(tinyFolder(), options);
    giveAdapter(model);
    const request = { maxTokens: 9, seed: 1, stopTokenIds: [] };
    const [[alone]] = await model.generate({ prompts: [tokens], ...request });
    const [[together]] = await model.generate({ prompts: [tokens, "other"], samples: 14, ...request });
    expect(together).toEqual(alone);
    expect((await model.logprobs([...tokens, ...alone.tokenIds])).slice(-9)).toEqual(alone.logprobs);
  });
});

test("quantised weights are made a few rows at a time, and take their stated room", async () => {
  const [vocab, hidden, intermediate] = [1024, 512, 32_768];
  const config = { vocab_size: vocab, hidden_size: hidden, intermediate_size: intermediate, num_hidden_layers: 1 };
  const script = `
    const { LanguageModel } = await import("${new URL("llm.js", builtPackage)}");
    const { createRequire } = await import("node:module");
    const model = await LanguageModel.load(${JSON.stringify(tinyFolder({ config }))}, { quantize: "int4", device: "cpu" });
    const { cache } = createRequire(import.meta.url);
    console.log(Object.values(cache).find(({ id }) => id.endsWith(".node")).exports.heldMemory().peakBytes);`;
  const perWeight = Number(await runScript(script)) / (3 * hidden * intermediate);
  expect(perWeight).toBeGreaterThan(0.56);
  expect(perWeight).toBeLessThan(0.75);
});

test("bfloat16 halves the KV cache, and weights that are stored in float32", async () => {
  const folder = tinyFolder({ dtype: "F32", config: wide });
  const sizesOf = async (precision) => {
    const before = heldMemory().cpu.bytes;
    const { native } = LanguageModel.engineOf(await openModel(folder, { precision, device: "cpu" }));
    return { weights: heldMemory().cpu.bytes - before, cached: native.bytesPerToken().cached };
  };
  const [full, half] = [await sizesOf("float32"), await sizesOf("bfloat16")];
  expect(half.cached).toBe(full.cached / 2);
  expect(half.weights / full.weights).toBeLessThan(0.6);
});

test('"auto" rounds no weight, and needs instructions that prove faster', async () => {
  for (const dtype of ["F16", "F32"] as const)
    expect((await openModel(tinyFolder({ dtype, config: wide }))).precision).toBe("float32");
  const script = `
    const { LanguageModel } = await import("${new URL("llm.js", builtPackage)}");
    console.log((await LanguageModel.load(${JSON.stringify(tinyFolder({ config: wide }))}, { device: "cpu" })).precision);`;
  const plainest = instructionSets().supported.at(-1);
  expect(await runScript(script, { env: { ...process.env, WHORL_ISA: plainest } })).toBe("float32");
});

test("unknown values are refused, and so is a weight that is not finite", async () => {
  const folder = tinyFolder();
  await expectError(() => openModel(folder, { precision: "float16" }), "INVALID_ARGUMENT", /precision.*bfloat16/);
  await expectError(() => openModel(folder, { quantize: "q4_0" }), "INVALID_ARGUMENT", /quantize.*int4/);
  await editWeights(folder, (name) => (name.includes("up_proj") ? Float32Array.of(Infinity) : undefined));
  await expectError(() => openModel(folder, { quantize: "int4" }), "INVALID_MODEL", /up_proj.*not finite/);
});
