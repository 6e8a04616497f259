import { isObject, refuseLaterVersion } from "../../../core/checks.js";
import { WhorlError } from "../../../core/errors.js";
import { tryParseJson } from "../../../core/json.js";
import { readBytes } from "../../../io/tables/file.js";
import { decodeText } from "../../../io/text.js";
import type { Measurements } from "./measure.js";

export const benchFormat = { format: "whorl-bench", version: 1 } as const;

export function conditionsOf({ device, isa, threads }: { device?: unknown; isa?: unknown; threads?: unknown }): string {
  // What follows a "+" only adds kernels, so a run from before they existed still compares.
  const base = String(isa).replace(/\+.*/s, "");
  return device === "cuda" ? "the GPU" : `${base} on ${threads} thread${threads === 1 ? "" : "s"}`;
}

/** What a comparison needs of an earlier run's JSON. */
export async function readSavedRun(path: string) {
  const invalid = () => new WhorlError("INVALID_DATA", `${path} is not the output of \`whorl bench --json\``);
  const figures = (rows: unknown, field: string) => {
    if (!Array.isArray(rows)) throw invalid();
    return new Map(
      rows.map((row: unknown) => {
        const figure = isObject(row) && row[field];
        if (!isObject(row) || typeof figure !== "number" || figure <= 0) throw invalid();
        return [row.name, figure];
      }),
    );
  };
  const run = tryParseJson(decodeText(await readBytes(path, undefined)));
  if (!isObject(run) || run.format !== benchFormat.format) throw invalid();
  refuseLaterVersion(run.version, benchFormat.version, path);
  if (run.version !== benchFormat.version || typeof run.isa !== "string" || typeof run.threads !== "number")
    throw invalid();
  return {
    conditions: conditionsOf(run),
    kernelSeconds: figures(run.kernels, "seconds"),
    ppoStepsPerSecond: figures(run.ppo, "stepsPerSecond"),
  };
}

/** Gives each result its `speedup`: above 1 where it is faster than the saved one, and null where there is none. */
export function compare(now: Measurements, saved: Awaited<ReturnType<typeof readSavedRun>> | undefined) {
  const ratio = (above?: number, below?: number) => (above && below ? above / below : null);
  return {
    ...benchFormat,
    ...now,
    kernels: now.kernels.map((kernel) => ({
      ...kernel,
      speedup: ratio(saved?.kernelSeconds.get(kernel.name), kernel.seconds),
    })),
    ppo: now.ppo.map((run) => ({ ...run, speedup: ratio(run.stepsPerSecond, saved?.ppoStepsPerSecond.get(run.name)) })),
  };
}

export type Comparison = ReturnType<typeof compare>;
