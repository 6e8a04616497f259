// What a run trains on, by name and by content, so that results from before and after an edit can be told apart.
import { createHash } from "node:crypto";
import { createReadStream, readdirSync, realpathSync, statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import type { TaskName } from "../algorithms/grpo/tasks.js";
import { defined } from "../core/checks.js";
import { ioFailure } from "../core/errors.js";
import { packageRoot } from "../core/installation.js";
import { type BuiltinId, builtinIds } from "../envs/builtin.js";
import { isGym, isRemote } from "../envs/open.js";
import { serversIn } from "../envs/openenv/urls.js";
import { isFile } from "../io/disk.js";

/** By role: env, rollout, task, data, rewards, evalData or demonstrations. */
export type ByRole<T> = Readonly<Record<string, T>>;

// These names are here, apart from their code, so that a run without a language model loads none of it.
export const defaultTask: TaskName = "largest";
export const graderNames = ["exactMatch", "numericAnswer", "multipleChoice", "matchesJson"] as const;

/** Whether a grader's name is the path of a user's module. */
export const isModule = (source: string) => /[./\\]/.test(source);

export const isCodeRole = (role: string) => ["env", "rollout", "rewards"].includes(role);

export function digestOf(...parts: unknown[]): string {
  const json = JSON.stringify(parts, (_, value) => (typeof value === "bigint" ? String(value) : value));
  return createHash("sha256").update(json).digest("hex");
}

export async function digestFile(path: string): Promise<string> {
  const hash = createHash("sha256");
  try {
    for await (const chunk of createReadStream(path)) hash.update(chunk);
  } catch (cause) {
    throw ioFailure("read", path, cause);
  }
  return hash.digest("hex");
}

const readSource = (path: string) =>
  readFile(path, "utf8").catch((cause) => Promise.reject(ioFailure("read", path, cause)));

const imports = /\b(?:from|import|require)\s*(?:\(\s*)?["'`]([^"'`\n]+)["'`]/g;
const reads =
  /\bread(?:File|Dataset|Rows|Prices|Questions)\w*\(\s*(?:new URL\(\s*|[\w.]+\([\w.]+,\s*)?["'`]([^"'`\n]+)["'`]/g;
const writes = /\b(?:writeFile|appendFile|createWriteStream)/;
const isCode = (path: string) => /\.[cm]?[jt]sx?$/.test(path);
const isOwn = (path: string) => ["dist", "src"].some((folder) => path.startsWith(join(packageRoot, folder, sep)));

/** As Node and tsx find it. Undefined for an installed package, and for words that only look like an import. */
function importedFile(specifier: string, importer: string): string | undefined {
  try {
    const named = specifier.startsWith("file:") ? fileURLToPath(specifier) : specifier;
    const isPath = named.startsWith(".") || isAbsolute(named);
    const path = isPath ? resolve(dirname(importer), named) : createRequire(importer).resolve(named);
    const completed = [path, join(path, "index")].flatMap((stem) => [".ts", ".js", ".json"].map((end) => stem + end));
    const found = [path, path.replace(/js(x?)$/, "ts$1"), ...completed].find(
      (each) => isAbsolute(each) && isFile(each),
    );
    const real = found && realpathSync(found);
    return real && !isOwn(real) && (isPath || !real.includes(`${sep}node_modules${sep}`)) ? real : undefined;
  } catch {
    return undefined;
  }
}

/**
 * A module, the local files that it imports, and those that it reads by a literal name. It goes by the text, since a
 * service must not run the module to learn this.
 */
async function filesOfModule(path: string): Promise<string[]> {
  const files = new Set([realpathSync(path)]);
  for (const file of files) {
    if (!isCode(file)) continue;
    const source = await readSource(file);
    const found = Array.from(source.matchAll(imports), ([, specifier = ""]) => importedFile(specifier, file));
    // What a module reads may be its own cache or log, if it writes too and names the file again.
    const mayWrite = (name: string) => writes.test(source) && source.split(basename(name)).length > 2;
    for (const [, name = ""] of source.matchAll(reads))
      if (!mayWrite(name)) found.push([resolve(dirname(file), name), resolve(name)].find(isFile));
    for (const each of found) if (each !== undefined) files.add(each);
  }
  return [...files];
}

const pythonImports = /^[ \t]*(?:from|import)[ \t]+(\w+)/gm;

/** The Python files of the working folder behind "gym:module:Name-v0": its module or package, and those it imports. */
async function filesOfGym(id: string): Promise<string[]> {
  const names = new Set(/^gym:(\w+)[\w.]*:/.exec(id)?.slice(1));
  const files: string[] = [];
  for (const name of names) {
    const isPackage = statSync(name, { throwIfNoEntry: false })?.isDirectory();
    const within = isPackage ? readdirSync(name, { recursive: true, encoding: "utf8" }).sort() : [];
    for (const file of [`${name}.py`, ...within.map((each) => join(name, each))]) {
      if (!file.endsWith(".py") || !isFile(file)) continue;
      files.push(file);
      for (const [, imported = ""] of (await readSource(file)).matchAll(pythonImports)) names.add(imported);
    }
  }
  return files;
}

/** No path is part of it, so a project may move. */
async function digestFiles(files: readonly string[]): Promise<string> {
  const digests: string[] = [];
  for (const file of files) digests.push(await digestFile(file));
  return digestOf(digests);
}

export const digestModule = async (path: string) => digestFiles(await filesOfModule(path));

/** The fields by which a request names what it trains on. */
type Sources = {
  [Field in "env" | "rollout" | "task" | "data" | "file" | "rewards" | "evalData" | "demonstrations"]?: string;
};

/** As they were given. A request that names nothing to train on has the default task. */
export function namesOf(sources: Sources): ByRole<string> {
  const { env, rollout, file, data = file, rewards, evalData, demonstrations } = sources;
  if (env !== undefined && isRemote(env)) serversIn(env, "env"); // refuses credentials, before the name is shown or stored
  const { task = (data ?? env ?? rollout) === undefined ? defaultTask : undefined } = sources;
  return defined({ env, rollout, task, data, rewards, evalData, demonstrations }) as ByRole<string>;
}

/** The path of the file that a name stands for, if it stands for one. */
export function fileOf(role: string, name: string): string | undefined {
  if (role === "task" || (role === "rewards" && !isModule(name))) return undefined;
  if (role === "env" && (builtinIds.includes(name as BuiltinId) || isGym(name) || isRemote(name))) return undefined;
  return name.startsWith("file:") ? fileURLToPath(name) : resolve(name);
}

/** Of those names that stand for files. One that is missing is left for its reader to refuse. */
export async function digestsOf(names: ByRole<string>): Promise<ByRole<string>> {
  const digests: Record<string, string> = {};
  for (const [role, name] of Object.entries(names)) {
    const python = role === "env" ? await filesOfGym(name) : [];
    if (python.length > 0) digests[role] = await digestFiles(python);
    const path = fileOf(role, name);
    if (path === undefined || !isFile(path)) continue;
    digests[role] = await (isCodeRole(role) ? digestModule(path) : digestFile(path));
  }
  return digests;
}

/** Scores that were stored without digests are from before the graders took their present rules. */
export const gradersChanged = "whorl's built-in graders have changed";
const graders = /\b(?:exactMatch|numericAnswer|multipleChoice|hasTags|matchesPattern|rewardLibrary)\b/;

/** Whether a GRPO problem is scored by a built-in grader, which a module may call. */
export async function usesGraders({ env, task, rewards }: ByRole<string>): Promise<boolean> {
  const module = env === undefined ? rewards && fileOf("rewards", rewards) : fileOf("env", env);
  if (!module) return env === undefined && task !== "calibration";
  for (const file of (await filesOfModule(module)).filter(isCode))
    if (graders.test(await readSource(file))) return true;
  return false;
}

export function describeEdited(names: readonly [role: string, name: string][]): string {
  const subjects = names.map(([role, name]) => (isCodeRole(role) ? `${name}, or a file that it uses,` : name));
  return subjects.map((subject) => `${subject} has changed`).join(", and ");
}

/** Says which files differ from the `earlier` ones, if any does. */
export function describeEdits(names: ByRole<string>, now: ByRole<string>, earlier: ByRole<string>): string | undefined {
  return describeEdited(Object.entries(names).filter(([role]) => now[role] !== earlier[role])) || undefined;
}

/** What the logs record of them. */
export function configOf(names: ByRole<string>, digests: ByRole<string>): object {
  const brief = Object.entries(digests).map(([role, digest]) => [role, digest.slice(0, 12)]);
  return { ...names, ...(brief.length > 0 && { digests: Object.fromEntries(brief) }) };
}

export interface Input {
  /** As it was given. */
  name: string;
  /** Of a file: its absolute path, and its path from the run's folder, which stays the same if the project moves. */
  paths?: string[] | undefined;
  digest?: string | undefined;
  /** Of a language model's module. See signatures.ts. */
  signature?: string | undefined;
}

/** A built-in grader may be named or left to be chosen, so the recipe's description tells those apart. */
export function inputsOf(names: ByRole<string>, digests: ByRole<string>, folder: string): ByRole<Input> {
  const inputs = Object.entries(names)
    .filter(([role, name]) => role !== "rewards" || isModule(name))
    .map(([role, name]) => {
      const path = fileOf(role, name);
      return [role, { name, paths: path && [path, relative(folder, path)], digest: digests[role] }];
    });
  return Object.fromEntries(inputs);
}

/** A file may be edited where it is, or moved as it is. A server may move. */
export function isSameInput(stored: Input | undefined, given: Input | undefined): boolean {
  if (!stored || !given) return false;
  if (!stored.paths || !given.paths) return stored.name === given.name || [stored.name, given.name].every(isRemote);
  return stored.digest === given.digest || stored.paths.some((path, index) => path === given.paths?.[index]);
}
