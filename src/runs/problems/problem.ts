// What `whorl grpo` and a GRPO job train on: a built-in task, the user's rows and rewards, an agent, or a text
// environment.

import { basename } from "node:path";
import type { GrpoEvaluation } from "../../algorithms/grpo/metrics.js";
import type { GrpoResources, PromptRow } from "../../algorithms/grpo/options.js";
import type { Rollout } from "../../algorithms/grpo/rollout/types.js";
import { makeTask, type TaskName, taskNames } from "../../algorithms/grpo/tasks.js";
import { callable, isObject, object, oneOf, optional, satisfying } from "../../core/checks.js";
import { describe, refuse } from "../../core/errors.js";
import type { EnvContext } from "../../envs/env.js";
import { ambientToken, isRemote } from "../../envs/open.js";
import { remoteTextEnv } from "../../envs/openenv/client.js";
import { serversIn } from "../../envs/openenv/urls.js";
import { checkParams, type EnvParams, moduleParams, refuseParams } from "../../envs/params.js";
import type { TextEnv } from "../../envs/text.js";
import { type ReadDatasetOptions, readDataset, readRows } from "../../llm/datasets/dataset.js";
import type { LanguageModel } from "../../llm/model.js";
import type { CalibrationMetrics } from "../../tasks/calibration/metrics.js";
import { defaultTask } from "../inputs.js";
import { openCalibration } from "./calibration.js";
import { type Grading, graderOf, gradingOf, openJudge, openModule, openRewards } from "./graders.js";
import { holdOut, withoutHeldOut } from "./held-out.js";

export type RowReading = Pick<ReadDatasetOptions, "fields" | "decimalMark" | "firstChoice">;

export interface ProblemRequest {
  task?: string;
  data?: string;
  evalData?: string;
  evalRows?: number;
  /** How `data` and `evalData` are read. */
  reading?: RowReading;
  rewards?: string;
  env?: string;
  /** The parameters of `env`. */
  params?: unknown;
  /** A module that exports an agent. */
  rollout?: string;
  /** A file of rows for the supervised steps. */
  demonstrations?: string;
  /** The URLs of a model that ranks each group, and its name. */
  judge?: string[];
  judgeModel?: string;
  tree?: boolean;
  /** Whether `data` is only imitated. */
  supervised?: boolean;
}

/** What errors call a part of the request: a flag, or a job's field. */
export type NameOf = (field: keyof ProblemRequest | keyof RowReading) => string;

export type Report = GrpoEvaluation & { calibration?: CalibrationMetrics };

export type Drawing = { when: "before" | "after"; folder: string };

type Resources = Omit<GrpoResources<object>, "model">;

export interface Problem {
  /** Names the run's folder. */
  source: string;
  description: string;
  options: object;
  /** Those of them that a user's module exports. */
  moduleOptions?: Record<string, unknown>;
  /** The environment's, with their defaults. */
  params?: EnvParams;
  resources: Resources;
  /** How many are held out, at most. */
  episodes: number;
  /** All the held-out rows, even those beyond `episodes`, so that scoring fewer changes nothing in training. */
  heldOut?: readonly object[];
  warning?: string;
  /** Rows for a warm-up that teaches only a format. The score before training is then taken after it. */
  warmUp?(model: LanguageModel): Promise<PromptRow[]>;
  /** Adds to the first and the last evaluation, and draws it in a folder. */
  evaluateAndReport?(evaluate: () => Promise<GrpoEvaluation>, drawing?: Drawing): Promise<Report>;
}

type Rows = { dataset: object[]; evalDataset: object[] };
type RowProblem = Pick<Problem, "source" | "description" | "warning"> &
  Grading &
  Rows &
  Pick<Resources, "rollout" | "demonstrations">;

async function openTask({ task: name = defaultTask, rewards }: ProblemRequest, nameOf: NameOf): Promise<RowProblem> {
  const source = name as TaskName;
  const task = makeTask(source);
  if (rewards === undefined) return { ...task, source, description: source };
  const grading = await openRewards(rewards, new Map([[source, task.dataset]]), nameOf("rewards"));
  return {
    ...task,
    rewardWeights: undefined,
    ...grading,
    options: { ...task.options, ...grading.options },
    source,
    description: `${source} with ${basename(rewards)}`,
  };
}

