// What a run of `whorl grpo` must remember beside its checkpoint, in its folder's run.json.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { checkOptions, integer, object, oneOf, optional, refuseLaterVersion, satisfying, text } from "../checks.js";
import { describe, messageOf, WhorlError } from "../errors.js";
import { parseJson } from "../json.js";
import type { Report } from "../problems/problem.js";
import { writeAtomically } from "../storage/atomic-write.js";

export interface RunRecord {
  /** The data's and the rewards' names, without their folders, which may move. */
  problem: string;
  /** Those that the command line gave. */
  rewardWeights: Record<string, unknown>;
  /** Of all that the score depends on, beside the adapter. */
  beforeDigest?: string | undefined;
  before?: Report | undefined;
}

const header = { format: "whorl-grpo-run", version: 1 };
const pathIn = (folder: string) => join(folder, "run.json");

function checkEvaluation(value: unknown, name: string): Report {
  const { meanReturn, rewards } = object(value, name);
  const scores = [meanReturn, ...Object.values(object(rewards, `${name}.rewards`)).filter((score) => score !== null)];
  return satisfying<Report>("an evaluation", () => scores.every(Number.isFinite))(value, name);
}

/** Refuses a folder whose run is of another problem, since going on would overwrite its adapter. */
export function readRecord(folder: string, problem: string): RunRecord {
  const path = pathIn(folder);
  if (!existsSync(path)) return { problem, rewardWeights: {} };
  let record: RunRecord;
  try {
    const checks = {
      format: oneOf([header.format]),
      version: integer(1, header.version),
      problem: text,
      rewardWeights: object,
      beforeDigest: optional(text),
      before: optional(checkEvaluation),
    };
    const stored = object(parseJson(new TextDecoder().decode(readFileSync(path))), "The record");
    refuseLaterVersion(stored.version, header.version);
    record = checkOptions(stored, checks);
  } catch (cause) {
    throw new WhorlError("INVALID_DATA", `${path} cannot be read: ${messageOf(cause)}. Delete it to go on without it`, {
      cause,
    });
  }
  if (record.problem === problem) return record;
  throw new WhorlError(
    "INVALID_ARGUMENT",
    `${folder} is a run of ${describe(record.problem)}, and this is ${describe(problem)}. Give the same flags again, or start a new run from its adapter with --adapter`,
  );
}

export function writeRecord(folder: string, record: RunRecord): Promise<void> {
  return writeAtomically(pathIn(folder), Buffer.from(`${JSON.stringify({ ...header, ...record }, null, 2)}\n`));
}
