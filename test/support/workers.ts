// Real `whorl worker` processes, each in a process group of its own, which stands for its machine.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";

const cli = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

/** `flags` are by name, without dashes. The caller must `kill` it. */
export function spawnWorker(flags: Record<string, string | number>, env: Record<string, string> = {}) {
  const args = Object.entries(flags).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const child = spawn(process.execPath, [cli, "worker", ...args], {
    detached: true,
    env: { ...process.env, WHORL_REDIS_URL: "", NODE_EXTRA_CA_CERTS: "", AWS_EC2_METADATA_DISABLED: "true", ...env },
  });
  const pid = child.pid as number;
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (text) => {
      output += text;
    });
  }

  /** Its jobs' processes too. */
  function signalMachine(signal: NodeJS.Signals): void {
    if (child.exitCode === null && child.signalCode === null) process.kill(-pid, signal);
  }
  const killAtExit = () => signalMachine("SIGKILL");
  process.on("exit", killAtExit);
  const ended = once(child, "close").then(([status]) => {
    process.off("exit", killAtExit);
    return status as number | null;
  });

  return {
    child,
    /** Its exit status. */
    ended,
    /** Resolves once it takes jobs, or has ended. */
    ready: Promise.race([once(child.stdout, "data"), ended]),
    output: () => output,
    /** The attempts that it has said it began and not that it ended, by job. */
    holding(): Map<string, number> {
      const held = new Map<string, number>();
      for (const [, id = "", attempt] of output.matchAll(/^Job (\S+) (?:is running.* attempt (\d+))?/gm)) {
        if (attempt) held.set(id, Number(attempt));
        else held.delete(id);
      }
      return held;
    },
    signalMachine,
    async kill(): Promise<void> {
      signalMachine("SIGKILL");
      await ended;
    },
  };
}

export type WorkerProcess = ReturnType<typeof spawnWorker>;
