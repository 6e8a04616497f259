import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { filePath } from "../checks.js";
import { refuse } from "../errors.js";
import { importModule } from "../import-module.js";
import { type BuiltinId, builtinIds } from "./builtin.js";
import { serversIn } from "./server-urls.js";
import { checkEnvSource, type EnvSource, modulePaths } from "./source.js";

/** Whether a source is the URL of an OpenEnv server, or several with commas between. */
export function isRemote(source: string): boolean {
  return /^(http|ws)s?:\/\//i.test(source);
}

const gymPrefix = "gym:";

/** Whether a source names a Gymnasium environment. */
export function isGym(source: string): boolean {
  return source.startsWith(gymPrefix);
}

/** The token of OpenEnv servers, where there is no option to give it in. */
export function ambientToken(): string | undefined {
  return process.env.WHORL_ENV_TOKEN || undefined;
}

/** The environment that a source names, and the trainer options that its module exports, if any. */
export async function openSource(source: string | URL): Promise<{ env: EnvSource; options?: unknown }> {
  if (builtinIds.includes(source as BuiltinId)) return { env: source as BuiltinId };
  const text = filePath(source instanceof URL ? source.href : source, "source");
  if (isGym(text)) return (await import("./gym/open.js")).openGym(text.slice(gymPrefix.length));
  if (isRemote(text)) {
    // Only now, so that `import "whorl"` loads no network client.
    const { remoteEnv } = await import("../openenv/client.js");
    return { env: await remoteEnv(serversIn(text, "env"), { token: ambientToken() }) };
  }
  const path = text.startsWith("file:") ? fileURLToPath(text) : resolve(text);
  if (!existsSync(path)) {
    // Without a dot or a slash it was meant as an id, and the check suggests the nearest.
    if (!/[./\\]/.test(text)) checkEnvSource(text, "env");
    throw refuse("env", "a built-in id, a URL or the path of a module that exists", text);
  }
  const exports = await importModule(path, text, "ENV_FAILED");
  const env = checkEnvSource(exports.env ?? exports.default, `The export "env" or the default export of ${text}`);
  if (typeof env !== "string") modulePaths.set(env, path);
  return { env, options: exports.options };
}

/** Makes an `env` of a built-in id, "gym:<id>", an OpenEnv server's URL, or a module that exports one as `env` or by default. */
export async function openEnv(source: string | URL): Promise<EnvSource> {
  return (await openSource(source)).env;
}
