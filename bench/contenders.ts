// Each contender measures its own rate on request, so that rivals can take turns.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Bench } from "tinybench";
import { npmEnvironment } from "../scripts/lib/npm.js";
import { pythonEnvironment } from "../scripts/lib/python.js";
import { root, run } from "../scripts/lib/run.js";
import { measureSpeed } from "../src/algorithms/ppo/workloads.js";
import { messageOf } from "../src/core/errors.js";
import { type PpoOptions, PpoTrainer } from "../src/index.js";

export interface Contender {
  /** Units of work a second, measured over about this long. */
  rate(seconds: number): Promise<number>;
  /** Of a contender with a process of its own, on Linux. */
  peakBytes?(): number;
  close?(): unknown;
}

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] as number;
}

export function uniform(length: number, spread: number): Float32Array {
  return new Float32Array(length).map(() => spread * (2 * Math.random() - 1));
}

/** Each side's median rate, and the median and the range of the turns' ratios. */
export async function takeTurns(ours: Contender, peer: Contender, turns: number, seconds: number) {
  const rates: { ours: number; peer: number }[] = [];
  for (let turn = 0; turn < turns; turn++)
    rates.push({ ours: await ours.rate(seconds), peer: await peer.rate(seconds) });
  return summarize(rates);
}

export function summarize(rates: readonly { ours: number; peer: number }[]) {
  const ratios = rates.map((turn) => turn.ours / turn.peer);
  return {
    ours: median(rates.map((turn) => turn.ours)),
    peer: median(rates.map((turn) => turn.peer)),
    ratio: median(ratios),
    least: Math.min(...ratios),
    most: Math.max(...ratios),
  };
}

/** Environment steps a second. */
export function training(options: PpoOptions): Contender {
  const trainer = new PpoTrainer({ device: "cpu", ...options });
  return { rate: (seconds) => measureSpeed(trainer, seconds), close: () => trainer.dispose() };
}

/** Calls a second. */
export function calling(call: () => unknown): Contender {
  return {
    async rate(seconds) {
      const bench = new Bench({
        time: 1000 * seconds,
        iterations: 3,
        warmupTime: 50,
        warmupIterations: 1,
        throws: true,
      });
      const [task] = await bench.add("call", call).run();
      if (task?.result.state !== "completed") throw new Error("The benchmark did not complete");
      return 1000 / task.result.latency.p50;
    },
  };
}

const python = () => join(pythonEnvironment("bench/peers/requirements.txt"), "python");

/** A script of bench/peers. */
export function pythonPeer(
  script: string,
  args: string[],
  env: Record<string, string> = {},
  interpreter = python(),
): Promise<Contender> {
  const settings = { OPENBLAS_CORETYPE: undefined, OPENBLAS_L2_SIZE: undefined, JAX_PLATFORMS: "cpu", ...env };
  return inProcess(script, [interpreter, join(root, "bench/peers", script), ...args], settings);
}

/** A program that follows `serve` in bench/peers/common.py. */
export async function inProcess(
  name: string,
  [program = "", ...args]: string[],
  env: NodeJS.ProcessEnv = {},
): Promise<Contender> {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"], env: { ...process.env, ...env } });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const nextLine = async () => {
    const { value, done } = await lines.next();
    if (done) throw new Error(`${name} ended early`);
    return value;
  };
  await nextLine();
  return {
    async rate(seconds) {
      child.stdin.write(`${seconds}\n`);
      return Number(await nextLine());
    },
    peakBytes: () => 1024 * Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))?.[1]),
    close: () => child.stdin.end(),
  };
}

/** Tries each way to run a peer, and keeps the fastest. */
export async function bestOf(ways: (() => Promise<Contender>)[], rounds = 3): Promise<Contender> {
  const entries = [];
  let failure: unknown;
  for (const start of ways) {
    try {
      entries.push({ contender: await start(), rates: [] as number[] });
    } catch (error) {
      failure = error;
      console.error(`One way to run the peer is left out: ${messageOf(error)}`);
    }
  }
  if (entries.length === 0) throw failure;
  for (let round = 0; round < rounds; round++) {
    for (const { contender, rates } of entries) rates.push(await contender.rate(1));
  }
  const [best, ...others] = entries.sort((a, b) => median(b.rates) - median(a.rates));
  for (const { contender } of others) contender.close?.();
  return best?.contender as Contender;
}

interface OnnxRuntime {
  Tensor: new (type: "float32", data: Float32Array, shape: number[]) => object;
  InferenceSession: {
    create(path: string, options: object): Promise<{ run(feeds: object): Promise<unknown>; release(): unknown }>;
  };
}

const onnxVersion = "1.31.1";

/** The forward benchmark's networks in onnxruntime-node, on one thread. */
export async function onnxPeer(observations: Float32Array, rows: number): Promise<Contender> {
  const folder = npmEnvironment("onnxruntime-node", onnxVersion);
  const model = join(folder, "actor-critic.onnx");
  run(python(), [join(root, "bench/peers/make_onnx.py"), model]);
  process.env.ORT_DISABLE_TELEMETRY = "1";
  const onnx: OnnxRuntime = createRequire(`${folder}/`)("onnxruntime-node");
  const session = await onnx.InferenceSession.create(model, {
    intraOpNumThreads: 1,
    interOpNumThreads: 1,
    graphOptimizationLevel: "all",
  });
  const feeds = { observations: new onnx.Tensor("float32", observations, [rows, observations.length / rows]) };
  return { ...calling(async () => session.run(feeds)), close: () => session.release() };
}
