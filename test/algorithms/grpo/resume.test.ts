import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { grpoFormat, readGrpoState, toCheckpoint } from "../../../src/algorithms/grpo/checkpoint.js";
import { PpoTrainer } from "../../../src/index.js";
import { writeCheckpoint } from "../../../src/io/checkpoint.js";
import { toFloat32 } from "../../../src/llm/files/dtypes.js";
import { readTensor } from "../../../src/llm/files/tensor-file.js";
import { listWeights } from "../../../src/llm/files/weights.js";
import { GrpoTrainer, LanguageModel } from "../../../src/llm.js";
import { editJson } from "../../llm/files/fixtures.js";
import { builtPackage, expectError, runScript, scratchFolder } from "../../support/helpers.js";
import {
  adapterOf,
  editWeights,
  giveAdapter,
  onNativeCall,
  openModel,
  tinyFolder,
  toyTask,
  toyTrainer,
  warningsOf,
} from "../../support/language.js";
import { tinyChatTemplate } from "../../support/tiny-model.js";

async function saved(trainer) {
  const path = join(scratchFolder(), "run.safetensors");
  expect(await trainer.save(path)).toEqual({ exactResume: true });
  return path;
}

const fileOf = async (trainer) => readFileSync(await saved(trainer));

async function after(folder, steps, options = {}, loading = {}) {
  const { model, trainer } = await toyTrainer({
    lora: { rank: 2 },
    ...options,
    model: await openModel(folder, loading),
  });
  await trainer.train({ steps });
  return { model, trainer, path: await saved(trainer) };
}

const resume = (path, model, extra = {}) => GrpoTrainer.load(path, { ...toyTask, model, ...extra });