async function openData(data: string, request: ProblemRequest, nameOf: NameOf): Promise<RowProblem> {
  const { evalData, reading, rewards, judge, supervised } = request;
  const rows = await readDataset(data, reading);
  const files = new Map<string, PromptRow[]>([[data, rows]]);
  if (evalData !== undefined) files.set(evalData, await readDataset(evalData, reading));
  const split =
    evalData === undefined
      ? holdOut(rows, data, nameOf("evalData"))
      : { dataset: rows, evalDataset: files.get(evalData) ?? [] };
  const named = { ...split, source: data, description: basename(data), options: {} };
  if (supervised) return { ...named, description: `${basename(data)} by imitation` };
  if (judge && rewards === undefined) return named;
  const grader = rewards ?? graderOf(rows, nameOf("rewards"), nameOf("supervised"));
  return {
    ...named,
    ...(await openRewards(grader, files, nameOf("rewards"))),
    description: `${basename(data)} with ${basename(grader)}`,
  };
}

/** A file that the request names takes the place of the module's export. */
async function openRollout(source: string, request: ProblemRequest, nameOf: NameOf): Promise<RowProblem> {
  const { data, evalData, reading, rewards } = request;
  const exports = await openModule(source, nameOf("rollout"), "ENV_FAILED");
  const exported = (name: string) => `The export "${name}" of ${source}`;
  const rollout = callable<Rollout<object>>()(exports.rollout ?? exports.default, exported("rollout"));
  const files = new Map<string, object[]>();
  const rowsOf = async (name: string, file: string | undefined) => {
    const rows = file === undefined ? exportedRows(exports[name], exported(name)) : await readRows(file, reading);
    if (rows) files.set(file ?? exported(name), rows);
    return rows;
  };
  const [dataset, evalDataset] = [await rowsOf("dataset", data), await rowsOf("evalDataset", evalData)];
  if (!dataset) throw refuse(nameOf("data"), `given, since ${source} exports no dataset`, data);

  const own = gradingOf(exports, exports.rewards, source);
  const given = rewards === undefined ? undefined : await openRewards(rewards, files, nameOf("rewards"));
  const options = { ...own.options, ...given?.options };
  const split = evalDataset
    ? { dataset, evalDataset }
    : holdOut(dataset, data ?? exported("dataset"), nameOf("evalData"));
  const demonstrations =
    request.demonstrations === undefined ? exportedRows(exports.demonstrations, exported("demonstrations")) : undefined;
  return {
    rollout,
    ...split,
    // A module that holds out no rows itself cannot know which to keep out of its warm-up.
    ...(demonstrations && !evalDataset
      ? withoutHeldOut(demonstrations, `${source}'s demonstrations`, split.evalDataset)
      : { demonstrations }),
    ...(given ?? own),
    options,
    moduleOptions: options,
    source,
    description: [basename(source), data && `on ${basename(data)}`, rewards && `with ${basename(rewards)}`]
      .filter(Boolean)
      .join(" "),
  };
}

const exportedRows = optional(
  satisfying<object[]>(
    "an array of one or more rows, each an object",
    (rows) => Array.isArray(rows) && rows.length > 0 && rows.every(isObject),
  ),
);

async function openTextEnv(source: string, given: EnvParams, episodes: number, nameOf: NameOf): Promise<Problem> {
  const named = { source, description: isRemote(source) ? source : basename(source), episodes };
  if (isRemote(source)) {
    refuseParams(given, "a server sets its own environment's parameters");
    const env = await remoteTextEnv(serversIn(source, nameOf("env")), { token: ambientToken() });
    return { ...named, options: {}, resources: { env } };
  }
  const exports = await openModule(source, nameOf("env"), "ENV_FAILED");
  const { default: fallback, env = fallback, dataset, options = {} } = exports;
  const moduleOptions = object(options, `The export "options" of ${source}`);
  const factory = callable<(context: EnvContext & { params?: EnvParams }) => TextEnv>()(
    env,
    `The export "env" of ${source}`,
  );
  const params = moduleParams(exports.params, given, source);
  return {
    ...named,
    options: moduleOptions,
    moduleOptions,
    params,
    resources: {
      env: params ? (context) => factory({ ...context, params }) : factory,
      dataset: dataset as PromptRow[],
    },
  };
}

