// What rounding costs SmolLM2, beside llama.cpp's formats. Argument: a text file, of which the start is read.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { table } from "../src/cli/output.js";
import { filePath } from "../src/core/checks.js";
import { sum } from "../src/core/statistics.js";
import { defaultModel, type LoadModelOptions } from "../src/llm/model.js";
import { LanguageModel } from "../src/llm.js";
import { threads } from "./language-workload.js";
import { ggufOf, llamaProgram } from "./llama-cpp.js";

const file = filePath(process.argv[2], "The text file");
const [chunks, chunkTokens] = [40, 512];

/** As llama-perplexity counts it: on the second half of each chunk. */
async function ours(options: LoadModelOptions): Promise<{ perplexity: number; folder: string }> {
  using model = await LanguageModel.load(defaultModel, { threads, device: "cpu", ...options });
  const tokens = model.encode(readFileSync(file, "utf8").slice(0, 10 * chunks * chunkTokens));
  if (tokens.length < chunks * chunkTokens) throw new Error(`${file} has fewer than ${chunks * chunkTokens} tokens`);
  const logprobs: number[] = [];
  for (let chunk = 0; chunk < chunks; chunk++) {
    const scored = await model.logprobs(tokens.subarray(chunk * chunkTokens, (chunk + 1) * chunkTokens));
    logprobs.push(...scored.subarray(chunkTokens / 2));
  }
  return { perplexity: Math.exp(-sum(logprobs) / logprobs.length), folder: LanguageModel.engineOf(model).facts.folder };
}

async function theirs(folder: string, type: string): Promise<number> {
  const sizes = ["-c", chunkTokens, "-b", chunkTokens, "--chunks", chunks, "-t", threads].map(String);
  const args = ["-m", await ggufOf(folder, "smollm2-135m", type), "-f", file, "--no-escape", ...sizes];
  const { stderr } = spawnSync(llamaProgram("llama-perplexity"), args, { encoding: "utf8" });
  const found = /Final estimate: PPL = ([\d.]+)/.exec(stderr);
  if (!found) throw new Error(stderr);
  return Number(found[1]);
}

const rows = [["whorl", "Perplexity", "llama.cpp", "Perplexity"]];
for (const [options, type] of [
  [{ precision: "float32" }, "f32"],
  [{ precision: "bfloat16" }, "bf16"],
  [{ quantize: "int8" }, "q8_0"],
  [{ quantize: "int4" }, "q4_0"],
] as const) {
  console.error(`${type}...`);
  const { perplexity, folder } = await ours(options);
  rows.push([Object.values(options).join(), perplexity.toFixed(4), type, (await theirs(folder, type)).toFixed(4)]);
}
console.log(table(rows).join("\n"));
