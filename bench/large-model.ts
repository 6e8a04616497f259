// One GRPO step on random weights of DeepSeek-R1-0528-Qwen3-8B's shape, in int4. Its files take 16 GB for the while.
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { cacheFolder } from "../scripts/lib/run.js";
import { writeTinyModel } from "../test/support/tiny-model.js";
import { benchmarkTrainer } from "./language-workload.js";

const config = {
  vocab_size: 151_936,
  hidden_size: 4096,
  intermediate_size: 12_288,
  num_hidden_layers: 36,
  num_attention_heads: 32,
  num_key_value_heads: 8,
  head_dim: 128,
  max_position_embeddings: 131_072,
  rope_theta: 1e6,
  rope_scaling: {
    rope_type: "yarn",
    factor: 4,
    original_max_position_embeddings: 32_768,
    attn_factor: 0.8782488562869419,
  },
};

async function measure(folder: string): Promise<void> {
  const started = performance.now();
  const trainer = await benchmarkTrainer(folder, 64, { device: "cpu", quantize: "int4" });
  const loadSeconds = (performance.now() - started) / 1000;
  let gradientNorm = 0;
  const onUpdate = (metrics: { gradientNorm: number }) => {
    gradientNorm = metrics.gradientNorm;
  };
  const { seconds } = await trainer.train({ steps: 1, listeners: [{ onUpdate }] });
  console.log({
    loadSeconds,
    stepSeconds: seconds,
    gradientNorm,
    peakGigabytes: (1024 * process.resourceUsage().maxRSS) / 1e9,
  });
}

const [given] = process.argv.slice(2);
if (given) {
  await measure(given);
} else {
  const folder = mkdtempSync(join(cacheFolder, "random-8b-"));
  try {
    writeTinyModel(folder, { family: "qwen3", shards: 4, config });
    // In a process of its own, whose peak is that of loading and training alone.
    [process.exitCode] = await once(fork(import.meta.filename, [folder]), "exit");
  } finally {
    rmSync(folder, { recursive: true });
  }
}
