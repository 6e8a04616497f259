// What `whorl grpo` trains on: a built-in task, or the user's rows and rewards.
import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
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
  description: string;
  dataset: PromptRow[];
  evalDataset: PromptRow[];
}

const builtIn = { exactMatch: () => exactMatch({ strict: false }), numericAnswer, multipleChoice };

type BuiltInName = keyof typeof builtIn;

/** Grading nothing against each row finds an answer that cannot be read now, and not in the middle of the run. */
function gradeWith(name: BuiltInName, files: Map<string, PromptRow[]>): Grading {
  const correct = builtIn[name]();
  for (const [path, rows] of files) {
    for (const [index, row] of rows.entries()) {
      try {
        correct({ completion: "", row });
      } catch (cause) {
        throw new WhorlError("INVALID_DATA", `${path}, row ${index + 1}, graded by ${name}: ${messageOf(cause)}`, {
          cause,
        });
      }
    }
  }
  return { rewards: { correct }, options: {} };
}

/** For rows that come with no rewards. */
function graderOf(rows: readonly Record<string, unknown>[]): BuiltInName {
  if (!rows.some((row) => "answer" in row))
    throw refuse("--rewards", "given, since the rows have no answer column", undefined);
  const numbers = rows.filter(({ answer }) =>
    /(^|####)\s*-?\d[\d,]*(\.\d+)?$/.test(String(answer).trimEnd().slice(-100)),
  );
  return numbers.length > rows.length / 2 ? "numericAnswer" : "exactMatch";
}

async function openRewards(source: string, files: Map<string, PromptRow[]>): Promise<Grading> {
  if (!existsSync(source)) {
    if (/[./\\]/.test(source))
      throw refuse("--rewards", "a built-in reward or the path of a module that exists", source);
    return gradeWith(oneOf(Object.keys(builtIn) as BuiltInName[])(source, "--rewards"), files);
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

/** By prompt, so that a repeated one is never on both sides. The split depends on the rows alone. */
function holdOut(rows: PromptRow[], path: string): Pick<Problem, "dataset" | "evalDataset"> {
  const keyOf = (row: PromptRow) => JSON.stringify(row.prompt);
  const prompts = [...new Set(rows.map(keyOf))];
  if (prompts.length < 2)
    throw new WhorlError("INVALID_DATA", `${path} has too few prompts to hold one out. Add more, or give --eval-data`);
  const held = new Set(shuffled(prompts, 0).slice(0, Math.min(1000, Math.ceil(prompts.length / 10))));
  return {
    dataset: rows.filter((row) => !held.has(keyOf(row))),
    evalDataset: rows.filter((row) => held.has(keyOf(row))),
  };
}

async function openTask({ task: name = taskNames[0], rewards }: GrpoFlags): Promise<Problem> {
  const source = oneOf(taskNames)(name, "--task");
  const task = makeTask(source);
  if (rewards === undefined) return { ...task, source, description: source };
  const grading = await openRewards(rewards, new Map([[source, task.dataset]]));
  return {
    ...task,
    rewardWeights: undefined,
    ...grading,
    options: { ...task.options, ...grading.options },
    source,
    description: `${source} with ${basename(rewards)}`,
  };
}

async function openData(data: string, { evalData, column: columns, rewards }: GrpoFlags): Promise<Problem> {
  const rows = await readDataset(data, { columns });
  const files = new Map<string, PromptRow[]>([[data, rows]]);
  if (evalData !== undefined) files.set(evalData, await readDataset(evalData, { columns }));
  const split =
    evalData === undefined ? holdOut(rows, data) : { dataset: rows, evalDataset: files.get(evalData) ?? [] };
  const grader = rewards ?? graderOf(rows);
  return {
    ...split,
    ...(await openRewards(grader, files)),
    source: data,
    description: `${basename(data)} with ${basename(grader)}`,
  };
}

export async function openProblem(flags: GrpoFlags): Promise<Problem> {
  const { data, evalData, column, evalRows = 200 } = flags;
  if (data === undefined && (evalData ?? column) !== undefined)
    throw refuse("--data", "given with --eval-data or --column", data);
  const problem = await (data === undefined ? openTask(flags) : openData(data, flags));
  return { ...problem, evalDataset: problem.evalDataset.slice(0, evalRows) };
}
