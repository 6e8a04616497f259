// Language models beside TRL, transformers and llama.cpp.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { root } from "../scripts/lib/run.js";
import { measureCeiling } from "../src/core/addon/diagnostics.js";
import { LanguageModel } from "../src/llm.js";
import type { Comparison } from "./comparison.js";
import { bestOf, type Contender, inProcess, pythonPeer } from "./contenders.js";
import {
  newTokens,
  numGenerations,
  promptsPerStep,
  randomModel,
  randomPrompts,
  rank,
  stepFlops,
  threads,
} from "./language-workload.js";
import { ggufOf, languagePython, llamaProgram } from "./llama-cpp.js";

const promptTokens = 64;

function huggingFacePeer(script: string, workload: object): Promise<Contender> {
  const settings = JSON.stringify({ model: randomModel(), threads, newTokens, ...workload });
  return pythonPeer(script, [settings], { HF_HUB_OFFLINE: "1", HF_HUB_DISABLE_TELEMETRY: "1" }, languagePython());
}

function ourSteps(tokens: number, precision = "auto"): Promise<Contender> {
  return inProcess("whorl", [
    process.execPath,
    ...process.execArgv,
    join(root, "bench/grpo-runner.ts"),
    String(tokens),
    precision,
  ]);
}

function trlSteps(tokens: number, settings: { checkpointing: boolean; float32?: true }): Promise<Contender> {
  const prompts = randomPrompts(promptsPerStep, tokens);
  return huggingFacePeer("trl_grpo.py", { prompts, numGenerations, rank, ...settings });
}

/** TRL's default of gradient checkpointing takes less memory and more time. */
function stepComparison(
  tokens: number,
  [target, inFloat32]: [number, number],
  checkpointing: boolean,
  memoryTarget?: number,
): Comparison {
  return {
    name: `GRPO step, ${tokens}-token prompts / TRL ${checkpointing ? "at its leanest" : "at its fastest"}`,
    unit: "ms",
    turns: checkpointing ? 1 : 3,
    target,
    memoryTarget,
    ours: () => ourSteps(tokens),
    variant: { name: "whorl in float32, and TRL as it is", target: inFloat32, ours: () => ourSteps(tokens, "float32") },
    peer: () => trlSteps(tokens, { checkpointing }),
  };
}

/** New tokens a second: over the whole call, or from the first step on that reads no prompt. */
async function generating(batch: number, counted: "whole" | "decoding", quantize?: "int8"): Promise<Contender> {
  const model = await LanguageModel.load(randomModel(), { threads, device: "cpu", quantize });
  const { native } = LanguageModel.engineOf(model);
  const extend = native.extend.bind(native);
  let [started, drawn] = [0, 0];
  const counting: typeof extend = (step, draws) => {
    if (counted === "decoding" && step.tokens.length === draws.rows.length) started ||= performance.now();
    if (started) drawn += draws.rows.length;
    return extend(step, draws);
  };
  Object.defineProperty(native, "extend", { value: counting });
  return {
    async rate() {
      [started, drawn] = [counted === "whole" ? performance.now() : 0, 0];
      await model.generate({
        prompts: randomPrompts(batch, promptTokens),
        maxTokens: newTokens,
        stopTokenIds: [],
        seed: 0,
      });
      return (1000 * drawn) / (performance.now() - started);
    },
    close: () => model.dispose(),
  };
}

async function llamaCpp(batch: number, type: string, flashAttention: string): Promise<Contender> {
  const [program, file] = [llamaProgram("llama-batched-bench"), await ggufOf(randomModel(), "random-135m", type)];
  const sizes = {
    "-npp": promptTokens,
    "-ntg": newTokens,
    "-npl": batch,
    "-c": 256 * batch,
    "-t": threads,
    "-tb": threads,
    "-fa": flashAttention,
  };
  const args = ["-m", file, ...Object.entries(sizes).flat().map(String), "--output-format", "jsonl"];
  return {
    async rate() {
      // It prints from another thread, and now and then exits first.
      for (let attempt = 0; attempt < 5; attempt++) {
        const found = /"speed_tg": ([\d.]+)/.exec(execFileSync(program, args, { encoding: "utf8", stdio: "pipe" }));
        if (found) return Number(found[1]);
      }
      throw new Error(`${program} printed no speed`);
    },
  };
}

const bestLlamaCpp = (batch: number, types: string[]) =>
  bestOf(
    types.flatMap((type) => ["on", "off"].map((flashAttention) => () => llamaCpp(batch, type, flashAttention))),
    2,
  );

function batchComparisons(batch: number, overTransformers: number, overLlamaCpp: number, overQ8: number): Comparison[] {
  const prompts = randomPrompts(batch, promptTokens);
  return [
    {
      name: `Generation, batch ${batch} / transformers`,
      unit: "tokens/s",
      turns: 3,
      target: overTransformers,
      ours: () => generating(batch, "whole"),
      peer: () => huggingFacePeer("transformers_generate.py", { prompts }),
    },
    {
      name: `Decoding, batch ${batch} / llama.cpp`,
      unit: "tokens/s",
      turns: 5,
      target: overLlamaCpp,
      ours: () => generating(batch, "decoding"),
      peer: () => bestLlamaCpp(batch, ["f16", "bf16"]),
    },
    {
      name: `Decoding in int8, batch ${batch} / llama.cpp in Q8_0`,
      unit: "tokens/s",
      turns: 5,
      target: overQ8,
      ours: () => generating(batch, "decoding", "int8"),
      peer: () => bestLlamaCpp(batch, ["q8_0"]),
    },
  ];
}

export const languageComparisons: Comparison[] = [
  stepComparison(promptTokens, [10, 7], false),
  {
    name: `GRPO step, ${promptTokens}-token prompts / TRL, as on a processor without bf16`,
    unit: "ms",
    turns: 2,
    target: 7,
    ours: () => ourSteps(promptTokens, "float32"),
    peer: () => trlSteps(promptTokens, { checkpointing: false, float32: true }),
  },
  {
    name: `GRPO step, ${promptTokens}-token prompts, in float32 / FMA peak`,
    unit: "ms",
    turns: 5,
    target: 0.55,
    ours: () => ourSteps(promptTokens, "float32"),
    peer: () => ({ rate: async (seconds) => measureCeiling("flops", threads, seconds) / stepFlops(promptTokens) }),
  },
  stepComparison(256, [14, 10], false, 3),
  stepComparison(256, [14, 10], true, 3),
  ...batchComparisons(1, 3.5, 1.3, 1.1),
  ...batchComparisons(8, 2.5, 2.5, 1.5),
  ...batchComparisons(32, 2, 2.5, 1.5),
];
