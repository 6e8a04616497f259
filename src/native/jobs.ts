import { abortError, whenAborted } from "../abort.js";
import type { Job } from "./types.js";

const running = new Set<Job<unknown>>();
let watchingExit = false;

/** Waits for native work, and interrupts it when the signal aborts. It has stopped once this settles. */
export async function finishJob<T>(job: Job<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!watchingExit) {
    // Node waits for its thread pool before it exits.
    process.once("exit", () => {
      for (const unfinished of running) unfinished.interrupt();
    });
    watchingExit = true;
  }
  running.add(job);
  const cancel = whenAborted(signal, job.interrupt);
  try {
    const result = await job.result;
    if (result === undefined) throw abortError(signal);
    return result;
  } finally {
    cancel();
    running.delete(job);
  }
}
