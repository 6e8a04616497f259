// The flags of the commands that reach a job service, or run one.
import { type Command, InvalidArgumentError, Option } from "commander";
import type { JobsClient } from "../../servers/jobs/grpc/client.js";
import type { WorkerOptions } from "../../servers/jobs/worker-config.js";
import { readFlagFile, seconds, wholeNumber } from "./common.js";

export interface ClientFlags {
  address?: string;
  tls?: boolean;
  tlsCa?: string;
  insecure?: boolean;
}

/** Never a flag, which other users of the machine could read. */
export const jobsToken = () => process.env.WHORL_JOBS_TOKEN || undefined;

export function withClientFlags<T extends Command>(command: T): T {
  return command
    .option("--address <host:port>", "the job service; its token goes in WHORL_JOBS_TOKEN (default: 127.0.0.1:50051)")
    .option("--tls", "use TLS on loopback too, as on any other address")
    .option("--tls-ca <file>", "use TLS, and trust this PEM certificate in place of the system's")
    .addOption(
      new Option("--insecure", "use no TLS, even if the token then crosses a network").conflicts(["tls", "tlsCa"]),
    );
}

export async function connect({ address, tls, tlsCa, insecure }: ClientFlags): Promise<JobsClient> {
  const { JobsClient } = await import("../../servers/jobs/grpc/client.js");
  const trust = tlsCa === undefined ? tls : { ca: await readFlagFile(tlsCa) };
  return JobsClient.connect({ address, token: jobsToken(), tls: trust, insecure });
}

export interface RedisFlags {
  /** True for the URL in WHORL_REDIS_URL. */
  redis?: string | true;
  redisPrefix?: string;
}

export function withRedisFlags<T extends Command>(command: T, meaning: string): T {
  return command
    .option("--redis [url]", `${meaning} (default: WHORL_REDIS_URL)`)
    .option("--redis-prefix <name>", "begins every key; one prefix is one set of jobs (default: whorl)");
}

/** The URL that `--redis` was given, if any. */
export const redisUrlOf = (flag: string | true | undefined) => (flag === true ? undefined : flag);

type Sources = Record<string, string>;

export interface WorkerOptionFlags extends Omit<WorkerOptions, "catalog" | "scratch"> {
  dataRoot?: string;
  env?: Sources;
  rewards?: Sources;
  rollout?: Sources;
  model?: Sources;
}

function addSource(assignment: string, earlier: Sources = {}): Sources {
  const [, name, source] = /^(\w[\w./-]*)=(.+)$/s.exec(assignment) ?? [];
  if (name === undefined || source === undefined) throw new InvalidArgumentError("It must have the form name=source.");
  if (Object.hasOwn(earlier, name)) throw new InvalidArgumentError(`The name ${name} is already taken.`);
  return { ...earlier, [name]: source };
}

export function withWorkerFlags<T extends Command>(command: T): T {
  return command
    .option("--storage <folder>", "for checkpoints and products; may be s3://bucket/prefix (default: under --dir)")
    .option("--data-root <folder>", "requests may name the data files and model folders under it")
    .option("--env <name=source>", "let requests name a module, gym:<id> or OpenEnv URLs; may be repeated", addSource)
    .option("--rewards <name=module>", "let requests name a module of rewards; may be repeated", addSource)
    .option("--rollout <name=module>", "let requests name a module of an agent; may be repeated", addSource)
    .option("--model <name=source>", "let requests name a model's folder or hub id; may be repeated", addSource)
    .option("--concurrency <n>", "jobs that run at once (default: half the cores)", wholeNumber(1))
    .option("--threads <n>", "CPU threads of each job (default: the cores, shared out)", wholeNumber(1))
    .option("--checkpoint-seconds <n>", "between two checkpoints of a job (default: 30)", seconds)
    .option("--keep-checkpoints <n>", "of each job (default: 3)", wholeNumber(1));
}

export function workerOptionsOf(flags: WorkerOptionFlags): WorkerOptions {
  const { env: envs, rewards, rollout: rollouts, model: models, dataRoot } = flags;
  const { storage, concurrency, threads, checkpointSeconds, keepCheckpoints } = flags;
  const catalog = { envs, rewards, rollouts, models, dataRoot };
  return { catalog, storage, concurrency, threads, checkpointSeconds, keepCheckpoints };
}
