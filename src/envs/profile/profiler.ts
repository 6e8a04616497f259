// Times one copy of an environment, then each way of running many, and recommends one.
import { type AbortOptions, Pacer, throwIfAborted, unlessAborted, whenAborted } from "../../core/abort.js";
import { addon } from "../../core/addon/addon.js";
import type { NativeModel } from "../../core/addon/types.js";
import { checkOptions, isThenable } from "../../core/checks.js";
import { WhorlError } from "../../core/errors.js";
import { countOf, formatNumber, formatRate } from "../../core/format.js";
import { sum } from "../../core/statistics.js";
import { modelSpec } from "../../policies/build-spec.js";
import { networkChecks } from "../../policies/networks.js";
import { actingWith } from "../../policies/policy.js";
import { type EnvSource, type HostEnv, toHostEnv } from "../source.js";
import { EnvMaker } from "../vector/in-thread.js";
import { type Actor, thenClose } from "../vector/vector-env.js";
import {
  builtinObstacle,
  minSpeedup,
  obstacleToWorkers,
  runTrial,
  startFailure,
  Vectorizer,
} from "../vector/vectorizer.js";
import { CallLog, hangMessage, type Interceptor, nameOfCall, unlessStalled } from "../watchdog.js";

export interface ProfileOptions extends AbortOptions {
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
}

export type ProfilePlan = Required<Omit<ProfileOptions, "signal">> & { signal: AbortSignal | undefined };

/** How long some calls took, in milliseconds. */
export interface Durations {
  /** Their total time over their number. */
  readonly mean: number;
  /** Half took no longer. */
  readonly median: number;
  /** 95% took no longer. */
  readonly p95: number;
  /** The slowest. */
  readonly max: number;
}

/** How slow the environment is, by the mean time of a step: under 1, 5, 20 and 100 ms, or more. */
export type EnvClass = "ultra-light" | "light" | "moderate" | "heavy" | "ultra-heavy";

export interface Trial {
  /** "concurrent-async" is in the trainer's thread too, with copies whose steps return promises. */
  readonly execution: "in-thread" | "concurrent-async" | "workers";
  /** The copies that ran at once. */
  readonly numEnvs: number;
  /** The number of worker threads; 0 in the trainer's thread. */
  readonly workers: number;
  /** The speed of all copies together, with a policy of the default size choosing the actions. */
  readonly stepsPerSecond: number;
}

export interface Recommendation extends Trial {
  /** Why, for people to read. */
  readonly reason: string;
  /** The options to give a `PpoTrainer`. */
  readonly options: {
    /** The copies to step side by side. */
    readonly numEnvs: number;
    /** Where they run. */
    readonly vectorize: "thread" | "workers";
    /** How many worker threads. Absent with "thread". */
    readonly workers?: number;
  };
}

/** The timings of one copy by itself. */
export interface Measurement {
  /** How long `step` took. */
  readonly stepMs: Durations;
  /** How long `reset` took. */
  readonly resetMs: Durations;
  /** The speed of this copy, counting the time in `step` and `reset` and nothing else. */
  readonly stepsPerSecond: number;
  /** The number of episodes that ended during the timed steps. */
  readonly episodes: number;
  /** Their mean length in steps; null if none ended. */
  readonly episodeLength: number | null;
  /** Whether `step` or `reset` returned a promise. */
  readonly asynchronous: boolean;
  /** How slow the environment is, by the mean time of a step: under 1, 5, 20 and 100 ms, or more. */
  readonly class: EnvClass;
}

/** What `profileEnv` measured. */
export interface EnvProfile extends Measurement {
  /** Each way of running copies that was tried. */
  readonly trials: readonly Trial[];
  /** The one to train with. */
  readonly recommendation: Recommendation;
}

/** A new policy of the default size, built for the first environments that it is asked about. */
function untrainedPolicy(seed: number): { act: Actor; dispose(): void } {
  let model: NativeModel | undefined;
  let actor: Actor | undefined;
  return {
    act(envs, actions) {
      if (!actor) {
        const spec = modelSpec(envs.codec, checkOptions({}, networkChecks));
        model = new (addon().Model)(spec, 1);
        model.initialize(seed, 0);
        actor = actingWith(model, { spec }, seed);
      }
      actor(envs, actions);
    },
    dispose: () => model?.dispose(),
  };
}

