// The official W&B client, kept to a recorder on loopback and a scratch home, with its telemetry and probes off.
import { join } from "node:path";
import { pythonEnvironment } from "../../scripts/lib/python.js";
import { scratchFolder, startProcess } from "./helpers.js";
import { dummyKey, type Recorder } from "./wandb-recorder.js";

export const installWandb = () => pythonEnvironment("test/interop/wandb-requirements.txt");

/** Runs "wandb" or "python" of the client's environment. */
export function runOfficial(recorder: Recorder, program: string, args: string[], variables = {}) {
  const home = scratchFolder();
  const env = {
    PATH: process.env.PATH,
    HOME: home,
    WANDB_BASE_URL: recorder.url,
    WANDB_API_KEY: dummyKey,
    WANDB_ERROR_REPORTING: "false",
    WANDB_CONSOLE: "off",
    WANDB_DISABLE_GIT: "true",
    WANDB_DISABLE_CODE: "true",
    WANDB__DISABLE_STATS: "true",
    WANDB__DISABLE_META: "true",
    WANDB__DISABLE_MACHINE_INFO: "true",
    ...variables,
  };
  return startProcess(join(installWandb(), program), args, { cwd: home, env }).ended;
}
