import { InvalidArgumentError, Option } from "commander";
import { vectorizeModes } from "../envs/vectorize.js";
import { wholeNumber } from "./flags.js";

export const envMeaning = "a built-in id, a module that exports `env`, gym:<id>, or an OpenEnv URL";

export function seconds(text: string): number {
  if (Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("It must be a number of seconds, above 0.");
}

export const vectorizeFlag = () =>
  new Option("--vectorize <where>", "where a module's environments run (default: thread)").choices(vectorizeModes);
export const workersFlag = () =>
  new Option("--workers <n>", "worker threads (default: the cores available)").argParser(wholeNumber(1));
export const timeoutFlag = (fallback: number) =>
  new Option("--timeout <seconds>", `a call that takes longer has hung (default: ${fallback})`).argParser(seconds);

/** For `runThenClose`, where the work closes its own environments. */
export const nothingToClose: AsyncDisposable = { [Symbol.asyncDispose]: async () => {} };
