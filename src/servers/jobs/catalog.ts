// What the operator lets requests name, and what those names stand for. Nothing else makes a path of a request's text.

import { existsSync, statSync } from "node:fs";
import { readdir, realpath, stat } from "node:fs/promises";
import { isAbsolute, join, relative, resolve, sep } from "node:path";
import { type Check, checkOptions, filePath, nullable, oneOf, recordOf, withDefault } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import { type BuiltinId, builtinIds } from "../../envs/builtin.js";
import { isGym, isRemote } from "../../envs/open.js";
import { serversIn } from "../../envs/openenv/urls.js";
import { graderNames } from "../../runs/inputs.js";
import { type JobSpec, namesIn } from "./kinds/table.js";

/** What the operator lets requests name. Paths are absolute. */
export interface Catalog {
  /** By name: a module's path, "gym:ID", or OpenEnv URLs. */
  readonly envs: Readonly<Record<string, string>>;
  /** By name: a module's path. */
  readonly rewards: Readonly<Record<string, string>>;
  /** By name: the path of a module that exports an agent. */
  readonly rollouts: Readonly<Record<string, string>>;
  /** By name: a folder or a hub id. */
  readonly models: Readonly<Record<string, string>>;
  /** The folder whose files requests may name. Null allows none. */
  readonly dataRoot: string | null;
}

function checkModulePath(source: string, name: string): string {
  if (!existsSync(source)) throw refuse(name, "the path of a module that exists", source);
  return resolve(source);
}

function checkEnvSource(source: string, name: string): string {
  if (isRemote(source)) return serversIn(source, name).join(",");
  return builtinIds.includes(source as BuiltinId) || isGym(source) ? source : checkModulePath(source, name);
}

function checkModelSource(source: string, name: string): string {
  if (existsSync(source)) return resolve(source);
  if (/^\w[\w.-]*(\/[\w.-]+)?$/.test(source)) return source;
  throw refuse(name, "a folder that exists, or a hub id", source);
}

const sources = (locate: (source: string, name: string) => string) =>
  withDefault(
    {},
    recordOf((source, name) => locate(filePath(source, name), name)),
  );

function checkFolder(value: unknown, name: string): string {
  const path = resolve(filePath(value, name));
  if (!existsSync(path) || !statSync(path).isDirectory()) throw refuse(name, "a folder that exists", value);
  return path;
}

const catalogChecks = {
  envs: sources(checkEnvSource),
  rewards: sources(checkModulePath),
  rollouts: sources(checkModulePath),
  models: sources(checkModelSource),
  dataRoot: withDefault(null, nullable(checkFolder)),
};

export const checkCatalog: Check<Catalog> = (value = {}, name) => checkOptions(value, catalogChecks, name);

const mostModelFiles = 1000;

function isWithin(root: string, path: string): boolean {
  const way = relative(root, path);
  return way.split(sep)[0] !== ".." && !isAbsolute(way);
}

/** Undefined alike for what is missing and what lies outside, so that a request learns nothing of the rest of the disk. */
async function underRoot(dataRoot: string, path: string, kind: "file" | "folder"): Promise<string | undefined> {
  if (isAbsolute(path) || path.split(/[/\\]/).includes("..")) return undefined;
  try {
    const [root, real] = [await realpath(dataRoot), await realpath(join(dataRoot, path))];
    if (!isWithin(root, real)) return undefined;
    if (kind === "file") return (await stat(real)).isFile() ? real : undefined;
    const names = await readdir(real);
    if (names.length > mostModelFiles || !names.includes("config.json")) return undefined;
    const targets = await Promise.all(names.map((name) => realpath(join(real, name))));
    return targets.every((target) => isWithin(root, target)) ? real : undefined;
  } catch {
    return undefined;
  }
}

async function dataFile(path: string, name: string, { dataRoot }: Catalog): Promise<string> {
  if (dataRoot === null) throw refuse(name, "a file under the data root, and this service has no --data-root", path);
  const found = await underRoot(dataRoot, path, "file");
  if (found === undefined) throw refuse(name, "the relative path of a file under the data root", path);
  return found;
}

async function modelSource(model: string, { models, dataRoot }: Catalog): Promise<string> {
  if (Object.hasOwn(models, model)) return models[model] as string;
  const found = dataRoot === null ? undefined : await underRoot(dataRoot, model, "folder");
  if (found !== undefined) return found;
  const known = `a registered name (${Object.keys(models).join(", ") || "there is none"})`;
  throw refuse("model", `${known}, or a model's folder that lies wholly under the data root`, model);
}

function registered(value: unknown, name: string, sources: Catalog["envs"], builtIn: readonly string[]): string {
  const names = [...new Set([...builtIn, ...Object.keys(sources)])];
  if (names.length === 0) throw refuse(name, "a registered name, and this service has none", value);
  const chosen = oneOf(names)(value, name);
  return Object.hasOwn(sources, chosen) ? (sources[chosen] as string) : chosen;
}

/** The spec with sources and real paths in place of names, as a command would take them. It opens none of them. */
export async function resolveNames(spec: JobSpec, catalog: Catalog): Promise<JobSpec> {
  const resolved: Record<string, string> = {};
  for (const { field, type, value } of namesIn(spec)) {
    if (type === "file") resolved[field] = await dataFile(value, field, catalog);
    if (type === "model") resolved[field] = await modelSource(value, catalog);
    if (type === "env") resolved[field] = registered(value, field, catalog.envs, builtinIds);
    if (type === "textEnv") resolved[field] = registered(value, field, catalog.envs, []);
    if (type === "rollout") resolved[field] = registered(value, field, catalog.rollouts, []);
    if (type === "rewards") resolved[field] = registered(value, field, catalog.rewards, graderNames);
  }
  return { ...spec, ...resolved };
}
