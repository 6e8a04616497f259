import { wholeOptions } from "../../dotted-names.js";
import { startingOptions } from "../../ppo/starting-options.js";
import { PpoTrainer } from "../../ppo/trainer.js";
import { openSource } from "../../problems/open-env.js";
import { evaluationScalars } from "../../tracking/scalars.js";
import type { JobResult, PpoJobSpec } from "../types.js";
import { metricsOf, type Session } from "./session.js";

/** As `whorl train`. */
export async function trainPpo({ env: source, options }: PpoJobSpec, session: Session): Promise<JobResult> {
  const { threads, resumeFrom } = session.task;
  const { env, options: exported } = await openSource(source);
  const starting = startingOptions(source, env, exported);
  const all = { ...starting, ...wholeOptions(options, starting), threads, workers: threads };
  const { device, vectorize, workerTimeoutSeconds }: Record<string, unknown> = all;
  // The checkpoint has the settings, which must not follow a module that has since been edited.
  const placement = { device, vectorize, workerTimeoutSeconds, threads, workers: threads } as object;
  const trainer =
    resumeFrom === undefined
      ? new PpoTrainer({ ...all, env })
      : await PpoTrainer.load(resumeFrom, { env, overrides: placement });
  const evaluation = await session.finish(trainer, () => trainer.evaluate({ episodes: 100, signal: session.signal }));
  return { score: evaluation.meanReturn, metrics: metricsOf(evaluationScalars(evaluation)), files: {} };
}
