// A run that lives in a folder: how it is opened, resumed and finished, whatever its recipe.

import { join } from "node:path";
import { defined } from "../core/checks.js";
import { WhorlError } from "../core/errors.js";
import { countOf } from "../core/format.js";
import type { Listener, TrainingSummary } from "../training/events.js";
import { autosave, evaluateEvery, keepBest } from "../training/listeners.js";
import { createLoggers, type LoggerName, resolveLoggerNames } from "../training/loggers/create-loggers.js";
import { logTo } from "../training/loggers/logger.js";
import { type Caller, latestRunOf, nextFolder, RunFolder, runFiles, runName } from "./folder.js";
import { configOf, digestsOf, inputsOf, namesOf } from "./inputs.js";
import type { Report } from "./problems/problem.js";
import { changedOptions, type Options, type RecipeContext, type RunRequest, type Training } from "./recipe.js";
import { flagChecks, type RunRecord, readRecord, writeRecord } from "./record.js";
import {
  anotherRun,
  describeOptionEdits,
  editsSince,
  nothingToResume,
  type ResumeRules,
  requireSame,
  scoringChange,
  storedRun,
  withStored,
} from "./resume.js";
import { withSignatures } from "./signatures.js";

/** One kind of run. Each is a file in recipes/. */
export interface Recipe<Request extends RunRequest, Made extends Training> extends ResumeRules<Request> {
  open(request: Request, context: RecipeContext): Promise<Made>;
}

/** What a command asks of the folder, beside what it asks of the recipe. */
interface FolderRequest {
  out?: string;
  resume?: boolean;
  log?: string;
  evalEvery?: number;
  keepCheckpoints?: number;
}

type Command = Caller & Pick<RecipeContext, "nameOf" | "onDownload">;

const reports = ["before", "after"].flatMap((when) => [
  `reliability-${when}.svg`,
  `reliability-${when}.json`,
  `replies-${when}.json`,
]);
/** What was chosen or measured by a score, and so cannot be compared once the scoring has changed. */
const scored = [runFiles.best, "best-adapter/", "adapter/", "trader.safetensors", "equity.svg", "backtest.json"];
/** All that a run leaves if it ends before its first checkpoint. */
const logFiles = [runFiles.record, "metrics.jsonl", "tensorboard/", "wandb/", ...reports];
/** Whatever shows that a folder is taken. */
export const runNames = [runFiles.checkpoint, "checkpoint.step-", ...scored, "sweep.json", ...logFiles];

export function alreadyHolds(folder: string, names: readonly string[]): WhorlError {
  const listed = names.map((name) => name.replace(/-$/, "-*")).join(", ");
  const message = names.includes(runFiles.checkpoint)
    ? `${folder} already holds a run. Add --resume to continue it, or choose another --out`
    : `${folder} already holds ${listed}. Nothing is overwritten, so choose another --out, or move that away`;
  return new WhorlError("INVALID_ARGUMENT", message);
}

/** A new run may follow only one that ended before it had saved anything. */
async function requireFree(folder: RunFolder): Promise<void> {
  const found = await folder.existing(runNames);
  if (found.length === 0) return;
  const hasOnlyLogs = found.every((name) => logFiles.includes(name));
  const record = hasOnlyLogs ? await readRecord(folder.at(runFiles.record)).catch(() => undefined) : undefined;
  if (record?.finished !== false) throw alreadyHolds(folder.place, found);
}

function checkLogNames(list = "auto"): LoggerName[] {
  const names = resolveLoggerNames(list, "--log");
  createLoggers(".", names); // writes nothing, and refuses bad settings before a model is loaded or a folder made
  return names;
}

type Trained<Made> = Made extends Training<infer Result> ? TrainingSummary & { evaluation: Result } : never;

interface Hooks {
  listeners?: Listener[];
  onScore?(when: "before" | "warmedUp", score: Report): void;
}

