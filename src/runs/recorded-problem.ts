// The held-out problem of a GRPO run, made again from its record, so that any of its checkpoints can be scored.
import { basename, dirname, resolve } from "node:path";
import { taskNames } from "../algorithms/grpo/tasks.js";
import { withSettings } from "../core/dotted-names.js";
import { refuse, WhorlError } from "../core/errors.js";
import { plainText, shellWord } from "../core/format.js";
import { isRemote } from "../envs/open.js";
import { isFile } from "../io/disk.js";
import { localFolderOf, runFiles } from "./folder.js";
import { type ByRole, describeEdited, digestsOf, type Input, isCodeRole, isModule, namesOf } from "./inputs.js";
import type { StoredRun } from "./open-model.js";
import type { NameOf } from "./problems/problem.js";
import type { GrpoRequest } from "./recipe.js";
import { type RunRecord, recordBeside } from "./record.js";
import { withStored } from "./resume.js";
import { isSigned } from "./signatures.js";

const roles = ["task", "env", "rollout", "data", "evalData", "rewards"] as const;
type Role = (typeof roles)[number];

/** A record from before inputs were kept has only a description, such as "questions.jsonl with rewards.mjs". */
function describedInputs({ description = "" }: RunRecord, { state }: StoredRun): ByRole<Input> {
  const file = (name: string) => ({ name, paths: [resolve(name)] });
  const [, quiz, questions] = /^(calibration)(?: on (.+))?$/s.exec(description) ?? [];
  if (quiz) return { task: { name: quiz }, ...(questions && { data: file(questions) }) };
  const [, subject = description, rewards] = /^(.+) with (.+)$/s.exec(description) ?? [];
  const module = rewards && isModule(rewards) && { rewards: file(rewards) };
  if (taskNames.some((name) => name === subject)) return { task: { name: subject }, ...module };
  if (rewards) return { data: file(subject), ...module };
  return subject && !state.rewardWeights ? { env: file(subject) } : {};
}

const digestAt = async (role: string, path: string) => (await digestsOf({ [role]: path }))[role];

/** A copy that is unchanged, or else an edited one. The path from the run's folder follows a project that has moved. */
async function locate(role: Role, { name, paths = [], digest }: Input, folder: string) {
  const places = paths.toReversed().map((path) => resolve(folder, path));
  for (const path of [...places, resolve(name)].filter(isFile))
    if (digest === undefined || (await digestAt(role, path)) === digest) return { path, isEdited: false };
  const path = places.find(isFile);
  return path === undefined ? undefined : { path, isEdited: true };
}

/** A record without digests has only the file's name to go by. */
function isRunsOwn(own: Input | undefined, path = "", digest?: string): boolean {
  return own?.digest === undefined ? own?.name === basename(path) : own.digest === digest;
}

/** The options that a checkpoint does not hold. */
const besideCheckpoint = /^(env|rewardWeights|memoryBudgetMb|(scoring|rollout)(Concurrency|TimeoutSeconds))(\.|$)/;

/** `given`, with those of the run's flags and options that still apply. */
function rememberedBy(record: RunRecord, run: StoredRun, given: GrpoRequest, replaced: ReadonlySet<Role>): GrpoRequest {
  const { rewards, reading, judgeModel, evalRows } = withStored(given, record) as GrpoRequest;
  const keepsRewards =
    given.rewards === undefined
      ? !replaced.has("rewards") && !(record.inputs?.task && replaced.has("task"))
      : record.description?.endsWith(` with ${basename(given.rewards)}`);
  const applies = (name: string) => besideCheckpoint.test(name) && (keepsRewards || !name.startsWith("rewardWeights"));
  const options = Object.fromEntries(Object.entries(record.options).filter(([name]) => applies(name)));
  const isRewarded = (given.rewards ?? given.judge ?? given.rollout ?? given.env ?? given.task) !== undefined;
  if (run.state.settings.supervisedOnly && !isRewarded) options.supervisedOnly = true;
  const kept = (given.task ?? given.env) === undefined && { rewards, judgeModel };
  return {
    ...given,
    ...kept,
    ...((given.data !== undefined || !replaced.has("data")) && { reading }),
    evalRows,
    options: withSettings(options, Object.entries(given.options ?? {})),
  };
}

