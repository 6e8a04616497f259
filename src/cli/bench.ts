import { Command } from "commander";
import { debug } from "../diagnostics/debug.js";
import { refuse } from "../errors.js";
import { formatCount, formatNumber } from "../format.js";
import { checkDevice, chooseDevice, chooseThreads, type Device } from "../native/device.js";
import {
  instructionSets,
  type KernelTiming,
  measureCeiling,
  measureGpuCeiling,
  timeKernels,
} from "../native/diagnostics.js";
import { PpoTrainer } from "../ppo/trainer.js";
import { massiveWorkload, measureSpeed, workloadFlopsPerStep, workloads } from "../ppo/workloads.js";
import { deviceFlag, jsonFlag, threadsFlag } from "./flags.js";
import { printResult, table, tell } from "./output.js";

const seconds = { ceiling: 0.3, kernel: 0.2, ppo: 0.8 };

export function benchCommand(): Command {
  return new Command("bench")
    .description("Time the kernels and PPO, beside what this machine can do at best")
    .argument("[filter]", "only what has this in its name", "")
    .addOption(deviceFlag("what to measure (default: the CPU)"))
    .addOption(threadsFlag())
    .addOption(jsonFlag())
    .addHelpText("after", "\nExample:\n  whorl bench ppo --threads 1")
    .action(bench);
}

const gigaflops = (rate: number) => `${formatNumber(rate / 1e9)} GFLOP/s`;
const gigabytes = (rate: number) => `${formatNumber(rate / 1e9)} GB/s`;

function rateOf({ correct, flopsPerSecond, bytesPerSecond }: KernelTiming): string {
  if (!correct) return "WRONG RESULT";
  if (flopsPerSecond) return gigaflops(flopsPerSecond);
  return bytesPerSecond ? gigabytes(bytesPerSecond) : "";
}

async function bench(filter: string, flags: { device?: Device; threads?: number; json?: boolean }): Promise<void> {
  const threads = chooseThreads(flags.threads, "--threads");
  const isa = instructionSets().active;
  const { device } = chooseDevice(checkDevice(flags.device ?? "cpu", "--device"), undefined);
  const onGpu = device === "cuda";
  tell(`Measuring ${onGpu ? "the GPU" : `with ${isa} on ${threads} thread${threads === 1 ? "" : "s"}`}...`);
  const [flopsPerSecond, bytesPerSecond] = onGpu
    ? [measureGpuCeiling("flops", seconds.ceiling), measureGpuCeiling("copyBytes", seconds.ceiling)]
    : [measureCeiling("flops", threads, seconds.ceiling), measureCeiling("readBytes", threads, seconds.ceiling)];
  const ceilings = { flopsPerSecond, [onGpu ? "copyBytesPerSecond" : "readBytesPerSecond"]: bytesPerSecond };
  const kernels = Array.from(timeKernels(device, filter, threads, seconds.kernel), (kernel) => {
    debug("benchmark", "info")?.(`${kernel.name}: ${formatNumber(kernel.seconds * 1e6)} µs ${rateOf(kernel)}`);
    return kernel;
  });
  const ppo = [];
  for (const [name, workload] of Object.entries(onGpu ? { ...workloads, massive: massiveWorkload } : workloads)) {
    if (!`ppo ${name}`.includes(filter)) continue;
    using trainer = new PpoTrainer({ ...workload, device, threads });
    const stepsPerSecond = await measureSpeed(trainer, seconds.ppo);
    debug("benchmark", "info")?.(`ppo ${name}: ${formatCount(stepsPerSecond)} steps/s`);
    ppo.push({ name, stepsPerSecond, flopsPerSecond: stepsPerSecond * workloadFlopsPerStep(workload) });
  }
  if (kernels.length + ppo.length === 0) throw refuse("filter", "part of the name of a benchmark", filter);

  const rows = [
    ["ceiling: fused multiply-add", "", gigaflops(flopsPerSecond)],
    [`ceiling: ${onGpu ? "copying" : "reading"} memory`, "", gigabytes(bytesPerSecond)],
    ...kernels.map((kernel) => [kernel.name, `${formatNumber(kernel.seconds * 1e6)} µs`, rateOf(kernel)]),
    ...ppo.map((run) => [
      `ppo ${run.name}`,
      `${formatCount(run.stepsPerSecond)} steps/s`,
      gigaflops(run.flopsPerSecond),
    ]),
  ];
  printResult(flags.json, { device, isa, threads, ceilings, kernels, ppo }, table(rows));
  if (kernels.some((kernel) => !kernel.correct)) process.exitCode = 1;
}
