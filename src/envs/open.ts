import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { refuse } from "../errors.js";
import { importModule } from "../import-module.js";
import { isFile } from "../is-file.js";
import { checkEnvSource, type EnvSource, modulePaths } from "./source.js";

/** Whether a source is the URL of an OpenEnv server, or several with commas between. */
export function isRemote(source: string): boolean {
  return /^(http|ws)s?:\/\//i.test(source);
}

export const gymPrefix = "gym:";

/** Whether a source names a Gymnasium environment. */
export function isGym(source: string): boolean {
  return source.startsWith(gymPrefix);
}

/** The token of OpenEnv servers, where there is no option to give it in. */
export function ambientToken(): string | undefined {
  return process.env.WHORL_ENV_TOKEN || undefined;
}

export interface OpenedSource {
  env: EnvSource;
  /** The trainer options that come with it, if any. */
  options?: unknown;
}

/** `text` is a module's path or file URL. */
export async function openModule(text: string): Promise<OpenedSource> {
  const path = text.startsWith("file:") ? fileURLToPath(text) : resolve(text);
  if (!isFile(path)) {
    // Without a dot or a slash it was meant as an id, and the check suggests the nearest.
    if (!/[./\\]/.test(text)) checkEnvSource(text, "env");
    throw refuse("env", "a built-in id, a URL or the path of a module that exists", text);
  }
  const exports = await importModule(path, text, "ENV_FAILED");
  const env = checkEnvSource(exports.env ?? exports.default, `The export "env" or the default export of ${text}`);
  if (typeof env !== "string") modulePaths.set(env, path);
  return { env, options: exports.options };
}
