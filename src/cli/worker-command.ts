import { Command } from "commander";
import { jsonFlag, wholeNumber } from "./flags.js";
import { type RedisFlags, withRedisFlags } from "./redis-flags.js";
import { type WorkplaceFlags, withWorkplaceFlags } from "./workplace-flags.js";

export interface WorkerFlags extends RedisFlags, WorkplaceFlags {
  dir?: string;
  leaseSeconds?: number;
  json?: boolean;
}

export function workerCommand(): Command {
  const command = withWorkplaceFlags(withRedisFlags(new Command("worker")));
  for (const option of command.options.filter(({ long }) => long === "--storage"))
    option.description = "for checkpoints and products: s3://bucket/prefix, or a folder that every worker shares";
  return command
    .description("Run the jobs that are queued in Redis, until interrupted")
    .option("--dir <folder>", "for jobs' logs, and checkpoints on their way to storage (default: runs/worker)")
    .option("--lease-seconds <n>", "silent for this long, it loses its jobs (default: 30)", wholeNumber(3))
    .addOption(jsonFlag())
    .addHelpText("after", "\nExample:\n  whorl worker --redis redis://queue.internal --storage s3://bucket/jobs")
    .action(async (flags: WorkerFlags) => {
      // Only now, so that other commands load no queue.
      const { work } = await import("./worker.js");
      await work(flags);
    });
}
