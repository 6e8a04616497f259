// `whorl eval` of a small policy.
import { PpoTrainer } from "../../../algorithms/ppo/trainer.js";
import { refuse, WhorlError } from "../../../core/errors.js";
import { formatCount, formatEvaluation, formatNumber } from "../../../core/format.js";
import { openSource } from "../../../envs/open.js";
import type { VectorizeOptions } from "../../../envs/vector/vectorizer.js";
import { checkpointAt } from "../../../runs/folder.js";
import { paramsOfRun } from "../../../runs/record.js";
import { type ParamFlags, paramsOf } from "../../flags/env.js";
import { printResult, tell, warnIfWaiting } from "../../output.js";
import { runThenClose } from "../../signals.js";

export interface PolicyFlags extends ParamFlags, Pick<VectorizeOptions, "vectorize" | "workers"> {
  env?: string;
  episodes?: number;
  seed?: number;
  threads?: number;
  json?: boolean;
}

/** Whoever ran `whorl trade` wrote no environment, and could not guess what is being asked for. */
async function withTradingAdvice(error: WhorlError, checkpoint: string): Promise<WhorlError> {
  const { isOfTradingRun } = await import("../../../tasks/trading/checkpoint.js");
  if (!(await isOfTradingRun(checkpoint))) return error;
  const advice =
    "Its scores are in the run's backtest.json. For other bars, open its trader.safetensors with Trader.load";
  return new WhorlError(
    "CHECKPOINT_FOREIGN",
    `${checkpoint} is of a trading run, which is backtested and not played. ${advice}`,
  );
}

async function openEnvOf(checkpoint: string, source: string | undefined, set: PolicyFlags["set"]) {
  if (source === undefined && set) throw refuse("--env", "given with --set", source);
  if (source === undefined) return undefined;
  const { env, params = {} } = await openSource(source, paramsOf(set, await paramsOfRun(checkpoint, source)));
  if (Object.keys(params).length > 0) tell(`Playing ${source} with ${JSON.stringify(params)}`);
  return env;
}

export async function evaluatePolicy(path: string, flags: PolicyFlags): Promise<void> {
  const { env: source, set, episodes = 100, seed, json, ...placement } = flags;
  const checkpoint = await checkpointAt(path);
  const env = await openEnvOf(checkpoint, source, set);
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
