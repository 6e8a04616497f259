import type { Logger } from "../logger.js";
import { evaluationScalars, trainingScalars } from "../scalars.js";
import type { Pace } from "./pace.js";
import type { Session } from "./session.js";
import { readSettings, type WandbOptions } from "./settings.js";

export type { WandbOptions };

/** Logs to Weights & Biases: always to an offline log that `wandb sync` can upload, and online on top of that. */
export function wandbLogger(options: WandbOptions = {}): Logger {
  return pacedWandbLogger(options);
}

/** @internal */
export function pacedWandbLogger(options: WandbOptions, pace?: Pace): Logger {
  const settings = readSettings(options);
  let session: Session | undefined;
  return {
    async start(run) {
      if (settings.mode === "disabled") return;
      const { Session } = await import("./session.js");
      session ??= new Session(settings, pace);
      await session.start(run);
    },
    logTraining: (metrics) => session?.addScalars(metrics.steps, trainingScalars(metrics)),
    logEvaluation: (evaluation) => session?.addScalars(evaluation.steps, evaluationScalars(evaluation)),
    logTable: (table) => session?.addTable(table),
    logCheckpoint: (checkpoint) => session?.addCheckpoint(checkpoint),
    finish: (summary) => session?.finish(summary),
  };
}
