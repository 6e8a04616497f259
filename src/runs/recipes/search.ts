// The recipe of `whorl search`: its rows, its judges and its generator, and the file that it goes on with.
import { basename, join } from "node:path";
import { treeRlForking } from "../../algorithms/search/options.js";
import { prepareSearch, type SearchRoot } from "../../algorithms/search/prepare.js";
import type { SearchResult } from "../../algorithms/search/result.js";
import { headerOf, runSearch } from "../../algorithms/search/search.js";
import type { Device } from "../../core/addon/device.js";
import { callable } from "../../core/checks.js";
import { wholeOptions } from "../../core/dotted-names.js";
import { refuse, WhorlError } from "../../core/errors.js";
import { readDataset } from "../../llm/datasets/dataset.js";
import { adapterWeightsFile } from "../../llm/files/folder.js";
import { checkGenerator } from "../../llm/generator.js";
import { LlamaCppGenerator } from "../../llm/generators/llama-cpp.js";
import { VllmGenerator } from "../../llm/generators/vllm.js";
import { llmJudge } from "../../llm/judges/judge.js";
import { rewardModel } from "../../llm/judges/reward-model.js";
import { LanguageModel, type LoadModelOptions } from "../../llm/model.js";
import type { Reward } from "../../llm/rewards/reward.js";
import type { Caller } from "../folder.js";
import { digestFile, digestModule, digestOf, isModule } from "../inputs.js";
import { builtInGrader, checkAnswers, openModule } from "../problems/graders.js";
import type { RowReading } from "../problems/problem.js";
import type { Options, RecipeContext } from "../recipe.js";
import { beginningOf, ResultFile, tokenTexts } from "../search-results.js";

export interface SearchRequest {
  prompt?: string;
  answer?: string;
  data?: string;
  reading?: RowReading;
  model?: string;
  adapter?: string;
  vllm?: string[];
  llamaCpp?: string[];
  tokenizer?: string;
  check?: string;
  judge?: string[];
  judgeModel?: string;
  rewardModel?: string[];
  preset?: string;
  seed?: number;
  out?: string;
  device?: Device;
  threads?: number;
  precision?: string;
  quantize?: string;
  options?: Options;
}

type Row = Record<string, unknown>;

async function openRows(request: SearchRequest): Promise<Row[]> {
  const { prompt, data, reading = {}, answer, check, judge } = request;
  if ((prompt === undefined) === (data === undefined))
    throw new WhorlError("INVALID_ARGUMENT", "Give either a prompt or --data");
  if (data !== undefined) return readDataset(data, reading);
  if (Object.keys(reading).length > 0)
    throw refuse("--data", "given with --fields, --decimal-mark or --first-choice", data);
  if (answer === undefined) return [{ prompt }];
  if (!check && !judge) throw refuse("--check or --judge", "given with --answer", check);
  return [{ prompt, answer }];
}

async function openCheck(source: string, rows: Row[], data: string | undefined): Promise<Reward> {
  if (isModule(source)) {
    const exports = await openModule(source, "--check", "REWARD_FAILED");
    return callable<Reward>()(exports.check ?? exports.default, `The export "check" of ${source}`);
  }
  const check = builtInGrader(source, "--check");
  if (data === undefined && !rows.every((row) => "answer" in row))
    throw refuse("--answer", `given with --check ${source}`, undefined);
  checkAnswers(check, rows, data ?? "--answer", `checked by ${source}`);
  return check;
}

async function openJudges(request: SearchRequest, rows: Row[]) {
  const { check, data, judge, judgeModel } = request;
  if ((judge === undefined) !== (judgeModel === undefined))
    throw new WhorlError("INVALID_ARGUMENT", "Give --judge and --judge-model together");
  const apiKey = process.env.WHORL_JUDGE_API_KEY || undefined;
  const asked = judge && judgeModel !== undefined ? llmJudge({ urls: judge, model: judgeModel, apiKey }) : undefined;
  return {
    check: check === undefined ? asked : await openCheck(check, rows, data),
    rewardModel:
      request.rewardModel &&
      rewardModel({ urls: request.rewardModel, apiKey: process.env.WHORL_REWARD_API_KEY || undefined }),
  };
}

