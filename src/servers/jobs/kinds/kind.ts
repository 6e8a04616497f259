// What a kind of job must say of itself, and the checks and limits that the kinds share.
import { devices } from "../../../core/addon/device.js";
import { oneOf, optional } from "../../../core/checks.js";
import { wholeOptions } from "../../../core/dotted-names.js";
import { refuse, WhorlError } from "../../../core/errors.js";
import type { RecipeContext, Training } from "../../../runs/recipe.js";
import type { Evaluation } from "../../../training/events.js";
import { evaluationScalars, type Scalars } from "../../../training/loggers/scalars.js";

export type JobOptions = Readonly<Record<string, unknown>>;

/** What a job that succeeded has made. */
export interface JobResult {
  /** What a sweep ranks by: the final evaluation's mean return, or the validation return of a trader. */
  readonly score: number;
  /** The final figures, by names such as "eval/meanReturn" and "test/return". */
  readonly metrics: Readonly<Record<string, number>>;
  /** Where its products lie, as paths or s3:// URLs: "checkpoint", and perhaps "trader" or "adapter". */
  readonly files: Readonly<Record<string, string>>;
  /**
   * Of the contents of the modules and data that it trained on. Scores with different digests cannot be compared. Absent
   * if it trained on no such file.
   */
  readonly inputsDigest?: string;
}

/** A field of a spec. Its type decides how it is checked, and where in the catalog a name is looked up. */
export interface Field {
  readonly type: "env" | "textEnv" | "model" | "rewards" | "rollout" | "file" | "text" | "object";
  readonly optional?: true;
}

/** The options that have a field of their own in jobs.proto, with its type. The others travel as JSON. */
export interface ProtoParameters {
  readonly [option: string]: "double" | "int32" | "int64" | "device" | ProtoParameters;
}

/** What the job's process gives to `JobKind.train`. */
interface JobContext {
  readonly threads: number;
  readonly opening: RecipeContext;
  /** Trains, with progress and checkpoints going to the service, and then closes the trainer. */
  run<Result>(training: Training<Result>): Promise<Result>;
}

/**
 * All that the service, its clients and sweeps know of one kind of job. Clients load every kind, and so does each job's
 * process, so a kind imports its trainer only when it needs it.
 */
export interface JobKind<Spec> {
  readonly fields: { readonly [Name in Exclude<keyof Spec, "kind" | "options">]: Field };
  readonly parameters: ProtoParameters;
  /** What the result's score is. */
  readonly metric: "eval/meanReturn" | "validation/return";
  /** The command that trains the same without a service, and the field that is its argument. */
  readonly command: { readonly name: string; readonly argument?: string };
  /** The options that a sweep may not vary, each with the reason. */
  readonly fixedInSweeps?: Readonly<Record<string, string>>;
  /** Whether several at once would run a machine out of memory. */
  readonly isLarge?: boolean;
  /** What it trains on, which names a sweep's folder. */
  source(spec: Spec): string;
  /** For people, such as "PPO on CartPole-v1". */
  describe(spec: Spec): string;
  /** Refuses all that can be told without running a user's code, reading data or loading a model. */
  checkOptions(spec: Spec): Promise<void>;
  /** In the job's own process. The result's `files` are names in the folder of products. */
  train(spec: Spec, context: JobContext): Promise<JobResult>;
}

export const commonParameters = {
  learningRate: "double",
  totalSteps: "int64",
  device: "device",
  seed: "int64",
} as const;

const mostMetrics = 512;

export const metricsOf = (scalars: Scalars) =>
  Object.fromEntries(scalars.size > mostMetrics ? [...scalars].slice(0, mostMetrics) : scalars);

export function resultOf(evaluation: Evaluation, files = {}): JobResult {
  return { score: evaluation.meanReturn, metrics: metricsOf(evaluationScalars(evaluation)), files };
}

/** What a request may ask of a machine that others share. The trainers' own limits are far higher. */
export const jobLimits = {
  numEnvs: 4096,
  rolloutSteps: 2 ** 16,
  rolloutSamples: 2 ** 22,
  hiddenWeights: 2 ** 22,
  cellSize: 1024,
  window: 512,
  rolloutBars: 2 ** 24,
  completions: 4096,
  completionTokens: 2 ** 22,
  loraRank: 256,
  scoringConcurrency: 256,
  rolloutConcurrency: 256,
} as const;

/** Makes the errors of a trainer's checks name the spec's field: "options.gamma", and not "gamma". */
export function renamed(error: unknown, field: string): unknown {
  if (!(error instanceof WhorlError)) return error;
  const message =
    error.code === "UNKNOWN_OPTION"
      ? error.message.replace(
          /^Unknown option "((?:[^"\\]|\\.)*)"(?: in ([\w.]+?)(?=\. ))?/,
          (_, key, parent) => `Unknown option "${[field, parent, key].filter(Boolean).join(".")}"`,
        )
      : `${field}${/^[a-z]/.test(error.message) ? "." : ": "}${error.message}`;
  return new WhorlError(error.code, message);
}

/** What dotted names are laid over where a module's options are unknown, since it may have the rest of a schedule. */
export const anySchedules = Object.fromEntries(
  ["learningRate", "clipRange", "entropyCoef"].map((name) => [name, { from: 0, to: 0 }]),
);

/** Gives `check` the options that decide what is learned. The device may be on another machine, so it is not tried. */
export function checkJobOptions(
  options: JobOptions | undefined,
  base: object,
  check: (options: Record<string, unknown>) => void,
): void {
  const { device, ...others } = wholeOptions(options, base);
  try {
    optional(oneOf(devices))(device, "device");
    for (const name of ["threads", "workers", "memoryBudgetMb"]) {
      if (name in others) throw refuse(name, "left out, since the service's operator decides it", others[name]);
    }
    if (others.totalSteps === null) throw refuse("totalSteps", "a number, or left out", null);
    check(others);
  } catch (error) {
    throw renamed(error, "options");
  }
}
