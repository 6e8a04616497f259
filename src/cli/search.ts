import { wholeOptions } from "../dotted-names.js";
import { refuse, WhorlError } from "../errors.js";
import { countOf, formatCount, formatNumber } from "../format.js";
import { checkGenerator } from "../llm/generator.js";
import type { LoadModelOptions } from "../llm/model.js";
import { type Job, prepareSearch } from "../search/prepare.js";
import type { SearchResult } from "../search/result.js";
import { headingOf, runSearch } from "../search/search.js";
import { statisticsOf, sum } from "../statistics.js";
import { configuredOptions } from "./config.js";
import { digestOf } from "./digest.js";
import { runThenClose } from "./lifetime.js";
import { printResult, tell } from "./output.js";
import type { SearchFlags } from "./search-command.js";
import { describeFindings, describePrompt, drawForest } from "./search-drawing.js";
import { ResultFile } from "./search-file.js";
import { identify, openGenerator, openJudges, openRows } from "./search-inputs.js";
import { tokenTexts } from "./search-tokens.js";

async function prepare(prompt: string | undefined, flags: SearchFlags) {
  const { device, threads, memoryBudgetMb, ...settings } = wholeOptions(await configuredOptions(flags));
  for (const name of ["generator", "prompts", "check", "rewardModel", "signal"]) {
    if (name in settings) throw refuse(name, "given by its flag, and not as an option", settings[name]);
  }
  const prompts = await openRows(prompt, flags);
  const judges = await openJudges(flags, prompts);
  const loading = { device: flags.device ?? device, threads: flags.threads ?? threads, memoryBudgetMb };
  const generator = await openGenerator(flags, loading as LoadModelOptions);
  const { info, facts } = checkGenerator(generator, "generator");
  return prepareSearch({
    preset: info.kind === "native" ? "small" : "large",
    chat: facts.tokenizer.hasChatTemplate,
    ...(judges.rewardModel && { scoring: judges.check ? "mixed" : "rewardModel" }),
    ...settings,
    ...(flags.preset !== undefined && { preset: flags.preset }),
    ...(flags.seed !== undefined && { seed: flags.seed }),
    ...judges,
    generator,
    prompts,
  });
}

type Figures = Pick<SearchResult, "generatedTokens" | "meanScore"> & { passed: number | null };

function summarise(figures: Figures[]) {
  const summary = {
    prompts: figures.length,
    generatedTokens: sum(figures.map(({ generatedTokens }) => generatedTokens)),
    meanScore: statisticsOf(figures.map(({ meanScore }) => meanScore)).mean,
    passRate: statisticsOf(figures.map(({ passed }) => passed)).mean,
  };
  const { prompts, generatedTokens, meanScore, passRate } = summary;
  const parts = [
    `${formatCount(prompts)} prompts`,
    passRate !== null && `${formatNumber(100 * passRate)}% with a correct leaf`,
    meanScore !== null && `mean score ${formatNumber(meanScore)}`,
    `${formatCount(generatedTokens)} tokens`,
  ];
  return { summary, line: parts.filter(Boolean).join(", ") };
}

export async function search(prompt: string | undefined, flags: SearchFlags): Promise<void> {
  const { json, out } = flags;
  const prepared = await prepare(prompt, flags);
  const { jobs } = prepared;
  const identity = await identify(flags);
  const inputsOf = ({ row }: Job) => ({ ...identity, row: digestOf(row) });
  const expectedAt = (index: number) =>
    jobs[index] && { ...headingOf(prepared, jobs[index]), inputs: inputsOf(jobs[index]) };
  const canvas = {
    tokenizer: prepared.generator.facts.tokenizer,
    columns: process.stdout.columns || 120,
    colour: process.stdout.isTTY ? process.stdout.hasColors() : /^[123]$/.test(process.env.FORCE_COLOR ?? ""),
  };
  const draws = !json && (out === undefined || jobs.length === 1);

  const [figures, results]: [Figures[], SearchResult[]] = [[], []];
  const take = (result: SearchResult) => {
    const { generatedTokens, meanScore, passAtK } = result;
    figures.push({ generatedTokens, meanScore, passed: passAtK.at(-1) ?? null });
    if (json && out === undefined) results.push(result);
    if (draws) process.stdout.write(`${drawForest(result, canvas).join("\n")}\n${jobs.length > 1 ? "\n" : ""}`);
  };

  const file = out === undefined ? undefined : await ResultFile.open(out);
  await runThenClose({ [Symbol.asyncDispose]: async () => file?.close() }, async (signal) => {
    for await (const result of file?.earlier(expectedAt) ?? []) take(result);
    const resumed = figures.length;
    if (resumed === 0) tell(`Searching ${countOf(jobs.length, "prompt")}...`);
    else tell(`${out} already has ${formatCount(resumed)} of ${formatCount(jobs.length)} prompts`);
    try {
      for await (const result of runSearch({ ...prepared, jobs: jobs.slice(resumed), signal })) {
        await file?.append(result, inputsOf(jobs[figures.length] as Job), tokenTexts(result.nodes, canvas.tokenizer));
        take(result);
        if (!draws)
          tell(`${figures.length}/${jobs.length} ${describePrompt(result, canvas, 40)}: ${describeFindings(result)}`);
      }
    } catch (error) {
      if (!file || !signal.aborted) throw error;
      const kept = `${formatCount(figures.length)} of ${formatCount(jobs.length)} prompts`;
      throw new WhorlError("ABORTED", `Interrupted with ${kept} in ${out}. Run the same command to continue`);
    }
    const { summary, line } = summarise(figures);
    const lines = [...(jobs.length > 1 ? [line] : []), ...(file ? [`Results: ${out}`] : [])];
    if (json || lines.length > 0) printResult(json, { ...summary, resumed, ...(file ? { out } : { results }) }, lines);
  });
}
