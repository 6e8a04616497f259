import { Option } from "commander";
import { wholeOptions } from "../../../core/dotted-names.js";
import { shellWord } from "../../../core/format.js";
import type { ProblemRequest, Report, RowReading } from "../../../runs/problems/problem.js";
import {
  adapterFlag,
  graderList,
  precisionFlag,
  quantizeFlag,
  rowReadingOf,
  urlFlag,
  WhorlCommand,
  wholeNumber,
  withRowFlags,
} from "../../flags/common.js";
import { type RunFlags, requestedOptions, withRunFlags } from "../../flags/run.js";
import { printResult } from "../../output.js";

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
      `a module that exports \`rewards\`, or ${graderList} (default: the task's, or by the answers of --data)`,
    )
    .addOption(
      new Option(
        "--env <env>",
        "a module that exports a text environment as `env`, or OpenEnv URLs with commas between",
      ).conflicts(["task", "data", "evalData", "fields", "rewards"]),
    )
    .option("--rollout <module>", "a module that exports your agent as `rollout`, and perhaps its `dataset`")
    .addOption(urlFlag("--judge", "an OpenAI-compatible server that ranks each group, where you have no reward"))
    .option("--judge-model <name>", "the model that --judge asks")
    .option("--demonstrations <file>", "transcripts, or prompts with completions, to imitate before GRPO begins")
    .option("--supervised", "only imitate the replies in --data, with no rewards")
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
      "whorl grpo --rollout agent.ts --data tasks.jsonl --demonstrations transcripts.jsonl",
      "whorl grpo --supervised --data transcripts.jsonl",
    )
    .action(grpo);
}

async function grpo(flags: GrpoFlags): Promise<void> {
  const { grpoRecipe } = await import("../../../runs/recipes/grpo.js");
  const { completeRun, describeDevice, openCommandRun, say } = await import("../../run.js");
  const { describeChange, describeReplies, describeScores } = await import("./report.js");
  const { model, adapter: from, task, data, evalData, evalRows, rewards, env, vllm, adapterDir } = flags;
  const { rollout, demonstrations, judge, judgeModel, precision, quantize, supervised: supervisedOnly } = flags;
  const options = await requestedOptions(flags, { precision, quantize, supervisedOnly });
  if (flags.tree && !wholeOptions(options).tree) options.tree = true;
  const rows = { task, data, evalData, evalRows, demonstrations, reading: rowReadingOf(flags) };
  const grading = { rewards, env, rollout, judge, judgeModel };
  const request = { kind: "grpo", model, from, ...rows, ...grading, vllm, adapterDir, options } as const;
  const run = await openCommandRun("whorl grpo", grpoRecipe, request, flags);
  if (flags.resume && wholeOptions(options).lora !== undefined)
    say(run, "The run keeps its own adapter, whatever lora says");
  say(run, `Training ${run.training.description} ${describeDevice(run.training)}`);

  await completeRun(run, flags.json, async (signal) => {
    const noun = run.training.playsEpisodes ? "episode" : "prompt";
    // Each score is a line of the result, said once, as soon as it is known.
    const onScore = (when: "before" | "warmedUp", score: Report) => {
      const line = `${when === "before" ? "Before" : "After the warm-up"}: ${describeScores(score, noun)}`;
      if (flags.json) say(run, line);
      else printResult(false, {}, [line]);
    };
    const { evaluation, ...summary } = await run.train(signal, { onScore });
    const { warmedUp, after, replies } = evaluation;
    const [before, adapter, place] = [evaluation.before as Report, run.folder.at("adapter"), run.folder.place];
    const means = { before: before.meanReturn, warmedUp: warmedUp?.meanReturn, after: after.meanReturn };
    return {
      summary,
      fields: { ...means, evaluations: { before, warmedUp, after }, replies, adapter },
      lines: [
        `After: ${describeScores(after, noun)}`,
        ...describeChange({ before, warmedUp, after }, replies, noun),
        ...describeReplies(replies),
        `Adapter: ${adapter}`,
        `Talk to it with: whorl chat ${shellWord(place)}`,
        `Ship it with: whorl export ${shellWord(place)}`,
      ],
    };
  });
}
