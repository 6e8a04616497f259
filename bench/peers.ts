// whorl beside its peers. The two take turns, and each figure is the median of the turns' ratios.
// An argument keeps only the comparisons with that text in their names.

import { workloadFlopsPerStep, workloads } from "../src/algorithms/ppo/workloads.js";
import { table } from "../src/cli/output.js";
import { measureCeiling } from "../src/core/addon/diagnostics.js";
import { ActorCritic, box, computeGae, discrete, presets, tokenEntropy } from "../src/index.js";
import { cartPole } from "./cartpole.js";
import { runTrain } from "./cli.js";
import { type Comparison, compare } from "./comparison.js";
import { bestOf, calling, median, onnxPeer, pythonPeer, training, uniform } from "./contenders.js";
import { languageComparisons } from "./language.js";
import { measureResponsiveness } from "./responsiveness.js";
import { describeRolloutMemory } from "./rollout-memory.js";
import { searchComparisons } from "./search.js";
import { servingComparisons } from "./serving.js";

type WorkloadName = keyof typeof workloads;

/** Each of `ways` is torch's thread count and any flags of sb3_ppo.py. The fastest is kept. */
function sb3Comparison(name: WorkloadName, target: number, ways = [["1"], ["2"]]): Comparison {
  const workload = JSON.stringify(workloads[name]);
  return {
    name: `PPO ${name} / ${name === "recurrent" ? "sb3-contrib" : "Stable-Baselines3"}`,
    unit: "steps/s",
    target,
    ours: () => training({ ...workloads[name], threads: 2 }),
    peer: () => bestOf(ways.map((way) => () => pythonPeer("sb3_ppo.py", [workload, name, ...way]))),
  };
}

function jaxComparison(name: WorkloadName): Comparison {
  const workload = JSON.stringify(workloads[name]);
  const singleThreaded = { XLA_FLAGS: "--xla_cpu_multi_thread_eigen=false", NPROC: "1" };
  return {
    name: `PPO ${name} / JAX`,
    unit: "steps/s",
    target: 3,
    ours: () => training({ ...workloads[name], threads: 2 }),
    peer: () => bestOf([{}, singleThreaded].map((env) => () => pythonPeer("jax_ppo.py", [workload, "1"], env))),
  };
}

function peakComparison(name: WorkloadName, threads: number, target: number): Comparison {
  return {
    name: `PPO ${name} / FMA peak, ${threads} thread${threads === 1 ? "" : "s"}`,
    unit: "steps/s",
    target,
    ours: () => training({ ...workloads[name], threads }),
    peer: () => ({
      rate: async (seconds) => measureCeiling("flops", threads, seconds) / workloadFlopsPerStep(workloads[name]),
    }),
  };
}

function gaeComparison(steps: number, envs: number): Comparison {
  const bytesPerSample = 22;
  const rarely = () => new Uint8Array(steps * envs).map(() => Number(Math.random() < 0.01));
  return {
    name: `GAE ${steps} x ${envs} / streaming its bytes`,
    unit: "ms",
    target: 1 / 1.4,
    ours() {
      const floats = () => uniform(steps * envs, 1);
      const inputs = {
        rewards: floats(),
        values: floats(),
        finalValues: floats(),
        terminated: rarely(),
        truncated: rarely(),
      };
      const options = { ...inputs, steps, envs, lastValues: uniform(envs, 1), threads: 1 };
      const out = computeGae(options);
      return calling(() => computeGae({ ...options, out }));
    },
    peer: () => ({ rate: async (seconds) => measureCeiling("gaeBytes", 1, seconds) / (bytesPerSample * steps * envs) }),
  };
}

function entropyComparison(rows: number, vocab: number): Comparison {
  return {
    name: `Entropy ${rows} x ${vocab} / torch`,
    unit: "ms",
    target: 8,
    ours() {
      const options = {
        logits: uniform(rows * vocab, 8),
        vocab,
        tokenIds: new Int32Array(rows).map((_, row) => row),
        threads: 1,
      };
      return calling(() => tokenEntropy(options));
    },
    peer: () => pythonPeer("torch_entropy.py", [String(rows), String(vocab), "cpu"]),
  };
}

function forwardComparison(rows: number, target: number): Comparison {
  const observations = uniform(rows * 64, 1);
  return {
    name: `Forward, batch ${rows} / onnxruntime-node`,
    unit: "ms",
    target,
    ours() {
      const model = new ActorCritic({
        observationSpace: box({ shape: [64] }),
        actionSpace: discrete(4),
        hidden: [128, 64],
        threads: 1,
      });
      return calling(() => model.forward(observations));
    },
    peer: () => onnxPeer(observations, rows),
  };
}

const comparisons: Comparison[] = [
  sb3Comparison("small", 100),
  jaxComparison("small"),
  sb3Comparison("wide", 15),
  jaxComparison("wide"),
  peakComparison("pendulum", 1, 0.65),
  peakComparison("pendulum", 2, 0.55),
  sb3Comparison("recurrent", 20),
  sb3Comparison("conv", 2.5, [["1"], ["2"], ["1", "channels_last"], ["2", "channels_last"]]),
  peakComparison("conv", 2, 0.6),
  {
    name: "PPO wide, TypeScript CartPole / built in",
    unit: "steps/s",
    target: 0.7,
    ours: () => training({ ...workloads.wide, env: cartPole, threads: 2 }),
    peer: () => training({ ...workloads.wide, threads: 2 }),
  },
  gaeComparison(1024, 4096),
  entropyComparison(512, 151_936),
  forwardComparison(1, 15),
  forwardComparison(64, 2),
  forwardComparison(4096, 1),
  ...languageComparisons,
  ...servingComparisons,
  ...searchComparisons,
];

function describeMemory(): string {
  const { totalSteps } = presets["CartPole-v1"];
  const peak = (steps: number) =>
    median([0, 1, 2].map(() => runTrain(["CartPole-v1", "--steps", String(steps)]).peakMegabytes)).toFixed(1);
  return `Memory, whorl train CartPole-v1: ${peak(totalSteps)} MB at its peak; ${peak(10 * totalSteps)} MB at ten times the steps (target: under 100, and no higher)`;
}

const filter = process.argv[2] ?? "";
const rows = [["Work / peer", "whorl", "Peer", "Speed ratio", "Range", "Target", ""]];
for (const comparison of comparisons.filter(({ name }) => name.includes(filter)))
  rows.push(...(await compare(comparison)));
console.log(table(rows).join("\n"));
if ("Memory".includes(filter)) console.log(`${describeMemory()}\n${describeRolloutMemory()}`);
if ("Responsiveness".includes(filter)) {
  const { timerMs, abortMs } = await measureResponsiveness();
  console.log(
    `Responsiveness: a 10 ms timer's longest gap was ${timerMs.toFixed(1)} ms, and the slowest abort took ${abortMs.toFixed(1)} ms (target: 100)`,
  );
}
