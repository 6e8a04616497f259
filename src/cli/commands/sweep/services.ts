// Where a sweep trains: on this machine, on a job service, or on the workers of a Redis.
import { existsSync, realpathSync } from "node:fs";
import { dirname, join, relative, sep } from "node:path";
import { availableCores } from "../../../core/addon/machine.js";
import { refuse } from "../../../core/errors.js";
import { type BuiltinId, builtinIds } from "../../../envs/builtin.js";
import { isGym, isRemote } from "../../../envs/open.js";
import { serversIn } from "../../../envs/openenv/urls.js";
import { checkEnvSource } from "../../../envs/source.js";
import { isFile } from "../../../io/disk.js";
import { isModule } from "../../../runs/inputs.js";
import type { Catalog } from "../../../servers/jobs/catalog.js";
import { openJobsFolder } from "../../../servers/jobs/embedded/jobs.js";
import { StoredJob } from "../../../servers/jobs/embedded/stored-job.js";
import type { Field } from "../../../servers/jobs/kinds/kind.js";
import { type JobSpec, kindOf, namesIn } from "../../../servers/jobs/kinds/table.js";
import { checkJobSpec } from "../../../servers/jobs/spec.js";
import type { Jobs } from "../../../servers/jobs/types.js";
import { checkWorkerConfig } from "../../../servers/jobs/worker-config.js";
import { type ClientFlags, connect, type RedisFlags, redisUrlOf } from "../../flags/job-service.js";
import { warn } from "../../output.js";

export interface ServiceFlags extends ClientFlags, RedisFlags {
  concurrency?: number;
  threads?: number;
  dataRoot?: string;
}

type Section = "envs" | "rewards" | "rollouts" | "models";

const sections: Partial<Record<Field["type"], Section>> = {
  env: "envs",
  textEnv: "envs",
  rewards: "rewards",
  rollout: "rollouts",
  model: "models",
};

/** A catalog with each name of the spec that is not a built-in id, and for which there is a source. */
function catalogOf(spec: JobSpec, sourceOf: (name: string, section: Section, field: string) => string | undefined) {
  const catalog: Partial<Record<Section, Catalog[Section]>> = {};
  for (const { field, type, value } of namesIn(spec)) {
    const section = sections[type];
    if (!section || builtinIds.includes(value as BuiltinId)) continue;
    const source = sourceOf(value, section, field);
    if (source !== undefined) catalog[section] = { ...catalog[section], [value]: source };
  }
  return catalog;
}

/** On the user's own machine, a name is its own source. */
function ownSource(name: string, section: Section, field: string): string | undefined {
  if (section === "rewards" && !isModule(name)) return undefined; // a built-in grader
  if (section === "rollouts" && !isFile(name)) throw refuse(field, "the path of a module that exists", name);
  if (isRemote(name)) serversIn(name, field); // the catalog's error would show the URL, as its name
  if (section === "models" || isGym(name) || isRemote(name) || existsSync(name)) return name;
  if (!isModule(name)) checkEnvSource(name, field); // suggests the nearest id
  throw refuse(field, "a built-in name, or the path of a module that exists", name);
}

/** The spec with its files relative to the deepest folder that holds them all. */
function rooted(spec: JobSpec): { spec: JobSpec; dataRoot: string | null } {
  const files = namesIn(spec)
    .filter(({ type }) => type === "file")
    .map(({ field, value: path }): [string, string] => {
      if (!isFile(path)) throw refuse(field, "a file that exists", path);
      return [field, realpathSync(path)];
    });
  if (!files[0]) return { spec, dataRoot: null };
  let dataRoot = dirname(files[0][1]);
  while (files.some(([, path]) => relative(dataRoot, path).split(sep)[0] === "..")) dataRoot = dirname(dataRoot);
  const paths = files.map(([field, path]) => [field, relative(dataRoot, path)]);
  return { spec: { ...spec, ...Object.fromEntries(paths) }, dataRoot };
}

/** The spec in the names of a catalog that holds whatever it names. */
export function localNames(given: JobSpec): { spec: JobSpec; catalog: Partial<Catalog> } {
  const { spec, dataRoot } = rooted(given);
  return { spec, catalog: { ...catalogOf(spec, ownSource), dataRoot } };
}

/** Checks all that it can, so that a refusal leaves no folder behind. */
export async function prepareHere(spec: JobSpec, catalog: Partial<Catalog>, jobCount: number, flags: ServiceFlags) {
  // Small networks gain more from jobs side by side than from threads. Language models and a GPU run out of memory.
  const fitting = kindOf(spec).isLarge || spec.options?.device === "cuda" ? 1 : availableCores() / (flags.threads ?? 1);
  const concurrency = Math.min(jobCount, flags.concurrency ?? Math.max(1, Math.floor(fitting)));
  const options = { catalog, concurrency, threads: flags.threads, keepCheckpoints: 1 };
  await checkJobSpec(spec, checkWorkerConfig(options, ".").catalog);
  return { concurrency, open: (dir: string) => openJobsFolder({ ...options, dir }, async () => async () => {}) };
}

/** Reads the records alone, since opening the service would set its unfinished jobs going. */
export async function hasScores(dir: string): Promise<boolean> {
  const jobs = existsSync(join(dir, "jobs")) ? await StoredJob.loadAll(join(dir, "jobs")) : [];
  return jobs.some(({ record }) => record.job.state === "succeeded");
}

/** A sweep that was killed leaves jobs in its folder's queue, which a narrower one does not want. */
export async function cancelOthers(jobs: Jobs, wanted: ReadonlySet<string | null>): Promise<void> {
  for (let pageToken: string | null = ""; pageToken !== null; ) {
    const page = await jobs.list({ pageToken, pageSize: 1000 });
    const others = page.jobs.filter(({ requestId, finishedAt }) => finishedAt === null && !wanted.has(requestId));
    await Promise.allSettled(others.map(({ id }) => jobs.cancel(id))); // one may end first
    pageToken = page.nextPageToken;
  }
}

/** Only the workers know what their names stand for. Here each stands for something of its kind, which is never opened. */
const standIns = { envs: "gym:", rewards: ".", rollouts: ".", models: "." };

export async function openElsewhere(spec: JobSpec, flags: ServiceFlags): Promise<Jobs> {
  const { redis, redisPrefix: prefix, dataRoot } = flags;
  if (redis === undefined) return connect(flags);
  const { openRedisJobs } = await import("../../../servers/jobs/redis/jobs.js");
  return openRedisJobs({
    url: redisUrlOf(redis),
    prefix,
    onWarning: warn,
    catalog: { ...catalogOf(spec, (_, section) => standIns[section]), dataRoot },
  });
}
