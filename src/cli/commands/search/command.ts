import { Option } from "commander";
import type { SearchResult } from "../../../algorithms/search/result.js";
import { WhorlError } from "../../../core/errors.js";
import { countOf, formatCount, formatNumber } from "../../../core/format.js";
import { statisticsOf, sum } from "../../../core/statistics.js";
import type { RowReading } from "../../../runs/problems/problem.js";
import type { SearchRequest } from "../../../runs/recipes/search.js";
import {
  adapterFlag,
  deviceFlag,
  graderList,
  precisionFlag,
  quantizeFlag,
  rowReadingOf,
  seedFlag,
  threadsFlag,
  urlFlag,
  WhorlCommand,
  withRowFlags,
} from "../../flags/common.js";
import { type ConfigFlags, configFlag, configuredOptions, setFlag } from "../../flags/config.js";
import { downloadBar, printResult, tell, writeOutput } from "../../output.js";
import { runThenClose } from "../../signals.js";

interface SearchFlags extends ConfigFlags, RowReading, Omit<SearchRequest, "prompt" | "reading" | "options"> {
  json?: boolean;
}

const onlyHere = ["adapter", "device", "threads", "precision", "quantize"];

export function searchCommand(): WhorlCommand {
  const command = new WhorlCommand("search")
    .description("Sample responses, fork them at the tokens that the model was least sure of, and draw the trees")
    .argument("[prompt]", "one prompt, in place of --data")
    .addOption(new Option("--answer <text>", "the prompt's right answer, for --check or --judge").conflicts("data"))
    .option("--data <file>", "rows with a prompt each, in JSONL, JSON, CSV or Parquet");
  return withRowFlags(command)
    .option(
      "--model <name>",
      "a folder, a hub id, or the name that vLLM serves (default: HuggingFaceTB/SmolLM2-135M-Instruct)",
    )
    .addOption(precisionFlag())
    .addOption(quantizeFlag())
    .addOption(adapterFlag("a PEFT adapter"))
    .addOption(urlFlag("--vllm", "a vLLM server to generate with").conflicts([...onlyHere, "llamaCpp"]))
    .addOption(urlFlag("--llama-cpp", "a llama.cpp server to generate with").conflicts([...onlyHere, "model"]))
    .option("--tokenizer <name>", "the folder or hub id of the servers' model (default: --model, with vLLM)")
    .option("--check <name>", `a module that exports \`check\`, or ${graderList}`)
    .addOption(urlFlag("--judge", "an OpenAI-compatible server that checks the responses").conflicts("check"))
    .option("--judge-model <name>", "the model that --judge asks")
    .addOption(urlFlag("--reward-model", "a server that scores the responses"))
    .addOption(
      new Option("--preset <name>", "the size of the search (default: small, or large with servers)").choices([
        "small",
        "large",
      ]),
    )
    .addOption(seedFlag())
    .option("--out <file>", "JSON Lines, a result for each prompt; a second run continues it")
    .addOption(deviceFlag())
    .addOption(threadsFlag())
    .addOption(configFlag("search"))
    .addOption(setFlag("search"))
    .examples(
      'whorl search "What is 17 + 25?" --answer 42 --check numericAnswer',
      "whorl search --data test.jsonl --check numericAnswer --out runs/trees.jsonl",
    )
    .action(search);
}

type Figures = Pick<SearchResult, "generatedTokens" | "meanScore" | "truncatedFraction"> & { passed: number | null };

function summarise(figures: Figures[]) {
  const summary = {
    prompts: figures.length,
    generatedTokens: sum(figures.map(({ generatedTokens }) => generatedTokens)),
    meanScore: statisticsOf(figures.map(({ meanScore }) => meanScore)).mean,
    passRate: statisticsOf(figures.map(({ passed }) => passed)).mean,
    truncatedFraction: statisticsOf(figures.map(({ truncatedFraction }) => truncatedFraction)).mean,
  };
  const { prompts, generatedTokens, meanScore, passRate, truncatedFraction } = summary;
  const parts = [
    `${formatCount(prompts)} prompts`,
    passRate !== null && `${formatNumber(100 * passRate)}% with a correct leaf`,
    meanScore !== null && `mean score ${formatNumber(meanScore)}`,
    truncatedFraction && `${formatNumber(100 * truncatedFraction)}% of leaves cut off`,
    `${formatCount(generatedTokens)} tokens`,
  ];
  return { summary, line: parts.filter(Boolean).join(", ") };
}

async function search(prompt: string | undefined, flags: SearchFlags): Promise<void> {
  const { openSearch } = await import("../../../runs/recipes/search.js");
  const { describeFindings, describePrompt, drawForest } = await import("./drawing.js");
  const { json, out } = flags;
  const request = { ...flags, prompt, reading: rowReadingOf(flags), options: await configuredOptions(flags) };
  const run = await openSearch(request, { tell, onDownload: downloadBar() });
  const { prompts, tokenizer } = run;
  const canvas = {
    tokenizer,
    columns: process.stdout.columns || 120,
    colour: process.stdout.isTTY ? process.stdout.hasColors() : /^[123]$/.test(process.env.FORCE_COLOR ?? ""),
  };
  const draws = !json && (out === undefined || prompts === 1);

  const [figures, results]: [Figures[], SearchResult[]] = [[], []];
  const take = (result: SearchResult) => {
    const { generatedTokens, meanScore, truncatedFraction, passAtK } = result;
    figures.push({ generatedTokens, meanScore, truncatedFraction, passed: passAtK.at(-1) ?? null });
    if (json && out === undefined) results.push(result);
    if (draws) writeOutput(`${drawForest(result, canvas).join("\n")}\n${prompts > 1 ? "\n" : ""}`);
  };

  await runThenClose(run, async (signal) => {
    for await (const result of run.earlier()) take(result);
    const resumed = figures.length;
    if (resumed === 0) tell(`Searching ${countOf(prompts, "prompt")}...`);
    else tell(`${out} already has ${formatCount(resumed)} of ${formatCount(prompts)} prompts`);
    try {
      for await (const result of run.remaining(signal)) {
        take(result);
        if (!draws)
          tell(`${figures.length}/${prompts} ${describePrompt(result, canvas, 40)}: ${describeFindings(result)}`);
      }
    } catch (error) {
      if (out === undefined || !signal.aborted) throw error;
      const kept = `${formatCount(figures.length)} of ${formatCount(prompts)} prompts`;
      throw new WhorlError("ABORTED", `Interrupted with ${kept} in ${out}. Run the same command to continue`);
    }
    const { summary, line } = summarise(figures);
    const lines = [...(prompts > 1 ? [line] : []), ...(out ? [`Results: ${out}`] : [])];
    if (json || lines.length > 0) printResult(json, { ...summary, resumed, ...(out ? { out } : { results }) }, lines);
  });
}
