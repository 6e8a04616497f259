import { spawn } from "node:child_process";
import { once } from "node:events";

/** A command passes by its exit status, and its result is the last line of JSON that it prints. */
export type Step = { name: string; seconds: number; command: string[] } | { name: string; skipped: string };

export interface Outcome {
  name: string;
  status: "passed" | "failed" | "timed out" | "skipped";
  seconds: number;
  result?: unknown;
  /** The end of whatever else it printed. */
  log: string;
}

const logLength = 3000;

function parseOrUndefined(line: string): unknown {
  try {
    return line.startsWith("{") ? JSON.parse(line) : undefined;
  } catch {
    return undefined;
  }
}

export async function runStep(step: Step, secondsLeft: number): Promise<Outcome> {
  const { name } = step;
  if ("skipped" in step) return { name, status: "skipped", seconds: 0, log: step.skipped };
  if (secondsLeft < 1) return { name, status: "timed out", seconds: 0, log: "No time was left to start it" };

  const started = performance.now();
  const [program = "", ...args] = step.command;
  // A process group of its own, so that its children end with it.
  const child = spawn(program, args, { detached: true, stdio: ["ignore", "pipe", "pipe"] });
  const printed = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"] as const) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      printed[stream] += text;
    });
  }
  let timedOut = false;
  const end = () => {
    try {
      process.kill(-(child.pid as number), "SIGKILL");
    } catch {
      // The group has ended already.
    }
    // A descendant that left the group may still hold these open.
    for (const stream of [child.stdout, child.stderr]) stream.destroy();
  };
  const interrupt = () => {
    end();
    process.exit(130);
  };
  const timer = setTimeout(() => {
    timedOut = true;
    end();
  }, 1000 * Math.min(step.seconds, secondsLeft));
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  const [code, signal] = await once(child, "close");
  process.off("SIGINT", interrupt).off("SIGTERM", interrupt);
  clearTimeout(timer);

  const lines = printed.stdout.split("\n");
  const rest = [...lines.filter((line) => !parseOrUndefined(line)), printed.stderr, signal ? `Ended by ${signal}` : ""];
  return {
    name,
    status: timedOut ? "timed out" : code === 0 ? "passed" : "failed",
    seconds: (performance.now() - started) / 1000,
    result: lines.map(parseOrUndefined).findLast(Boolean),
    log: rest.join("\n").trim().slice(-logLength),
  };
}
