// Checks a search's options and every prompt, before anything is generated.
import { Pacer } from "../../core/abort.js";
import {
  abortSignal,
  callable,
  checkOptions,
  isObject,
  listOf,
  object,
  oneOf,
  optional,
  withDefault,
} from "../../core/checks.js";
import { messageOf, refuse, WhorlError } from "../../core/errors.js";
import { deriveSeed } from "../../core/seeds.js";
import { placeOfRow } from "../../llm/datasets/rows.js";
import { promptOf } from "../../llm/datasets/transcripts.js";
import { checkGenerator, type TokenGenerator } from "../../llm/generator.js";
import { chatByDefault, checkTokenIds, encodePrompt } from "../../llm/prompts.js";
import { checkRowFor } from "../../llm/rewards/reward.js";
import { checkRewardConcurrency, checkRewardTimeout } from "../../llm/rewards/scorer.js";
import type { CheckedPrompt, Prompt, Tool } from "../../llm/types.js";
import { type Root, requireForking } from "./grow.js";
import { isChecked, type Judging } from "./judge.js";
import {
  checkValueBackup,
  mostLeaves,
  type PresetName,
  presets,
  type SearchSettings,
  settingChecks,
  treeRlForking,
} from "./options.js";

/** A checked prompt, from which its trees grow. */
export interface SearchRoot extends Root {
  /** For errors. */
  name: string;
  row: Record<string, unknown> & { prompt: Prompt };
  /** The prompt as the judges read it. */
  asked: CheckedPrompt;
  tools: readonly Tool[] | undefined;
}

export interface Search {
  generator: TokenGenerator;
  roots: SearchRoot[];
  /** Each root has a `maxCompletionLength` of its own. */
  settings: Omit<SearchSettings, "maxCompletionLength">;
  judging: Judging;
  signal: AbortSignal | undefined;
}

const mostPrompts = 2 ** 20;

function requireJudges({ check, rewardModel }: Judging, scoring: SearchSettings["scoring"]): void {
  if (scoring !== "binary" && !rewardModel)
    throw refuse("rewardModel", `given, since scoring is "${scoring}"`, rewardModel);
  if (scoring !== "rewardModel" && rewardModel && !check)
    throw refuse("scoring", '"rewardModel", since there is a rewardModel and no check', scoring);
}

export async function prepareSearch(options: unknown): Promise<Search> {
  const given = object(options, "options");
  const generator = checkGenerator(given.generator, "generator");
  const { facts } = generator;
  const checkPreset = withDefault("large", oneOf(Object.keys(presets) as PresetName[]));
  const preset = presets[checkPreset(given.preset, "preset")];
  // A preset's own way of forking may need what servers cannot do.
  const forking = generator.info.kind === "native" ? preset.forking : treeRlForking;
  const checked = checkOptions(options, {
    ...settingChecks,
    forksPerTree: withDefault(forking.forksPerTree, settingChecks.forksPerTree),
    branchesPerFork: withDefault(forking.branchesPerFork, settingChecks.branchesPerFork),
    distinctBranches: withDefault(forking.distinctBranches, settingChecks.distinctBranches),
    ranking: withDefault(forking.ranking, settingChecks.ranking),
    valueBackup: checkValueBackup(given.distinctBranches ?? forking.distinctBranches),
    generator: checkGenerator,
    preset: checkPreset,
    prompts: listOf((entry) => (isObject(entry) ? entry : { prompt: entry }) as SearchRoot["row"], mostPrompts),
    temperature: withDefault(preset.temperature, settingChecks.temperature),
    chat: optional(settingChecks.chat),
    maxCompletionLength: optional(settingChecks.maxCompletionLength),
    stopTokenIds: (ids = facts.stopTokenIds, name) => [...checkTokenIds(ids, name, facts)],
    check: optional(callable<Judging["check"]>()),
    rewardModel: optional(callable<Judging["rewardModel"]>()),
    scoringConcurrency: checkRewardConcurrency,
    scoringTimeoutSeconds: checkRewardTimeout,
    judgeFailures: withDefault("error", oneOf(["error", "skip"])),
    signal: optional(abortSignal),
  });
  const { generator: _, preset: __, prompts, maxCompletionLength, chat, signal, ...rest } = checked;
  const { check, rewardModel, scoringConcurrency, scoringTimeoutSeconds, judgeFailures, ...others } = rest;
  const settings = { ...others, chat: chat ?? chatByDefault(prompts[0]?.prompt, facts) };
  const limits = { concurrency: scoringConcurrency, timeoutSeconds: scoringTimeoutSeconds };
  const judging = { check, rewardModel, limits, skipsFailures: judgeFailures === "skip" };
  mostLeaves(settings);
  requireForking(settings, generator.info);
  requireJudges(judging, settings.scoring);

  const { positions } = facts.architecture;
  const [roots, repeats, pacer] = [[] as SearchRoot[], new Map<number, number>(), new Pacer(signal)];
  for (const [index, row] of prompts.entries()) {
    if (pacer.due) await pacer.pause();
    const name = `prompts[${index}]`;
    const promptName = row === (given.prompts as unknown[])[index] ? `${name}.prompt` : name;
    const { prompt: posed, asked, ...chatSettings } = promptOf(row, name, settings, promptName);
    const prompt = encodePrompt(posed, promptName, facts, chatSettings);
    try {
      if (check && isChecked(judging, settings, row)) checkRowFor(check, row);
    } catch (cause) {
      throw new WhorlError("INVALID_DATA", `${placeOfRow(row) ?? name}: ${messageOf(cause)}`, { cause });
    }
    const room = positions - prompt.length;
    if (room < (maxCompletionLength ?? 1)) {
      const wanted = maxCompletionLength ? `the ${maxCompletionLength} of maxCompletionLength` : "a response";
      const problem = `${promptName} has ${prompt.length} tokens, so the model's limit of ${positions} leaves no room`;
      throw new WhorlError("INVALID_ARGUMENT", `${problem} for ${wanted}`);
    }
    // By its tokens and not its place, so that other prompts change nothing. Only a repeat must differ.
    const identity = prompt.reduce((hash, token) => deriveSeed(hash, token), 0);
    const repeat = repeats.get(identity) ?? 0;
    repeats.set(identity, repeat + 1);
    roots.push({
      name,
      row,
      asked,
      tools: chatSettings.tools,
      prompt,
      seed: deriveSeed(settings.seed, identity, repeat),
      maxCompletionLength: maxCompletionLength ?? Math.min(room, preset.maxCompletionLength),
    });
  }
  return { generator, roots, settings, judging, signal };
}
