// Jobs as plain data, and what a service does with them. The embedded service, the one on Redis and the
// gRPC client all implement `Jobs`.
import type { ErrorCode } from "../errors.js";

type JobOptions = Readonly<Record<string, unknown>>;

/** PPO on an environment. */
export interface PpoJobSpec {
  readonly kind: "ppo";
  /** A built-in id, or a name that the operator registered. */
  readonly env: string;
  /** `PpoTrainer`'s, over the preset's or the module's. */
  readonly options?: JobOptions;
}

/** PPO on a price file. */
export interface TradingJobSpec {
  readonly kind: "trading";
  /** Relative to the data root. */
  readonly file: string;
  /** `readPrices`'s options. */
  readonly reading?: JobOptions;
  /** `TradingTrainer`'s. */
  readonly options?: JobOptions;
}

/** GRPO on a built-in `task`, on `data` or on a text `env`. */
export interface GrpoJobSpec {
  readonly kind: "grpo";
  /** A name that the operator registered, or a folder under the data root. */
  readonly model: string;
  readonly task?: string;
  /** Relative to the data root. */
  readonly data?: string;
  readonly evalData?: string;
  /** A built-in grader, or a name that the operator registered. */
  readonly rewards?: string;
  /** A name that the operator registered. */
  readonly env?: string;
  /** `GrpoTrainer`'s, with `tree` among them. */
  readonly options?: JobOptions;
}

export type JobSpec = PpoJobSpec | TradingJobSpec | GrpoJobSpec;

export const jobStates = ["queued", "running", "succeeded", "failed", "cancelled"] as const;

export type JobState = (typeof jobStates)[number];

export interface Job {
  readonly id: string;
  /** The caller's, if it gave one. */
  readonly requestId: string | null;
  readonly spec: JobSpec;
  readonly state: JobState;
  /** In milliseconds since 1970. */
  readonly createdAt: number;
  readonly startedAt: number | null;
  readonly finishedAt: number | null;
  /** How many times a process has taken it up. */
  readonly attempts: number;
  readonly steps: number;
  /** Null until it has begun. */
  readonly targetSteps: number | null;
  /** Of its latest progress event; 0 before the first. */
  readonly sequence: number;
  /** Once it has succeeded. */
  readonly result: JobResult | null;
  /** Once it has failed. */
  readonly error: JobError | null;
}

export interface JobResult {
  /** What a sweep ranks by: the final evaluation's mean return, or the validation return of a trader. */
  readonly score: number;
  /** The final figures, by names such as "eval/meanReturn" and "test/return". */
  readonly metrics: Readonly<Record<string, number>>;
  /** Where its products lie, as paths or s3:// URLs: "checkpoint", and perhaps "trader" or "adapter". */
  readonly files: Readonly<Record<string, string>>;
}

export interface JobError {
  readonly code: ErrorCode;
  readonly message: string;
}

export interface JobCheckpoint {
  /** A path or an s3:// URL. */
  readonly location: string;
  readonly steps: number;
  readonly bytes: number;
  readonly createdAt: number;
}

/** After a crash, the updates since the last checkpoint come again, under a higher `attempt`. */
export type Happening =
  | { readonly type: "state"; readonly state: JobState }
  | {
      readonly type: "update" | "evaluation";
      readonly steps: number;
      readonly metrics: Readonly<Record<string, number>>;
    }
  | { readonly type: "checkpoint"; readonly checkpoint: JobCheckpoint }
  | { readonly type: "warning"; readonly message: string };

export type ProgressEvent = Happening & {
  /** Counts a job's events from 1, across attempts and restarts. It skips only those that Redis no longer keeps. */
  readonly sequence: number;
  readonly time: number;
  readonly attempt: number;
};

/** The options of `start`. */
export interface StartOptions {
  /** Makes the call safe to repeat. Default: none, and each call makes a new job. */
  requestId?: string;
}

/** One page of `list`. */
export interface JobPage {
  /** Newest first. */
  jobs: Job[];
  /** The `pageToken` of the next page; null on the last. */
  nextPageToken: string | null;
}

export interface ListOptions {
  /** Default: any. */
  state?: JobState;
  /** Default 100; at most 1,000. */
  pageSize?: number;
  /** The last page's `nextPageToken`. */
  pageToken?: string;
}

export interface WatchOptions {
  /** Begins after the event with this sequence number. Default 0: from the first. */
  after?: number;
  signal?: AbortSignal;
}

/** An id that names no job is `NOT_FOUND`. A call that the job's state or an earlier request forbids is `CONFLICT`. */
export interface Jobs extends AsyncDisposable {
  /** Durable once it resolves. The same `requestId` and spec give the same job again; another spec is a conflict. */
  start(spec: JobSpec, options?: StartOptions): Promise<Job>;
  get(id: string): Promise<Job>;
  /** Newest first. */
  list(options?: ListOptions): Promise<JobPage>;
  /** Read as fast as the caller takes them. It ends once the job has ended and every event is delivered. */
  watch(id: string, options?: WatchOptions): AsyncIterable<ProgressEvent>;
  /** A running job saves a checkpoint first, so it may still be running when this resolves. Repeating it is harmless. */
  cancel(id: string): Promise<Job>;
  /** Queues a failed or cancelled job again, to go on from its last checkpoint. */
  resume(id: string): Promise<Job>;
  /** Those that are kept, oldest first. */
  checkpoints(id: string): Promise<JobCheckpoint[]>;
  close(): Promise<void>;
}
