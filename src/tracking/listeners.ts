import { checkOptions, finite, integer, number, optional, withDefault } from "../checks.js";
import { refuse } from "../errors.js";
import { limits } from "../native/limits.js";
import { checkFilePlace } from "../storage/place-names.js";
import type { Listener, TrainingRun } from "./events.js";
import { Saver } from "./saver.js";

export interface AutosaveOptions {
  /** The updates between two periodic saves. Default 10. */
  everyUpdates?: number;
  /** The least time between two periodic saves. Default 30. */
  minSeconds?: number;
  /** Also keeps this many of the latest saves beside the path, as `<name>.step-<steps>.safetensors`. Default 0. */
  keepCheckpoints?: number;
}

/**
 * Saves a checkpoint as training goes, and when it ends, is aborted or fails. To an s3:// URL it uploads while training
 * goes on, and warns of what is still waiting on local disk at the end.
 */
export function autosave(path: string, options: AutosaveOptions = {}): Listener {
  checkFilePlace(path, "path");
  const { everyUpdates, minSeconds, keepCheckpoints } = checkOptions(options, {
    everyUpdates: withDefault(10, integer(1)),
    minSeconds: withDefault(30, number(0, 1e9)),
    keepCheckpoints: withDefault(0, integer(0, 100_000)),
  });
  const saver = new Saver(path, keepCheckpoints);
  let last: { updates: number; time: number } | undefined;
  let warned = false;
  const mark = (run: TrainingRun) => {
    last = { updates: run.updates, time: performance.now() };
  };
  const save = async (run: TrainingRun) => {
    const { exactResume } = await saver.save(run);
    if (!exactResume && !warned)
      run.warn("The environment has no saveState and loadState, so a resumed run will start new episodes");
    warned ||= !exactResume;
    mark(run);
  };
  return {
    async onStart(run) {
      last = undefined;
      await saver.start(run);
      mark(run);
    },
    onUpdate: (_, run) =>
      last &&
      run.updates - last.updates >= everyUpdates &&
      performance.now() - last.time >= 1000 * minSeconds &&
      save(run),
    async onFinish({ outcome }, run) {
      try {
        // A failure before any progress leaves whatever is at the path alone.
        if (last && (outcome !== "failed" || run.updates > last.updates)) await save(run);
      } finally {
        await saver.finish(outcome);
      }
    },
  };
}

export interface EvaluateEveryOptions {
  /** Evaluates after the first update that reaches each multiple of this many steps. */
  steps: number;
  /** Of each evaluation. Default 20. */
  episodes?: number;
  /** Decides the episodes. Default: the trainer's seed. */
  seed?: number;
}

/** Evaluates periodically, which `keepBest`, `stopEarly` and loggers then hear. */
export function evaluateEvery(options: EvaluateEveryOptions): Listener {
  const { steps, ...evaluation } = checkOptions(options, {
    steps: integer(1),
    episodes: withDefault(20, integer(1, limits.evaluationEpisodes)),
    seed: optional(integer(0)),
  });
  let period = 0;
  return {
    onStart(run) {
      period = Math.floor(run.steps / steps);
    },
    async onUpdate(_, run) {
      const reached = Math.floor(run.steps / steps);
      if (reached === period) return;
      period = reached;
      await run.evaluate(evaluation);
    },
  };
}

/** Saves a checkpoint at each evaluation with the highest mean return yet. A resumed run must beat the one already there. */
export function keepBest(path: string): Listener {
  const saver = new Saver(checkFilePlace(path, "path"));
  let best = Number.NEGATIVE_INFINITY;
  let isResumed = false;
  return {
    async onStart(run) {
      await saver.start(run);
      isResumed = run.steps > 0;
      best = (isResumed ? await saver.storedScore() : undefined) ?? Number.NEGATIVE_INFINITY;
    },
    async onEvaluation({ meanReturn, steps }, run) {
      // An evaluation that was not awaited may end after its policy has been trained further.
      if (meanReturn <= best || steps !== run.steps) return;
      best = meanReturn;
      await saver.save(run, { score: meanReturn, mustBeat: isResumed });
    },
    onFinish: ({ outcome }) => saver.finish(outcome),
  };
}

export interface StopEarlyOptions {
  /** Stops once an evaluation's mean return is at least this. Default: no such goal. */
  meanReturn?: number;
  /** Stops after this many evaluations in a row that are no better than the best. Default: no limit. */
  patience?: number;
}

/** Ends training when evaluations are good enough, or have stopped improving. */
export function stopEarly(options: StopEarlyOptions): Listener {
  const given = checkOptions(options, { meanReturn: optional(finite), patience: optional(integer(1)) });
  if (given.meanReturn === undefined && given.patience === undefined)
    throw refuse("meanReturn or patience", "given", undefined);
  const { meanReturn: goal = Number.POSITIVE_INFINITY, patience = Number.POSITIVE_INFINITY } = given;
  let best = Number.NEGATIVE_INFINITY;
  let sinceBest = 0;
  return {
    onEvaluation({ meanReturn }, run) {
      sinceBest = meanReturn > best ? 0 : sinceBest + 1;
      best = Math.max(best, meanReturn);
      if (meanReturn >= goal || sinceBest >= patience) run.stop();
    },
  };
}
