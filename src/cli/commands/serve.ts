import { existsSync } from "node:fs";
import { basename, parse, resolve } from "node:path";
import { messageOf, refuse, WhorlError } from "../../core/errors.js";
import { ambientToken, isGym } from "../../envs/open.js";
import { checkParams, refuseParams } from "../../envs/params.js";
import type { OpenModelOptions } from "../../runs/open-model.js";
import type { ServeJobsOptions } from "../../servers/jobs/grpc/server.js";
import type { Jobs } from "../../servers/jobs/types.js";
import type { ServeModelOptions } from "../../servers/model/server.js";
import type { ServeOptions } from "../../servers/openenv/server.js";
import {
  collect,
  deviceFlag,
  flagOf,
  portFlag,
  precisionFlag,
  quantizeFlag,
  readFlagFile,
  seconds,
  threadsFlag,
  WhorlCommand,
  wholeNumber,
} from "../flags/common.js";
import { type ParamFlags, paramFlag, paramsOf } from "../flags/env.js";
import {
  jobsToken,
  type RedisFlags,
  redisUrlOf,
  type WorkerOptionFlags,
  withRedisFlags,
  withWorkerFlags,
  workerOptionsOf,
} from "../flags/job-service.js";
import { downloadBar, printResult, tell, warn, warnIfWaiting } from "../output.js";
import { serveUntilStopped } from "../signals.js";

interface HttpFlags {
  allowOrigin?: string[];
  allowHost?: string[];
  json?: boolean;
}

type ServeModelFlags = Omit<ServeModelOptions, "model"> & OpenModelOptions & HttpFlags & { system?: string };
type ServeEnvFlags = ServeOptions & ParamFlags & HttpFlags;

interface ServeJobsFlags extends ServeJobsOptions, WorkerOptionFlags, RedisFlags {
  tlsCert?: string;
  tlsKey?: string;
  maxQueued?: number;
  dir?: string;
  json?: boolean;
}

function withAccessFlags(command: WhorlCommand, tokenVariable: string): WhorlCommand {
  return command
    .addOption(portFlag(8000))
    .option("--host <name>", `any but loopback needs a token in ${tokenVariable}, or --insecure (default: 127.0.0.1)`)
    .option("--insecure", "let anyone who can reach --host use the server")
    .option("--allow-origin <origin>", "a web page that may call the server; may be repeated", collect)
    .option("--allow-host <name>", "a name that a server without a token may be called by; may be repeated", collect);
}

function modelCommand(): WhorlCommand {
  const command = new WhorlCommand("model")
    .description("Serve a language model over OpenAI's protocol, until interrupted")
    .argument(
      "[run]",
      "a GRPO run's folder or checkpoint, an adapter's or a model's folder, or a hub id (default: SmolLM2-135M-Instruct)",
    )
    .option("--model <name>", "the base model's folder or hub id, if the run's own cannot be found")
    .option("--base", "leave the adapter off, to serve the model as it was before training")
    .option("--name <name>", "the model's name in replies (default: the hub id, or the folder's name)")
    .option("--system <text>", "for a conversation that has no system message (default: the run's)")
    .option("--max-tokens <n>", "the most tokens of a reply (default: as many as the context holds)", wholeNumber(1));
  return withAccessFlags(command, "WHORL_MODEL_TOKEN")
    .option("--max-requests <n>", "the most requests that run or wait (default: 1024)", wholeNumber(1))
    .option("--max-body-bytes <n>", "the largest request (default: 4194304)", wholeNumber(1))
    .addOption(deviceFlag())
    .addOption(threadsFlag())
    .addOption(precisionFlag())
    .addOption(quantizeFlag())
    .examples("whorl serve model runs/my-agent --port 8000", "whorl serve model HuggingFaceTB/SmolLM2-360M-Instruct")
    .action(serveLanguageModel);
}

