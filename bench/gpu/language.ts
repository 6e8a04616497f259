import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { formatNumber } from "../../src/core/format.js";
import { type TinyModelOptions, writeTinyModel } from "../../test/support/tiny-model.js";
import { type Answers, askTransformers, askWhorl, errorsOf } from "../../test/support/transformers-oracle.js";
import { benchmarkTrainer, shape } from "../language-workload.js";
import type { Finding } from "./finding.js";
import { missingModule, python } from "./python.js";

const measures = ["typicalLogprob", "wholeGradient"] as const;

/** whorl on the GPU may be twice as far from transformers in float32 as transformers in bfloat16 is. */
function judge(name: string, ours: Answers, exact: Answers, rounded: Answers): Finding {
  const [own, theirs] = [errorsOf(ours, exact), errorsOf(rounded, exact)];
  const summary = measures.map(
    (measure) => `${measure} error ${own[measure].toExponential(1)} against ${theirs[measure].toExponential(1)}`,
  );
  const passed = measures.every((measure) => own[measure] <= 2 * theirs[measure]);
  return { name, summary: summary.join(", "), passed, figures: { own, theirs } };
}

async function* compareModels(work: string, rehearsal: boolean): AsyncIterable<Finding> {
  const config = rehearsal
    ? { num_hidden_layers: 1 }
    : { hidden_size: 256, intermediate_size: 700, num_hidden_layers: 4, vocab_size: 5000 };
  const runs = [];
  for (const family of (rehearsal
    ? ["qwen3"]
    : ["llama", "qwen2", "qwen3", "mistral", "smollm3", "gemma3_text"]) as TinyModelOptions["family"][]) {
    const scratch = join(work, String(family));
    writeTinyModel(join(scratch, "model"), { family, config });
    runs.push({ name: `A random ${family}`, ...(await askWhorl(join(scratch, "model"), scratch, "cuda")) });
  }
  const noPeer = missingModule("torch", "transformers", "peft");
  if (noPeer) {
    for (const { name, answers, question } of runs) {
      const cpu = await askWhorl(join(question.scratch, "model"), question.scratch, "cpu");
      // Each device has trained an adapter of its own, so only the frozen model compares.
      const error = errorsOf({ ...answers, adapted: [] }, { ...cpu.answers, adapted: [] }).typicalLogprob;
      const summary = `typicalLogprob error ${error.toExponential(1)} against the CPU's, since ${noPeer}`;
      yield { name, summary, passed: error < 0.1, figures: { error, noPeer } };
    }
    return;
  }
  const asked = runs.flatMap(({ question }) => ["float32", "bfloat16"].map((dtype) => ({ ...question, dtype })));
  const replies = await askTransformers(python, asked, rehearsal ? "cpu" : "cuda");
  for (const [index, { name, answers }] of runs.entries())
    yield judge(name, answers, replies[2 * index] as Answers, replies[2 * index + 1] as Answers);
}

export async function* checkLanguageModels(rehearsal: boolean): AsyncIterable<Finding> {
  const work = mkdtempSync(join(tmpdir(), "whorl-gpu-"));
  try {
    yield* compareModels(work, rehearsal);
    if (rehearsal) return;
    writeTinyModel(join(work, "large"), { config: shape });
    using trainer = await benchmarkTrainer(join(work, "large"), 64, { device: "cuda" });
    await trainer.train({ steps: 1 });
    const seconds = 1 / (await trainer.train({ steps: 5 })).stepsPerSecond;
    yield {
      name: "A GRPO step at SmolLM2-135M's shape",
      summary: `${formatNumber(seconds)} s`,
      passed: true,
      figures: { seconds },
    };
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}
