// Turns one call to `train` into the records of a run's transaction log: rows, tables, artifacts and the summary.
import { createHash, randomBytes } from "node:crypto";
import {
  constants,
  copyFileSync,
  createReadStream,
  existsSync,
  linkSync,
  realpathSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { copyFile, mkdir, readdir, rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { ioFailure } from "../../../core/errors.js";
import { Mutex } from "../../../core/mutex.js";
import type { SavedCheckpoint, Table, TrainingSummary } from "../../events.js";
import type { Scalars } from "../scalars.js";
import { cellsOf } from "../tables.js";
import { type Items, itemsOf, plainJson } from "./json.js";
import { type LocalRun, type RunFolder, statisticOf } from "./local-run.js";
import { type Artifact, encode, stepMetric } from "./records.js";
import type { Settings } from "./settings.js";
import { LogWriter } from "./transaction-log.js";

type Staged = Omit<Artifact, "md5">;

const isBest = ({ aliases }: Staged) => aliases.includes("best");

/** Removes and returns the oldest entries while all exceed the budget. The last save and the last best one stay. */
function takeSurplus(list: Staged[], budget: number): Staged[] {
  const kept = [list.findLast(isBest), list.findLast((entry) => !isBest(entry))];
  let total = list.reduce((sum, { size }) => sum + size, 0);
  const surplus: Staged[] = [];
  for (const entry of list) {
    if (total <= budget || kept.includes(entry)) continue;
    total -= entry.size;
    surplus.push(entry);
  }
  for (const entry of surplus) list.splice(list.indexOf(entry), 1);
  return surplus;
}

interface StagingOptions {
  /** Whether each save becomes an artifact, or only the last ones. */
  all: boolean;
  /** For the copies that await their upload. */
  budgetBytes: number;
  onCopied(artifact: Artifact, copy: string): void;
  onFailure(error: Error): void;
}

/** Makes artifacts of checkpoints. Their files are copies, since `wandb sync` changes their mode and deletes them. */
export class ArtifactStaging {
  readonly #folder: RunFolder;
  readonly #options: StagingOptions;
  readonly #held: Staged[] = [];
  #copies: Staged[];
  readonly #mutex = new Mutex();

  /** `logged` are the artifacts that the log has already. */
  constructor(folder: RunFolder, logged: Artifact[], options: StagingOptions) {
    this.#folder = folder;
    this.#options = options;
    this.#copies = [...logged];
  }

  /** Removes what a killed run left behind. */
  async tidy(): Promise<void> {
    const known = new Set(this.#copies.map(({ clientId }) => clientId));
    for (const name of await readdir(this.#folder.copies)) {
      if (!known.has(name)) await rm(join(this.#folder.copies, name), { force: true, recursive: true });
    }
  }

  /** A hard link keeps the file's present contents at no cost, though a later save replaces it. */
  add({ path, steps, score }: SavedCheckpoint): void {
    const clientId = randomBytes(16).toString("hex");
    const link = this.#linkOf(clientId);
    try {
      linkSync(realpathSync(path), link);
    } catch {
      try {
        copyFileSync(path, link, constants.COPYFILE_FICLONE);
      } catch (cause) {
        throw ioFailure("copy", path, cause);
      }
    }
    const aliases = ["latest", `step-${steps}`, ...(score === undefined ? [] : ["best"])];
    const metadata = plainJson({ steps, score });
    this.#held.push({ clientId, aliases, metadata, fileName: basename(path), size: statSync(link).size });

    const { all, budgetBytes } = this.#options;
    for (const { clientId } of takeSurplus(this.#held, all ? budgetBytes : -1))
      this.#later(() => rm(this.#linkOf(clientId), { force: true }));
    if (all) void this.settle();
  }

  /** Logs what is held. */
  settle(): Promise<void> {
    for (const _ of this.#held) this.#later(() => this.#copyNext());
    return this.#mutex.idle();
  }

  async #copyNext(): Promise<void> {
    const held = this.#held.shift();
    if (!held) return;
    const [link, copy] = [this.#linkOf(held.clientId), this.#folder.copyOf(held.clientId)];
    await copyFile(link, copy, constants.COPYFILE_FICLONE).finally(() => rm(link));
    const md5 = createHash("md5");
    for await (const chunk of createReadStream(copy)) md5.update(chunk);
    this.#options.onCopied({ ...held, md5: md5.digest("base64") }, copy);

    this.#copies = [...this.#copies.filter(({ clientId }) => existsSync(this.#folder.copyOf(clientId))), held];
    for (const { clientId } of takeSurplus(this.#copies, this.#options.budgetBytes))
      await rm(this.#folder.copyOf(clientId), { force: true });
  }

  #linkOf(clientId: string): string {
    return `${this.#folder.copyOf(clientId)}.held`;
  }

  #later(task: () => Promise<void>): void {
    const report = (cause: unknown) =>
      this.#options.onFailure(ioFailure("copy a checkpoint to", this.#folder.copies, cause));
    void this.#mutex.run(() => task().catch(report));
  }
}

/** W&B shows 255 as "killed". */
export const exitCodes = { completed: 0, stopped: 0, failed: 1, aborted: 255 };

const copiesBudgetBytes = 2 ** 30;
/** Rows are encoded this many at a time, which is faster than one by one between updates, when the caches are cold. */
const longestBatch = 256;

/** When a row was logged. */
interface RowStamp {
  steps: number;
  runtime: number;
  time: number;
}

export class RunWriter {
  readonly checkpoints: ArtifactStaging;
  readonly #settings: Settings;
  readonly #config: Items;
  /** The `performance.now()` at which the run would have begun, had it never paused. */
  readonly #origin: number;
  readonly #batch: { stamp: RowStamp; scalars: () => Scalars }[] = [];

  private constructor(
    readonly local: LocalRun,
    readonly writer: LogWriter,
    settings: Settings,
    config: Items,
    onFailure: (error: Error) => void,
  ) {
    this.#settings = settings;
    this.#config = config;
    this.#origin = performance.now() - 1000 * local.runtime;
    this.checkpoints = new ArtifactStaging(local.folder, local.artifacts, {
      all: settings.checkpoints === "all",
      budgetBytes: copiesBudgetBytes,
      onCopied(artifact, copy) {
        local.artifacts.push(artifact);
        writer.append(encode.artifact(local.identity, artifact, copy));
      },
      onFailure,
    });
  }

  static async open(
    local: LocalRun,
    settings: Settings,
    config: Items,
    onFailure: (error: Error) => void,
  ): Promise<RunWriter> {
    const { folder } = local;
    for (const path of [folder.tables, folder.copies]) await mkdir(path, { recursive: true });
    folder.synced = false;
    const writer = await LogWriter.open(folder.log, local.end, { beforeWrite: () => log.#catchUp(), onFailure });
    const log: RunWriter = new RunWriter(local, writer, settings, config, onFailure);
    return log;
  }

  async begin(): Promise<void> {
    const { identity, runSummary, isNew, end } = this.local;
    const mayExistElsewhere = this.#settings.id !== undefined || !isNew;
    this.writer.append(encode.run({ ...this.#settings, ...identity }, this.#config, mayExistElsewhere));
    runSummary.define(stepMetric, undefined);
    if (end === 0)
      for (const [name, statistic] of runSummary.definitions()) this.writer.append(encode.metric(name, statistic));
    // Of a log's later run records, `wandb sync` takes the labels alone.
    else this.writer.append(encode.config(this.#config));
    await this.writer.flush();
    await this.checkpoints.tidy();
  }

  addScalars(steps: number, scalars: () => Scalars): void {
    this.writer.requireRoom();
    if (this.#batch.push({ stamp: this.#stamp(steps), scalars }) >= longestBatch) this.#encodeBatch();
    this.writer.flushSoon();
  }

  addTable(table: Table): void {
    const { name, steps } = table;
    const { columns, rows } = cellsOf(table);
    this.writer.requireRoom();
    this.#encodeBatch();
    const bytes = Buffer.from(plainJson({ columns, data: rows }));
    const sha256 = createHash("sha256").update(bytes).digest("hex");
    const stem = name.slice(0, 64).replace(/[^\w-]/g, "_");
    const path = `media/table/${stem}_${this.local.runSummary.rows}_${sha256.slice(0, 20)}.table.json`;
    try {
      writeFileSync(this.local.folder.tableAt(path), bytes);
    } catch (cause) {
      throw ioFailure("write", this.local.folder.tableAt(path), cause);
    }
    this.writer.append(encode.file(path));
    const value = { _type: "table-file", path, sha256, size: bytes.length, ncols: columns.length, nrows: rows.length };
    const isTaken = name === "" || name.startsWith("_") || this.local.runSummary.has(name);
    this.#addRow(this.#stamp(steps), [[isTaken ? `tables/${name}` : name, JSON.stringify(value)]]);
  }

  async end(summary: TrainingSummary): Promise<void> {
    await this.checkpoints.settle();
    this.#encodeBatch();
    const runtime = this.#runtime();
    this.local.runSummary.setSummary(itemsOf({ ...summary, _runtime: runtime, _wandb: { runtime } }));
    await this.writer.end(encode.exit(exitCodes[summary.outcome], runtime));
    Object.assign(this.local, { isNew: false, end: this.writer.written, runtime });
  }

  #runtime(): number {
    return Math.round(performance.now() - this.#origin) / 1000;
  }

  #stamp(steps: number): RowStamp {
    return { steps, runtime: this.#runtime(), time: Date.now() };
  }

  #catchUp(): void {
    this.#encodeBatch();
    const changes = this.local.runSummary.takeChanges();
    if (changes.length > 0) this.writer.append(encode.summary(changes));
  }

  #encodeBatch(): void {
    for (const { stamp, scalars } of this.#batch.splice(0)) {
      const row = scalars();
      const items: [string, string][] = [];
      for (const [name, value] of row) {
        items.push([name, String(value)]);
        if (this.local.runSummary.has(name)) continue;
        const statistic = statisticOf(name, row);
        this.local.runSummary.define(name, statistic);
        this.writer.append(encode.metric(name, statistic));
      }
      this.#addRow(stamp, items);
    }
  }

  #addRow({ steps, runtime, time }: RowStamp, items: [string, string][]): void {
    const { runSummary } = this.local;
    items.push(
      [stepMetric, String(steps)],
      ["_step", String(runSummary.rows)],
      ["_runtime", String(runtime)],
      ["_timestamp", String(time / 1000)],
    );
    this.writer.append(encode.history(runSummary.rows++, items));
    runSummary.addRow(items);
  }
}
