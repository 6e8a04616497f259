// What `whorl grpo` trains on: a built-in task, the user's rows and rewards, or a text environment.
import { basename } from "node:path";
import type { CalibrationMetrics } from "../calibration/metrics.js";
import { callable, object, oneOf } from "../checks.js";
import { readDataset } from "../data/dataset.js";
import { ambientToken, isRemote } from "../envs/open.js";
import type { TextEnvFactory } from "../envs/text.js";
import { refuse, WhorlError } from "../errors.js";
import type { GrpoEvaluation } from "../grpo/evaluation.js";
import type { GrpoResources, PromptRow } from "../grpo/options.js";
import { makeTask, type TaskName, taskNames } from "../grpo/tasks.js";
import type { LanguageModel } from "../llm/model.js";
import { remoteTextEnv } from "../openenv/client.js";
import { shuffled } from "../seeds.js";
import { builtInGrader, checkAnswers, isModule, openModule } from "./graders.js";
import { openCalibration } from "./grpo-calibration.js";
import type { GrpoFlags } from "./grpo-command.js";
import { runName } from "./run-folder.js";

export type Report = GrpoEvaluation & { calibration?: CalibrationMetrics };

export interface Problem {
  /** Names the run's folder. */
  source: string;
  description: string;
  options: object;
  resources: Omit<GrpoResources<PromptRow>, "model">;
  /** How many are held out, at most. */
  episodes: number;
  /** Rows for a warm-up that teaches only a format. The score before training is then taken after it. */
  warmUp?(model: LanguageModel): Promise<PromptRow[]>;
  /** Adds to the first and the last evaluation. */
  examine?(evaluate: () => Promise<GrpoEvaluation>, when: "before" | "after", folder: string): Promise<Report>;
}

type Grading = Pick<GrpoResources<PromptRow>, "rewards" | "rewardWeights"> & { options: object };
type Rows = { dataset: PromptRow[]; evalDataset: PromptRow[] };
type RowProblem = Pick<Problem, "source" | "description"> & Grading & Rows;

/** For rows that come with no rewards. */
function graderOf(rows: readonly Record<string, unknown>[]): string {
  if (!rows.some((row) => "answer" in row))
    throw refuse("--rewards", "given, since the rows have no answer column", undefined);
  const numbers = rows.filter(({ answer }) =>
    /(^|####)\s*-?\d[\d,]*(\.\d+)?$/.test(String(answer).trimEnd().slice(-100)),
  );
  return numbers.length > rows.length / 2 ? "numericAnswer" : "exactMatch";
}

async function openRewards(source: string, files: Map<string, PromptRow[]>): Promise<Grading> {
  if (!isModule(source)) {
    const correct = builtInGrader(source, "--rewards");
    for (const [path, rows] of files) checkAnswers(correct, rows, (row) => `${path}, row ${row}, graded by ${source}`);
    return { rewards: { correct }, options: {} };
  }
  const exports = await openModule(source, "--rewards", "REWARD_FAILED");
  const { rewardWeights, options = {}, default: fallback, rewards = fallback, ...others } = exports;
  // Without `rewards`, each function that the module exports is one.
  const functions = Object.fromEntries(Object.entries(others).filter(([, value]) => typeof value === "function"));
  const named = typeof rewards === "function" ? { reward: rewards } : (rewards ?? functions);
  return { rewards: named, rewardWeights, options: object(options, `The export "options" of ${source}`) } as Grading;
}

/** By prompt, so that a repeated one is never on both sides. The split depends on the rows alone. */
function holdOut(rows: PromptRow[], path: string): Rows {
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

async function openTask({ task: name = taskNames[0], rewards }: GrpoFlags): Promise<RowProblem> {
  const source = oneOf([...taskNames, "calibration"])(name, "--task") as TaskName;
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

async function openData(data: string, { evalData, column: columns, rewards }: GrpoFlags): Promise<RowProblem> {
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

async function openTextEnv(source: string, episodes: number): Promise<Problem> {
  const named = { source: runName(source), description: basename(runName(source)), episodes };
  if (isRemote(source)) {
    return {
      ...named,
      options: {},
      resources: { env: await remoteTextEnv(source.split(","), { token: ambientToken() }) },
    };
  }
  const { default: fallback, env = fallback, dataset, options = {} } = await openModule(source, "--env", "ENV_FAILED");
  return {
    ...named,
    options: object(options, `The export "options" of ${source}`),
    resources: {
      env: callable<TextEnvFactory>()(env, `The export "env" of ${source}`),
      dataset: dataset as PromptRow[],
    },
  };
}

export async function openProblem(flags: GrpoFlags): Promise<Problem> {
  const { task, env, data, evalData, column, rewards, evalRows: episodes = 200 } = flags;
  if (env !== undefined) return openTextEnv(env, episodes);
  if (data === undefined && (evalData ?? column) !== undefined)
    throw refuse("--data", "given with --eval-data or --column", data);
  if (task === "calibration") {
    if (flags.tree) throw refuse("--tree", "left out of calibration, whose episodes cannot fork", flags.tree);
    if ((evalData ?? rewards) === undefined) return openCalibration(flags);
    throw refuse("--eval-data and --rewards", "left out of calibration, which has its own", evalData ?? rewards);
  }
  if (task !== undefined && data !== undefined) throw refuse("--task", "calibration or left out, beside --data", task);
  const { source, description, options, ...resources } = await (data === undefined
    ? openTask(flags)
    : openData(data, flags));
  const evalDataset = resources.evalDataset.slice(0, episodes);
  return { source, description, options, episodes, resources: { ...resources, evalDataset } };
}