function envCommand(): WhorlCommand {
  const command = new WhorlCommand("env")
    .description("Serve an environment over the OpenEnv protocol, until interrupted")
    .argument("<env>", "a built-in id, calibration, gym:<id>, or a module that exports a numeric or text `env`")
    .addOption(paramFlag());
  return withAccessFlags(command, "WHORL_ENV_TOKEN")
    .option("--max-sessions <n>", "the most sessions at once (default: 1024)", wholeNumber(1))
    .option(
      "--idle-seconds <n>",
      "end a session after this long without a request; 0 is never (default: 1800)",
      seconds,
    )
    .option("--max-message-bytes <n>", "the largest message (default: 4194304)", wholeNumber(1))
    .examples("whorl serve env CartPole-v1 --port 8000")
    .action(serveEnvironment);
}

function jobsCommand(): WhorlCommand {
  const command = new WhorlCommand("jobs")
    .description("Run training jobs for gRPC clients, until interrupted")
    .addOption(portFlag(50051))
    .option(
      "--host <name>",
      "any but loopback needs TLS and a token in WHORL_JOBS_TOKEN, or --insecure (default: 127.0.0.1)",
    )
    .option("--tls-cert <file>", "the server's certificate and its chain, in PEM")
    .option("--tls-key <file>", "the certificate's key, in PEM")
    .option("--insecure", "allow any --host without TLS or a token")
    .option("--max-streams <n>", "the most progress streams at once (default: 4096)", wholeNumber(1))
    .option("--max-queued <n>", "the most jobs that wait (default: 10000)", wholeNumber(1))
    .option("--dir <folder>", "holds the jobs' records, and outlasts a restart (default: runs/jobs)");
  withRedisFlags(command, "keep the jobs in this Redis, for whorl worker to run");
  return withWorkerFlags(command)
    .examples("whorl serve jobs --port 50051 --dir jobs --data-root data --env maze=maze.ts")
    .action(serveJobQueue);
}

export function serveCommand(): WhorlCommand {
  return new WhorlCommand("serve")
    .description("Serve a language model, an environment, or training jobs")
    .addCommand(modelCommand())
    .addCommand(envCommand())
    .addCommand(jobsCommand())
    .examples(
      "whorl serve model runs/my-agent",
      "whorl serve env calibration --port 8000",
      "whorl serve jobs --dir jobs",
    );
}

const stackOf = (error: unknown) => (error instanceof Error && error.stack) || messageOf(error);

async function serveLanguageModel(source: string | undefined, flags: ServeModelFlags): Promise<void> {
  const { openModel } = await import("../../runs/open-model.js");
  const { checkListening } = await import("../../llm/openai/server.js");
  const { serveModel } = await import("../../servers/model/server.js");
  const { json, name, system, maxTokens, model: where, base, device, threads, precision, quantize, ...rest } = flags;
  const { allowOrigin: allowedOrigins, allowHost: allowedHosts, ...place } = rest;
  // Before the model, which may take minutes to download.
  const listening = checkListening({
    ...place,
    allowedOrigins,
    allowedHosts,
    token: process.env.WHORL_MODEL_TOKEN || undefined,
  });
  const { model, run } = await openModel(source, {
    model: where,
    base,
    device,
    threads,
    precision,
    quantize,
    onProgress: downloadBar(),
  });
  if (run) await warnIfWaiting(run.checkpoint);
  const trained = run?.state.settings;
  const server = await serveModel({
    ...listening,
    model,
    name: name ?? (run && !base ? basename(resolve(source ?? "")) : undefined),
    systemPrompt: (system ?? trained?.systemPrompt) || undefined,
    templateOptions: trained?.templateOptions ?? undefined,
    stopStrings: trained?.stopStrings,
    maxTokens,
    onError: (error) => tell(`A request failed: ${error instanceof WhorlError ? error.message : stackOf(error)}`),
  });
  await serveUntilStopped(server, () =>
    printResult(json, { model: server.name, url: server.url }, [
      `Serving ${server.name} at ${server.url}`,
      `Give that as the baseURL of an OpenAI client, with ${listening.token ? "WHORL_MODEL_TOKEN as its" : "any"} API key`,
    ]),
  );
}