/** Locks the folder, and makes or resumes the trainer. A refusal leaves the folder as it was, or makes none. */
export async function openRun<Request extends RunRequest, Made extends Training>(
  recipe: Recipe<Request, Made>,
  given: Request & FolderRequest,
  command: Command,
): Promise<Run<Made>> {
  const { kind, out, resume } = given;
  const { env, rollout, task, data } = namesOf(given);
  const source = runName(env ?? rollout ?? task ?? data ?? "");
  checkLogNames(given.log);
  const place = out ?? (resume ? latestRunOf(source) : undefined);
  if (resume && place === undefined) throw nothingToResume(source);

  let folder = place === undefined ? undefined : await RunFolder.lock(place, command);
  let training: Made | undefined;
  try {
    const stored = folder && resume ? await storedRun(folder, kind, source) : undefined;
    if (folder && !resume) await requireFree(folder);
    const request: Request & FolderRequest = stored ? withStored(given, stored) : given;
    const logNames = checkLogNames(request.log);
    const names = namesOf(request);
    const digests = await digestsOf(names);
    let edits: string | undefined;
    if (folder && stored) {
      recipe.checkResume?.(given, stored, folder);
      if (!recipe.checksOwnInputs) {
        const inputs = inputsOf(names, digests, folder.local);
        requireSame(folder, stored, given, inputs, recipe.freshStart);
        edits = editsSince(folder, stored, inputs);
      }
      command.tell(`Resuming ${folder.place}`);
    }

    let moduleOptions: Options = {};
    const edited = { ...stored?.editedOptions };
    const editedOptions = (options: Options) => {
      moduleOptions = JSON.parse(JSON.stringify(options));
      return Object.assign(edited, changedOptions(moduleOptions, stored?.moduleOptions ?? moduleOptions));
    };
    const checkpoint = stored && folder?.at(runFiles.checkpoint);
    training = await recipe.open(request, { ...command, checkpoint, isEdited: edits !== undefined, editedOptions });
    const { description, params, scoring, modelFolder } = training;
    if (folder && stored?.description !== undefined && stored.description !== description)
      throw anotherRun(folder.place, stored.description, String(description), recipe.freshStart);

    folder ??= await RunFolder.lock(nextFolder(source), command);
    if (folder.local !== folder.place)
      command.tell(`The run is kept in ${folder.place}, and its logs in ${folder.local}`);
    const change = edits ?? (stored && (await scoringChange(stored, names, scoring)));
    const warnings = await backUpStaleFiles(folder, training, resume, change);
    warnings.push(...describeOptionEdits(stored?.moduleOptions, moduleOptions, request.options));
    const recorded = inputsOf({ ...names, ...(modelFolder && { model: modelFolder }) }, digests, folder.local);
    const record: RunRecord = {
      kind,
      inputs: kind === "grpo" ? await withSignatures(recorded) : recorded,
      description,
      flags: Object.fromEntries(Object.entries(request).filter(([name]) => name in flagChecks)),
      options: request.options ?? {},
      params,
      moduleOptions,
      editedOptions: edited,
      scoring,
      before: change === undefined ? stored?.before : undefined,
      warmedUp: change === undefined ? stored?.warmedUp : undefined,
      finished: stored?.finished ?? false,
    };
    const config = defined({ ...configOf(names, digests), params, from: "from" in request ? request.from : undefined });
    await saveRecord(folder, record);
    return new Run(folder, training, logNames, { request, record, config, warnings, command });
  } catch (error) {
    await Promise.allSettled([close(training, folder)]);
    throw error;
  }
}