/** Doubles the number of copies for as long as that pays. */
async function scaleUp(fewest: number, most: number, run: (numEnvs: number) => Promise<Trial>): Promise<Trial[]> {
  const trials = [await run(fewest)];
  for (let last = trials[0] as Trial; last.numEnvs < most; ) {
    const next = await run(Math.min(2 * last.numEnvs, most));
    trials.push(next);
    if (next.stepsPerSecond < minSpeedup * last.stepsPerSecond) break;
    last = next;
  }
  return trials;
}

async function tryWorkers(source: HostEnv, plan: ProfilePlan, act: Actor): Promise<Trial[] | string> {
  const { maxEnvs, seed, signal } = plan;
  const workers = Math.min(plan.workers, maxEnvs);
  const settings = { vectorize: "workers", workers, workerTimeoutSeconds: plan.timeoutSeconds } as const;
  const vectorizer = new Vectorizer(source, settings, maxEnvs);
  const fewest = vectorizer.inWorkers(workers, false, seed);
  return (
    (await startFailure(fewest, signal)) ??
    scaleUp(workers, maxEnvs, async (numEnvs) => {
      const envs = numEnvs === workers ? fewest : vectorizer.inWorkers(numEnvs, false, seed);
      return {
        execution: "workers",
        numEnvs,
        workers,
        stepsPerSecond: await runTrial(envs, act, plan.trialSeconds, signal),
      };
    })
  );
}

async function tryThisThread(source: HostEnv, plan: ProfilePlan, act: Actor) {
  const log = CallLog.forCopies(plan.maxEnvs);
  // A hang aborts the work too, which then closes its environments.
  const ending = new AbortController();
  const unlink = whenAborted(plan.signal, () => ending.abort(plan.signal?.reason));
  const { signal } = ending;
  const work = async () => {
    const measurement = await measure(source, { ...plan, signal }, act, log.track);
    const execution = measurement.asynchronous && typeof source === "function" ? "concurrent-async" : "in-thread";
    const maker = new EnvMaker(source, log.track);
    const trials = await scaleUp(1, plan.maxEnvs, async (numEnvs) => {
      const stepsPerSecond = await runTrial(maker.make(numEnvs, false, plan.seed), act, plan.trialSeconds, signal);
      return { execution, numEnvs, workers: 0, stepsPerSecond };
    });
    return { measurement, trials };
  };
  const hung = () => {
    const { method = "step", copy = 0 } = log.current ?? {};
    ending.abort();
    return new WhorlError(
      "ENV_FAILED",
      hangMessage(nameOfCall(method, `environment ${copy}`), true, plan.timeoutSeconds),
    );
  };
  return unlessStalled(work(), plan.timeoutSeconds, () => log.progress, hung).finally(unlink);
}

export async function profile(env: EnvSource, plan: ProfilePlan): Promise<EnvProfile> {
  throwIfAborted(plan.signal);
  const source = toHostEnv(env);
  const { act, dispose } = untrainedPolicy(plan.seed);
  try {
    // Workers go first, since a hang or an exit there can be reported.
    const obstacle = typeof env === "string" ? builtinObstacle : obstacleToWorkers(source);
    const there = obstacle ?? (await tryWorkers(source, plan, act));
    const { measurement, trials } = await tryThisThread(source, plan, act);
    const [inWorkers, whyNot] = typeof there === "string" ? [[], there] : [there, undefined];
    return { ...measurement, trials: [...trials, ...inWorkers], recommendation: recommend(trials, inWorkers, whyNot) };
  } finally {
    dispose();
  }
}

const fewestResets = 5;

const classLimitsMs: [EnvClass, number][] = [
  ["ultra-light", 1],
  ["light", 5],
  ["moderate", 20],
  ["heavy", 100],
];

export function classOf(stepMs: number): EnvClass {
  return classLimitsMs.find(([, limit]) => stepMs < limit)?.[0] ?? "ultra-heavy";
}

export function timingOf(durations: readonly number[]): Durations {
  const sorted = Float64Array.from(durations).sort();
  const quantile = (share: number) => sorted[Math.ceil(share * sorted.length) - 1] as number;
  return { mean: sum(durations) / sorted.length, median: quantile(0.5), p95: quantile(0.95), max: quantile(1) };
}

