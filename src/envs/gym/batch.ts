// A batched environment over Python processes, and the reading of what python/whorl_copies.py reports.

import { listOf, text } from "../../core/checks.js";
import { refuse, WhorlError } from "../../core/errors.js";
import { parseJson } from "../../core/json.js";
import { Codec } from "../codec.js";
import type { BatchedEnv, BatchedEnvFactory, BatchedResetResult, BatchedStepResult } from "../env.js";
import { dimensionsOf, partsOf, requireSameSpaces, type Space } from "../spaces.js";
import { addToTally, allFinished, type InfoTally, meansOf } from "../vector/vector-env.js";
import { waitBriefly } from "../worker-thread.js";
import { asJson, type GymSpaces, type PythonPool, type PythonProcess, Request } from "./python.js";

const mostStepBytes = 2 ** 30;

interface Worker extends Shard {
  python?: PythonProcess;
  /** Whether the process holds its copies. */
  ready: boolean;
}

/** Copies of a Gymnasium environment, shared out among processes that start at the first reset. */
export class GymBatch implements BatchedEnv {
  readonly observationSpace: Space;
  readonly actionSpace: Space;
  readonly #pool: PythonPool;
  readonly #evaluation: boolean;
  readonly #workers: Worker[];
  readonly #results: Results;
  readonly #areBytes: readonly boolean[];
  readonly #reportBytes: number;
  readonly #actionDimensions: number;
  #closed = false;

  constructor(pool: PythonPool, spaces: GymSpaces, processes: number, { numEnvs, evaluation }: BatchContext) {
    const codec = new Codec(spaces);
    this.#reportBytes = reportBytes(codec);
    this.#actionDimensions = codec.actionDimensions;
    const most = Math.floor(mostStepBytes / (this.#reportBytes + 4 * codec.actionDimensions));
    if (numEnvs > most) throw refuse("numEnvs", `at most ${most}, so that a step fits 1 GiB`, numEnvs);
    this.observationSpace = spaces.observationSpace;
    this.actionSpace = spaces.actionSpace;
    this.#pool = pool;
    this.#evaluation = evaluation;
    this.#areBytes = spaces.areBytes;
    this.#results = new Results(codec, spaces.areBytes, numEnvs);
    const length = Math.min(processes, numEnvs);
    const start = (worker: number) => Math.floor((worker * numEnvs) / length);
    this.#workers = Array.from({ length }, (_, worker) => ({
      first: start(worker),
      count: start(worker + 1) - start(worker),
      infoKeys: [],
      ready: false,
    }));
  }

  async reset({ seed }: { seed: number }): Promise<BatchedResetResult> {
    if (this.#closed) throw new WhorlError("DISPOSED", "The environment is closed");
    await allFinished(this.#workers.map((worker) => this.#start(worker)));
    const { observations, actionMasks, info } = await this.#requestAll(Request.reset, ({ first }) =>
      asJson(seed + first),
    );
    return { observations, actionMasks, info };
  }

  step(actions: Float32Array | Int32Array): Promise<BatchedStepResult> {
    const rowBytes = actions.BYTES_PER_ELEMENT * this.#actionDimensions;
    return this.#requestAll(
      Request.step,
      ({ first, count }) => new Uint8Array(actions.buffer, actions.byteOffset + first * rowBytes, count * rowBytes),
    );
  }

  async close(): Promise<void> {
    this.#closed = true;
    const closing = this.#workers.map(async (worker) => {
      const { python } = worker;
      worker.python = undefined;
      if (python) await this.#pool.release(python);
    });
    try {
      await allFinished(closing);
    } finally {
      if (!this.#evaluation) await this.#pool.closeIdle();
    }
  }

  /** Also replaces a process that has died, so that training can go on after the error. */
  async #start(worker: Worker): Promise<void> {
    if (worker.ready && worker.python?.alive) return;
    worker.ready = false;
    if (!worker.python?.alive) worker.python = this.#pool.acquire();
    const spaces = await this.#pool.make(worker.python, worker.count);
    requireSameSpaces(spaces, this, "each copy", "the first");
    if (`${spaces.areBytes}` !== `${this.#areBytes}`)
      throw new WhorlError("INVALID_ENV", "The observation_space of each copy must have the dtype of the first");
    worker.ready = true;
  }

  async #requestAll(kind: number, bodyFor: (shard: Shard) => Uint8Array): Promise<BatchedStepResult> {
    if (this.#closed) throw new WhorlError("DISPOSED", "The environment is closed");
    const workers = this.#workers;
    if (!workers.every(({ ready }) => ready)) throw new WhorlError("INVALID_ARGUMENT", "reset must come before step");
    const requests = workers.map((worker) =>
      (worker.python as PythonProcess).request(kind, bodyFor(worker), worker.count * this.#reportBytes),
    );
    const reports = await Promise.all(requests).catch(async (error) => {
      // Others may be about to die of the same fault, and would otherwise fail the next reset or the close.
      await waitBriefly(Promise.allSettled(requests));
      throw error;
    });
    if (kind === Request.reset) for (const { infoKeys } of workers) infoKeys.length = 0;
    return this.#results.gather(workers, reports);
  }
}

type BatchContext = Parameters<BatchedEnvFactory["batched"]>[0];

/** The copies that one process steps. */
interface Shard {
  readonly first: number;
  readonly count: number;
  /** Python sends each key of `info` once after a reset, and then its place here. */
  readonly infoKeys: string[];
}

