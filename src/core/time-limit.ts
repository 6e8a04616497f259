import { createContext, Script } from "node:vm";

export const timedOut = Symbol("timed out");

let sandbox: { script: Script; context: { work?: () => unknown } } | undefined;

/** Only a script with a timeout can stop a loop, or a regular expression, in this thread. */
export function withinTime<T>(milliseconds: number, work: () => T): T | typeof timedOut {
  sandbox ??= { script: new Script("work()"), context: createContext() };
  const { script, context } = sandbox;
  context.work = work;
  try {
    return script.runInContext(context, { timeout: milliseconds, displayErrors: false });
  } catch (error) {
    if ((error as NodeJS.ErrnoException | undefined)?.code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    return timedOut;
  } finally {
    context.work = undefined;
  }
}
