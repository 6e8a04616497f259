import type { JobError, JobSpec, Jobs } from "../types.js";

type Bounds = readonly [low: number, high: number];

/** What a random search draws one option from. Both bounds are included. */
export type SweepRange =
  | { readonly uniform: Bounds }
  | { readonly logUniform: Bounds }
  | { readonly integer: Bounds }
  | { readonly choice: readonly unknown[] };

/** Which jobs a sweep has. An option's name may have dots, as in "lora.rank". */
export interface SweepPlan {
  /** What the jobs share. Its `options.seed`, or else 0, is the first seed. */
  spec: JobSpec;
  /** By option, the values to try in every combination. Default: none. */
  grid?: Readonly<Record<string, readonly unknown[]>>;
  /** By option, the range to draw from. Each draw is tried at every point of `grid`. Default: none. */
  random?: Readonly<Record<string, SweepRange>>;
  /** How many different draws to make of `random`. Default 10. */
  trials?: number;
  /** Decides the draws. Default 0. */
  searchSeed?: number;
  /** How many seeds train each configuration. Default 3. */
  seeds?: number;
}

export interface SweepOptions extends SweepPlan {
  /** The service that trains. It is left open. */
  jobs: Jobs;
  /** A sweep with the id of an earlier one takes over the jobs that they have in common. Default: a new one. */
  id?: string;
  /** Cancels the unfinished jobs, which save a checkpoint first. */
  signal?: AbortSignal;
  /** Called, and awaited, when a job has ended. */
  onRun?(progress: SweepProgress): unknown;
}

export interface SweepProgress {
  /** The options that vary. */
  readonly options: Readonly<Record<string, unknown>>;
  readonly run: SweepRun;
  /** Of the jobs, with this one. */
  readonly ended: number;
  readonly total: number;
}

/** One configuration, trained with one seed. It has either a score or an error. */
export interface SweepRun {
  readonly seed: number;
  /** The job's id. */
  readonly job: string;
  readonly score: number | null;
  readonly error: JobError | null;
  /** As in `JobResult`. */
  readonly files: Readonly<Record<string, string>>;
}

/** Unless every one of its runs has a score, its rank and its statistics are null. */
export interface SweepConfiguration {
  /** From 1. Equal means share a rank. */
  readonly rank: number | null;
  /** The options that vary. */
  readonly options: Readonly<Record<string, unknown>>;
  /** Its job, with the first seed. */
  readonly spec: JobSpec;
  readonly mean: number | null;
  /** The sample deviation over seeds. Null with one seed. */
  readonly std: number | null;
  readonly min: number | null;
  readonly max: number | null;
  /** Whether Welch's t-test, at 5%, cannot tell it from the best. Null for the best itself, and with one seed. */
  readonly withinNoise: boolean | null;
  readonly runs: readonly SweepRun[];
}

export interface SweepResult {
  readonly id: string;
  /** What a score is. */
  readonly metric: "eval/meanReturn" | "validation/return";
  /** Null if no configuration could be ranked. */
  readonly best: SweepConfiguration | null;
  /** Best first, and then those without a rank. */
  readonly configurations: readonly SweepConfiguration[];
}