const floatBytes = 4;
const doubleBytes = 8;
const newKeys = listOf(text, 2 ** 20);
const flagsOfCopy = 3;
/** A key's number and a value, for 256 keys, from a step and from a reset. */
const infoBytes = 2 * doubleBytes * 256 * 2;

/** The most that a report holds for each copy. */
function reportBytes({ observationDimensions, maskWidth }: Codec): number {
  return doubleBytes + flagsOfCopy + 2 * floatBytes * observationDimensions + maskWidth + infoBytes;
}

/** Numbers that lie side by side in a row, and are all sent alike. */
interface Run {
  length: number;
  sentBytes: number;
}

/** An array with a row for each copy, which is filled as bytes since a report aligns nothing. */
class Rows<Values extends Float64Array | Float32Array | Uint8Array> {
  readonly values: Values;
  readonly width: number;
  readonly #bytes: Uint8Array;
  /** Given only if some of the numbers are sent as bytes, and must be widened. */
  readonly #runs: readonly Run[] | undefined;

  constructor(type: new (length: number) => Values, rows: number, width: number, runs?: readonly Run[]) {
    this.values = new type(rows * width);
    this.width = width;
    this.#bytes = new Uint8Array(this.values.buffer);
    this.#runs = runs;
  }

  /** Fills `count` rows from `first` on with what begins at `report[start]`, and returns where that ends. */
  read(report: Buffer, start: number, first: number, count: number): number {
    const size = this.values.BYTES_PER_ELEMENT;
    let [position, index] = [start, first * this.width];
    const take = ({ length, sentBytes }: Run) => {
      const end = position + length * sentBytes;
      if (end > report.length) throw new RangeError("It ends early");
      if (sentBytes === size) report.copy(this.#bytes, index * size, position, end);
      else this.values.set(report.subarray(position, end), index);
      position = end;
      index += length;
    };
    if (this.#runs) for (let row = 0; row < count; row++) this.#runs.forEach(take);
    else take({ length: count * this.width, sentBytes: size });
    return position;
  }
}

function observationRows(
  { observationSpace, observationDimensions }: Codec,
  areBytes: readonly boolean[],
  rows: number,
) {
  if (!areBytes.includes(false)) return new Rows(Uint8Array, rows, observationDimensions);
  const runs = partsOf(observationSpace).map(({ space }, part) => ({
    length: dimensionsOf(space),
    sentBytes: areBytes[part] ? 1 : floatBytes,
  }));
  return new Rows(Float32Array, rows, observationDimensions, areBytes.includes(true) ? runs : undefined);
}

/** A whole batch's results, gathered from the reports of its processes. */
class Results {
  readonly #rewards;
  readonly #terminated;
  readonly #truncated;
  readonly #masked;
  readonly #observations;
  readonly #finals;
  readonly #masks;
  readonly #info: InfoTally = new Map();

  constructor(codec: Codec, areBytes: readonly boolean[], size: number) {
    this.#rewards = new Rows(Float64Array, size, 1);
    this.#terminated = new Rows(Uint8Array, size, 1);
    this.#truncated = new Rows(Uint8Array, size, 1);
    this.#masked = new Rows(Uint8Array, size, 1);
    this.#observations = observationRows(codec, areBytes, size);
    this.#finals = observationRows(codec, areBytes, size);
    this.#masks = new Rows(Uint8Array, size, codec.maskWidth);
  }

  /** Reports are read in the order of their copies, so the sums of `info` do not depend on the processes. */
  gather(shards: readonly Shard[], reports: readonly Buffer[]): BatchedStepResult {
    this.#info.clear();
    for (const [index, shard] of shards.entries()) {
      try {
        this.#read(shard, reports[index] as Buffer);
      } catch (cause) {
        throw new WhorlError("ENV_FAILED", "Python's reply is damaged", { cause });
      }
    }
    return {
      observations: this.#observations.values,
      rewards: this.#rewards.values,
      terminated: this.#terminated.values,
      truncated: this.#truncated.values,
      finalObservations: this.#finals.values,
      actionMasks: this.#masked.values.includes(1) ? this.#masks.values : undefined,
      info: meansOf(this.#info),
    };
  }

  #read({ first, count, infoKeys }: Shard, report: Buffer): void {
    let position = 0;
    for (const rows of [this.#rewards, this.#terminated, this.#truncated, this.#masked, this.#observations])
      position = rows.read(report, position, first, count);
    for (let env = first; env < first + count; env++) {
      if (this.#terminated.values[env] || this.#truncated.values[env])
        position = this.#finals.read(report, position, env, 1);
    }
    const { values: masks, width } = this.#masks;
    for (let env = first; env < first + count; env++) {
      if (this.#masked.values[env]) position = this.#masks.read(report, position, env, 1);
      else masks.fill(1, env * width, (env + 1) * width);
    }
    this.#readInfo(report, position, infoKeys);
  }

  #readInfo(report: Buffer, start: number, keys: string[]): void {
    const first = start + 4;
    const end = first + 2 * doubleBytes * report.readUInt32LE(start);
    if (end < report.length) for (const key of newKeys(parseJson(report.toString("utf8", end)), "keys")) keys.push(key);
    for (let position = first; position < end; position += 2 * doubleBytes) {
      const key = keys[report.readDoubleLE(position)];
      const value = report.readDoubleLE(position + doubleBytes);
      if (key === undefined) throw new RangeError("A number in info has no key");
      if (Number.isFinite(value)) addToTally(this.#info, key, value, 1);
    }
  }
}
