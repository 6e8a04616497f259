import { basename } from "node:path";
import { messageOf } from "../errors.js";
import { encodeCheckpoint, readScore, type WriteCheckpoint } from "../storage/checkpoint.js";
import { isStored, writePlace } from "../storage/files.js";
import { NumberedCopies } from "../storage/numbered-copies.js";
import type { Courier } from "../storage/s3/courier.js";
import { isOutage } from "../storage/s3/failures.js";
import type { Scoring } from "../storage/s3/outbox.js";
import { isS3 } from "../storage/s3/url.js";
import type { SaveResult, TrainingRun, TrainingSummary } from "./events.js";

/** A run's listeners share one, so that an outage is waited for and told of once. */
const couriers = new WeakMap<TrainingRun, Courier>();

/** How a listener saves to one place. Training waits for the local disk, and never for S3. */
export class Saver {
  readonly #path: string;
  readonly #keep: number;
  readonly #copies: NumberedCopies;
  #run: TrainingRun | undefined;
  #courier: Courier | undefined;
  /** Of the latest numbered copy. */
  #copiedSteps = -1;
  #couldNotPrune = false;

  constructor(path: string, keepCheckpoints = 0) {
    this.#path = path;
    this.#keep = keepCheckpoints;
    this.#copies = new NumberedCopies(path, keepCheckpoints);
  }

  /** Fails on a wrong bucket or refused credentials, before there is any training to lose. */
  async start(run: TrainingRun): Promise<void> {
    this.#run = run;
    this.#courier = undefined;
    if (!isS3(this.#path)) return;
    const courier = couriers.get(run) ?? (await (await import("../storage/s3/courier.js")).Courier.open(run.warn));
    couriers.set(run, courier);
    await courier.serve(this.#path, () => this.#prune());
    this.#courier = courier;
  }

  /** Undefined too if S3 is out of reach. `mustBeat` then compares the scores once it is back. */
  async storedScore(): Promise<number | undefined> {
    if (this.#courier?.isInTrouble && !this.#courier.outbox.newest(this.#path)) return undefined;
    try {
      return (await isStored(this.#path)) ? await readScore(this.#path) : undefined;
    } catch (error) {
      if (isOutage(error)) return undefined;
      throw error;
    }
  }

  save(run: TrainingRun, scoring: Scoring = {}): Promise<SaveResult> {
    const { steps } = run;
    const write: WriteCheckpoint = async (path, format, checkpoint) => {
      await this.#write(path, encodeCheckpoint(format, checkpoint), scoring);
      if (this.#keep === 0) return;
      const copy = this.#copies.placeAt(steps);
      this.#copiedSteps = steps;
      await this.#write(copy, encodeCheckpoint(format, { ...checkpoint, autosave: basename(copy) }));
      if (this.#courier) this.#pruneWaiting(this.#courier);
      else await this.#prune();
    };
    return run.save(this.#path, scoring.score, write);
  }

  async finish(outcome: TrainingSummary["outcome"]): Promise<void> {
    const waiting = (await this.#courier?.finish(outcome !== "aborted")) ?? [];
    if (waiting.length > 0) this.#run?.warn((await import("../storage/s3/courier.js")).describeWaiting(waiting));
  }

  #write(place: string, bytes: Uint8Array, scoring?: Scoring): Promise<void> {
    return this.#courier ? this.#courier.send(place, bytes, scoring) : writePlace(place, bytes, scoring?.score);
  }

  /** Copies that would be deleted as soon as they were uploaded. */
  #pruneWaiting({ outbox }: Courier): void {
    const waiting = outbox.list(this.#copies.prefix);
    const urls = waiting.map(({ url }) => url);
    const surplus = this.#copies.upTo(this.#copiedSteps, urls).slice(this.#keep);
    for (const parcel of waiting) if (surplus.includes(parcel.url)) outbox.removeIfIdle(parcel);
  }

  /** An old copy that stays is no reason to stop training. */
  async #prune(): Promise<void> {
    if (this.#copiedSteps < 0) return;
    await this.#copies.prune(this.#copiedSteps).catch((error) => {
      if (isOutage(error) || this.#couldNotPrune) return;
      this.#couldNotPrune = true;
      this.#run?.warn(`Older checkpoints are left in place: ${messageOf(error)}`);
    });
  }
}