interface RecordedProblem {
  request: GrpoRequest;
  /** Undefined unless every file is the run's own, as it was then. */
  record?: RunRecord;
  /** Says which of the run's files have changed since, if any has. */
  edits?: string;
}

/** What `given` names replaces the run's. Its `data` is scored whole, unless that is the file that the run trained on. */
export async function recordedProblem(run: StoredRun, given: GrpoRequest, nameOf: NameOf): Promise<RecordedProblem> {
  const stored = await recordBeside(run.checkpoint);
  const record: RunRecord = stored?.kind === "grpo" ? stored : { kind: "grpo", flags: {}, options: {}, finished: true };
  const inputs = record.inputs ?? describedInputs(record, run);
  const digests = await digestsOf(namesOf(given));
  const others = roles.filter((role) => digests[role] && !isRunsOwn(inputs[role], given[role], digests[role]));
  const hasOtherRows = given.data !== undefined && (inputs.evalData !== undefined || others.includes("data"));

  // Each of these brings prompts of its own, and a task and an environment their rewards too.
  const isQuiz = (given.task ?? inputs.task?.name) === "calibration";
  const replaced = new Set<Role>(roles.filter((role) => given[role] !== undefined));
  if (given.task ?? given.env) for (const role of roles) replaced.add(role);
  if (given.rollout) replaced.add("task").add("env");
  if (hasOtherRows) replaced.add("evalData").add("env");
  if (hasOtherRows && !isQuiz) replaced.add("task");

  const found: Partial<Record<Role, string>> = {};
  const edited: [string, string][] = [];
  const unsigned: string[] = [];
  for (const role of roles.filter((each) => !replaced.has(each))) {
    const input = inputs[role];
    // Scoring has no use for the training rows, once others are held out.
    if (!input || (role === "data" && inputs.evalData)) continue;
    // A record is not trusted to say where the environment's token is sent.
    if (isRemote(input.name)) throw refuse(nameOf("env"), `given again, since the run's was a server`, undefined);
    const located = input.paths && (await locate(role, input, localFolderOf(dirname(run.checkpoint))));
    if (input.paths && !located) {
      const flag = nameOf(role === "evalData" ? "data" : role);
      throw new WhorlError("IO_FAILED", `The run's ${input.name} cannot be found. Say where it is with ${flag}`);
    }
    const source = located?.path ?? input.name;
    found[role] = source;
    if (located?.isEdited) edited.push([role, input.name]);
    if (isCodeRole(role) && !(located && (await isSigned(role, located.path, input))))
      unsigned.push(`${nameOf(role)} ${shellWord(source)}`);
  }
  if (unsigned.length > 0) {
    const problem = "The run names code to run, and nothing shows that you trained with it here";
    throw new WhorlError("INVALID_ARGUMENT", plainText(`${problem}. If you trust the code, add ${unsigned.join(" ")}`));
  }

  const request = { ...rememberedBy(record, run, given, replaced), ...found };
  if (hasOtherRows && !isQuiz) request.evalData = given.data;
  request.data ??= request.evalData;
  if (!roles.some((role) => role !== "rewards" && request[role] !== undefined)) {
    const flags = (["data", "rollout", "env", "task"] as const).map(nameOf).join(", ");
    const problem = `No ${runFiles.record} beside ${run.checkpoint} says what it was trained on`;
    throw new WhorlError("INVALID_ARGUMENT", `${problem}. Say what to score with one of ${flags}`);
  }
  const isSame = edited.length === 0 && others.length === 0;
  return { request, record: isSame ? record : undefined, edits: describeEdited(edited) || undefined };
}
