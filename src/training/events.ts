import type { AbortOptions } from "../core/abort.js";
import type { Ownership } from "../io/ownership.js";
import type { ChatMessage } from "../llm/types.js";
import type { MemoryUsage } from "./diagnostics/memory.js";
import type { Timing } from "./diagnostics/phase-timer.js";

/** What every trainer reports after an update, beside metrics of its own. */
export interface UpdateMetrics {
  /** Trained so far, over the whole life of the run. */
  readonly steps: number;
  /** Completed so far, over the whole life of the run. */
  readonly updates: number;
  /** Of this update: collecting and learning together. */
  readonly stepsPerSecond: number;
  /** Each phase's share of this update's time. */
  readonly timing: Timing;
  /** Measured at the first update, and then at most once a second. Absent in between. */
  readonly memory?: MemoryUsage;
}

export interface EvaluateOptions extends AbortOptions {
  /** How many to play. Default 100. */
  episodes?: number;
  /** Decides the episodes, which are never those of training. Default: the trainer's seed. */
  seed?: number;
  /** Takes the likeliest actions. Default true. */
  deterministic?: boolean;
  /** An episode that lasts this long is cut off, and counts with what it has earned. Default 100,000. */
  maxEpisodeSteps?: number;
}

/** How a policy did over some episodes. */
export interface Evaluation {
  /** How many steps the policy had trained for. */
  readonly steps: number;
  /** How many were played. */
  readonly episodes: number;
  /** Returns are plain sums of the environment's rewards. */
  readonly meanReturn: number;
  /** The deviation of the returns. */
  readonly stdReturn: number;
  /** The worst episode's. */
  readonly minReturn: number;
  /** The best episode's. */
  readonly maxReturn: number;
  /** Of an episode, in steps. */
  readonly meanLength: number;
}

/** How a call to `train` ended. */
export interface TrainingSummary {
  /** Only listeners see "aborted" and "failed", since `train` then rejects. */
  readonly outcome: "completed" | "stopped" | "aborted" | "failed";
  /** Trained so far, over the whole life of the run. */
  readonly steps: number;
  /** Completed so far, over the whole life of the run. */
  readonly updates: number;
  /** Of this call to `train`, with the listeners' time included. */
  readonly seconds: number;
  /** Of this call to `train`. */
  readonly stepsPerSecond: number;
}

/** Rows of text and numbers, such as a step's samples. */
export interface Table {
  /** Tables of one name follow one another through a run. */
  readonly name: string;
  /** When it was made. */
  readonly steps: number;
  /** Their headings. */
  readonly columns: readonly string[];
  /** Each has a cell for each column. */
  readonly rows: readonly (readonly (string | number | null)[])[];
  /** The whole conversation behind each row. Absent unless the rows are rollouts or a text environment's episodes. */
  readonly transcripts?: readonly (readonly ChatMessage[])[] | undefined;
}

/** A checkpoint that has just been written. A later one may replace the file. */
export interface SavedCheckpoint {
  /** Where it was written. */
  readonly path: string;
  /** How many it had trained for. */
  readonly steps: number;
  /** The mean return that `keepBest` kept it for. Absent from other saves. */
  readonly score?: number;
}

/** What a trainer's `save` resolves to. */
export interface SaveResult {
  /** Whether a run resumed from the file equals an unbroken one. False when the environment has no `saveState`. */
  readonly exactResume: boolean;
}

/** Writes a checkpoint's files. `encode` makes the bytes, of a numbered copy if it is given the name. */
export type Store = (encode: (copyName?: string) => Buffer) => Promise<void>;

/** What a listener may know of, and do to, the call to `train` that it listens to. */
export interface TrainingRun {
  /** Trained so far, over the whole life of the run. */
  readonly steps: number;
  /** Completed so far, over the whole life of the run. */
  readonly updates: number;
  /** Where this call will end, unless it is stopped. */
  readonly targetSteps: number;
  /** Plain data: the kind of `trainer`, what it trains on, and the options in force. */
  readonly config: Readonly<Record<string, unknown>>;
  /** Evaluates the policy. Every listener hears the result. */
  evaluate(options?: EvaluateOptions): Promise<Evaluation>;
  /** Writes a checkpoint, and stores `score` with it. Default: no score. */
  save(path: string, score?: number): Promise<SaveResult>;
  /** @internal */
  save(path: string, score: number | undefined, store: Store): Promise<SaveResult>;
  /** @internal */
  readonly ownership: Ownership;
  /** @internal Calls `save` if the trainer is disposed during this call, while it still has something to save. */
  beforeDisposal(save: () => Promise<unknown>): void;
  /** Tells every listener's `onWarning`. */
  warn(message: string): void;
  /** Ends training before the next update. */
  stop(): void;
}

/** Training waits for each of these but `onWarning`, and fails if one throws. */
export interface Listener<Metrics extends UpdateMetrics = UpdateMetrics> {
  /** Called before the first update of each call to `train`. */
  onStart?(run: TrainingRun): unknown;
  /** Called after each update. */
  onUpdate?(metrics: Metrics, run: TrainingRun): unknown;
  /** Called with each evaluation made during training. */
  onEvaluation?(evaluation: Evaluation, run: TrainingRun): unknown;
  /** Called with each table, such as GRPO's samples. */
  onTable?(table: Table, run: TrainingRun): unknown;
  /** Called once a checkpoint has been written. */
  onSave?(checkpoint: SavedCheckpoint, run: TrainingRun): unknown;
  /** Called when something is amiss and training goes on. */
  onWarning?(message: string): void;
  /** Called however training ends. */
  onFinish?(summary: TrainingSummary, run: TrainingRun): unknown;
}