describe("resuming", () => {
  const decaying = { seed: 1, totalSteps: 6, learningRate: { from: 0.02, to: 0 }, warmupSteps: 4, weightDecay: 0.1 };

  test("6 steps equal 3, a save, a new process and 3 more, byte for byte", async () => {
    const folder = tinyFolder();
    const [whole, half] = [await after(folder, 6, decaying), await after(folder, 3, decaying)];
    await runScript(`
      const { GrpoTrainer, LanguageModel } = await import("${new URL("llm.js", builtPackage)}");
      const model = await LanguageModel.load(${JSON.stringify(folder)}, { threads: 2 });
      const resources = { model, dataset: ${JSON.stringify(toyTask.dataset)}, rewards: { ascii: ${toyTask.rewards.ascii} } };
      const trainer = await GrpoTrainer.load(${JSON.stringify(half.path)}, resources);
      await trainer.train();
      await trainer.save(${JSON.stringify(half.path)});`);
    expect(readFileSync(half.path).equals(readFileSync(whole.path))).toBe(true);
  });

  test.each([
    [{ algorithm: "rloo", numGenerations: 2, resampleTies: 2, rewardClipRange: [0, 0.5] }, 3],
    [{ supervisedSteps: 4, numIterations: 2, beta: 0.1, topEntropyQuantile: 0.5 }, 2],
    [{}, 0],
  ])("%j resumes exactly from step %i", async (options, steps) => {
    const [folder, dataset] = [tinyFolder(), toyTask.dataset.map((row) => ({ ...row, completion: "ok" }))];
    const given = { ...decaying, ...options, dataset };
    const [whole, part] = [await after(folder, 6, given), await after(folder, steps, given)];
    const model = await openModel(folder);
    giveAdapter(model);
    const trainer = await resume(part.path, model, { dataset });
    expect((await warningsOf(trainer, {})).join()).not.toMatch(/unbroken/);
    expect((await fileOf(trainer)).equals(readFileSync(whole.path))).toBe(true);
  });

  test.each([
    [{ precision: "bfloat16" }, {}],
    [{ precision: "float32" }, { hidden_size: 128 }],
    [{ precision: "bfloat16", quantize: "int4" }, {}],
  ])("a run in %j keeps its precision, whatever this machine would choose", async (loading, config) => {
    const folder = tinyFolder({ config });
    const [whole, part] = [await after(folder, 4, decaying, loading), await after(folder, 2, decaying, loading)];
    const model = await openModel(folder, { quantize: loading.quantize });
    const trainer = await resume(part.path, model);
    expect(model.precision).toBe(loading.precision);
    await trainer.train({ steps: 2 });
    expect((await fileOf(trainer)).equals(readFileSync(whole.path))).toBe(true);
  });

  test("a precision that is asked for wins, and weights that were rounded otherwise are refused", async () => {
    const folder = tinyFolder({ dtype: "F32" });
    const { path: rounded } = await after(folder, 1, {}, { precision: "bfloat16" });
    const exact = await openModel(folder, { precision: "float32" });
    expect((await warningsOf(await resume(rounded, exact), { steps: 1 })).join()).toMatch(/trained in bfloat16/);
    expect(exact.precision).toBe("float32");
    const { path: quantized } = await after(folder, 1, {}, { quantize: "int8" });
    for (const [path, loading, message] of [
      [rounded, {}, /loaded with precision: "bfloat16"/],
      [rounded, { quantize: "int8" }, /loaded without quantize/],
      [quantized, {}, /loaded with quantize: "int8"/],
    ])
      await expectError(async () => resume(path, await openModel(folder, loading)), "INVALID_ARGUMENT", message);
  });

  test("a template's date stays that of the run's first day", async () => {
    vi.useFakeTimers({ toFake: ["Date"], now: new Date(2026, 2, 31, 12) });
    onTestFinished(() => void vi.useRealTimers());
    const folder = tinyFolder();
    editJson(folder, "tokenizer_config.json", { chat_template: `{{ strftime_now("%d %b %Y") }}${tinyChatTemplate}` });
    const [whole, half] = [await after(folder, 4, { chat: true }), await after(folder, 2, { chat: true })];
    vi.setSystemTime(new Date(2026, 3, 1, 12));
    const trainer = await resume(half.path, await openModel(folder));
    expect(await warningsOf(trainer, { steps: 2 })).toEqual([]);
    expect((await fileOf(trainer)).equals(readFileSync(whole.path))).toBe(true);
  });

  test("a run that did not use the chat template goes on without it", async () => {
    const folder = tinyFolder();
    const { path } = await after(folder, 1, { chat: false });
    expect((await resume(path, await openModel(folder))).options.chat).toBe(false);
  });

  test("the rewards keep their weights, unless others are given", async () => {
    const [folder, rewards] = [tinyFolder(), { paid: () => 1, watched: () => 10 }];
    const { path } = await after(folder, 1, { rewards, rewardWeights: { paid: 2, watched: 0 } });
    const totalWith = async (more) =>
      (await (await resume(path, await openModel(folder), { rewards, ...more })).evaluate()).meanReturn;
    expect(await totalWith({})).toBe(2);
    expect(await totalWith({ rewardWeights: {} })).toBe(11);
    expect(await totalWith({ rewards: { paid: () => 1, added: () => 100 } })).toBe(102);
  });

  test("a totalSteps that the run has passed is refused", async () => {
    const folder = tinyFolder();
    const [{ path }, model] = [await after(folder, 3), await openModel(folder)];
    await expectError(
      () => resume(path, model, { overrides: { totalSteps: 2 } }),
      "INVALID_ARGUMENT",
      /at least the 3 steps/,
    );
  });

  test("overrides change what they name, the algorithm too", async () => {
    const folder = tinyFolder();
    const { path, trainer } = await after(folder, 1);
    const optionsWith = async (overrides) => (await resume(path, await openModel(folder), { overrides })).options;
    expect(await optionsWith({ learningRate: 0.5, seed: undefined })).toEqual({
      ...trainer.options,
      learningRate: 0.5,
    });
    expect(await optionsWith({ algorithm: "rloo" })).toMatchObject({
      algorithm: "rloo",
      lossType: null,
      numGenerations: 4,
    });
    await expectError(() => optionsWith({ lora: {} }), "UNKNOWN_OPTION", /"lora" in overrides/);
    await expectError(() => optionsWith({ topP: 2 }), "INVALID_ARGUMENT", /topP/);
  });

  test("other prompts are warned of, once", async () => {
    const folder = tinyFolder();
    const trainer = await resume((await after(folder, 1)).path, await openModel(folder), {
      dataset: toyTask.dataset.toReversed(),
    });
    expect(await warningsOf(trainer, { steps: 1 })).toEqual([expect.stringMatching(/not those of the checkpoint/)]);
    expect(await warningsOf(trainer, { steps: 1 })).toEqual([]);
  });
});

