import { callable, object } from "../checks.js";
import { messageOf } from "../errors.js";
import type { Evaluation, Listener, TrainingRun, TrainingSummary, UpdateMetrics } from "./events.js";

/** Somewhere that a run's metrics go. Each method may return a promise. */
export interface Logger {
  start?(run: Pick<TrainingRun, "steps" | "targetSteps">): unknown;
  logTraining(metrics: UpdateMetrics): unknown;
  logEvaluation(evaluation: Evaluation): unknown;
  warn?(message: string): void;
  finish(summary: TrainingSummary): unknown;
}

/** Sends a run's events to loggers. One that fails causes a warning, once, and training goes on. */
export function logTo(...loggers: Logger[]): Listener {
  for (const [index, logger] of loggers.entries()) {
    for (const method of ["logTraining", "logEvaluation", "finish"]) {
      callable()(object(logger, `loggers[${index}]`)[method], `loggers[${index}].${method}`);
    }
  }
  const failed = new Set<Logger>();
  const tellAll = async (run: TrainingRun | undefined, tell: (logger: Logger) => unknown) => {
    for (const logger of loggers) {
      try {
        await tell(logger);
      } catch (error) {
        if (failed.has(logger)) continue;
        failed.add(logger);
        run?.warn(`A logger failed: ${messageOf(error)}`);
      }
    }
  };
  return {
    onStart: (run) => tellAll(run, (logger) => logger.start?.({ steps: run.steps, targetSteps: run.targetSteps })),
    onUpdate: (metrics, run) => tellAll(run, (logger) => logger.logTraining(metrics)),
    onEvaluation: (evaluation, run) => tellAll(run, (logger) => logger.logEvaluation(evaluation)),
    onWarning: (message) => void tellAll(undefined, (logger) => logger.warn?.(message)),
    onFinish: (summary, run) => tellAll(run, (logger) => logger.finish(summary)),
  };
}
