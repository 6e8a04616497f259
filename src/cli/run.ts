// What the commands that train have in common.
import type { Command } from "commander";
import { WhorlError } from "../errors.js";
import { countOf, formatNumber, formatRate } from "../format.js";
import type { Device } from "../native/device.js";
import { waitingAt } from "../storage/files.js";
import { joinPlace } from "../storage/place-names.js";
import { createLoggers, type LoggerName, resolveLoggerNames } from "../tracking/create-loggers.js";
import type { Evaluation, Listener, Table, TrainingSummary } from "../tracking/events.js";
import { autosave, evaluateEvery, keepBest } from "../tracking/listeners.js";
import { logTo } from "../tracking/logger.js";
import { type Config, type ConfigFlags, configFlag, configuredOptions, setFlag } from "./config.js";
import { deviceFlag, jsonFlag, seedFlag, threadsFlag, wholeNumber } from "./flags.js";
import { warn } from "./output.js";
import { localFolderOf, runFiles } from "./run-folder.js";

export interface RunFlags extends ConfigFlags {
  seed?: number;
  steps?: number;
  out?: string;
  resume?: boolean;
  device?: Device;
  threads?: number;
  log: string;
  evalEvery?: number;
  keepCheckpoints?: number;
  json?: boolean;
}

export function withRunFlags(command: Command, defaultSteps: string): Command {
  return command
    .addOption(seedFlag())
    .option("--steps <n>", `the run's total steps (default: ${defaultSteps})`, wholeNumber(1))
    .option("--out <folder>", "the run's folder, or s3://bucket/prefix (default: a new one under runs/)")
    .option("--resume", "run what remains of the run in --out, or of the latest like this one")
    .addOption(deviceFlag())
    .addOption(threadsFlag())
    .option(
      "--log <names>",
      "console, jsonl, tensorboard, wandb, none or auto, with commas between; auto is WHORL_LOG, or the first two",
      "auto",
    )
    .addOption(configFlag())
    .addOption(setFlag())
    .option("--eval-every <steps>", `evaluate this often, and keep the best policy in ${runFiles.best}`, wholeNumber(1))
    .option(
      "--keep-checkpoints <n>",
      "also keep numbered copies of the last n checkpoints (default: 0)",
      wholeNumber(0),
    )
    .addOption(jsonFlag());
}

/** The options that the command line itself asks for. */
export async function requestedOptions({
  config,
  set,
  seed,
  steps: totalSteps,
  device,
  threads,
}: Partial<RunFlags>): Promise<Config> {
  const flagged = Object.entries({ seed, totalSteps, device, threads }).filter(([, value]) => value !== undefined);
  return { ...(await configuredOptions({ config, set })), ...Object.fromEntries(flagged) };
}

export function checkLogNames(list: string): LoggerName[] {
  const names = resolveLoggerNames(list, "--log");
  createLoggers(".", names); // writes nothing, and refuses bad settings before a model is loaded or a folder made
  return names;
}

export function runListeners(
  folder: string,
  logNames: LoggerName[],
  { evalEvery, keepCheckpoints }: Pick<RunFlags, "evalEvery" | "keepCheckpoints"> = {},
  episodes?: number,
): Listener[] {
  const listeners = [
    autosave(joinPlace(folder, runFiles.checkpoint), { keepCheckpoints }),
    logTo(...createLoggers(localFolderOf(folder), logNames)),
  ];
  if (!logNames.includes("console")) listeners.push({ onWarning: warn });
  if (evalEvery)
    listeners.push(evaluateEvery({ steps: evalEvery, episodes }), keepBest(joinPlace(folder, runFiles.best)));
  return listeners;
}

interface Trainer {
  train(options: { signal: AbortSignal; listeners: Listener[] }): Promise<TrainingSummary>;
}

/**
 * Trains with the listeners of `runListeners`, and calls `evaluate` once the checkpoint is saved and before the loggers
 * finish, so that they hear the final score. `before` is a score from before training, which they are told of as well.
 */
export async function trainAndEvaluate<Score>(
  trainer: Trainer,
  { signal, listeners, before }: { signal: AbortSignal; listeners: Listener[]; before?: Evaluation },
  evaluate: (log: (table: Table) => unknown) => Promise<Score>,
): Promise<TrainingSummary & { evaluation: Score }> {
  const [saving, logging, ...others] = listeners as [Listener, Listener, ...Listener[]];
  let evaluation: Score | undefined;
  const opening: Listener = { onStart: (run) => before?.steps === run.steps && logging.onEvaluation?.(before, run) };
  let finishing = false;
  const closing: Listener = {
    async onFinish({ outcome }, run) {
      finishing = true;
      if (outcome === "completed" || outcome === "stopped")
        evaluation = await evaluate((table) => logging.onTable?.(table, run));
    },
  };
  // The final evaluation plays other episodes than the periodic ones, so keepBest cannot compare it with them.
  const periodic = others.map(
    (other): Listener => ({ ...other, onEvaluation: (...heard) => finishing || other.onEvaluation?.(...heard) }),
  );
  const summary = await trainer.train({ signal, listeners: [saving, closing, logging, opening, ...periodic] });
  return { ...summary, evaluation: evaluation as Score };
}

/** The first line of a result. `seconds` and `stepsPerSecond` are this command's own, and not the whole run's. */
export function describeTraining({
  steps,
  seconds,
  stepsPerSecond,
}: Omit<TrainingSummary, "outcome" | "updates">): string {
  const reached = countOf(steps, "step");
  if (stepsPerSecond === 0) return `The run had already reached ${reached}. To train further, raise --steps`;
  const rate = stepsPerSecond < 1 ? "" : ` (${formatRate(stepsPerSecond)})`;
  return `Trained to ${reached} in ${formatNumber(seconds)} s${rate}`;
}

/** Where a checkpoint that was saved really is. */
export async function whereSaved(checkpoint: string): Promise<string> {
  const path = await waitingAt(checkpoint);
  return path ? `${path}, where it waits to be uploaded to ${checkpoint}` : checkpoint;
}

/** Says, if the error is an interruption, how to go on. */
export async function resumable(error: unknown, steps: number, checkpoint: string): Promise<unknown> {
  if (!(error instanceof WhorlError) || error.code !== "ABORTED") return error;
  const message = `Interrupted at ${countOf(steps, "step")} and saved to ${await whereSaved(checkpoint)}. Add --resume to continue`;
  return new WhorlError("ABORTED", message);
}