describe("a step that does not finish", () => {
  /** The trainer stands at step 1, and goes on as if nothing had happened. */
  async function expectUndone(folder, { model, trainer }, options) {
    const unbroken = await after(folder, 1, options);
    expect(adapterOf(model)).toEqual(adapterOf(unbroken.model));
    expect((await fileOf(trainer)).equals(readFileSync(unbroken.path))).toBe(true);
    for (const each of [trainer, unbroken.trainer]) await each.train({ steps: 1 });
    expect((await fileOf(trainer)).equals(await fileOf(unbroken.trainer))).toBe(true);
  }

  test.each([
    ["extend", 2],
    ["score", 1],
    ["backward", 1],
    ["backward", 2],
    ["step", 2],
  ])("is undone after an abort in %s %i", async (method, nth) => {
    const [folder, options, controller] = [tinyFolder(), { numIterations: 2 }, new AbortController()];
    const run = await after(folder, 1, options);
    onNativeCall(run.model, method, nth, () => controller.abort());
    await expectError(() => run.trainer.train({ steps: 5, signal: controller.signal }), "ABORTED");
    await expectUndone(folder, run, options);
  });

  test("is undone after a reward fails", async () => {
    let calls = 0;
    const ascii = (input) => (++calls === 11 ? Promise.reject(new Error("no grader")) : toyTask.rewards.ascii(input));
    const folder = tinyFolder();
    const run = await after(folder, 1, { rewards: { ascii } });
    await expectError(() => run.trainer.train({ steps: 5 }), "REWARD_FAILED", /"ascii" failed.*no grader/);
    await expectUndone(folder, run, {});
  });

  test("is undone if its gradient is not finite", async () => {
    let scale = 1;
    const [folder, options] = [tinyFolder(), { scaleRewards: "none" }];
    const run = await after(folder, 1, {
      ...options,
      rewards: { ascii: (input) => scale * toyTask.rewards.ascii(input) },
    });
    scale = 1e60;
    await expectError(() => run.trainer.train({ steps: 1 }), "NON_FINITE", /gradient is not finite/);
    scale = 1;
    await expectUndone(folder, run, options);
  });

  test("is not in a checkpoint that is saved meanwhile", async () => {
    const { model, trainer, path } = await after(tinyFolder(), 1, { numIterations: 2 });
    const saving = [];
    onNativeCall(model, "backward", 2, () => saving.push(fileOf(trainer)));
    await trainer.train({ steps: 1 });
    expect((await saving[0]).equals(readFileSync(path))).toBe(true);
  });
});

