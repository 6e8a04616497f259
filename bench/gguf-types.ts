// What each type of GGUF keeps of a training, as llama.cpp computes it. Argument: a run, a checkpoint or an adapter's
// folder. llama.cpp samples replies, and whorl scores the same tokens with the adapter and without.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { table } from "../src/cli/output.js";
import { filePath } from "../src/core/checks.js";
import { sum } from "../src/core/statistics.js";
import type { GgufOptions } from "../src/llm/gguf/options.js";
import { openModel } from "../src/runs/open-model.js";
import { llamaProgram } from "./llama-cpp.js";
import { startServer } from "./servers.js";

const source = filePath(process.argv[2], "The run");
const loading = { threads: 1, device: "cpu", precision: "float32" } as const;
using tuned = (await openModel(source, loading)).model;
using base = (await openModel(source, { ...loading, base: true })).model;
const folder = mkdtempSync(join(tmpdir(), "whorl-gguf-"));
process.once("exit", () => rmSync(folder, { recursive: true }));

const prompts = ["a river", "a dog", "summer", "bicycles", "a desert", "tea", "a forest", "clocks"].map((topic) => [
  ...tuned.encode([{ role: "user", content: `Describe ${topic}.` }]),
]);

async function save(name: string, options: GgufOptions): Promise<string> {
  await tuned.saveGguf(join(folder, name), options);
  return join(folder, name);
}

/** For each token that llama.cpp samples, its logprob there and in the tuned model, less that in the base model. */
async function changes(files: string[]): Promise<{ theirs: number; ours: number }[]> {
  const flags = "--host 127.0.0.1 --port 0 --offline --threads 1 --parallel 1 --ctx-size 512".split(" ");
  const server = await startServer(
    [llamaProgram("llama-server"), ...flags, "--model", ...files],
    /listening on (http:\S+)\n/,
  );
  const found = [];
  for (const [seed, prompt] of prompts.entries()) {
    const body = JSON.stringify({ prompt, seed, n_predict: 40, n_probs: 1, return_tokens: true, samplers: [] });
    const reply = await (await fetch(`${server.origin}/completion`, { method: "POST", body })).json();
    const { tokens, completion_probabilities } = reply as {
      tokens: number[];
      completion_probabilities: { logprob: number }[];
    };
    // It gives nothing for a token that ends inside a character.
    if (completion_probabilities.length !== tokens.length) continue;
    const [after, before] = [await tuned.logprobs([...prompt, ...tokens]), await base.logprobs([...prompt, ...tokens])];
    for (const [place, { logprob }] of completion_probabilities.entries()) {
      const [ours, start] = [after, before].map((each) => each[prompt.length - 1 + place]) as [number, number];
      found.push({ theirs: logprob - start, ours: ours - start });
    }
  }
  server.close();
  return found;
}

const rows = [["File", "Tokens", "Change by training", "Share kept", "Error"]];
const rootMeanSquare = (values: number[]) => Math.sqrt(sum(values.map((value) => value ** 2)) / values.length);
for (const [dtype, isApart] of [["float16"], ["bfloat16"], ["q8_0"], ["q8_0", true]] as const) {
  const model = await save("model.gguf", { dtype, baseOnly: isApart });
  const found = await changes(isApart ? [model, "--lora", await save("adapter.gguf", { adapterOnly: true })] : [model]);
  // The slope of a line through the origin.
  const kept = sum(found.map(({ theirs, ours }) => theirs * ours)) / sum(found.map(({ ours }) => ours ** 2));
  const figures = [
    rootMeanSquare(found.map(({ ours }) => ours)),
    kept,
    rootMeanSquare(found.map(({ theirs, ours }) => theirs - ours)),
  ];
  rows.push([
    isApart ? `${dtype} and an adapter` : dtype,
    `${found.length}`,
    ...figures.map((each) => each.toFixed(3)),
  ]);
}
console.log(table(rows).join("\n"));
