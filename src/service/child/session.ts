import { stat } from "node:fs/promises";
import { join } from "node:path";
import type { Listener, TrainingRun, TrainingSummary } from "../../tracking/events.js";
import { jsonlLogger } from "../../tracking/jsonl-logger.js";
import { logTo } from "../../tracking/logger.js";
import { evaluationScalars, type Scalars, trainingScalars } from "../../tracking/scalars.js";
import { checkpointName, clipped, type Task } from "./messages.js";
import type { Outbox } from "./outbox.js";

interface Trainer extends AsyncDisposable {
  train(options: { signal: AbortSignal; listeners: Listener[] }): Promise<TrainingSummary>;
}

const mostMetrics = 512;

export const metricsOf = (scalars: Scalars) =>
  Object.fromEntries(scalars.size > mostMetrics ? [...scalars].slice(0, mostMetrics) : scalars);

/** What training a job is like, whatever its kind: it reports, saves checkpoints and logs. */
export class Session {
  readonly task: Task;
  readonly signal: AbortSignal;
  /** For any call to `train` but the last. */
  readonly listeners: Listener[];
  readonly #outbox: Outbox;
  readonly #logging: Listener[];
  #saved = { steps: 0, time: 0 };

  constructor(task: Task, outbox: Outbox, signal: AbortSignal) {
    this.task = task;
    this.signal = signal;
    this.#outbox = outbox;
    this.#logging = task.metricsFile === undefined ? [] : [logTo(jsonlLogger(task.metricsFile))];
    this.listeners = [this.#reporting(), ...this.#logging];
  }

  /** Trains what remains and closes the trainer. `conclude` runs once the last checkpoint is saved, while the log is still open. */
  async finish<T>(trainer: Trainer, conclude: () => Promise<T>, ...others: Listener[]): Promise<T> {
    let conclusion: T | undefined;
    const concluding: Listener = {
      async onFinish({ outcome }) {
        if (outcome === "completed") conclusion = await conclude();
      },
    };
    try {
      await trainer.train({
        signal: this.signal,
        listeners: [this.#reporting(), concluding, ...this.#logging, ...others],
      });
      return conclusion as T;
    } finally {
      // By now the result or the real error is known, and a failed close must not replace either.
      await trainer[Symbol.asyncDispose]().then(undefined, console.error);
    }
  }

  #reporting(): Listener {
    const outbox = this.#outbox;
    const measured = (type: "update" | "evaluation", steps: number, scalars: Scalars) =>
      outbox.add({ type, steps, metrics: metricsOf(scalars), time: Date.now() });
    return {
      onStart: ({ steps, targetSteps, config }) => {
        this.#saved = { steps, time: performance.now() };
        // A warm-up aims lower than its job.
        Object.assign(outbox.position, { steps, targetSteps: Math.max(targetSteps, Number(config.totalSteps)) });
        outbox.flush();
      },
      onUpdate: (metrics, run) => {
        outbox.position.steps = metrics.steps;
        measured("update", metrics.steps, trainingScalars(metrics));
        return performance.now() - this.#saved.time >= 1000 * this.task.checkpointSeconds && this.#save(run);
      },
      onEvaluation: (evaluation) => measured("evaluation", evaluation.steps, evaluationScalars(evaluation)),
      onWarning: (message) => outbox.add({ type: "warning", message: clipped(message), time: Date.now() }),
      onFinish: (_, run) => run.steps > this.#saved.steps && this.#save(run),
    };
  }

  async #save(run: TrainingRun): Promise<void> {
    const { steps } = run;
    const location = join(this.task.folder, checkpointName(steps));
    await run.save(location);
    this.#saved = { steps, time: performance.now() };
    const [{ size: bytes }, time] = [await stat(location), Date.now()];
    this.#outbox.add({ type: "checkpoint", checkpoint: { location, steps, bytes, createdAt: time }, time });
  }
}
