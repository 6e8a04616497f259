// Tree search beside the same search over transformers, and what it spends outside the model.
import { sum } from "../src/core/statistics.js";
import { Tokenizer } from "../src/llm/files/tokenizer.js";
import { registerGenerator, type TokenGenerator } from "../src/llm/generator.js";
import { LanguageModel, type TreeSearchOptions, treeSearch } from "../src/llm.js";
import type { Comparison } from "./comparison.js";
import { type Contender, pythonPeer } from "./contenders.js";
import { randomModel, randomPrompts, threads } from "./language-workload.js";
import { languagePython } from "./llama-cpp.js";

const [promptTokens, newTokens] = [64, 64];
const published = { numTrees: 6, forksPerTree: 2, branchesPerFork: 2, temperature: 1.2, topP: 0.95 };

async function timeSearch(options: TreeSearchOptions) {
  const started = performance.now();
  const results = await treeSearch({
    check: ({ completion }) => completion.length % 2,
    rewardModel: ({ completion }) => completion.length % 7,
    scoring: "mixed",
    stopTokenIds: [],
    chat: false,
    ...options,
  });
  return { results, seconds: (performance.now() - started) / 1000 };
}

/** New tokens a second. `inModel` is the last search's rate had it spent no time outside the addon's steps. */
async function searching(prompts: number, inModel = { rate: 0 }): Promise<Contender> {
  const model = await LanguageModel.load(randomModel(), { threads, device: "cpu" });
  const { native } = LanguageModel.engineOf(model);
  const extend = native.extend.bind(native);
  let modelMs = 0;
  const timed: typeof extend = (step, draws) => {
    const started = performance.now();
    const job = extend(step, draws);
    const result = job.result.finally(() => {
      modelMs += performance.now() - started;
    });
    return { ...job, result };
  };
  Object.defineProperty(native, "extend", { value: timed });
  const options = { ...published, prompts: randomPrompts(prompts, promptTokens), maxCompletionLength: newTokens };
  return {
    async rate() {
      modelMs = 0;
      const { results, seconds } = await timeSearch({ ...options, generator: model });
      const tokens = sum(results.map(({ generatedTokens }) => generatedTokens));
      inModel.rate = (1000 * tokens) / modelMs;
      return tokens / seconds;
    },
    close: () => model.dispose(),
  };
}

function overTransformers(count: number): Comparison {
  return {
    name: `Search (6, 2, 1, 2), ${count} prompt${count === 1 ? "" : "s"} / transformers`,
    unit: "tokens/s",
    turns: 3,
    target: 3,
    ours: () => searching(count),
    peer() {
      const prompts = randomPrompts(count, promptTokens);
      const workload = JSON.stringify({ ...published, model: randomModel(), threads, newTokens, prompts });
      const env = { HF_HUB_OFFLINE: "1", HF_HUB_DISABLE_TELEMETRY: "1" };
      return pythonPeer("transformers_search.py", [workload], env, languagePython());
    },
  };
}

function outsideTheModel(): Comparison {
  const inModel = { rate: 0 };
  return {
    name: "Search (6, 2, 1, 2) / its time in the model",
    unit: "tokens/s",
    turns: 3,
    target: 0.98,
    ours: () => searching(1, inModel),
    peer: () => ({ rate: async () => inModel.rate }),
  };
}

/** The responses' tokens a second, from a generator that takes next to no time. The tokenizer is a real one. */
async function withoutModel(rounds: number, length: number): Promise<Contender> {
  const tokenizer = await Tokenizer.load(randomModel());
  const noise = Float32Array.from({ length: 2 * length }, () => -Math.random());
  const letters = Int32Array.from(noise, (value) => 97 - 26 * value);
  const generator: TokenGenerator = {
    info: { kind: "native", model: "scripted", logprobs: "afterTemperature", entropies: true },
    facts: { tokenizer, architecture: { vocab: 256, positions: 2 * length }, stopTokenIds: [] },
    generating: (_, work) =>
      work(async ({ seed, maxTokens }) => {
        const range = [seed % length, (seed % length) + maxTokens];
        const [tokenIds, logprobs] = [letters.slice(...range), noise.slice(...range)];
        return { tokenIds, logprobs, entropies: logprobs.map(Math.abs), finishReason: "stop" };
      }),
  };
  const handle = {} as LanguageModel;
  registerGenerator(handle, generator);
  const options = { generator: handle, prompts: [[1]], numTrees: 8, rounds, maxCompletionLength: length };
  return {
    async rate() {
      const { results, seconds } = await timeSearch({ ...options, numTraces: "all" });
      return (length * sum(results.map(({ nodes }) => nodes.length))) / seconds;
    },
  };
}

/** Linear growth keeps the rate. A tree has 1 + 4 * rounds leaves. */
function growth(rounds: number, length: number): Comparison {
  return {
    name: `Search without a model, 1,000 leaves of 8,192 tokens / ${8 * (1 + 4 * rounds)} of ${length}`,
    unit: "tokens/s",
    turns: 3,
    target: 0.8,
    ours: () => withoutModel(31, 8192),
    peer: () => withoutModel(rounds, length),
  };
}

export const searchComparisons: Comparison[] = [
  overTransformers(1),
  overTransformers(4),
  outsideTheModel(),
  growth(3, 8192),
  growth(31, 1024),
];
