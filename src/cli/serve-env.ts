import { once } from "node:events";
import { existsSync } from "node:fs";
import { parse } from "node:path";
import { ambientToken, openEnv } from "../envs/open.js";
import { messageOf } from "../errors.js";
import { checkServable } from "../openenv/served.js";
import { serveEnv } from "../openenv/server.js";
import { runThenClose } from "./lifetime.js";
import { printResult, reserveStandardOutput, tell } from "./output.js";
import type { ServeEnvFlags } from "./serve-command.js";

export async function serve(source: string, flags: ServeEnvFlags): Promise<void> {
  const { json, allowOrigin, allowHost, ...options } = flags;
  if (json) reserveStandardOutput();
  const isId = !/[./\\]/.test(source) && (source === "calibration" || !existsSync(source));
  const env = isId ? checkServable(source, "env") : await openEnv(source);
  const server = await serveEnv(env, {
    ...options,
    name: typeof env === "string" ? undefined : parse(source).name,
    token: ambientToken(),
    allowedOrigins: allowOrigin,
    allowedHosts: allowHost,
    onError: (error) => tell(`The environment failed: ${(error instanceof Error && error.stack) || messageOf(error)}`),
  });
  // SIGTERM is how a server is meant to end, and so is a success.
  process.once("SIGINT", () => {
    process.exitCode = 130;
  });
  await runThenClose(server, async (signal) => {
    printResult(json, { env: source, url: server.url }, [`Serving ${source} at ${server.url}`]);
    await once(signal, "abort");
  });
}
