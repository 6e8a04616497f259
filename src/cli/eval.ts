import { Command } from "commander";
import type { VectorizeOptions } from "../envs/vectorize.js";
import { WhorlError } from "../errors.js";
import { formatCount, formatEvaluation, formatNumber } from "../format.js";
import { PpoTrainer } from "../ppo/trainer.js";
import { openEnv } from "../problems/open-env.js";
import { vectorizeFlag, workersFlag } from "./env-flags.js";
import { examples, jsonFlag, seedFlag, threadsFlag, wholeNumber } from "./flags.js";
import { runThenClose } from "./lifetime.js";
import { printResult } from "./output.js";
import { checkpointAt, warnIfWaiting } from "./run-folder.js";

interface Flags {
  env?: string;
  episodes: number;
  seed?: number;
  threads?: number;
  vectorize?: VectorizeOptions["vectorize"];
  workers?: number;
  json?: boolean;
}

export function evalCommand(): Command {
  return new Command("eval")
    .description("Play episodes with a checkpoint's policy, taking the likeliest actions")
    .argument("<checkpoint>", "a checkpoint, or a run's folder, on disk or at an s3:// URL")
    .option("--env <env>", "what it was trained on, unless that is built in: a module, gym:<id> or OpenEnv URLs")
    .option("--episodes <n>", "how many to play", wholeNumber(1), 100)
    .addOption(seedFlag("decides the episodes (default: the run's seed)"))
    .addOption(threadsFlag())
    .addOption(vectorizeFlag())
    .addOption(workersFlag())
    .addOption(jsonFlag())
    .addHelpText(
      "after",
      examples("whorl eval runs/CartPole-v1-1 --episodes 1000", "whorl eval runs/maze/best.safetensors --env maze.ts"),
    )
    .action(evaluate);
}

/** Whoever ran `whorl trade` wrote no environment, and could not guess what is being asked for. */
async function withTradingAdvice(error: WhorlError, checkpoint: string): Promise<WhorlError> {
  const { isOfTradingRun } = await import("../trading/checkpoint.js");
  if (!(await isOfTradingRun(checkpoint))) return error;
  const advice =
    "Its scores are in the run's backtest.json. For other bars, open its trader.safetensors with Trader.load";
  return new WhorlError(
    "CHECKPOINT_FOREIGN",
    `${checkpoint} is of a trading run, which is backtested and not played. ${advice}`,
  );
}

async function evaluate(path: string, { env: source, episodes, seed, json, ...placement }: Flags): Promise<void> {
  const checkpoint = await checkpointAt(path);
  const env = source === undefined ? undefined : await openEnv(source);
  // Evaluation runs on the CPU, so a GPU would only hold the trainer's buffers.
  const overrides = { ...placement, device: "cpu" } as const;
  const trainer = await PpoTrainer.load(checkpoint, { env, overrides }).catch(async (error) => {
    throw env === undefined && error.code === "INVALID_ARGUMENT" ? await withTradingAdvice(error, checkpoint) : error;
  });
  await warnIfWaiting(checkpoint);
  await runThenClose(trainer, async (signal) => {
    const evaluation = await trainer.evaluate({ episodes, seed, signal });
    printResult(json, evaluation, [
      `After ${formatCount(evaluation.steps)} steps of training: ${formatEvaluation(evaluation)}`,
      `Returns from ${formatNumber(evaluation.minReturn)} to ${formatNumber(evaluation.maxReturn)}; mean length ${formatNumber(evaluation.meanLength)}`,
    ]);
  });
}
