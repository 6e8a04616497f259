import { existsSync } from "node:fs";
import { parse } from "node:path";
import { ambientToken, isGym } from "../envs/open.js";
import { messageOf } from "../errors.js";
import { checkServable } from "../openenv/served.js";
import { serveEnv } from "../openenv/server.js";
import { openEnv } from "../problems/open-env.js";
import { serveUntilStopped } from "./lifetime.js";
import { printResult, tell } from "./output.js";
import type { ServeEnvFlags } from "./serve-command.js";

export async function serve(source: string, flags: ServeEnvFlags): Promise<void> {
  const { json, allowOrigin, allowHost, ...options } = flags;
  const isId = !isGym(source) && !/[./\\]/.test(source) && (source === "calibration" || !existsSync(source));
  const env = isId ? checkServable(source, "env") : await openEnv(source);
  const server = await serveEnv(env, {
    ...options,
    name: typeof env === "string" ? undefined : parse(source).name,
    token: ambientToken(),
    allowedOrigins: allowOrigin,
    allowedHosts: allowHost,
    onError: (error) => tell(`The environment failed: ${(error instanceof Error && error.stack) || messageOf(error)}`),
  });
  await serveUntilStopped(server, () =>
    printResult(json, { env: source, url: server.url }, [`Serving ${source} at ${server.url}`]),
  );
}
