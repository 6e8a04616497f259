import { cpus } from "node:os";
import { Command } from "commander";
import { chooseDevice, cudaStatus, type Device } from "../native/device.js";
import { instructionSets, type SelfTest, selfTest } from "../native/diagnostics.js";
import { availableCores, memoryLimit } from "../native/machine.js";
import { deviceFlag, jsonFlag } from "./flags.js";
import { printResult, version } from "./output.js";

export function doctorCommand(): Command {
  return new Command("doctor")
    .description("Report what whorl can use on this machine")
    .option("--self-test", "check every native operation against its reference")
    .addOption(deviceFlag())
    .addOption(jsonFlag())
    .addHelpText("after", "\nExample:\n  whorl doctor --self-test")
    .action(doctor);
}

function describeSelfTest({ cases, failures }: SelfTest): string[] {
  return [
    `Self-test: ${cases - failures.length} of ${cases} cases passed`,
    ...failures.map(({ name, isa, error }) => `  failed on ${isa}: ${name} (error ${error})`),
  ];
}

function doctor(flags: { selfTest?: boolean; device?: Device; json?: boolean }): void {
  chooseDevice(flags.device, "--device");
  const { active: isa, supported } = instructionSets();
  const report = {
    version: version(),
    node: process.versions.node,
    platform: `${process.platform}-${process.arch}`,
    cpu: {
      model: cpus()[0]?.model.trim() ?? "unknown",
      isa,
      supported,
      threads: availableCores(),
      memoryBytes: memoryLimit(),
    },
    cuda: cudaStatus(),
    selfTest: flags.selfTest ? selfTest(availableCores()) : undefined,
  };
  printResult(flags.json, report, [
    `whorl ${report.version} on Node ${report.node}, ${report.platform}`,
    `CPU: ${report.cpu.model}, ${report.cpu.threads} threads, ${Math.round(report.cpu.memoryBytes / 2 ** 30)} GiB`,
    `Instruction set: ${isa} (WHORL_ISA may be ${supported.join(", ")})`,
    `CUDA: ${report.cuda.available ? "available" : `unavailable, since ${report.cuda.reason}`}`,
    ...(report.selfTest ? describeSelfTest(report.selfTest) : []),
  ]);
  if (report.selfTest?.passed === false) process.exitCode = 1;
}
