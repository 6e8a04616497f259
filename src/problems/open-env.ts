import { filePath } from "../checks.js";
import { type BuiltinId, builtinIds } from "../envs/builtin.js";
import { ambientToken, gymPrefix, isGym, isRemote, type OpenedSource, openModule } from "../envs/open.js";
import { serversIn } from "../envs/server-urls.js";
import type { EnvSource } from "../envs/source.js";

export async function openSource(source: string | URL): Promise<OpenedSource> {
  if (builtinIds.includes(source as BuiltinId)) return { env: source as BuiltinId };
  const text = filePath(source instanceof URL ? source.href : source, "source");
  if (isGym(text)) return (await import("../envs/gym/open.js")).openGym(text.slice(gymPrefix.length));
  if (isRemote(text)) {
    // Only now, so that `import "whorl"` loads no network client.
    const { remoteEnv } = await import("../openenv/client.js");
    return { env: await remoteEnv(serversIn(text, "env"), { token: ambientToken() }) };
  }
  return openModule(text);
}

/** Makes an `env` of a built-in id, "gym:<id>", an OpenEnv server's URL, or a module that exports one as `env` or by default. */
export async function openEnv(source: string | URL): Promise<EnvSource> {
  return (await openSource(source)).env;
}
