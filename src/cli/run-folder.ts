import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join, parse, relative } from "node:path";
import { isGym, isRemote } from "../envs/open.js";
import { ioFailure, refuse, WhorlError } from "../errors.js";
import { isStored, waitingAt } from "../storage/files.js";
import { checkPlace, joinPlace } from "../storage/place-names.js";
import { isS3, namesFolder } from "../storage/s3/url.js";
import { tell, warn } from "./output.js";

export const runFiles = { checkpoint: "checkpoint.safetensors", best: "best.safetensors", metrics: "metrics.jsonl" };

const runsFolder = "runs";

/** What a run's folder is named after. A URL is no file name, nor is "gym:ALE/Pong-v5". */
export function runName(source: string): string {
  return isRemote(source) || isGym(source) ? source.replace(/\W+/g, "-").slice(0, 100) : source;
}

/** Where a run's logs go: its own folder, or for a run in a bucket one under runs/ that is always the same. */
export function localFolderOf(folder: string): string {
  if (!isS3(folder)) return folder;
  const url = folder.replace(/\/$/, "");
  const label = url.slice(url.lastIndexOf("/") + 1).replace(/[^\w.-]+/g, "-");
  return join(runsFolder, `${label.slice(0, 60)}-s3-${createHash("sha256").update(url).digest("hex").slice(0, 8)}`);
}

function makeLocalFolder(folder: string): void {
  const local = localFolderOf(folder);
  try {
    mkdirSync(local, { recursive: true });
  } catch (cause) {
    throw ioFailure("create", local, cause);
  }
  if (local !== folder) tell(`The run is kept in ${folder}, and its logs in ${local}`);
}

/** The checkpoint that a command's argument names: itself, or the one in a run's folder. */
export async function checkpointAt(place: string): Promise<string> {
  const inFolder = joinPlace(checkPlace(place, "<checkpoint>"), runFiles.checkpoint);
  if (!isS3(place)) return existsSync(place) && statSync(place).isDirectory() ? inFolder : place;
  if (namesFolder(place)) return inFolder;
  return place.endsWith(".safetensors") || !(await isStored(inFolder)) ? place : inFolder;
}

export async function warnIfWaiting(checkpoint: string): Promise<void> {
  const path = await waitingAt(checkpoint);
  if (path) warn(`${checkpoint} still cannot be uploaded, so it was read from ${path}, where it is waiting`);
}

/** The numbers of the folders runs/<name>-<number>, highest first. */
function earlierRuns(name: string): number[] {
  const entries = existsSync(runsFolder) ? readdirSync(runsFolder) : [];
  const suffixes = entries.filter((entry) => entry.startsWith(`${name}-`)).map((entry) => entry.slice(name.length + 1));
  return suffixes
    .filter((suffix) => /^\d+$/.test(suffix))
    .map(Number)
    .sort((a, b) => b - a);
}

/** Names the module that a folder under runs/ was made for, since many modules share a base name. */
const sourceFile = "source.txt";

const sourceLine = (source: string) => `${relative(".", source)}\n`;

function isRunOf(source: string, folder: string): boolean {
  const path = join(folder, sourceFile);
  return existsSync(path) && readFileSync(path, "utf8") === sourceLine(source);
}

/** The folder of the run to resume: `out`, or the latest of this environment that has a checkpoint. */
export async function findRunFolder(source: string, out: string | undefined): Promise<string> {
  const { name } = parse(source);
  const folders =
    out === undefined
      ? earlierRuns(name)
          .map((number) => join(runsFolder, `${name}-${number}`))
          .filter((folder) => isRunOf(source, folder))
      : [checkPlace(out, "--out")];
  for (const folder of folders) {
    if (!(await isStored(joinPlace(folder, runFiles.checkpoint)))) continue;
    makeLocalFolder(folder);
    return folder;
  }
  throw new WhorlError(
    "IO_FAILED",
    `There is nothing to resume: no ${runFiles.checkpoint} of ${source} in ${out ?? join(runsFolder, `${name}-*`)}`,
  );
}

const checkpointsIn = (folder: string) => [joinPlace(folder, runFiles.checkpoint), joinPlace(folder, runFiles.best)];

function taken(out: string): WhorlError {
  const message = `${out} already holds a run. Add --resume to continue it, or choose another --out`;
  return new WhorlError("INVALID_ARGUMENT", message);
}

/** Refuses an earlier run's folder, and a bucket that cannot be written or cannot say whether it holds one. */
export async function checkNewRunFolder(out: string | undefined): Promise<void> {
  if (out === undefined) return;
  for (const file of checkpointsIn(checkPlace(out, "--out"))) if (await isStored(file)) throw taken(out);
  if (isS3(out)) await (await import("../storage/s3/objects.js")).requireWritable(joinPlace(out, runFiles.checkpoint));
}

/** As `createRunFolder`, where `out` may be in a bucket. */
export async function startRunFolder(source: string, out: string | undefined): Promise<string> {
  if (out === undefined) return createRunFolder(source, out);
  await checkNewRunFolder(out);
  makeLocalFolder(out);
  return out;
}

/** Makes the local folder of a new run: `out`, or the next runs/<name>-<number>. It never takes an earlier run's. */
export function createRunFolder(source: string, out: string | undefined): string {
  if (out !== undefined) {
    if (isS3(checkPlace(out, "--out"))) throw refuse("--out", "a local folder", out);
    if (checkpointsIn(out).some(existsSync)) throw taken(out);
    makeLocalFolder(out);
    return out;
  }
  const { name } = parse(source);
  try {
    mkdirSync(runsFolder, { recursive: true });
    for (let number = (earlierRuns(name)[0] ?? 0) + 1; ; number++) {
      const folder = join(runsFolder, `${name}-${number}`);
      // Undefined when a run that started at the same moment got there first.
      if (mkdirSync(folder, { recursive: true }) === undefined) continue;
      writeFileSync(join(folder, sourceFile), sourceLine(source));
      return folder;
    }
  } catch (cause) {
    throw ioFailure("create", runsFolder, cause);
  }
}