describe("a checkpoint that cannot be used", () => {
  test("is refused, and leaves the model as it was", async () => {
    const folder = tinyFolder();
    const { path } = await after(folder, 1);
    const [bad, file] = [join(scratchFolder(), "bad"), readFileSync(path)];
    const edited = (edit) => async () => {
      const state = await readGrpoState(path);
      edit(state);
      await writeCheckpoint(bad, grpoFormat, toCheckpoint(state));
    };
    const [model, bare] = [await openModel(folder), await openModel(folder)];
    const { engine, shape, parameters } = giveAdapter(model);
    for (const [write, code, message] of [
      [() => {}, "IO_FAILED"],
      [() => writeFileSync(bad, file.subarray(0, -9)), "CHECKPOINT_TRUNCATED"],
      [() => writeFileSync(bad, file.with(-9, file.at(-9) ^ 1)), "CHECKPOINT_CORRUPT", /checksum/],
      [() => new PpoTrainer({ env: "CartPole-v1" }).save(bad), "CHECKPOINT_FOREIGN"],
      [edited(({ arrays }) => arrays.delete("parameters")), "CHECKPOINT_CORRUPT", /parameters/],
      [edited(({ arrays }) => arrays.delete("adam.steps")), "CHECKPOINT_CORRUPT", /adam\.steps/],
      [edited(({ arrays }) => arrays.set("adam.first", new Float32Array(3))), "CHECKPOINT_CORRUPT", /adam\.first/],
      [edited(({ arrays }) => arrays.get("adam.first").fill(Number.NaN, 5, 6)), "CHECKPOINT_CORRUPT", /adam\.first/],
      [edited(({ arrays }) => arrays.get("adam.second").fill(-1, 5, 6)), "CHECKPOINT_CORRUPT", /adam\.second/],
      [
        edited(({ adapter }) => adapter.targets.push({ layer: 2, linear: "q_proj" })),
        "CHECKPOINT_CORRUPT",
        /adapter\.maps\[14\]/,
      ],
      [edited(({ adapter }) => Object.assign(adapter, { alpha: 1e9 })), "CHECKPOINT_CORRUPT", /scale/],
      [edited(({ progress }) => Object.assign(progress, { steps: -1 })), "CHECKPOINT_CORRUPT", /progress\.steps/],
    ]) {
      await write();
      for (const each of [model, bare]) await expectError(() => resume(bad, each), code, message);
      expect(engine.adapter).toEqual(shape);
      expect(Buffer.from(adapterOf(model).buffer).equals(Buffer.from(parameters.buffer))).toBe(true);
      expect(LanguageModel.engineOf(bare).adapter).toBeUndefined();
    }
    expect((await resume(path, model)).steps).toBe(1);
  });

  test("is one of another model, or of the model that it was merged into; a copy in F32 is the same model", async () => {
    const { model, path } = await after(tinyFolder(), 1);
    const [merged, widened] = [join(scratchFolder(), "merged"), tinyFolder({ dtype: "F32" })];
    await model.saveMerged(merged);
    for (const other of [tinyFolder({ seed: 1 }), merged])
      await expectError(async () => resume(path, await openModel(other)), "INVALID_ARGUMENT", /has other weights/);

    const { folder, architecture } = LanguageModel.engineOf(model).facts;
    const values = new Map();
    for (const [name, tensor] of await listWeights(folder, architecture))
      values.set(name, toFloat32(await readTensor(tensor), tensor.dtype));
    await editWeights(widened, (name) => values.get(name));
    expect((await resume(path, await openModel(widened))).steps).toBe(1);
  });
});

describe("one model", () => {
  test("has one trainer, and that one run, at a time", async () => {
    const { model, trainer, path } = await after(tinyFolder(), 1);
    await expectError(() => toyTrainer({ model }), "BUSY");
    await expectError(() => resume(path, model), "BUSY");
    const running = trainer.train({ steps: 1 });
    await expectError(() => trainer.train({ steps: 1 }), "BUSY");
    await running;

    const adapter = adapterOf(model);
    trainer.dispose();
    for (const call of [() => trainer.train({ steps: 1 }), () => trainer.evaluate(), () => saved(trainer)])
      await expectError(call, "DISPOSED");
    await expectError(() => toyTrainer({ model, lora: { rank: 4 } }), "INVALID_ARGUMENT", /already has an adapter/);
    const scoring = model.logprobs([1, 2]);
    await expectError(() => toyTrainer({ model }), "BUSY");
    await scoring;

    const second = (await toyTrainer({ model })).trainer;
    expect(adapterOf(model)).toEqual(adapter);
    trainer.dispose();
    await second.train({ steps: 1 });
    expect(adapterOf(model)).not.toEqual(adapter);
  });

  test("takes a second trainer as soon as the first is disposed in mid-step, while its listeners still finish", async () => {
    const { model, trainer } = await after(tinyFolder(), 1, { numIterations: 2 });
    const adapter = adapterOf(model);
    const disposed = new Promise((resolve) =>
      onNativeCall(model, "backward", 2, () => resolve(trainer[Symbol.asyncDispose]())),
    );
    const second = disposed.then(async () => {
      expect(adapterOf(model)).toEqual(adapter);
      return (await toyTrainer({ model })).trainer.train({ steps: 1 });
    });
    await expectError(() => trainer.train({ steps: 5, listeners: [{ onFinish: () => second }] }), "DISPOSED");
    expect(await second).toMatchObject({ outcome: "completed", steps: 1 });
  });

  test.each(["extend", "backward", "step"])("ends training if it is disposed during %s", async (method) => {
    const { model, trainer } = await toyTrainer();
    onNativeCall(model, method, 1, () => model.dispose());
    await expectError(() => trainer.train({ steps: 5 }), "DISPOSED", /language model/);
    expect(trainer.steps).toBe(0);
    await trainer[Symbol.asyncDispose]();
  });
});
