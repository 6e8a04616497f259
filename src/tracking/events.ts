import type { MemoryUsage } from "../diagnostics/memory.js";
import type { Timing } from "../diagnostics/phases.js";

/** What every trainer reports after an update, beside metrics of its own. */
export interface UpdateMetrics {
  /** Steps and updates so far, over the whole life of the run. */
  readonly steps: number;
  readonly updates: number;
  /** Of this update: collecting and learning together. */
  readonly stepsPerSecond: number;
  readonly timing: Timing;
  /** Measured at the first update, and then at most once a second. */
  readonly memory?: MemoryUsage;
}

export interface EvaluateOptions {
  /** Default 100. */
  episodes?: number;
  /** Decides the episodes, which are never those of training. Default: the trainer's seed. */
  seed?: number;
  /** Takes the likeliest actions. Default true. */
  deterministic?: boolean;
  /** An episode that lasts this long is cut off, and counts with what it has earned. Default 100,000. */
  maxEpisodeSteps?: number;
  signal?: AbortSignal;
}

export interface Evaluation {
  /** How many steps the policy had trained for. */
  readonly steps: number;
  readonly episodes: number;
  /** Returns are plain sums of the environment's rewards. */
  readonly meanReturn: number;
  readonly stdReturn: number;
  readonly minReturn: number;
  readonly maxReturn: number;
  readonly meanLength: number;
}

export interface TrainingSummary {
  /** Only listeners see "aborted" and "failed", since `train` then rejects. */
  readonly outcome: "completed" | "stopped" | "aborted" | "failed";
  readonly steps: number;
  readonly updates: number;
  /** Of this call to `train`, with the listeners' time included. */
  readonly seconds: number;
  readonly stepsPerSecond: number;
}

/** Rows of text and numbers, such as a step's samples. */
export interface Table {
  readonly name: string;
  /** When it was made. */
  readonly steps: number;
  readonly columns: readonly string[];
  readonly rows: readonly (readonly (string | number | null)[])[];
}

/** A checkpoint that has just been written. A later one may replace the file. */
export interface SavedCheckpoint {
  readonly path: string;
  readonly steps: number;
  /** The mean return that `keepBest` kept it for. */
  readonly score?: number;
}

/** What a trainer's `save` resolves to. */
export interface SaveResult {
  /** Whether a run resumed from the file equals an unbroken one. False when the environment has no `saveState`. */
  readonly exactResume: boolean;
}

/** What a listener may know of, and do to, the call to `train` that it listens to. */
export interface TrainingRun {
  readonly steps: number;
  readonly updates: number;
  /** Where this call will end, unless it is stopped. */
  readonly targetSteps: number;
  /** Plain data: the kind of `trainer`, what it trains on, and the options in force. */
  readonly config: Readonly<Record<string, unknown>>;
  /** Every listener hears the result. */
  evaluate(options?: EvaluateOptions): Promise<Evaluation>;
  /** `score` is stored with the checkpoint. */
  save(path: string, score?: number): Promise<SaveResult>;
  /** Tells every listener's `onWarning`. */
  warn(message: string): void;
  /** Ends training before the next update. */
  stop(): void;
}

/** Training waits for each of these but `onWarning`, and fails if one throws. */
export interface Listener<Metrics extends UpdateMetrics = UpdateMetrics> {
  onStart?(run: TrainingRun): unknown;
  onUpdate?(metrics: Metrics, run: TrainingRun): unknown;
  onEvaluation?(evaluation: Evaluation, run: TrainingRun): unknown;
  onTable?(table: Table, run: TrainingRun): unknown;
  onSave?(checkpoint: SavedCheckpoint, run: TrainingRun): unknown;
  onWarning?(message: string): void;
  /** Called however training ends. */
  onFinish?(summary: TrainingSummary, run: TrainingRun): unknown;
}
