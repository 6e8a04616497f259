// What `whorl grpo` trains on: a built-in task, or the user's rows and rewards.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { object, oneOf } from "../checks.js";
import { readDataset } from "../data/dataset.js";
import { messageOf, refuse, WhorlError } from "../errors.js";
import type { GrpoResources, PromptRow } from "../grpo/options.js";
import { makeTask, taskNames } from "../grpo/tasks.js";
import { importModule } from "../import-module.js";
import { exactMatch, multipleChoice, numericAnswer } from "../rewards/correctness.js";
import { shuffled } from "../seeds.js";
import type { GrpoFlags } from "./grpo-command.js";

type Grading = Pick<GrpoResources<PromptRow>, "rewards" | "rewardWeights"> & { options: object };

export interface Problem extends Grading {
  /** Names the run's folder. */
  source: string;
  dataset: PromptRow[];
  evalDataset: PromptRow[];
}

const builtIn = { exactMatch, numericAnswer, multipleChoice };

async function openRewards(source: string): Promise<Grading> {
  if (!existsSync(source)) {
    if (/[./\\]/.test(source))
      throw refuse("--rewards", "a built-in reward or the path of a module that exists", source);
    const name = oneOf(Object.keys(builtIn) as (keyof typeof builtIn)[])(source, "--rewards");
    return { rewards: { correct: builtIn[name]() }, options: {} };
  }
  const exports = await importModule(resolve(source)).catch((cause) => {
    throw new WhorlError("REWARD_FAILED", `Could not load ${source}: ${messageOf(cause)}`, { cause });
  });
  const { rewardWeights, options = {}, default: fallback, rewards = fallback, ...others } = exports;
  // Without `rewards`, each function that the module exports is one.
  const functions = Object.fromEntries(Object.entries(others).filter(([, value]) => typeof value === "function"));
  const named = typeof rewards === "function" ? { reward: rewards } : (rewards ?? functions);
  return { rewards: named, rewardWeights, options: object(options, `The export "options" of ${source}`) } as Grading;
}

/** By prompt, so that a repeated one is never on both sides. The split is the same for every seed. */
function holdOut(rows: PromptRow[], most: number, path: string): Pick<Problem, "dataset" | "evalDataset"> {
  const keyOf = (row: PromptRow) => JSON.stringify(row.prompt);
  const prompts = [...new Set(rows.map(keyOf))];
  if (prompts.length < 2)
    throw new WhorlError("INVALID_DATA", `${path} has too few prompts to hold one out. Add more, or give --eval-data`);
  const held = new Set(shuffled(prompts, 0).slice(0, Math.min(most, Math.ceil(prompts.length / 10))));
  return {
    dataset: rows.filter((row) => !held.has(keyOf(row))),
    evalDataset: rows.filter((row) => held.has(keyOf(row))),
  };
}

export async function openProblem(flags: GrpoFlags): Promise<Problem> {
  const { data, evalData, evalRows = 200, column: columns } = flags;
  const grading = flags.rewards === undefined ? undefined : await openRewards(flags.rewards);
  if (data === undefined) {
    if (evalData !== undefined || columns !== undefined)
      throw refuse("--data", "given with --eval-data or --column", data);
    const source = oneOf(taskNames)(flags.task ?? taskNames[0], "--task");
    const task = makeTask(source);
    const own = grading && {
      rewards: grading.rewards,
      rewardWeights: grading.rewardWeights,
      options: { ...task.options, ...grading.options },
    };
    return { ...task, ...own, source, evalDataset: task.evalDataset.slice(0, evalRows) };
  }
  const rows = await readDataset(data, { columns });
  const split =
    evalData === undefined
      ? holdOut(rows, evalRows, data)
      : { dataset: rows, evalDataset: (await readDataset(evalData, { columns })).slice(0, evalRows) };
  if (grading) return { source: data, ...split, ...grading };
  if (rows.every((row) => "answer" in row))
    return { source: data, ...split, rewards: { correct: byAnswers(rows) }, options: {} };
  throw refuse("--rewards", "given, since the rows have no answer column", undefined);
}

/** Numbers are compared as numbers, if every answer is one. */
function byAnswers(rows: readonly Record<string, unknown>[]) {
  const isNumber = ({ answer }: Record<string, unknown>) => /(^|####)\s*-?\d[\d,]*(\.\d+)?\s*$/.test(String(answer));
  return rows.every(isNumber) ? numericAnswer() : exactMatch({ strict: false });
}