/** Moves away what this start would otherwise overwrite or be compared with, and returns the warnings that say so. */
async function backUpStaleFiles(
  folder: RunFolder,
  training: Training,
  resume?: boolean,
  change?: string,
): Promise<string[]> {
  if (!resume) {
    const backup = await folder.moveToBackup([...logFiles, ...scored]);
    return backup ? [`The files that an earlier start left are in ${backup}`] : [];
  }
  if (change === undefined) return [];
  const backup = await folder.moveToBackup([...scored, ...reports], [runFiles.checkpoint, runFiles.record]);
  const steps = countOf(training.trainer.steps, "step");
  return [`${change}, so scores are taken again from here, at ${steps}. The run as it stood is in ${backup}`];
}

async function saveRecord(folder: RunFolder, record: RunRecord): Promise<void> {
  await writeRecord(join(folder.local, runFiles.record), record);
  await folder.upload(runFiles.record);
}

/** The folder stays locked until the trainer's last save has ended. */
async function close(training: Training | undefined, folder: RunFolder | undefined): Promise<void> {
  try {
    await training?.[Symbol.asyncDispose]();
  } finally {
    await folder?.[Symbol.asyncDispose]();
  }
}

/** What `openRun` leaves for `train`. */
interface RunState {
  request: RunRequest & FolderRequest;
  record: RunRecord;
  config: object;
  warnings: string[];
  command: Command;
}

/** A trainer that is ready, in a folder that is locked. */
export class Run<Made extends Training> implements AsyncDisposable {
  /** Of the checkpoint that is in the folder, if there is one. */
  savedSteps: number | undefined;
  readonly #state: RunState;

  constructor(
    readonly folder: RunFolder,
    readonly training: Made,
    readonly logNames: LoggerName[],
    state: RunState,
  ) {
    this.savedSteps = state.request.resume ? training.trainer.steps : undefined;
    this.#state = state;
  }

  async train(signal: AbortSignal, { listeners = [], onScore }: Hooks = {}): Promise<Trained<Made>> {
    const { folder, training, logNames } = this;
    const { request, record, config, warnings, command } = this.#state;
    const { evalEvery, keepCheckpoints } = request;
    const [checkpoint, best] = [folder.at(runFiles.checkpoint), folder.at(runFiles.best)];
    const bookkeeping: Listener = {
      // Through the trainer, so that the logs mark the step at which they were given.
      onStart(run) {
        for (const message of warnings.splice(0)) run.warn(message);
      },
      onSave: ({ path, steps }) => {
        if (path === checkpoint) this.savedSteps = steps;
      },
      ...(!logNames.includes("console") && { onWarning: command.warn }),
    };
    const others = [bookkeeping];
    // Among the others, it hears neither the baseline nor the conclusion.
    const apart: LoggerName[] = training.tellsOwnScores && logNames.includes("console") ? ["console"] : [];
    if (apart.length > 0) others.push(logTo(...createLoggers(folder.local, apart)));
    const loggers = createLoggers(
      folder.local,
      logNames.filter((name) => !apart.includes(name)),
    );
    if (evalEvery) others.push(evaluateEvery({ steps: evalEvery, episodes: training.episodes }));
    if (evalEvery || training.evaluatesItself) others.push(keepBest(best));

    const result = await training.run({
      signal,
      saving: autosave(checkpoint, { keepCheckpoints }),
      logging: logTo(...loggers),
      config,
      others: [...others, ...listeners],
      products: folder.local,
      publish: (...names) => folder.upload(...names),
      best,
      async baseline(take) {
        record.before ??= await take();
        await saveRecord(folder, record);
        onScore?.("before", record.before);
        return record.before;
      },
      async warmedUp(steps, take) {
        if (take) await saveRecord(folder, Object.assign(record, { warmedUp: await take() }));
        if (record.warmedUp?.steps !== steps) return undefined;
        onScore?.("warmedUp", record.warmedUp);
        return record.warmedUp;
      },
      retrieve: (name) => folder.download(name),
      warn: command.warn,
    });
    if (!record.finished) await saveRecord(folder, Object.assign(record, { finished: true }));
    return result as Trained<Made>;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return close(this.training, this.folder);
  }
}