async function serveEnvironment(source: string, flags: ServeEnvFlags): Promise<void> {
  const { openSource } = await import("../../envs/open.js");
  const { checkServable } = await import("../../servers/openenv/served.js");
  const { serveEnv } = await import("../../servers/openenv/server.js");
  const { json, set, allowOrigin, allowHost, ...options } = flags;
  const isId = !isGym(source) && !/[./\\]/.test(source) && (source === "calibration" || !existsSync(source));
  const params = checkParams(paramsOf(set) ?? {}, "env");
  if (isId) refuseParams(params, `${source} has no parameters`);
  const env = isId ? checkServable(source, "env") : (await openSource(source, params)).env;
  const server = await serveEnv(env, {
    ...options,
    name: typeof env === "string" ? undefined : parse(source).name,
    token: ambientToken(),
    allowedOrigins: allowOrigin,
    allowedHosts: allowHost,
    onError: (error) => tell(`The environment failed: ${stackOf(error)}`),
  });
  await serveUntilStopped(server, () =>
    printResult(json, { env: source, url: server.url }, [`Serving ${source} at ${server.url}`]),
  );
}

const workersOwn = ["dir", "storage", "concurrency", "threads", "checkpointSeconds", "keepCheckpoints"] as const;

async function readKeyPair({ tlsCert, tlsKey }: ServeJobsFlags) {
  if (tlsCert === undefined && tlsKey === undefined) return undefined;
  if (tlsCert === undefined) throw refuse("--tls-cert", "given with --tls-key", tlsCert);
  if (tlsKey === undefined) throw refuse("--tls-key", "given with --tls-cert", tlsKey);
  return { cert: await readFlagFile(tlsCert), key: await readFlagFile(tlsKey) };
}

async function openJobs(flags: ServeJobsFlags): Promise<Jobs> {
  const { checkWorkerConfig } = await import("../../servers/jobs/worker-config.js");
  const { dir = "runs/jobs", maxQueued, redis, redisPrefix: prefix } = flags;
  const config = checkWorkerConfig(workerOptionsOf(flags), dir);
  if (redis === undefined) {
    if (prefix !== undefined) throw refuse("--redis", "given with --redis-prefix", redis);
    const { openEmbeddedJobs } = await import("../../servers/jobs/embedded/jobs.js");
    return openEmbeddedJobs({ dir, maxQueued, ...config });
  }
  for (const name of workersOwn.filter((name) => flags[name] !== undefined))
    warn(`${flagOf(name)} has no effect beside --redis. Give it to whorl worker`);
  const { openRedisJobs } = await import("../../servers/jobs/redis/jobs.js");
  return openRedisJobs({ url: redisUrlOf(redis), prefix, maxQueued, catalog: config.catalog, onWarning: warn });
}

async function serveJobQueue(flags: ServeJobsFlags): Promise<void> {
  const { loadService } = await import("../../servers/jobs/grpc/proto.js");
  const { checkServerOptions, serveJobs } = await import("../../servers/jobs/grpc/server.js");
  const { host, port, insecure, maxStreams } = flags;
  // Before the jobs are opened, since that sets the unfinished ones going.
  const options = checkServerOptions({
    host,
    port,
    insecure,
    maxStreams,
    token: jobsToken(),
    tls: await readKeyPair(flags),
  });
  await loadService();
  const jobs = await openJobs(flags);
  const server = await serveJobs(jobs, options).catch(async (error) => {
    await jobs.close();
    throw error;
  });
  await serveUntilStopped({ [Symbol.asyncDispose]: () => server.close().finally(() => jobs.close()) }, () =>
    printResult(flags.json, { address: server.address }, [`Serving jobs at ${server.address}`]),
  );
}
