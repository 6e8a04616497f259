// The process that trains for one attempt. It knows only local files, and tells its parent of all that happens.

import { stat } from "node:fs/promises";
import { join } from "node:path";
import { Worker } from "node:worker_threads";
import { WhorlError } from "../../../core/errors.js";
import type { Options, RecipeContext, Session, Training } from "../../../runs/recipe.js";
import type { Listener, TrainingRun } from "../../../training/events.js";
import { jsonlLogger } from "../../../training/loggers/jsonl-logger.js";
import { logTo } from "../../../training/loggers/logger.js";
import { evaluationScalars, type Scalars, trainingScalars } from "../../../training/loggers/scalars.js";
import { type JobResult, metricsOf } from "../kinds/kind.js";
import { kindOf } from "../kinds/table.js";
import type { PendingEvent } from "../record.js";
import {
  checkpointName,
  clipped,
  type Ending,
  EventBuffer,
  type FromChild,
  jobErrorOf,
  type Position,
  type Task,
  type ToChild,
} from "./messages.js";

const batchMs = 200;

const send = (message: FromChild) => new Promise((sent) => process.send?.(message, sent));

/** Sends progress to the parent in batches, one at a time. */
class ProgressSender {
  readonly position: Position = { steps: 0, targetSteps: 0 };
  readonly #buffer = new EventBuffer();
  #timer: NodeJS.Timeout | undefined;
  #sending: Promise<void> | undefined;

  add(event: PendingEvent): void {
    this.#buffer.add(event);
    if (event.type === "checkpoint") this.flush();
    else this.#timer ??= setTimeout(() => this.flush(), batchMs).unref();
  }

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#sending ??= this.#sendAll();
  }

  async end(ending: Ending): Promise<void> {
    this.flush();
    await this.#sending;
    await send(ending);
  }

  async #sendAll(): Promise<void> {
    do await send({ type: "progress", position: this.position, events: this.#buffer.take() });
    while (!this.#buffer.isEmpty && !this.#timer);
    this.#sending = undefined;
  }
}

/** Reports progress, and saves checkpoints. */
function reportAndSave(
  { folder, checkpointSeconds }: Task,
  progress: ProgressSender,
): Listener & Pick<Required<Listener>, "onWarning"> {
  let saved = { steps: 0, time: 0 };
  const measured = (type: "update" | "evaluation", steps: number, scalars: Scalars) =>
    progress.add({ type, steps, metrics: metricsOf(scalars), time: Date.now() });
  const save = async (run: TrainingRun) => {
    const { steps } = run;
    const location = join(folder, checkpointName(steps));
    await run.save(location);
    saved = { steps, time: performance.now() };
    const [{ size: bytes }, time] = [await stat(location), Date.now()];
    progress.add({ type: "checkpoint", checkpoint: { location, steps, bytes, createdAt: time }, time });
  };
  return {
    onStart({ steps, targetSteps, config }) {
      saved = { steps, time: performance.now() };
      // A warm-up aims lower than its job.
      Object.assign(progress.position, { steps, targetSteps: Math.max(targetSteps, Number(config.totalSteps)) });
      progress.flush();
    },
    onUpdate(metrics, run) {
      progress.position.steps = metrics.steps;
      measured("update", metrics.steps, trainingScalars(metrics));
      return performance.now() - saved.time >= 1000 * checkpointSeconds && save(run);
    },
    onEvaluation: (evaluation) => measured("evaluation", evaluation.steps, evaluationScalars(evaluation)),
    onWarning: (message) => progress.add({ type: "warning", message: clipped(message), time: Date.now() }),
    onFinish: (_, run) => run.steps > saved.steps && save(run),
  };
}

async function runJob(task: Task, progress: ProgressSender, signal: AbortSignal): Promise<JobResult> {
  const { spec, threads, metricsFile, products, isEdited } = task;
  const editedOptions = (exported: Options) => (isEdited ? exported : {});
  const opening: RecipeContext = { checkpoint: task.resumeFrom, isEdited, nameOf: String, editedOptions, signal };

  async function train<Result>(training: Training<Result>): Promise<Result> {
    const saving = reportAndSave(task, progress);
    const loggers = metricsFile === undefined ? [] : [jsonlLogger(metricsFile)];
    const session: Session = {
      signal,
      saving,
      logging: logTo(...loggers),
      config: { ...task.config, params: training.params },
      others: [],
      products,
      // An earlier attempt has reported it, unless there was none or its score no longer counts.
      baseline: async (take, isUntrained) => (isUntrained || isEdited ? take() : undefined),
      warmedUp: async (_, take) => take?.(),
      warn: saving.onWarning,
    };
    try {
      return (await training.run(session)).evaluation;
    } finally {
      // By now the result or the real error is known, and a failed close must not replace either.
      await training[Symbol.asyncDispose]().then(undefined, console.error);
    }
  }

  return kindOf(spec).train(spec, { threads, opening, run: train });
}

/** In a thread of its own, since a user's code may never give this one back. */
function endWithParent(): void {
  const watch = `setInterval(() => process.ppid === ${Number(process.argv[2])} || process.kill(process.pid, "SIGKILL"), 500)`;
  new Worker(watch, { eval: true, execArgv: [] }).unref();
  process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
}

async function run(task: Task, signal: AbortSignal): Promise<void> {
  const progress = new ProgressSender();
  const stalled = new Promise<never>((_, reject) => {
    const failure = new WhorlError("ENV_FAILED", "The job waits for a promise that can never settle");
    process.once("beforeExit", () => reject(failure));
  });
  const ending = await Promise.race([runJob(task, progress, signal), stalled]).then(
    (result): Ending => ({ type: "succeeded", result }),
    (error): Ending => {
      if (signal.aborted && error?.code === "ABORTED") return { type: "stopped" };
      console.error(error); // with its stack, for the job's output.log
      return { type: "failed", error: jobErrorOf(error) };
    },
  );
  await progress.end(ending);
  process.exit(0);
}

endWithParent();
const stop = new AbortController();
// A terminal or a service manager signals the whole group.
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => stop.abort());
process.on("message", (message: ToChild) => {
  if (message.type === "stop") return stop.abort();
  process.channel?.unref();
  void run(message.task, stop.signal);
});
