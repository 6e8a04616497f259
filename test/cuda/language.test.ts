import { join } from "node:path";
import { expect, test } from "vitest";
import { cublasProblem } from "../../src/core/addon/cuda.js";
import { GrpoTrainer, LanguageModel } from "../../src/llm.js";
import { builtPackage, expectClose, runScript, scratchFolder } from "../support/helpers.js";
import { writeTinyModel } from "../support/tiny-model.js";

const withCublas = test.runIf(process.env.WHORL_TEST_EMULATOR || !cublasProblem());

function tinyFolder(options) {
  const folder = scratchFolder();
  writeTinyModel(folder, options);
  return folder;
}

const resources = (model) => ({
  model,
  dataset: [{ prompt: "ab" }, { prompt: "ac" }],
  rewards: { first: ({ completionIds }) => completionIds[0] },
});
const sizes = {
  promptsPerStep: 2,
  numGenerations: 2,
  maxCompletionLength: 3,
  lora: { rank: 3 },
  learningRate: 1e-3,
  adamEpsilon: 1e-3,
  beta: 0.1,
};
const tokens = [256, 5, 99, 3, 17, 200];

withCublas.each([
  { family: "qwen3", dtype: "F32" },
  { family: "qwen2", dtype: "F16" },
  { family: "gemma3_text", dtype: "BF16" },
])("%o generates and trains as on the CPU, and its checkpoint moves there", async (options) => {
  const folder = tinyFolder(options);
  const results = [];
  for (const device of ["cpu", "cuda"]) {
    using model = await LanguageModel.load(folder, { device, precision: "float32" });
    const completions = await model.generate({
      prompts: ["hi"],
      samples: 2,
      maxTokens: 3,
      topK: 20,
      topP: 0.8,
      seed: 0,
    });
    using trainer = new GrpoTrainer({ ...resources(model), ...sizes });
    const before = await model.logprobs(tokens);
    await trainer.train({ steps: 2 });
    await trainer.save(join(folder, `${device}.checkpoint`));
    results.push({
      device: model.device,
      before,
      after: await model.logprobs(tokens),
      drawn: completions.flat().map(({ tokenIds }) => tokenIds),
    });
  }
  const [cpu, gpu] = results;
  expect([gpu.device, gpu.drawn]).toEqual(["cuda", cpu.drawn]);
  expectClose(gpu.before, cpu.before, 1e-5);
  expectClose(gpu.after, cpu.after, 1e-4);
  expect(Math.max(...gpu.after.map((logprob, index) => Math.abs(logprob - gpu.before[index])))).toBeGreaterThan(0.01);

  using model = await LanguageModel.load(folder, { device: "cpu" });
  using _moved = await GrpoTrainer.load(join(folder, "cuda.checkpoint"), resources(model));
  expectClose(await model.logprobs(tokens), gpu.after, 1e-5);
});

withCublas('"auto" takes the GPU, where bf16 weights meet rounded activations', async () => {
  const folder = tinyFolder({});
  using gpu = await LanguageModel.load(folder);
  using cpu = await LanguageModel.load(folder, { device: "cpu" });
  expect(gpu.device).toBe("cuda");
  expectClose(await gpu.logprobs(tokens), await cpu.logprobs(tokens), 0.03);
});

withCublas("float32 is float32 on the GPU too, and quantised weights stay on the CPU", async () => {
  const folder = tinyFolder({});
  using gpu = await LanguageModel.load(folder, { precision: "float32" });
  using cpu = await LanguageModel.load(folder, { precision: "float32", device: "cpu" });
  expectClose(await gpu.logprobs(tokens), await cpu.logprobs(tokens), 1e-5);
  using quantized = await LanguageModel.load(folder, { quantize: "int8" });
  expect([gpu.device, quantized.device]).toEqual(["cuda", "cpu"]);
  await expect(LanguageModel.load(folder, { quantize: "int8", device: "cuda" })).rejects.toThrow(/only on the CPU/);
});

withCublas("in bfloat16, generation and the gradient are near the CPU's", async () => {
  const [folder, results] = [tinyFolder({}), []];
  for (const device of ["cpu", "cuda"]) {
    using model = await LanguageModel.load(folder, { device, precision: "bfloat16" });
    const [[{ logprobs }]] = await model.generate({ prompts: ["hi"], maxTokens: 3, temperature: 0 });
    using trainer = new GrpoTrainer({ ...resources(model), ...sizes, beta: 0 });
    await trainer.train({ steps: 1 });
    results.push([...logprobs, ...(await model.logprobs(tokens))]);
  }
  expectClose(results[1], results[0], 0.01);
});

test('without cuBLAS, "auto" takes the CPU and "cuda" is an error', async () => {
  const script = `
    const { LanguageModel } = await import("${builtPackage.replace("index.js", "llm.js")}");
    const load = (device) => LanguageModel.load(${JSON.stringify(tinyFolder({}))}, { device });
    const { device, deviceReason } = await load("auto");
    console.log(device, deviceReason, await load("cuda").catch((error) => error.code));`;
  const output = await runScript(script, { env: { ...process.env, WHORL_CUBLAS: "absent.so" } });
  expect(output).toMatch(/^cpu cuBLAS did not load.*WHORL_CUBLAS DEVICE_UNAVAILABLE$/);
});
