import { join } from "node:path";
import { Command } from "commander";
import { object, oneOf } from "../checks.js";
import { openSource } from "../envs/open.js";
import { refuse, WhorlError } from "../errors.js";
import type { Device } from "../native/device.js";
import { presets } from "../ppo/presets.js";
import { PpoTrainer } from "../ppo/trainer.js";
import { consoleLogger } from "../tracking/console-logger.js";
import type { Listener } from "../tracking/events.js";
import { formatCount, formatEvaluation, formatNumber } from "../tracking/format.js";
import { jsonlLogger } from "../tracking/jsonl-logger.js";
import { autosave, evaluateEvery, keepBest } from "../tracking/listeners.js";
import { logTo } from "../tracking/logger.js";
import { addSetting, type Config, readConfig } from "./config.js";
import { deviceFlag, jsonFlag, threadsFlag, wholeNumber } from "./flags.js";
import { withTrainer } from "./lifetime.js";
import { printResult, reserveStandardOutput, tell } from "./output.js";
import { createRunFolder, findRunFolder, runFiles } from "./run-folder.js";

interface Flags {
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

const defaultSteps = 100_000;

const loggers = {
  console: () => consoleLogger(),
  jsonl: (folder: string) => jsonlLogger(join(folder, runFiles.metrics)),
};
type LoggerName = keyof typeof loggers;

export function trainCommand(): Command {
  return new Command("train")
    .description("Train a policy with PPO, save it and evaluate it")
    .argument("<env>", "a built-in id, or a module that exports `env` and perhaps `options`")
    .option("--seed <n>", "decides every random draw (default: 0)", wholeNumber(0))
    .option("--steps <n>", `the run's total steps (default: the preset's, or ${defaultSteps})`, wholeNumber(1))
    .option("--out <dir>", "the run's folder (default: a new one under runs/)")
    .option("--resume", "run what remains of the run in --out, or of this environment's latest")
    .addOption(deviceFlag())
    .addOption(threadsFlag())
    .option("--log <names>", "console, jsonl or none, with commas between", "console,jsonl")
    .option("--config <file>", "a JSON object of trainer options")
    .option("--set <key=value>", "one trainer option; may be repeated, and wins over --config", addSetting)
    .option("--eval-every <steps>", `evaluate this often, and keep the best policy in ${runFiles.best}`, wholeNumber(1))
    .addOption(jsonFlag())
    .addHelpText("after", "\nExample:\n  whorl train Pendulum-v1 --seed 1 --set hidden=[32,32] --out runs/swing")
    .action(train);
}

/** The options that the command line itself asks for. */
async function requestedOptions({ config, set, seed, steps: totalSteps, device, threads }: Flags): Promise<Config> {
  const flagged = Object.entries({ seed, totalSteps, device, threads }).filter(([, value]) => value !== undefined);
  const options: Config = {
    ...(config !== undefined && (await readConfig(config))),
    ...set,
    ...Object.fromEntries(flagged),
  };
  if ("env" in options) throw refuse("env", "the command's argument, and not an option", options.env);
  return options;
}

async function prepare(source: string, flags: Flags) {
  const requested = await requestedOptions(flags);
  const { env, options: exported = {} } = await openSource(source);
  if (flags.resume) {
    const folder = findRunFolder(source, flags.out);
    tell(`Resuming ${folder}`);
    return { folder, trainer: await PpoTrainer.load(join(folder, runFiles.checkpoint), { env, overrides: requested }) };
  }
  const defaults = typeof env === "string" ? presets[env] : object(exported, `The export "options" of ${source}`);
  const trainer = new PpoTrainer({ totalSteps: defaultSteps, ...defaults, ...requested, env });
  try {
    return { folder: createRunFolder(source, flags.out), trainer };
  } catch (error) {
    trainer.dispose();
    throw error;
  }
}

async function train(source: string, flags: Flags): Promise<void> {
  if (flags.json) reserveStandardOutput();
  const checkName = oneOf([...(Object.keys(loggers) as LoggerName[]), "none"]);
  const logNames = [...new Set(flags.log.split(",").map((name) => checkName(name.trim(), "--log")))].filter(
    (name) => name !== "none",
  );
  const { folder, trainer } = await prepare(source, flags);
  const checkpoint = join(folder, runFiles.checkpoint);
  const { device, deviceReason } = trainer;
  if (logNames.includes("console")) tell(`Training on the ${device === "cuda" ? "GPU" : "CPU"}, since ${deviceReason}`);

  const listeners: Listener[] = [autosave(checkpoint), logTo(...logNames.map((name) => loggers[name](folder)))];
  if (!logNames.includes("console")) listeners.push({ onWarning: (message) => tell(`Warning: ${message}`) });
  if (flags.evalEvery) listeners.push(evaluateEvery({ steps: flags.evalEvery }), keepBest(join(folder, runFiles.best)));

  const trainAndReport = async (signal: AbortSignal) => {
    const { steps, updates, seconds, stepsPerSecond } = await trainer.train({ signal, listeners });
    const evaluation = await trainer.evaluate({ episodes: 100, signal });
    printResult(
      flags.json,
      { env: source, device, deviceReason, steps, updates, seconds, stepsPerSecond, evaluation, checkpoint },
      [
        `Trained ${source} to ${formatCount(steps)} steps in ${formatNumber(seconds)} s (${formatCount(stepsPerSecond)} steps/s)`,
        `Evaluation: ${formatEvaluation(evaluation)}`,
        `Checkpoint: ${checkpoint}`,
      ],
    );
  };
  try {
    await withTrainer(trainer, trainAndReport);
  } catch (error) {
    if (!(error instanceof WhorlError) || error.code !== "ABORTED") throw error;
    const message = `Interrupted at ${formatCount(trainer.steps)} steps and saved to ${checkpoint}. Add --resume to continue`;
    tell(message);
    throw new WhorlError("ABORTED", message);
  }
}
