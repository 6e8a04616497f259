// What a resumed run takes from its record, and how it tells what has changed since.
import { statSync } from "node:fs";
import { join, parse } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { cudaStatus } from "../core/addon/cuda.js";
import { defined, isObject } from "../core/checks.js";
import { wholeOptions, withSettings } from "../core/dotted-names.js";
import { WhorlError } from "../core/errors.js";
import { isStored } from "../io/storage.js";
import { type RunFolder, runFiles } from "./folder.js";
import {
  type ByRole,
  describeEdited,
  graderNames,
  gradersChanged,
  type Input,
  isSameInput,
  usesGraders,
} from "./inputs.js";
import { changedOptions, type Options, type RunRequest } from "./recipe.js";
import { commands, type RunRecord, readRecord } from "./record.js";

/** How a recipe's runs differ in being resumed. */
export interface ResumeRules<Request> {
  /** How to start a new run from a run's weights, as the end of a refusal's advice. */
  freshStart: string;
  /** Whether its checkpoint knows what it trained on, so that the names and digests of files do not matter. */
  checksOwnInputs?: boolean;
  /** Makes refusals of its own. */
  checkResume?(given: Request, stored: RunRecord, folder: RunFolder): void;
}

export function nothingToResume(source: string, out = join("runs", `${parse(source).name}-*`)): WhorlError {
  return new WhorlError("IO_FAILED", `There is nothing to resume: no ${runFiles.checkpoint} of ${source} in ${out}`);
}

export function anotherRun(folder: string, stored: string, given: string, freshStart?: string): WhorlError {
  const difference = `${folder} is a run of ${JSON.stringify(stored)}, and this is ${JSON.stringify(given)}`;
  const remedy = freshStart === undefined ? "Choose another --out" : `Give the same again${freshStart}`;
  return new WhorlError("INVALID_ARGUMENT", `${difference}. ${remedy}`);
}

/** The record of the run to resume. A folder from before runs had records gets one that knows nothing. */
export async function storedRun(folder: RunFolder, kind: RunRequest["kind"], source: string): Promise<RunRecord> {
  if (!(await isStored(folder.at(runFiles.checkpoint)))) throw nothingToResume(source, folder.place);
  await folder.download(runFiles.record);
  const stored = await readRecord(join(folder.local, runFiles.record));
  if (stored && stored.kind !== kind) throw anotherRun(folder.place, commands[stored.kind], commands[kind]);
  return stored ?? { kind, flags: {}, options: {}, finished: true };
}

/** Refuses to go on with something other than what the run trained on. */
export function requireSame(
  folder: RunFolder,
  stored: RunRecord,
  request: RunRequest,
  inputs: ByRole<Input>,
  freshStart: string,
): void {
  if (!stored.inputs) return;
  const roles = ["env", "rollout", "task", "data", "rewards"].filter((role) => inputs[role] ?? stored.inputs?.[role]);
  if (!roles.every((role) => isSameInput(stored.inputs?.[role], inputs[role]))) {
    const [earlier, given] = [stored.inputs, inputs].map((each) => roles.flatMap((role) => each[role] ?? []));
    const words = (list: Input[] = []) => list.map(({ name }) => name).join(" with ");
    const located = (list: Input[] = []) => list.map(({ name, paths }) => paths?.[0] ?? name).join(" with ");
    const say = words(earlier) === words(given) ? located : words;
    throw anotherRun(folder.place, say(earlier), say(given), freshStart);
  }
  const { env: asked = {} } = wholeOptions(request.options, { env: stored.params });
  const [name] = Object.keys(isObject(asked) ? changedOptions(asked, stored.params ?? {}) : {});
  if (name === undefined) return;
  const message = `--resume cannot change env.${name}, since the run's episodes and scores are of the environment as it was. Leave it out${freshStart}`;
  throw new WhorlError("INVALID_ARGUMENT", message);
}

/** The request with the stored flags and options, wherever it has none of its own. */
export function withStored<Request extends RunRequest>(given: Request, stored: RunRecord): Request {
  const options = withSettings(stored.options, Object.entries(given.options ?? {}));
  // A run may move to a machine without a GPU.
  if (options.device === "cuda" && !given.options?.device && !cudaStatus().available) delete options.device;
  const reading = "reading" in given && { reading: { ...(stored.flags.reading as object), ...given.reading } };
  const rewards = graderNames.find((name) => stored.description?.endsWith(` with ${name}`));
  return { rewards, ...stored.flags, ...defined(given), ...reading, from: stored.flags.from, options } as Request;
}

/** Copying a project dates its files this close together, in any order. */
const copyingMs = 2000;

/** Says which files have been edited since the run's last start, if any has. */
export function editsSince(folder: RunFolder, stored: RunRecord, inputs: ByRole<Input>): string | undefined {
  const writtenAt = (path: string) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? Number.NaN;
  const saved = writtenAt(join(folder.local, runFiles.checkpoint));
  // Without a digest, the dates are all that there is to go by.
  const isEdited = ([role, { digest, paths }]: [string, Input]) =>
    stored.inputs ? stored.inputs[role]?.digest !== digest : paths?.[0] && writtenAt(paths[0]) > saved + copyingMs;
  const edited = Object.entries(inputs).filter(isEdited);
  return describeEdited(edited.map(([role, { name }]) => [role, name])) || undefined;
}

/** Why else scores from before this start cannot be compared with those after it, if they cannot. */
export async function scoringChange(stored: RunRecord, names: ByRole<string>, scoring: string | undefined) {
  if (!stored.inputs && stored.before && (await usesGraders(names))) return gradersChanged;
  return stored.scoring && stored.scoring !== scoring ? "The evaluation has changed" : undefined;
}

export function describeOptionEdits(
  earlier: Options | undefined,
  now: Options,
  requested: Options | undefined,
): string[] {
  const asked = wholeOptions(requested);
  return Object.keys({ ...earlier, ...now })
    .filter((name) => earlier && !isDeepStrictEqual(earlier[name], now[name]))
    .map((name) => {
      if (!(name in now)) return `The module no longer sets ${name}, which stays as it was. To change it, use --set`;
      const edit = `The module's ${name} is now ${JSON.stringify(now[name])}`;
      if (name === "lora") return `${edit}, but the run keeps its own adapter`;
      return name in asked ? `${edit}, but what the run's flags set wins over it` : `${edit}, and the run follows it`;
    });
}
