// A sweep's folder, and the record in it that `--resume` goes on from.
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join, parse, resolve } from "node:path";
import { checkOptions, isObject, object, oneOf, refuseLaterVersion } from "../checks.js";
import { describe, messageOf, WhorlError } from "../errors.js";
import { plainSpec } from "../service/spec.js";
import { canonical } from "../service/sweep/plan.js";
import { checkSweepId } from "../service/sweep/sweep.js";
import type { SweepPlan } from "../service/sweep/types.js";
import type { JobSpec } from "../service/types.js";
import { writeAtomically } from "../storage/atomic-write.js";
import { readConfig } from "./config.js";
import { createRunFolder, runName } from "./run-folder.js";

export const sweepFiles = { record: "sweep.json", results: "results.json" };

const header = { format: "whorl-sweep", version: 1 };
const places = { local: "on this machine", address: "with --address", redis: "with --redis" };

export interface SweepRecord {
  id: string;
  /** Not the address, which may change, nor the URL, which may hold a password. */
  place: keyof typeof places;
  plan: SweepPlan;
}

function sourceOf(spec: JobSpec): string {
  if (spec.kind === "grpo") return spec.env ?? spec.data ?? spec.task ?? spec.model;
  return spec.kind === "ppo" ? spec.env : spec.file;
}

const folderName = (spec: JobSpec) => `${parse(runName(sourceOf(spec))).name}-sweep`;

export const newRecord = (place: SweepRecord["place"], plan: SweepPlan): SweepRecord => ({
  id: randomUUID(),
  place,
  plan,
});

export async function createSweepFolder(spec: JobSpec, out: string | undefined): Promise<string> {
  if (out === undefined || !existsSync(join(out, sweepFiles.record)))
    return createRunFolder(`${folderName(spec)}.json`, out);
  throw new WhorlError(
    "INVALID_ARGUMENT",
    `${out} already holds a sweep. Add --resume to continue it, or choose another --out`,
  );
}

/** So that the corrected command is not told of a sweep that never began. */
export function discardSweep(folder: string, out: string | undefined): Promise<void> {
  return out === undefined ? rm(folder, { recursive: true }) : rm(join(folder, sweepFiles.record));
}

export function writeJson(path: string, contents: object): Promise<void> {
  return writeAtomically(path, Buffer.from(`${JSON.stringify(contents, null, 2)}\n`));
}

export const writeRecord = (folder: string, record: SweepRecord) =>
  writeJson(join(folder, sweepFiles.record), { ...header, ...record });

async function readRecord(folder: string): Promise<SweepRecord> {
  const path = join(folder, sweepFiles.record);
  try {
    const { format, version, ...fields } = await readConfig(path);
    if (format === header.format) refuseLaterVersion(version, header.version);
    if (format !== header.format || version !== header.version)
      throw new Error(`its format is ${describe(format)}, and its version ${describe(version)}`);
    return checkOptions<SweepRecord>(fields, {
      id: checkSweepId,
      place: oneOf(["local", "address", "redis"]),
      plan: (value, name) => ({ ...object(value, name), spec: plainSpec(object(value, name).spec) }),
    });
  } catch (cause) {
    throw new WhorlError("INVALID_DATA", `${path} is not a sweep that this whorl can read: ${messageOf(cause)}`, {
      cause,
    });
  }
}

/** The latest first. */
function foldersNamed(name: string): string[] {
  return (existsSync("runs") ? readdirSync("runs") : [])
    .filter((entry) => entry.replace(/-\d+$/, "") === name)
    .sort((a, b) => b.length - a.length || (a < b ? 1 : -1))
    .map((entry) => join("runs", entry));
}

/** `out`, or the latest sweep of the same source. */
export async function findSweep(spec: JobSpec, out: string | undefined) {
  for (const folder of out === undefined ? foldersNamed(folderName(spec)) : [out]) {
    if (!existsSync(join(folder, sweepFiles.record))) continue;
    const record = await readRecord(folder);
    if (out !== undefined || resolve(sourceOf(record.plan.spec)) === resolve(sourceOf(spec))) return { folder, record };
  }
  const where = out ?? join("runs", `${folderName(spec)}-*`);
  throw new WhorlError("IO_FAILED", `There is nothing to resume: no sweep of ${sourceOf(spec)} in ${where}`);
}

/** The first field that is given, and not as it was stored. */
function changeIn(given: JobSpec, stored: JobSpec): string | undefined {
  const earlier: Record<string, unknown> = { ...stored };
  for (const [field, value] of Object.entries(given)) {
    const old = earlier[field];
    if (!isObject(value)) {
      if (typeof old !== "string" || resolve(old) !== resolve(value)) return field;
      continue;
    }
    const changed = Object.keys(value).find((key) => canonical(value[key]) !== canonical(isObject(old) && old[key]));
    if (changed !== undefined) return `${field}.${changed}`;
  }
  return undefined;
}

/** The search may grow or shrink. Any other change would train every job again, and is refused. */
export function continued(stored: SweepRecord, place: SweepRecord["place"], given: SweepPlan): SweepRecord {
  if (place !== stored.place)
    throw new WhorlError("INVALID_ARGUMENT", `This sweep began ${places[stored.place]}, and must be resumed so`);
  const change = changeIn(given.spec, stored.plan.spec);
  if (change !== undefined) {
    const message = `--resume cannot change ${change}, which all the jobs share. Leave it out, or begin a new sweep`;
    throw new WhorlError("INVALID_ARGUMENT", message);
  }
  const { spec, grid, random, trials, searchSeed, seeds } = stored.plan;
  const plan = {
    spec,
    grid: { ...grid, ...given.grid },
    random: { ...random, ...given.random },
    trials: given.trials ?? trials,
    searchSeed: given.searchSeed ?? searchSeed,
    seeds: given.seeds ?? seeds,
  };
  return { ...stored, plan };
}
