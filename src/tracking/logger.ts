import { callable, object } from "../checks.js";
import { messageOf } from "../errors.js";
import type {
  Evaluation,
  Listener,
  SavedCheckpoint,
  Table,
  TrainingRun,
  TrainingSummary,
  UpdateMetrics,
} from "./events.js";

export type RunStart = Pick<TrainingRun, "steps" | "targetSteps" | "config">;

/** Somewhere that a run's metrics go. Each method may return a promise. */
export interface Logger {
  start?(run: RunStart): unknown;
  logTraining(metrics: UpdateMetrics): unknown;
  logEvaluation(evaluation: Evaluation): unknown;
  logTable?(table: Table): unknown;
  logCheckpoint?(checkpoint: SavedCheckpoint): unknown;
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
    onStart: (run) =>
      tellAll(run, (logger) => logger.start?.({ steps: run.steps, targetSteps: run.targetSteps, config: run.config })),
    onUpdate: (metrics, run) => tellAll(run, (logger) => logger.logTraining(metrics)),
    onEvaluation: (evaluation, run) => tellAll(run, (logger) => logger.logEvaluation(evaluation)),
    onTable: (table, run) => tellAll(run, (logger) => logger.logTable?.(table)),
    onSave: (checkpoint, run) => tellAll(run, (logger) => logger.logCheckpoint?.(checkpoint)),
    onWarning: (message) => void tellAll(undefined, (logger) => logger.warn?.(message)),
    onFinish: (summary, run) => tellAll(run, (logger) => logger.finish(summary)),
  };
}
