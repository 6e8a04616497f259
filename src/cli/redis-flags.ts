import type { Command } from "commander";
import { urlVariable } from "../service/redis/address.js";

export interface RedisFlags {
  redis?: string;
  redisPrefix?: string;
}

export function withRedisFlags(command: Command): Command {
  return command
    .option("--redis <url>", `redis:// or rediss://, where the jobs are kept (default: ${urlVariable})`)
    .option("--redis-prefix <name>", "begins every key; one prefix is one set of jobs (default: whorl)");
}
