import { Command } from "commander";
import { examples, jsonFlag, wholeNumber, withRedisFlags } from "./flags.js";
import { type WorkplaceFlags, withWorkplaceFlags } from "./workplace-flags.js";

export interface WorkerFlags extends WorkplaceFlags {
  redis?: string | true;
  redisPrefix?: string;
  dir?: string;
  leaseSeconds?: number;
  json?: boolean;
}

export function workerCommand(): Command {
  const command = new Command("worker").description("Run the jobs that are queued in Redis, until interrupted");
  withRedisFlags(command, "redis:// or rediss://, where the jobs are kept");
  for (const option of withWorkplaceFlags(command).options.filter(({ long }) => long === "--storage"))
    option.description =
      "required: s3://bucket/prefix or a folder that all workers share, for checkpoints and products";
  return command
    .option("--dir <folder>", "for jobs' logs, and checkpoints on their way to storage (default: runs/worker)")
    .option("--lease-seconds <n>", "silent for this long, it loses its jobs (default: 30)", wholeNumber(3))
    .addOption(jsonFlag())
    .addHelpText("after", examples("whorl worker --redis redis://queue.internal --storage s3://bucket/jobs"))
    .action(async (flags: WorkerFlags) => {
      // Only now, so that other commands load no queue.
      const { work } = await import("./worker.js");
      await work(flags);
    });
}