function openGenerator(request: SearchRequest, loading: LoadModelOptions): Promise<object> {
  const { model, adapter, vllm, llamaCpp, tokenizer } = request;
  const urls = vllm ?? llamaCpp;
  if (!urls) {
    if (tokenizer !== undefined) throw refuse("--vllm or --llama-cpp", "given with --tokenizer", urls);
    return LanguageModel.load(model, { ...loading, adapter });
  }
  const apiKey = process.env.WHORL_GENERATOR_API_KEY || undefined;
  if (vllm) {
    if (model === undefined) throw refuse("--model", "given with --vllm: the name that it serves", model);
    return VllmGenerator.connect({ urls, model, tokenizer, apiKey });
  }
  if (tokenizer === undefined) throw refuse("--tokenizer", "given with --llama-cpp", tokenizer);
  return LlamaCppGenerator.connect({ urls, tokenizer, apiKey });
}

async function prepare(request: SearchRequest, onProgress: RecipeContext["onDownload"]) {
  const { device, threads, memoryBudgetMb, precision, quantize, ...settings } = wholeOptions(request.options);
  for (const name of ["generator", "prompts", "check", "rewardModel", "signal"]) {
    if (name in settings) throw refuse(name, "given by its flag, and not as an option", settings[name]);
  }
  const prompts = await openRows(request);
  const judges = await openJudges(request, prompts);
  const begun = await beginningOf(request.out);
  const asked = request.precision ?? precision ?? "auto";
  const loading = {
    device: request.device ?? device,
    threads: request.threads ?? threads,
    precision: asked === "auto" ? begun?.precision : asked,
    quantize: request.quantize ?? quantize ?? begun?.quantize,
    memoryBudgetMb,
    onProgress,
  };
  const generator = await openGenerator(request, loading as LoadModelOptions);
  const { info, facts } = checkGenerator(generator, "generator");
  const engine = info.kind === "native" ? LanguageModel.engineOf(generator) : null;
  if (begun) engine?.setPrecision(engine.precisionToResume(begun.precision));
  // A chat template may show the date, which must not change under a search that is continued.
  facts.tokenizer.templateTime = begun?.templateTime ?? null;
  const prepared = await prepareSearch({
    preset: info.kind === "native" ? "small" : "large",
    chat: facts.tokenizer.hasChatTemplate,
    ...(judges.rewardModel && { scoring: judges.check ? "mixed" : "rewardModel" }),
    // Every preset forked so when version 1 was written, and the same command must continue its file.
    ...(begun?.version === 1 && treeRlForking),
    ...(begun?.hasToolsColumn === false && { toolsColumn: null }),
    ...settings,
    ...(request.preset !== undefined && { preset: request.preset }),
    ...(request.seed !== undefined && { seed: request.seed }),
    ...judges,
    generator,
    prompts,
  });
  const model = {
    weights: engine?.facts.fingerprint ?? null,
    precision: engine?.precision ?? null,
    quantize: engine?.facts.quantize ?? null,
  };
  return { prepared, model, unrecorded: { precision: engine?.unrecordedPrecision ?? null, quantize: null } };
}

/** What decides the results and is not in them. It has no URL, which may change or hold a secret. */
async function identify({ check, judgeModel, adapter }: SearchRequest) {
  return {
    check: check === undefined ? null : basename(check),
    checkDigest: check !== undefined && isModule(check) ? await digestModule(check) : null,
    judgeModel: judgeModel ?? null,
    adapter: adapter === undefined ? null : await digestFile(join(adapter, adapterWeightsFile)),
  };
}

export async function openSearch(
  request: SearchRequest,
  command: Pick<Caller, "tell"> & Pick<RecipeContext, "onDownload">,
) {
  const { prepared, model, unrecorded } = await prepare(request, command.onDownload);
  const { roots } = prepared;
  const { tokenizer } = prepared.generator.facts;
  const identity = { ...(await identify(request)), ...model };
  const inputsOf = ({ row }: SearchRoot) => ({ ...identity, row: digestOf(row) });
  const expectedAt = (index: number) =>
    roots[index] && { ...headerOf(prepared, roots[index]), inputs: inputsOf(roots[index]), unrecorded };
  const file = request.out === undefined ? undefined : await ResultFile.open(request.out, command.tell);
  let done = 0;
  return {
    prompts: roots.length,
    tokenizer,
    /** The results that the file has already. */
    async *earlier(): AsyncGenerator<SearchResult> {
      for await (const result of file?.earlier(expectedAt) ?? []) {
        done++;
        yield result;
      }
    },
    /** The others, each once it is in the file. */
    async *remaining(signal: AbortSignal): AsyncGenerator<SearchResult> {
      for await (const result of runSearch({ ...prepared, roots: roots.slice(done), signal })) {
        const inputs = { ...inputsOf(roots[done++] as SearchRoot), templateTime: tokenizer.templateTime };
        await file?.append(result, inputs, tokenTexts(result.nodes, tokenizer));
        yield result;
      }
    },
    [Symbol.asyncDispose]: async () => file?.close(),
  };
}
