import { PpoTrainer } from "../../../algorithms/ppo/trainer.js";
import {
  massiveWorkload,
  measureSpeed,
  workloadFlopsPerStep,
  workloadSpec,
  workloads,
} from "../../../algorithms/ppo/workloads.js";
import type { ChosenDevice } from "../../../core/addon/device.js";
import {
  instructionSets,
  type KernelTiming,
  measureCeiling,
  measureGpuCeiling,
  timeKernels,
} from "../../../core/addon/diagnostics.js";
import { debug } from "../../../core/debug.js";
import { formatCount, formatNumber } from "../../../core/format.js";
import { missingOnGpu } from "../../../policies/native-model.js";
import { timePlainJavaScript } from "./plain/timing.js";

const seconds = { ceiling: 0.3, cacheCeiling: 0.05, kernel: 0.2, plain: 0.1, ppo: 0.8 };

export type Measurements = Awaited<ReturnType<typeof measureMachine>>;

export async function measureMachine(device: ChosenDevice, threads: number, filter: string) {
  const onGpu = device === "cuda";
  // The bytes are those read from memory, or on a GPU those that a copy reads and writes.
  const [flopsPerSecond, bytesPerSecond] = onGpu
    ? [measureGpuCeiling("flops", seconds.ceiling), measureGpuCeiling("copyBytes", seconds.ceiling)]
    : [measureCeiling("flops", threads, seconds.ceiling), measureCeiling("readBytes", threads, seconds.ceiling)];

  const resultOf = ({ name, correct, seconds: each, flops, bytes, oneThread }: KernelTiming) => {
    debug("benchmark", "info")?.(`${name}: ${formatNumber(each * 1e6)} µs`);
    const used = oneThread ? 1 : threads;
    const peak = used === threads ? flopsPerSecond : measureCeiling("flops", used, seconds.cacheCeiling);
    // Data that fits in a cache moves faster than memory does, so the ceiling is taken at the kernel's own size.
    const bandwidth = onGpu || !bytes ? bytesPerSecond : measureCeiling("readBytes", used, seconds.cacheCeiling, bytes);
    const [computing, moving] = [flops / peak, bytes / bandwidth];
    return {
      name,
      correct,
      seconds: each,
      flopsPerSecond: flops ? flops / each : null,
      bytesPerSecond: bytes ? bytes / each : null,
      // Which ceiling allows the kernel less.
      bound: computing > moving ? "flops" : "bytes",
      shareOfCeiling: Math.max(computing, moving) / each,
      javascriptSeconds: timePlainJavaScript(name, seconds.plain),
    };
  };
  const kernels = Array.from(timeKernels(device, filter, threads, seconds.kernel), resultOf);

  const ppo = [];
  for (const [name, workload] of Object.entries(onGpu ? { ...workloads, massive: massiveWorkload } : workloads)) {
    if (!`ppo ${name}`.includes(filter) || (onGpu && missingOnGpu(workloadSpec(workload)))) continue;
    using trainer = new PpoTrainer({ ...workload, device, threads });
    const stepsPerSecond = await measureSpeed(trainer, seconds.ppo);
    debug("benchmark", "info")?.(`ppo ${name}: ${formatCount(stepsPerSecond)} steps/s`);
    const reached = stepsPerSecond * workloadFlopsPerStep(workload);
    ppo.push({ name, stepsPerSecond, flopsPerSecond: reached, shareOfCeiling: reached / flopsPerSecond });
  }
  return { device, isa: instructionSets().active, threads, ceilings: { flopsPerSecond, bytesPerSecond }, kernels, ppo };
}
