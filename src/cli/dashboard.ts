import { once } from "node:events";
import { serveDashboard, tokenVariable } from "../dashboard/server.js";
import type { DashboardFlags } from "./dashboard-command.js";
import { runThenClose } from "./lifetime.js";
import { printResult } from "./output.js";

export async function dashboard(folder: string, { json, allowHost, ...options }: DashboardFlags): Promise<void> {
  const token = process.env[tokenVariable] || undefined;
  const server = await serveDashboard(folder, { ...options, token, allowedHosts: allowHost });
  process.once("SIGINT", () => {
    process.exitCode = 130;
  });
  await runThenClose(server, async (signal) => {
    printResult(json, { folder, url: server.url }, [`Showing ${folder} at ${server.url}`]);
    await once(signal, "abort");
  });
}
