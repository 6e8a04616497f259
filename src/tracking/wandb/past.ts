// Finds the run that a call to `train` continues, and reads what its log holds.
import { randomInt } from "node:crypto";
import { copyFile, mkdir, stat } from "node:fs/promises";
import { WhorlError } from "../../errors.js";
import { Curves } from "./curves.js";
import { RunFolder } from "./folder.js";
import { LogReader } from "./framing.js";
import { type Artifact, decode, type RunIdentity, unwrap } from "./records.js";
import type { Settings } from "./settings.js";

/** A run as far as it has been logged. */
export interface Past {
  readonly folder: RunFolder;
  readonly identity: RunIdentity;
  readonly curves: Curves;
  readonly artifacts: Artifact[];
  /** Where the next record goes; 0 if there is no log yet. */
  end: number;
  /** The seconds that it has trained for. */
  runtime: number;
}

/** A folder may hold unrelated runs, which these entries of the config tell apart. */
const distinguishing = ["trainer", "env", "model", "seed"];

export const isSameTraining = (a: Map<string, string>, b: Map<string, string>) =>
  distinguishing.every((key) => a.get(key) === b.get(key));

async function firstRecordOf({ log }: RunFolder) {
  const [first] = await new LogReader(log).read(Number.POSITIVE_INFINITY);
  const record = first && unwrap(first.bytes);
  return record?.kind === "run" ? decode.run(record.body) : undefined;
}

async function replay(folder: RunFolder, identity: RunIdentity): Promise<Past> {
  const past: Past = { folder, identity, curves: new Curves(), artifacts: [], end: 0, runtime: 0 };
  const reader = new LogReader(folder.log);
  const { size } = await stat(folder.log);
  for (let records = await reader.read(size); records.length > 0; records = await reader.read(size)) {
    for (const { bytes, position } of records) {
      const { kind, body } = unwrap(bytes);
      if (kind === "exit") return { ...past, end: position };
      if (kind === "artifact") past.artifacts.push(decode.artifact(body));
      if (kind === "metric") {
        const { name, statistic } = decode.metric(body);
        past.curves.define(name, statistic);
      }
      if (kind !== "history") continue;
      const items = decode.items(body);
      past.curves.addRow(items);
      past.runtime = Number(items.find(([name]) => name === "_runtime")?.[1] ?? past.runtime);
    }
  }
  // What follows the damage is about to be cut off.
  if (reader.damaged) await copyFile(folder.log, `${folder.log}.damaged`);
  return { ...past, end: reader.position };
}

async function findEarlier(settings: Settings, config: Map<string, string>): Promise<Past | undefined> {
  const { dir, id, project, entity, resume } = settings;
  for (const folder of await RunFolder.list(dir)) {
    const run = id === undefined || id === folder.id ? await firstRecordOf(folder) : undefined;
    if (!run || (project ?? run.project) !== run.project || (entity && run.entity && entity !== run.entity)) continue;
    if (id === undefined && !isSameTraining(new Map(run.config), config)) continue;
    if (resume === "never")
      throw new WhorlError("INVALID_ARGUMENT", `resume is "never", but the W&B run ${id} exists in ${dir}`);
    if (folder.lock()) {
      const identity = { id: run.id, project: run.project, entity: run.entity, startTime: run.startTime };
      return replay(folder, identity).catch((error) => {
        folder.unlock();
        throw error;
      });
    }
    if (id !== undefined) throw new WhorlError("BUSY", `Another logger is writing the W&B run ${id} in ${dir}`);
  }
  return undefined;
}

/** The run to log to, with its folder locked. `steps` is how far training has come. */
export async function openPast(settings: Settings, steps: number, config: Map<string, string>): Promise<Past> {
  const { dir, project = "whorl", entity, resume } = settings;
  await mkdir(dir, { recursive: true });
  const mayContinue = settings.id !== undefined || resume === "must" || (steps > 0 && resume === "allow");
  const earlier = mayContinue ? await findEarlier(settings, config) : undefined;
  if (earlier) return earlier;
  if (resume === "must" && settings.id === undefined)
    throw new WhorlError("INVALID_ARGUMENT", `resume is "must", but there is no id, and no such W&B run in ${dir}`);

  const id = settings.id ?? Array.from({ length: 8 }, () => randomInt(36).toString(36)).join("");
  const folder = RunFolder.named(dir, id);
  const made = await mkdir(folder.path, { recursive: true });
  if (made === undefined || !folder.lock()) throw new WhorlError("BUSY", `Another W&B run is using ${folder.path}`);
  const identity = { id, project, entity, startTime: Math.floor(Date.now() / 1000) };
  return { folder, identity, curves: new Curves(), artifacts: [], end: 0, runtime: 0 };
}

/** Locks a run that this logger has finished, unless another has written to it since. It saves reading the log. */
export async function reopenPast(past: Past, size: number): Promise<boolean> {
  const now = await stat(past.folder.log).catch(() => undefined);
  return now?.size === size && past.folder.lock();
}
