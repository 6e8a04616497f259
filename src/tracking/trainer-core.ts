import { abortSignal, checkOptions, filePath, object, optional } from "../checks.js";
import { refuse, WhorlError } from "../errors.js";
import { type Checkpoint, type Format, writeCheckpoint } from "../storage/checkpoint.js";
import type { Evaluation, Listener, SaveResult, TrainingSummary, UpdateMetrics } from "./events.js";
import { Lifetime } from "./lifetime.js";
import { type Subject, TrainingLoop, type TrainOptions, trainChecks } from "./loop.js";

/** A trainer's last completed update. */
export interface Snapshot extends SaveResult {
  format: Format;
  checkpoint: Checkpoint;
  steps: number;
}

/** What a trainer means to do in one call to `train`. */
interface Plan<Metrics extends UpdateMetrics> extends Omit<Subject, "save"> {
  /** The trainer's own, which hears each event after the caller's. */
  listener?: Listener<Metrics>;
  /** The signal aborts with the caller's, or at disposal. */
  run(loop: TrainingLoop<Metrics>, signal: AbortSignal): Promise<TrainingSummary>;
}

/** The steps that `train` is asked for, or else those that remain. */
export function stepsWanted(steps: number | undefined, done: number, totalSteps: number | null): number {
  if (steps !== undefined) return steps;
  if (totalSteps === null) throw refuse("steps", "given, since the trainer has no totalSteps", steps);
  return Math.max(0, totalSteps - done);
}

/** What every trainer does alike: one `train` at a time, whose listeners hear of each evaluation and save. */
export class TrainerCore<Metrics extends UpdateMetrics> extends Lifetime {
  readonly #snapshot: () => Snapshot;
  #loop: TrainingLoop<Metrics> | undefined;
  #writing: Promise<unknown> = Promise.resolve();

  constructor(snapshot: () => Snapshot) {
    super("trainer");
    this.#snapshot = snapshot;
  }

  async train(
    options: TrainOptions<Metrics>,
    makePlan: (steps: number | undefined, signal: AbortSignal | undefined) => Plan<Metrics>,
  ): Promise<TrainingSummary> {
    const { steps, signal, onUpdate, listeners } = checkOptions(options, trainChecks<Metrics>());
    this.requireAlive();
    if (this.#loop) throw new WhorlError("BUSY", "This trainer is already training");
    const { listener = {}, run, ...subject } = makePlan(steps, signal);
    const loop = new TrainingLoop([{ onUpdate }, ...listeners, listener], { ...subject, save: this.save.bind(this) });
    this.#loop = loop;
    try {
      return await this.during(signal, (either) => run(loop, either));
    } finally {
      this.#loop = undefined;
    }
  }

  async evaluate<Result extends Evaluation>(
    options: { signal?: AbortSignal },
    play: (either: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const signal = optional(abortSignal)(object(options, "options").signal, "signal");
    const evaluation = await this.during(signal, play);
    await this.evaluated(evaluation);
    return evaluation;
  }

  /** Tells the listeners, if a `train` is under way. */
  async evaluated(evaluation: Evaluation): Promise<void> {
    await this.#loop?.evaluated(evaluation);
  }

  /** Writes one checkpoint at a time, so that the latest call is the one that stays. */
  async save(path: string, score?: number, write = writeCheckpoint): Promise<SaveResult> {
    filePath(path, "path");
    this.requireAlive();
    const { format, checkpoint, steps, exactResume } = this.#snapshot();
    this.#writing = Promise.allSettled([this.#writing]).then(() => write(path, format, { ...checkpoint, score }));
    await this.#writing;
    await this.#loop?.saved({ path, steps, score });
    return { exactResume };
  }
}
