// One metrics.jsonl that is being looked at. A large one is shown from a sample of its rows until all have been read.
import type { FileHandle } from "node:fs/promises";
import type { Range, RunDetail, TableDetail } from "./api.js";
import type { Folder } from "./folder.js";
import { Bucket, curvesOf, History } from "./history.js";
import { type ByteRange, parseObject, ReadCursor, readBytes, readLines, sampleLines, textOf } from "./lines.js";
import { RunSummary } from "./run-summary.js";
import { messagesOf } from "./transcripts.js";

/** A request waits for this much to be read, and no more. */
const mostAwaitedBytes = 2 ** 22;
const sampledRows = 400;
/** A chart with fewer points than this is worth going back to the file for. */
const fewestPoints = 150;
/** Each splits a bucket in up to a thousand. */
const mostPasses = 3;

export class RunLog {
  readonly #folder: Folder;
  readonly #id: string;
  readonly #closing = new AbortController();
  #cursor = new ReadCursor();
  #summary = new RunSummary();
  /** Stands in for `#summary` while that is far behind. */
  #sample: { summary: RunSummary; size: number } | undefined;
  #ready: Promise<void> | undefined;

  constructor(folder: Folder, id: string) {
    this.#folder = folder;
    this.#id = id;
  }

  /** What is known for sure, once the whole file has been read. */
  get summary(): RunSummary | undefined {
    return this.#sample || this.#cursor.offset === 0 ? undefined : this.#summary;
  }

  async detail(range: Range | undefined, signal?: AbortSignal): Promise<RunDetail> {
    const { summary, loaded } = await this.#current();
    const { config, warnings, skippedLines, parser, history } = summary;
    const buckets = loaded < 1 ? history.within(range) : await this.#refine(summary, range, signal);
    const drawn = curvesOf(buckets, Bucket.merging(history.buckets), parser.names);
    return { loaded, config, warnings, skippedLines, omittedCurves: parser.omittedCurves, ...drawn };
  }

  async table(start: number | undefined): Promise<TableDetail> {
    const { summary, loaded } = await this.#current();
    const tables = summary.tables.slice();
    const entry = tables.find((table) => table.start === start) ?? tables.at(-1);
    if (!entry) return { loaded, tables, shown: null };
    const { columns, rows, transcripts } =
      parseObject(textOf(await this.#folder.read(this.#id, (file) => readBytes(file, entry)))) ?? {};
    const kept = Array.isArray(rows) ? [...rows.entries()].filter(([, row]) => Array.isArray(row)) : [];
    const shown = {
      ...entry,
      columns: Array.isArray(columns) ? columns.map((name) => (typeof name === "string" ? name : "")) : [],
      rows: kept.map(([, row]) => row),
      transcripts: Array.isArray(transcripts) ? kept.map(([index]) => messagesOf(transcripts[index])) : [],
    };
    return { loaded, tables, shown };
  }

  close(): void {
    this.#closing.abort();
  }

  async #current(): Promise<{ summary: RunSummary; loaded: number }> {
    // A pass that is under way may have begun before the rows that this request is for were written.
    await this.#ready?.catch(() => {});
    this.#ready ??= new Promise((ready, fail) => {
      const pass = this.#catchUp(ready).finally(() => {
        this.#ready = this.#sample = undefined;
      });
      pass.then(ready, fail);
    });
    await this.#ready;
    if (!this.#sample) return { summary: this.#summary, loaded: 1 };
    return { summary: this.#sample.summary, loaded: Math.min(0.99, this.#summary.offset / this.#sample.size) };
  }

  /** Calls `onSample` if there is much to read, and a sample can be shown meanwhile. */
  #catchUp(onSample: () => void): Promise<void> {
    return this.#folder.read(this.#id, async (file, stats) => {
      if (!(await this.#cursor.fits(file, stats))) this.#forget();
      if (stats.size - this.#cursor.offset > mostAwaitedBytes) {
        const summary = new RunSummary();
        await sampleLines(file, stats.size, sampledRows, summary.addLine);
        this.#sample = { summary, size: stats.size };
        onSample();
      }
      try {
        await this.#cursor.readOn(file, stats, this.#summary.addLine, this.#closing.signal);
        await this.#rereadStaleBuckets(file);
      } catch (error) {
        this.#forget();
        throw error;
      }
    });
  }

  #forget(): void {
    [this.#cursor, this.#summary] = [new ReadCursor(), new RunSummary()];
  }

  async #rereadStaleBuckets(file: FileHandle): Promise<void> {
    const { buckets } = this.#summary.history;
    for (const [index, bucket] of buckets.entries()) {
      if (bucket.stale)
        buckets[index] = await readAgain(file, this.#summary, bucket, new Bucket(), this.#closing.signal);
    }
  }

  /** The buckets of a range, read again from the file if they are few and could be split. */
  async #refine(summary: RunSummary, range: Range | undefined, signal?: AbortSignal): Promise<Bucket[]> {
    let buckets = summary.history.within(range);
    for (let pass = 0; pass < mostPasses && buckets.length < fewestPoints; pass++) {
      if (buckets.every(({ rows }) => rows === 1)) break;
      const bytes = { start: (buckets[0] as Bucket).start, end: (buckets.at(-1) as Bucket).end };
      const finer = await this.#folder.read(this.#id, (file) => readAgain(file, summary, bytes, new History(), signal));
      buckets = finer.within(range);
    }
    return buckets;
  }
}

/** Adds the rows of a stretch of the file that still count to `target`. */
async function readAgain<T extends Bucket | History>(
  file: FileHandle,
  { parser, history }: RunSummary,
  bytes: ByteRange,
  target: T,
  signal?: AbortSignal,
): Promise<T> {
  const onLine = (line: Buffer, offset: number) => {
    const row = parser.parse(line);
    if (row && "steps" in row && history.counts(row.steps, offset)) target.add(row, offset, offset + line.length);
  };
  await readLines(file, bytes, onLine, signal);
  return target;
}
