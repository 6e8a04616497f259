import { copyFileSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { grpoFormat } from "../../src/algorithms/grpo/checkpoint.js";
import { ppoFormat } from "../../src/algorithms/ppo/checkpoint.js";
import { exportPolicy } from "../../src/algorithms/ppo/export.js";
import { PpoTrainer } from "../../src/algorithms/ppo/trainer.js";
import { dict, discrete } from "../../src/envs/spaces.js";
import { readCheckpoint, writeCheckpoint } from "../../src/io/checkpoint.js";
import { policyFormat } from "../../src/policies/export.js";
import { TradingTrainer } from "../../src/tasks/trading/trainer.js";
import { tiny, walk } from "../support/envs.js";
import { expectError, root, scratchFolder, startProcess } from "../support/helpers.js";
import { cases, networkNamed, train } from "./support.js";

const [plain, continuous] = cases;

describe("exportPolicy", () => {
  test("a .safetensors file holds the policy and nothing of its training", async () => {
    const { checkpoint, folder } = await train(continuous, 32);
    const out = join(folder, "site/policy.safetensors");
    expect(await exportPolicy(checkpoint, out)).toEqual({ format: "safetensors" });
    const { run, tensors } = await readCheckpoint(out, policyFormat);
    expect(Object.keys(run.settings)).toEqual(["hidden", "activation", "normalizeObservations", "normalizeActions"]);
    const others = [...tensors.keys()].filter((name) => !/^(actor|critic)\.\d/.test(name));
    expect(others).toEqual(["moments.observations", "actor.log_std"]);
  });

  test("an ONNX model has the mask input if training had masks, unless told otherwise", async () => {
    const folder = scratchFolder();
    const [checkpoint, out] = [join(folder, "run.safetensors"), join(folder, "policy.onnx")];
    const inputsOf = async (options) => (await exportPolicy(checkpoint, out, options)).inputs.map(({ name }) => name);
    using trainer = new PpoTrainer({ ...tiny, env: () => ({ ...walk(), saveState: undefined, loadState: undefined }) });
    await trainer.train({ steps: 1 });
    await trainer.save(checkpoint);
    expect(await inputsOf()).toEqual(["observation", "action_mask"]);
    expect(await inputsOf({ actionMask: false })).toEqual(["observation"]);
  });

  test("an ONNX model has a port for each part of a dict, and for a recurrent state", async () => {
    const { checkpoint, folder } = await train(networkNamed("a shared LSTM after a stack of everything"), 0);
    const { inputs, outputs } = await exportPolicy(checkpoint, join(folder, "policy.onnx"), { actionMask: true });
    expect([...inputs, ...outputs].map(({ name, type, shape }) => `${name} ${type} ${shape}`)).toEqual([
      "observation.speed float32 batch,4",
      "observation.board float32 batch,6,5,6",
      "observation.held int64 batch,2",
      "observation.image float32 batch,9,8,4",
      "action_mask.arm.tool bool batch,3",
      "action_mask.doors bool batch,6",
      "state float32 batch,14",
      "action.scale float32 batch,2",
      "mean.scale float32 batch,2",
      "action.arm.tool int64 batch",
      "logits.arm.tool float32 batch,3",
      "action.arm.free float32 batch,1",
      "mean.arm.free float32 batch,1",
      "action.doors int64 batch,2",
      "logits.doors float32 batch,6",
      "value float32 batch",
      "next_state float32 batch,14",
    ]);
  });

  test("a checkpoint without its grids' ranges is corrupt", async () => {
    const { checkpoint, folder } = await train(networkNamed("residual blocks and layer norm"), 0);
    const contents = await readCheckpoint(checkpoint, ppoFormat);
    contents.tensors.delete("ranges.observations");
    await writeCheckpoint(checkpoint, ppoFormat, contents);
    await expectError(() => exportPolicy(checkpoint, join(folder, "p.onnx")), "CHECKPOINT_CORRUPT", /ranges/);
  });

  test("another tool's ONNX model is left alone", async () => {
    const { checkpoint, folder } = await train(plain, 0);
    const out = join(folder, "theirs.onnx");
    writeFileSync(out, "\x08\x07\x12\x07pytorch");
    await expectError(() => exportPolicy(checkpoint, out), "INVALID_ARGUMENT", /left alone/);
    expect(readFileSync(out, "utf8")).toMatch(/pytorch/);
  });

  test.each(["onnx", "safetensors"])("a second .%s replaces the first, with the same bytes", async (extension) => {
    const [untrained, trained] = [await train(plain, 0), await train(plain, 32)];
    const out = join(trained.folder, `policy.${extension}`);
    const exported = (checkpoint) => exportPolicy(checkpoint, out).then(() => readFileSync(out));
    const first = await exported(trained.checkpoint);
    expect(await exported(untrained.checkpoint)).not.toEqual(first);
    expect(await exported(trained.checkpoint)).toEqual(first);
    expect(readdirSync(trained.folder).sort()).toEqual([`policy.${extension}`, "run.safetensors"]);
  });

  test("no checkpoint is written over, under any name", async () => {
    const { checkpoint, folder } = await train(plain, 0);
    const [best, misnamed, link] = ["best.safetensors", "run.onnx", "link"].map((name) => join(folder, name));
    copyFileSync(checkpoint, best);
    copyFileSync(checkpoint, misnamed);
    symlinkSync(misnamed, link);
    const before = readFileSync(checkpoint);
    await expectError(() => exportPolicy(checkpoint, checkpoint), "INVALID_ARGUMENT", /other than the checkpoint/);
    await expectError(() => exportPolicy(link, misnamed), "INVALID_ARGUMENT", /other than the checkpoint/);
    await expectError(() => exportPolicy(checkpoint, best), "INVALID_ARGUMENT", /not an exported policy/);
    for (const path of [checkpoint, best, misnamed]) expect(readFileSync(path)).toEqual(before);
  });

  test("bad arguments are refused, and nothing is written", async () => {
    const { checkpoint, folder } = await train(continuous, 0);
    const out = join(folder, "policy.onnx");
    await expectError(() => exportPolicy(undefined, out), "INVALID_ARGUMENT", /^checkpoint must be a path/);
    await expectError(() => exportPolicy(checkpoint), "INVALID_ARGUMENT", /^out must be a path/);
    await expectError(() => exportPolicy(checkpoint, `${out}.pt`), "INVALID_ARGUMENT", /ends in .onnx/);
    await expectError(() => exportPolicy(checkpoint, out, { mask: true }), "UNKNOWN_OPTION", /"actionMask"/);
    await expectError(() => exportPolicy(checkpoint, out, { actionMask: true }), "INVALID_ARGUMENT", /continuous/);
    await expectError(() => exportPolicy(checkpoint, join(checkpoint, "policy.onnx")), "IO_FAILED");
    await expectError(() => exportPolicy(join(folder, "absent"), out), "IO_FAILED");
    expect(readdirSync(folder)).toEqual(["run.safetensors"]);
  });

  test("a file that cannot be exported is told what it is, and what to do", async () => {
    const { checkpoint, folder } = await train(continuous, 0);
    const path = join(folder, "other.safetensors");
    const exporting = () => exportPolicy(path, join(folder, "policy.onnx"));
    await exportPolicy(checkpoint, path);
    await expectError(exporting, "CHECKPOINT_FOREIGN", /exported policy already/);
    await writeCheckpoint(path, grpoFormat, { run: {}, tensors: new Map() });
    await expectError(exporting, "CHECKPOINT_FOREIGN", /GRPO checkpoint.*adapter.*saveMerged/);
    writeFileSync(path, readFileSync(checkpoint).subarray(0, -1));
    await expectError(exporting, "CHECKPOINT_TRUNCATED");
    const contents = await readCheckpoint(checkpoint, ppoFormat);
    contents.tensors.delete("moments.observations");
    await writeCheckpoint(path, ppoFormat, contents);
    await expectError(exporting, "CHECKPOINT_CORRUPT", /moments.observations/);
  });

  test("a trading run is not exported without its features", async () => {
    const folder = scratchFolder();
    const close = Float64Array.from({ length: 400 }, (_, bar) => 100 + Math.sin(bar));
    const prices = {
      time: close.map((_, bar) => bar * 86_400_000),
      open: close,
      high: close,
      low: close,
      close,
      volume: close,
    };
    const trainer = new TradingTrainer({ prices });
    const [checkpoint, trader] = [join(folder, "run.safetensors"), join(folder, "trader.safetensors")];
    await trainer.save(checkpoint);
    await trainer.trader().save(trader);
    for (const path of [checkpoint, trader])
      await expectError(() => exportPolicy(path, join(folder, "policy.onnx")), "CHECKPOINT_FOREIGN", /Trader.load/);
  });

  test("two parts of a dict may not share an ONNX input", async () => {
    const observationSpace = dict({ "a.b": discrete(2), a: dict({ b: discrete(2) }) });
    const { checkpoint, folder } = await train({ ...plain, observationSpace }, 0);
    await expectError(() => exportPolicy(checkpoint, join(folder, "p.onnx")), "INVALID_ARGUMENT", /"observation.a.b"/);
  });
});

describe("whorl export", () => {
  const whorl = (cwd, ...args) =>
    startProcess(process.execPath, [join(root, "dist/cli/main.js"), "export", ...args], { cwd }).ended;

  test("it takes a run's folder or a file, and needs no environment", async () => {
    const { checkpoint, folder } = await train(plain, 0);
    mkdirSync(join(folder, "run"));
    copyFileSync(checkpoint, join(folder, "run/checkpoint.safetensors"));
    const out = join("run", "checkpoint.onnx");
    expect(JSON.parse((await whorl(folder, "run", "--json")).stdout)).toMatchObject({
      checkpoint: join("run", "checkpoint.safetensors"),
      out,
      format: "onnx",
      bytes: statSync(join(folder, out)).size,
      inputs: [{ name: "observation", type: "float32", shape: ["batch", 5] }],
    });
    const { stdout } = await whorl(folder, "run.safetensors", "--action-mask");
    expect(stdout).toMatch(/^Wrote run.onnx .*Input action_mask: bool \[batch, 4\].*Output action: int64 \[batch\]/s);
    expect((await whorl(folder, "run", "--out", "policy.safetensors")).stdout).toMatch(/whorl\/infer/);
  });

  test("bad usage exits with 2, and a failure with 1", async () => {
    const folder = scratchFolder();
    expect(await whorl(folder, ".", "--out", "policy.pt")).toMatchObject({ status: 2 });
    expect(await whorl(folder, ".")).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/checkpoint.safetensors/),
    });
  });
});
