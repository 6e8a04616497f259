import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { GrpoTrainer } from "../../src/llm.js";
import { exportModel } from "../../src/runs/export-model.js";
import { editJson, readJson } from "../llm/files/fixtures.js";
import { expectClose, expectError, root, scratchFolder, startProcess } from "../support/helpers.js";
import { openModel, quick, tinyFolder, toyTask } from "../support/language.js";

const prompting = { systemPrompt: 'Be "brief".\n', templateOptions: { tone: "dry" } };

async function trainedRun(settings = {}, loading = {}) {
  const [folder, run] = [tinyFolder(), scratchFolder()];
  const own = readJson(folder, "tokenizer_config.json").chat_template;
  editJson(folder, "tokenizer_config.json", { chat_template: `${own}{{ tone }}` });
  const model = await openModel(folder, loading);
  const trainer = new GrpoTrainer({ model, ...toyTask, ...quick, chat: true, ...prompting, ...settings });
  await trainer.train({ steps: 1 });
  await trainer.save(join(run, "checkpoint.safetensors"));
  return { folder, run, model };
}

test("a run's GGUF files are those that its model saves, each under a name of its own", async () => {
  const { run, model } = await trainedRun();
  for (const [request, name] of [
    [{}, "model.gguf"],
    [{ dtype: "q8_0" }, "model-q8_0.gguf"],
    [{ baseOnly: true }, "model-base.gguf"],
    [{ adapterOnly: true }, "model-adapter.gguf"],
  ] as const) {
    const own = join(scratchFolder(), "own.gguf");
    await model.saveGguf(own, { ...request, ...(!("adapterOnly" in request) && prompting) });
    expect(await exportModel(run, request)).toMatchObject({ out: join(run, name), bytes: statSync(own).size });
    expect(readFileSync(join(run, name)).equals(readFileSync(own)), name).toBe(true);
  }
});

test("a run's merged folder is prompted as the run was, with tools too", async () => {
  const { run, model } = await trainedRun();
  const out = join(run, "merged");
  expect(await exportModel(run, { out })).toMatchObject({
    format: "huggingface",
    contents: "merged",
    dtype: "float32",
  });
  const merged = await openModel(out);
  const call = { id: "1", type: "function", function: { name: "add", arguments: '{"a": 1}' } } as const;
  const chat = [
    { role: "user", content: "Hi" },
    { role: "assistant", content: "", tool_calls: [call] },
    { role: "tool", tool_call_id: "1", content: "2" },
  ];
  const tools = [{ type: "function", function: { name: "add" } }] as const;
  const { systemPrompt: content, templateOptions } = prompting;
  for (const [messages, options] of [
    [chat, { tools }],
    [chat.slice(0, 1), {}],
  ] as const)
    expect(merged.render(messages, options)).toBe(
      model.render([{ role: "system", content }, ...messages], { ...options, templateOptions }),
    );
  expect(readJson(out, "tokenizer_config.json").chat_template).toContain("<tool_call>");
  expectClose(await merged.logprobs([1, 2, 3]), await model.logprobs([1, 2, 3]), 1e-4);
});

test("what an export cannot carry is a warning", async () => {
  const { run } = await trainedRun({ stopStrings: ["\n"] }, { quantize: "int8" });
  expect((await exportModel(run, { adapterOnly: true })).warnings).toEqual([
    expect.stringMatching(/beside int8 weights/),
    expect.stringContaining('ended at "\\n"'),
    expect.stringMatching(/--base-only/),
  ]);
  const plain = await trainedRun({ chat: false, systemPrompt: null, templateOptions: null });
  expect((await exportModel(plain.run, {})).warnings).toEqual([expect.stringMatching(/plain prompts/)]);
});

test("no export holds a path of this machine, and a 16-bit folder warns of what it rounds away", async () => {
  const { folder, run } = await trainedRun({ learningRate: 1e-5 });
  editJson(folder, "config.json", { _name_or_path: folder });
  const out = scratchFolder();
  const { warnings } = await exportModel(run, { out, dtype: "bfloat16" });
  expect(warnings).toEqual([expect.stringMatching(/bfloat16 keeps only/)]);
  for (const adapterOnly of [true, false])
    await exportModel(run, { adapterOnly, out: join(out, `${adapterOnly}.gguf`) });
  for (const name of readdirSync(out)) expect(readFileSync(join(out, name)).includes("whorl-test-"), name).toBe(false);
});

test("another base model, and a format that does not suit, are refused", async () => {
  const { run } = await trainedRun();
  await expectError(() => exportModel(run, { model: tinyFolder({ seed: 1 }) }), "INVALID_ARGUMENT", /other weights/);
  for (const request of [
    { out: "model.onnx" },
    { out: "folder", dtype: "q8_0" },
    { out: "folder", adapterOnly: true },
  ] as const)
    await expectError(() => exportModel(run, { ...request, out: join(run, request.out) }), "INVALID_ARGUMENT", /--out/);
});

test("whorl export takes a run, an adapter's folder or a model's", async () => {
  const { folder, run, model } = await trainedRun();
  await model.saveAdapter(join(run, "peft"));
  const whorl = (...args) =>
    startProcess(process.execPath, [join(root, "dist/cli/main.js"), "export", ...args], { cwd: run }).ended;
  expect((await whorl(".")).stdout).toMatch(
    /^Wrote the tuned model to model.gguf \(float16, .*\nServe it: llama-server/,
  );
  expect(JSON.parse((await whorl("peft", "--json")).stdout)).toMatchObject({ out: "peft.gguf", contents: "merged" });
  expect((await whorl(folder, "--out", "base.gguf")).stdout).toMatch(/^Wrote the base model/);
  expect(await whorl(".", "--action-mask")).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/--action-mask/),
  });
});
