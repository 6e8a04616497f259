// What the commands that train have in common.
import { join } from "node:path";
import type { Command } from "commander";
import { oneOf } from "../checks.js";
import { WhorlError } from "../errors.js";
import type { Device } from "../native/device.js";
import { consoleLogger } from "../tracking/console-logger.js";
import type { Listener } from "../tracking/events.js";
import { formatCount } from "../tracking/format.js";
import { jsonlLogger } from "../tracking/jsonl-logger.js";
import { autosave, evaluateEvery, keepBest } from "../tracking/listeners.js";
import { logTo } from "../tracking/logger.js";
import { addSetting, type Config, readConfig } from "./config.js";
import { deviceFlag, jsonFlag, threadsFlag, wholeNumber } from "./flags.js";
import { tell } from "./output.js";
import { runFiles } from "./run-folder.js";

export interface RunFlags {
  seed?: number;
  steps?: number;
  out?: string;
  resume?: boolean;
  device?: Device;
  threads?: number;
  log: string;
  config?: string;
  set?: Config;
  evalEvery?: number;
  json?: boolean;
}

export function withRunFlags(command: Command, defaultSteps: string): Command {
  return command
    .option("--seed <n>", "decides every random draw (default: 0)", wholeNumber(0))
    .option("--steps <n>", `the run's total steps (default: ${defaultSteps})`, wholeNumber(1))
    .option("--out <dir>", "the run's folder (default: a new one under runs/)")
    .option("--resume", "run what remains of the run in --out, or of the latest like this one")
    .addOption(deviceFlag())
    .addOption(threadsFlag())
    .option("--log <names>", "console, jsonl or none, with commas between", "console,jsonl")
    .option("--config <file>", "a JSON object of trainer options")
    .option("--set <key=value>", "one trainer option; may be repeated, and wins over --config", addSetting)
    .option("--eval-every <steps>", `evaluate this often, and keep the best policy in ${runFiles.best}`, wholeNumber(1))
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
}: RunFlags): Promise<Config> {
  const flagged = Object.entries({ seed, totalSteps, device, threads }).filter(([, value]) => value !== undefined);
  return { ...(config !== undefined && (await readConfig(config))), ...set, ...Object.fromEntries(flagged) };
}

const loggers = {
  console: () => consoleLogger(),
  jsonl: (folder: string) => jsonlLogger(join(folder, runFiles.metrics)),
};
type LoggerName = keyof typeof loggers;

export function checkLogNames(list: string): LoggerName[] {
  const checkName = oneOf([...(Object.keys(loggers) as LoggerName[]), "none"]);
  return [...new Set(list.split(",").map((name) => checkName(name.trim(), "--log")))].filter((name) => name !== "none");
}

export function runListeners(
  folder: string,
  logNames: LoggerName[],
  evalEvery: number | undefined,
  episodes?: number,
): Listener[] {
  const listeners = [
    autosave(join(folder, runFiles.checkpoint)),
    logTo(...logNames.map((name) => loggers[name](folder))),
  ];
  if (!logNames.includes("console")) listeners.push({ onWarning: (message) => tell(`Warning: ${message}`) });
  if (evalEvery) listeners.push(evaluateEvery({ steps: evalEvery, episodes }), keepBest(join(folder, runFiles.best)));
  return listeners;
}

/** Says, if the error is an interruption, how to go on. */
export function resumable(error: unknown, steps: number, checkpoint: string): unknown {
  if (!(error instanceof WhorlError) || error.code !== "ABORTED") return error;
  const message = `Interrupted at ${formatCount(steps)} steps and saved to ${checkpoint}. Add --resume to continue`;
  tell(message);
  return new WhorlError("ABORTED", message);
}
