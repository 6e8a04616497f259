import { Option } from "commander";
import { vectorizeModes } from "../envs/vectorize.js";
import { seconds, wholeNumber } from "./flags.js";

export const envMeaning = "a built-in id, a module that exports `env`, gym:<id>, or an OpenEnv URL";

export const vectorizeFlag = () =>
  new Option("--vectorize <where>", "where a module's environments run (default: thread)").choices(vectorizeModes);
export const workersFlag = () =>
  new Option("--workers <n>", "worker threads (default: the cores available)").argParser(wholeNumber(1));
export const timeoutFlag = (fallback: number) =>
  new Option("--timeout-seconds <n>", `a call that takes longer has hung (default: ${fallback})`).argParser(seconds);
