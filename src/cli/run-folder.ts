import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, parse, relative } from "node:path";
import { isGym, isRemote } from "../envs/open.js";
import { ioFailure, WhorlError } from "../errors.js";

export const runFiles = { checkpoint: "checkpoint.safetensors", best: "best.safetensors", metrics: "metrics.jsonl" };

const runsFolder = "runs";

/** What a run's folder is named after. A URL is no file name, nor is "gym:ALE/Pong-v5". */
export function runName(source: string): string {
  return isRemote(source) || isGym(source) ? source.replace(/\W+/g, "-").slice(0, 100) : source;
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
export function findRunFolder(source: string, out: string | undefined): string {
  const { name } = parse(source);
  const folders =
    out === undefined
      ? earlierRuns(name)
          .map((number) => join(runsFolder, `${name}-${number}`))
          .filter((folder) => isRunOf(source, folder))
      : [out];
  const found = folders.find((folder) => existsSync(join(folder, runFiles.checkpoint)));
  if (found !== undefined) return found;
  throw new WhorlError(
    "IO_FAILED",
    `There is nothing to resume: no ${runFiles.checkpoint} of ${source} in ${out ?? join(runsFolder, `${name}-*`)}`,
  );
}

/** Makes the folder of a new run: `out`, or the next runs/<name>-<number>. It never takes an earlier run's. */
export function createRunFolder(source: string, out: string | undefined): string {
  if (out !== undefined && [runFiles.checkpoint, runFiles.best].some((file) => existsSync(join(out, file)))) {
    throw new WhorlError(
      "INVALID_ARGUMENT",
      `${out} already holds a run. Add --resume to continue it, or choose another --out`,
    );
  }
  const { name } = parse(source);
  try {
    mkdirSync(out ?? runsFolder, { recursive: true });
    if (out !== undefined) return out;
    for (let number = (earlierRuns(name)[0] ?? 0) + 1; ; number++) {
      const folder = join(runsFolder, `${name}-${number}`);
      // Undefined when a run that started at the same moment got there first.
      if (mkdirSync(folder, { recursive: true }) === undefined) continue;
      writeFileSync(join(folder, sourceFile), sourceLine(source));
      return folder;
    }
  } catch (cause) {
    throw ioFailure("create", out ?? runsFolder, cause);
  }
}
