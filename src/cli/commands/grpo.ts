import { Option } from "commander";
import { wholeOptions } from "../../core/dotted-names.js";
import { formatNumber, plainText } from "../../core/format.js";
import type { ProblemRequest, Report, RowReading } from "../../runs/problems/problem.js";
import {
  adapterFlag,
  precisionFlag,
  quantizeFlag,
  rowReadingOf,
  urlFlag,
  WhorlCommand,
  wholeNumber,
  withRowFlags,
} from "../flags/common.js";
import { type RunFlags, requestedOptions, withRunFlags } from "../flags/run.js";

interface GrpoFlags extends RunFlags, RowReading, Omit<ProblemRequest, "params" | "reading"> {
  model?: string;
  adapter?: string;
  precision?: string;
  quantize?: string;
  vllm?: string[];
  adapterDir?: string;
}

export function grpoCommand(): WhorlCommand {
  const command = new WhorlCommand("grpo")
    .description("Fine-tune a language model with GRPO, and score it on held-out prompts before and after")
    .option("--model <name>", "a folder or a hub id (default: HuggingFaceTB/SmolLM2-135M-Instruct)")
    .addOption(adapterFlag("a PEFT adapter to start from"))
    .addOption(precisionFlag())
    .addOption(quantizeFlag())
    .option("--task <name>", "largest, sum, last-word or calibration (default: largest)")
    .option("--data <file>", "rows with a prompt each, in JSONL, JSON, CSV or Parquet")
    .option("--eval-data <file>", "held-out rows (default: a tenth of --data)")
    .option("--eval-rows <n>", "the most held-out prompts to score (default: 200, or the task's)", wholeNumber(1));
  withRowFlags(command)
    .option(
      "--rewards <name>",
      "a module that exports `rewards`, or exactMatch, numericAnswer or multipleChoice (default: the task's, or by the answers of --data)",
    )
    .addOption(
      new Option(
        "--env <env>",
        "a module that exports a text environment as `env`, or OpenEnv URLs with commas between",
      ).conflicts(["task", "data", "evalData", "fields", "rewards"]),
    )
    .option("--tree", "grow each prompt's completions by tree search; --set tree.numTrees=4 shapes it")
    .addOption(urlFlag("--vllm", "a vLLM server of the same model to generate with"))
    .option(
      "--adapter-dir <folder>",
      "where --vllm's servers read each step's adapter (default: the temporary folder)",
    );
  return withRunFlags(command, "the task's, or 100")
    .examples(
      "whorl grpo --task sum",
      "whorl grpo --data questions.jsonl --rewards rewards.ts --steps 200 --out runs/tutor",
    )
    .action(grpo);
}

function describeScores(report: Report): string {
  const { meanReturn, rewards, info, calibration, episodes, steps, truncatedFraction } = report;
  const figures = calibration
    ? {
        accuracy: calibration.accuracy,
        ECE: calibration.ece,
        Brier: calibration.brier,
        "best constant's Brier": calibration.constantBrier,
      }
    : { ...rewards, ...info };
  const parts = Object.entries(figures).map(
    ([name, mean]) => `${plainText(name)} ${mean === null ? "unscored" : formatNumber(mean)}`,
  );
  const cut = truncatedFraction
    ? `; ${formatNumber(100 * truncatedFraction)}% of replies were cut off at the length limit`
    : "";
  return `${formatNumber(meanReturn)} on ${episodes} held-out prompts at step ${steps} (${parts.join(", ")})${cut}`;
}

async function grpo(flags: GrpoFlags): Promise<void> {
  const { grpoRecipe } = await import("../../runs/recipes/grpo.js");
  const { completeRun, describeDevice, openCommandRun, say } = await import("../run.js");
  const { model, adapter: from, task, data, evalData, evalRows, rewards, env, vllm, adapterDir } = flags;
  const options = await requestedOptions(flags, { precision: flags.precision, quantize: flags.quantize });
  if (flags.tree && !wholeOptions(options).tree) options.tree = true;
  const problem = { task, data, evalData, evalRows, reading: rowReadingOf(flags), rewards, env };
  const request = { kind: "grpo", model, from, ...problem, vllm, adapterDir, options } as const;
  const run = await openCommandRun("whorl grpo", grpoRecipe, request, flags);
  if (flags.resume && wholeOptions(options).lora !== undefined)
    say(run, "The run keeps its own adapter, whatever lora says");
  say(run, `Training ${run.training.description} ${describeDevice(run.training)}`);

  await completeRun(run, flags.json, async (signal) => {
    const onBaseline = (before: Report) => say(run, `Before: ${describeScores(before)}`);
    const { evaluation, ...summary } = await run.train(signal, { onBaseline });
    const [before, after, adapter] = [evaluation.before as Report, evaluation.after, run.folder.at("adapter")];
    return {
      summary,
      fields: { before: before.meanReturn, after: after.meanReturn, evaluations: { before, after }, adapter },
      lines: [`Before: ${describeScores(before)}`, `After: ${describeScores(after)}`, `Adapter: ${adapter}`],
    };
  });
}