/** Refuses parts that do not go together. It opens nothing. */
export function checkProblemRequest(request: ProblemRequest, nameOf: NameOf): void {
  const { task, env, rollout, data, evalData, reading = {}, tree, supervised } = request;
  const refuseAny = (fields: (keyof ProblemRequest)[], why: string) => {
    const given = fields.find((field) => request[field] !== undefined);
    if (given) throw refuse(nameOf(given), `left out ${why}`, request[given]);
  };
  if (supervised) {
    refuseAny(
      ["task", "env", "rollout", "rewards", "judge", "demonstrations"],
      `beside ${nameOf("supervised")}, which only imitates the rows of ${nameOf("data")}`,
    );
    if (data === undefined) throw refuse(nameOf("data"), `given with ${nameOf("supervised")}`, data);
  }
  if (request.judge && request.judgeModel === undefined)
    throw refuse(nameOf("judgeModel"), `given with ${nameOf("judge")}`, undefined);
  if (!request.judge && request.judgeModel !== undefined)
    throw refuse(nameOf("judge"), `given, as the URL that serves the judge ${describe(request.judgeModel)}`, undefined);
  if (rollout !== undefined) {
    refuseAny(["task", "env"], `beside ${nameOf("rollout")}`);
    if (tree) throw refuse(nameOf("tree"), `left out beside ${nameOf("rollout")}, whose episodes cannot fork`, tree);
  }
  if (env !== undefined) refuseAny(["task", "data", "evalData", "rewards", "judge"], `beside ${nameOf("env")}`);
  else refuseParams(checkParams(request.params ?? {}, "env"), `no ${nameOf("env")} is given`);
  const [stray] = evalData === undefined ? (Object.keys(reading) as (keyof RowReading)[]) : ["evalData" as const];
  const hasFile = data !== undefined || (rollout !== undefined && evalData !== undefined);
  if (!hasFile && stray) throw refuse(nameOf("data"), `given with ${nameOf(stray)}`, data);
  if (task === undefined) return;
  oneOf([...taskNames, "calibration"])(task, nameOf("task"));
  if (task === "calibration") {
    if (tree) throw refuse(nameOf("tree"), "left out of calibration, whose episodes cannot fork", tree);
    refuseAny(["evalData", "rewards", "judge", "demonstrations"], "of calibration, which has its own");
  } else if (data !== undefined) {
    throw refuse(nameOf("task"), `calibration or left out, beside ${nameOf("data")}`, task);
  }
}

async function openRows(request: ProblemRequest, episodes: number, nameOf: NameOf): Promise<Problem> {
  const { rollout, data, judge, judgeModel } = request;
  const { source, description, warning, options, moduleOptions, ...resources } = await (rollout !== undefined
    ? openRollout(rollout, request, nameOf)
    : data === undefined
      ? openTask(request, nameOf)
      : openData(data, request, nameOf));
  if (judge) {
    if (resources.rewards?.judge) throw refuse(nameOf("judge"), 'left out, since a reward is named "judge"', judge);
    resources.rewards = { ...resources.rewards, judge: openJudge(judge, judgeModel as string) };
  }
  const heldOut = resources.evalDataset;
  resources.evalDataset = heldOut.slice(0, episodes);
  return { source, description, warning, options, moduleOptions, episodes, heldOut, resources };
}

export async function openProblem(request: ProblemRequest, nameOf: NameOf): Promise<Problem> {
  checkProblemRequest(request, nameOf);
  const { task, env, params = {}, demonstrations, evalRows: episodes = 200 } = request;
  if (task === "calibration") return openCalibration(request);
  const problem = await (env === undefined
    ? openRows(request, episodes, nameOf)
    : openTextEnv(env, checkParams(params, "env"), episodes, nameOf));
  if (demonstrations === undefined) return problem;
  const kept = withoutHeldOut(await readDataset(demonstrations), demonstrations, problem.heldOut);
  problem.warning = kept.warning;
  problem.resources.demonstrations = kept.demonstrations;
  // An environment's own rows are its demonstrations.
  if (env !== undefined) problem.resources.dataset = undefined;
  return problem;
}
