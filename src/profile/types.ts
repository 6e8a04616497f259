export interface ProfileOptions {
  /** Steps taken before any is timed. Default 50. */
  warmupSteps?: number;
  /** Steps that are timed. Default 500. */
  steps?: number;
  /** The most copies that a trial may run at once. Default 64. */
  maxEnvs?: number;
  /** Worker threads to try. Default: the cores available. */
  workers?: number;
  /** The length of each trial, which takes at least four steps. Default 0.4. */
  trialSeconds?: number;
  /** The environment has hung once none of its calls has ended for this long. Default 60. */
  timeoutSeconds?: number;
  /** Decides the episodes and the actions. Default 0. */
  seed?: number;
  signal?: AbortSignal;
}

export type ProfilePlan = Required<Omit<ProfileOptions, "signal">> & { signal: AbortSignal | undefined };

/** Of some calls, in milliseconds. */
export interface Durations {
  readonly mean: number;
  readonly median: number;
  readonly p95: number;
  readonly max: number;
}

/** By the mean time of a step: under 1, 5, 20 and 100 ms, or more. */
export type EnvClass = "ultra-light" | "light" | "moderate" | "heavy" | "ultra-heavy";

export interface Trial {
  /** "concurrent-async" is in the trainer's thread too, with copies whose steps return promises. */
  readonly execution: "in-thread" | "concurrent-async" | "workers";
  readonly numEnvs: number;
  /** 0 in the trainer's thread. */
  readonly workers: number;
  /** Of all copies together, with a policy of the default size choosing the actions. */
  readonly stepsPerSecond: number;
}

export interface Recommendation extends Trial {
  readonly reason: string;
  /** For a PpoTrainer. */
  readonly options: { readonly numEnvs: number; readonly vectorize: "thread" | "workers"; readonly workers?: number };
}

/** Of one copy by itself. */
export interface Measurement {
  readonly stepMs: Durations;
  readonly resetMs: Durations;
  /** With its resets, and nothing else. */
  readonly stepsPerSecond: number;
  /** Those that ended during the timed steps, and their mean length, which is null if none did. */
  readonly episodes: number;
  readonly episodeLength: number | null;
  /** Whether `step` or `reset` returned a promise. */
  readonly asynchronous: boolean;
  readonly class: EnvClass;
}

export interface EnvProfile extends Measurement {
  readonly trials: readonly Trial[];
  readonly recommendation: Recommendation;
}
