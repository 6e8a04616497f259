// The built-in checkers, and users' modules, as flags and jobs name them.
import { resolve } from "node:path";
import type { GrpoResources } from "../../algorithms/grpo/options.js";
import { isObject, object, oneOf } from "../../core/checks.js";
import { type ErrorCode, messageOf, refuse, WhorlError } from "../../core/errors.js";
import { importModule } from "../../core/imports.js";
import { asText } from "../../core/json.js";
import { isFile } from "../../io/disk.js";
import { placeOfRow } from "../../llm/datasets/rows.js";
import { hasDemonstration } from "../../llm/datasets/transcripts.js";
import { rankingJudge } from "../../llm/judges/ranking.js";
import { isMathReference } from "../../llm/rewards/answers/math.js";
import { exactMatch, multipleChoice, numericAnswer } from "../../llm/rewards/built-in.js";
import { matchesJson } from "../../llm/rewards/json/matches-json.js";
import { type BuiltInReward, checkRowFor } from "../../llm/rewards/reward.js";
import { graderNames, isModule } from "../inputs.js";

const builtIn = { exactMatch: () => exactMatch({ strict: false }), numericAnswer, multipleChoice, matchesJson };

export async function openModule(source: string, flag: string, code: ErrorCode): Promise<Record<string, unknown>> {
  if (!isFile(source)) throw refuse(flag, "the path of a module that exists", source);
  return importModule(resolve(source), source, code);
}

export function builtInGrader(name: string, flag: string): BuiltInReward {
  return builtIn[oneOf(graderNames)(name, flag)]();
}

/** Finds an answer that cannot be read now, and not in the middle of the run. */
export function checkAnswers(grader: BuiltInReward, rows: readonly unknown[], source: string, how: string): void {
  for (const [index, row] of rows.entries()) {
    try {
      checkRowFor(grader, row);
    } catch (cause) {
      const place = placeOfRow(row) ?? (rows.length > 1 ? `${source}, row ${index + 1}` : source);
      throw new WhorlError("INVALID_DATA", `${place}, ${how}: ${messageOf(cause)}`, { cause });
    }
  }
}

export interface Grading extends Pick<GrpoResources<object>, "rewards" | "rewardWeights"> {
  options: object;
  /** Those of them that a user's module exports. */
  moduleOptions?: Record<string, unknown>;
}

/** For rows that come with no rewards. The flags are the two that would do without an answer. */
export function graderOf(rows: readonly Record<string, unknown>[], flag: string, supervisedFlag: string): string {
  if (!rows.some((row) => "answer" in row)) {
    const instead = rows.some(hasDemonstration) ? `. To imitate their replies instead, give ${supervisedFlag}` : "";
    throw refuse(flag, `given, since the rows have no answer column${instead}`, undefined);
  }
  // Rows spread over the file tell as much as all of them would.
  const stride = Math.ceil(rows.length / 1000);
  const sampled = rows.filter((_, index) => index % stride === 0);
  if (sampled.every(({ answer }) => isObject(answer))) return "matchesJson";
  const answers = sampled.map(({ answer }) => asText([answer].flat()[0]));
  const areMostly = (holds: (answer: string) => boolean) => answers.filter(holds).length > answers.length / 2;
  if (areMostly((answer) => /^[A-Z]$/.test(answer))) return "multipleChoice";
  return areMostly(isMathReference) ? "numericAnswer" : "exactMatch";
}

/** A module's `rewards`, which may be one function, with the weights and the options that it exports beside them. */
export function gradingOf({ rewardWeights, options = {} }: Record<string, unknown>, rewards: unknown, source: string) {
  const moduleOptions = object(options, `The export "options" of ${source}`);
  const named = typeof rewards === "function" ? { reward: rewards } : rewards;
  return { rewards: named, rewardWeights, options: moduleOptions, moduleOptions } as Grading;
}

/** A module, or a built-in grader, which must be able to grade the rows of each of `files`. */
export async function openRewards(source: string, files: Map<string, object[]>, flag: string): Promise<Grading> {
  if (!isModule(source)) {
    const correct = builtInGrader(source, flag);
    for (const [path, rows] of files) checkAnswers(correct, rows, path, `graded by ${source}`);
    return { rewards: { correct }, options: {} };
  }
  const exports = await openModule(source, flag, "REWARD_FAILED");
  const { rewardWeights, options, default: fallback, rewards = fallback, ...others } = exports;
  // Without `rewards`, each function that the module exports is one.
  const functions = Object.fromEntries(Object.entries(others).filter(([, value]) => typeof value === "function"));
  return gradingOf({ rewardWeights, options }, rewards ?? functions, source);
}

export const openJudge = (urls: string[], model: string) =>
  rankingJudge<object>({ urls, model, apiKey: process.env.WHORL_JUDGE_API_KEY || undefined });