/** Times the calls of one copy. Each call passes through `outer` too, whose cost is not counted. */
export function measure(source: HostEnv, plan: ProfilePlan, act: Actor, outer: Interceptor): Promise<Measurement> {
  const durations = { step: [] as number[], reset: [] as number[] };
  let [warm, asynchronous] = [false, false];
  const timed: Interceptor = (method, _copy, call) => {
    if (method !== "step" && method !== "reset") return call();
    const started = performance.now();
    const end = () => warm && durations[method].push(performance.now() - started);
    const result = call();
    if (isThenable(result)) {
      asynchronous = true;
      return Promise.resolve(result).finally(end) as never;
    }
    end();
    return result;
  };
  const maker = new EnvMaker(source, (method, copy, call) => outer(method, copy, () => timed(method, copy, call)));
  const envs = maker.make(1, false, plan.seed);
  const reset = () => unlessAborted(Promise.resolve(envs.reset()), plan.signal);

  return thenClose(envs, async () => {
    const actions = new Float32Array(envs.codec.actionDimensions);
    const pacer = new Pacer(plan.signal);
    const lengths: number[] = [];
    await reset();
    for (let step = 0, length = 0; step < plan.warmupSteps + plan.steps; step++) {
      if (pacer.due) await pacer.pause();
      warm = step >= plan.warmupSteps;
      if (!envs.resetting?.[0]) length++;
      act(envs, actions);
      const pending = envs.step(actions);
      if (pending) await unlessAborted(pending, plan.signal);
      if (!envs.terminated[0] && !envs.truncated[0]) continue;
      if (warm) lengths.push(length);
      length = 0;
    }
    const stepsPerSecond = (1000 * plan.steps) / (sum(durations.step) + sum(durations.reset));
    while (durations.reset.length < fewestResets) await reset();

    const stepMs = timingOf(durations.step);
    return {
      stepMs,
      resetMs: timingOf(durations.reset),
      stepsPerSecond,
      episodes: lengths.length,
      episodeLength: lengths.length > 0 ? sum(lengths) / lengths.length : null,
      asynchronous,
      class: classOf(stepMs.mean),
    };
  });
}

/** The first of the trials that no other is clearly faster than. */
function cheapestOfFastest(trials: readonly Trial[]): Trial | undefined {
  const fastest = Math.max(...trials.map(({ stepsPerSecond }) => stepsPerSecond));
  return trials.find(({ stepsPerSecond }) => minSpeedup * stepsPerSecond >= fastest);
}

function placeOf({ execution, workers }: Trial): string {
  if (execution === "workers") return `in ${countOf(workers, "worker")}`;
  return execution === "in-thread" ? "in the trainer's thread" : "stepped concurrently in the trainer's thread";
}

const resultOf = (trial: Trial) =>
  `${countOf(trial.numEnvs, "environment")} ${placeOf(trial)} gave ${formatRate(trial.stepsPerSecond)}`;

/** Each way's trials come with the fewest copies first. `obstacle` is why workers were not tried, if so. */
export function recommend(
  here: readonly Trial[],
  there: readonly Trial[],
  obstacle: string | undefined,
): Recommendation {
  const [inThread, inWorkers] = [cheapestOfFastest(here) as Trial, cheapestOfFastest(there)];
  const gain = (inWorkers?.stepsPerSecond ?? 0) / inThread.stepsPerSecond;
  const [chosen, tried] = inWorkers && gain > minSpeedup ? [inWorkers, there] : [inThread, here];

  const sentences = [resultOf(chosen)];
  sentences.push(chosen === tried.at(-1) ? "More were not tried" : "More were no faster to speak of");
  if (!inWorkers) sentences.push(`Workers were not tried, since ${obstacle}`);
  else if (chosen === inWorkers)
    sentences.push(
      `That is ${formatNumber(Math.round(10 * gain) / 10)} times as fast as without workers: ${resultOf(inThread)}`,
    );
  else sentences.push(`Workers do not repay handing each step over: ${resultOf(inWorkers)}`);

  const { numEnvs, workers } = chosen;
  return {
    ...chosen,
    reason: `${sentences.join(". ")}.`,
    options: workers > 0 ? { numEnvs, vectorize: "workers", workers } : { numEnvs, vectorize: "thread" },
  };
}
