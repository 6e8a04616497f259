// What a run must remember beside its checkpoint, in its folder's run.json.
import { basename, dirname } from "node:path";
import {
  boolean,
  type Check,
  checkOptions,
  integer,
  listOf,
  object,
  oneOf,
  optional,
  recordOf,
  refuseLaterVersion,
  satisfying,
  text,
} from "../core/checks.js";
import { wholeOptions } from "../core/dotted-names.js";
import { messageOf, WhorlError } from "../core/errors.js";
import { parseJson } from "../core/json.js";
import type { EnvParams } from "../envs/params.js";
import { writeAtomically } from "../io/disk.js";
import { isStored, readWhole } from "../io/storage.js";
import { runFiles } from "./folder.js";
import { type ByRole, digestsOf, type Input, inputsOf, isSameInput } from "./inputs.js";
import type { Report } from "./problems/problem.js";
import type { Options, RunRequest } from "./recipe.js";

/** The flags that shape a run, beside its trainer's options. A resumed run keeps those that are not given again. */
export const flagChecks = {
  log: optional(text),
  evalEvery: optional(integer(0)),
  keepCheckpoints: optional(integer(0)),
  from: optional(text),
  model: optional(text),
  evalData: optional(text),
  evalRows: optional(integer(1)),
  demonstrations: optional(text),
  judgeModel: optional(text),
  reading: optional(object),
};

/** The command that makes each kind of run. */
export const commands = { ppo: "whorl train", trading: "whorl trade", grpo: "whorl grpo" };

export interface RunRecord {
  kind: RunRequest["kind"];
  /** With `model`, if that is a folder. Undefined in a folder from before these were recorded. */
  inputs?: ByRole<Input> | undefined;
  description?: string | undefined;
  flags: Options;
  /** Those that were asked for, by any command of the run. */
  options: Options;
  /** The environment's, with their defaults. */
  params?: EnvParams | undefined;
  /** As the module exported them at the last start. */
  moduleOptions?: Options | undefined;
  /** Those of them that have been edited since the first. */
  editedOptions?: Options | undefined;
  /** As in `Training`. */
  scoring?: string | undefined;
  before?: Report | undefined;
  /** The score between the supervised steps and GRPO. */
  warmedUp?: Report | undefined;
  /** Whether it has ever been trained to its end. */
  finished: boolean;
}

const header = { format: "whorl-run", version: 2 };
const grpoFormat = "whorl-grpo-run";

function checkEvaluation(value: unknown, name: string): Report {
  const { meanReturn, rewards } = object(value, name);
  const scores = [meanReturn, ...Object.values(object(rewards, `${name}.rewards`)).filter((score) => score !== null)];
  return satisfying<Report>("an evaluation", () => scores.every(Number.isFinite))(value, name);
}

const paths = listOf(text, 2);
const checkInput: Check<Input> = (value, name) =>
  checkOptions<Input>(
    value,
    { name: text, paths: optional(paths), digest: optional(text), signature: optional(text) },
    name,
  );

function checkRecord({ format, version, ...fields }: Options): RunRecord {
  oneOf([header.format, grpoFormat])(format, "format");
  refuseLaterVersion(version, header.version);
  integer(1, header.version)(version, "version");
  const before = optional(checkEvaluation);
  if (format === grpoFormat) {
    const old = checkOptions(fields, { problem: text, rewardWeights: object, beforeDigest: optional(text), before });
    const [options, scores] = [{ rewardWeights: old.rewardWeights }, { scoring: old.beforeDigest, before: old.before }];
    return { kind: "grpo", description: old.problem, flags: {}, options, ...scores, finished: true };
  }
  return checkOptions<RunRecord>(fields, {
    kind: oneOf(Object.keys(commands) as RunRecord["kind"][]),
    inputs: optional(recordOf(checkInput)),
    description: optional(text),
    flags: (value, name) => checkOptions(object(value, name), flagChecks, name),
    options: object,
    params: optional(object),
    moduleOptions: optional(object),
    editedOptions: optional(object),
    scoring: optional(text),
    before,
    warmedUp: before,
    finished: boolean,
  });
}

/** Undefined if there is no such file. */
export async function readRecord(place: string): Promise<RunRecord | undefined> {
  if (!(await isStored(place))) return undefined;
  const bytes = await readWhole(place);
  try {
    return checkRecord(object(parseJson(new TextDecoder().decode(bytes)), "The record"));
  } catch (cause) {
    const message = `${place} cannot be read: ${messageOf(cause)}. Delete it to go on without it`;
    throw new WhorlError("INVALID_DATA", message, { cause });
  }
}

/** The record in a checkpoint's folder. A checkpoint may lie beside any file, or be all that can be read of a bucket. */
export function recordBeside(checkpoint: string): Promise<RunRecord | undefined> {
  return readRecord(checkpoint.slice(0, -basename(checkpoint).length) + runFiles.record).catch(() => undefined);
}

/** The parameters that were set for a checkpoint's training, if it lies in the folder of a run of this environment. */
export async function paramsOfRun(checkpoint: string, env: string): Promise<EnvParams | undefined> {
  const record = await recordBeside(checkpoint);
  const given = inputsOf({ env }, await digestsOf({ env }), dirname(checkpoint));
  return isSameInput(record?.inputs?.env, given.env) ? (wholeOptions(record?.options).env as EnvParams) : undefined;
}

export function writeJson(path: string, contents: object): Promise<void> {
  return writeAtomically(path, Buffer.from(`${JSON.stringify(contents, null, 2)}\n`));
}

export const writeRecord = (path: string, record: RunRecord) => writeJson(path, { ...header, ...record });
