// What the flags of `whorl search` name: its rows, its judges and its generator.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { callable } from "../checks.js";
import { readDataset } from "../data/dataset.js";
import { refuse, WhorlError } from "../errors.js";
import { LlamaCppGenerator } from "../generators/llama-cpp.js";
import { VllmGenerator } from "../generators/vllm.js";
import { llmJudge } from "../judges/judge.js";
import { rewardModel } from "../judges/reward-model.js";
import { adapterWeightsFile } from "../llm/files/file-names.js";
import { LanguageModel, type LoadModelOptions } from "../llm/model.js";
import { builtInGrader, checkAnswers, isModule, openModule } from "../problems/graders.js";
import type { Reward } from "../rewards/types.js";
import { downloadBar } from "./download-bar.js";
import type { SearchFlags } from "./search-command.js";

type Row = Record<string, unknown>;

export async function openRows(prompt: string | undefined, flags: SearchFlags): Promise<Row[]> {
  const { data, fields, answer, check, judge } = flags;
  if ((prompt === undefined) === (data === undefined))
    throw new WhorlError("INVALID_ARGUMENT", "Give either a prompt or --data");
  if (data !== undefined) return readDataset(data, { fields });
  if (fields) throw refuse("--data", "given with --fields", data);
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
  checkAnswers(
    check,
    rows,
    (row) => `${data === undefined ? "--answer" : `${data}, row ${row}`}, checked by ${source}`,
  );
  return check;
}

export async function openJudges(flags: SearchFlags, rows: Row[]) {
  const { check, data, judge, judgeModel } = flags;
  if ((judge === undefined) !== (judgeModel === undefined))
    throw new WhorlError("INVALID_ARGUMENT", "Give --judge and --judge-model together");
  const apiKey = process.env.WHORL_JUDGE_API_KEY || undefined;
  const asked = judge && judgeModel !== undefined ? llmJudge({ urls: judge, model: judgeModel, apiKey }) : undefined;
  return {
    check: check === undefined ? asked : await openCheck(check, rows, data),
    rewardModel:
      flags.rewardModel &&
      rewardModel({ urls: flags.rewardModel, apiKey: process.env.WHORL_REWARD_API_KEY || undefined }),
  };
}

export function openGenerator(flags: SearchFlags, loading: LoadModelOptions): Promise<object> {
  const { model, adapter, vllm, llamaCpp, tokenizer } = flags;
  const urls = vllm ?? llamaCpp;
  if (!urls) {
    if (tokenizer !== undefined) throw refuse("--vllm or --llama-cpp", "given with --tokenizer", urls);
    return LanguageModel.load(model, { ...loading, adapter, onProgress: downloadBar() });
  }
  const apiKey = process.env.WHORL_GENERATOR_API_KEY || undefined;
  if (vllm) {
    if (model === undefined) throw refuse("--model", "given with --vllm: the name that it serves", model);
    return VllmGenerator.connect({ urls, model, tokenizer, apiKey });
  }
  if (tokenizer === undefined) throw refuse("--tokenizer", "given with --llama-cpp", tokenizer);
  return LlamaCppGenerator.connect({ urls, tokenizer, apiKey });
}

/** What decides the results and is not in them. It has no URL, which may change or hold a secret. */
export async function identify({ check, judgeModel, adapter }: SearchFlags) {
  const weights = adapter === undefined ? undefined : await readFile(join(adapter, adapterWeightsFile));
  return {
    check: check === undefined ? null : basename(check),
    judgeModel: judgeModel ?? null,
    adapter: weights ? createHash("sha256").update(weights).digest("hex") : null,
  };
}
