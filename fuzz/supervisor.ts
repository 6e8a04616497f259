// Runs a target in a child process, and in another from the next case on whenever one dies.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { sanitizerPreload } from "../scripts/lib/sanitized.js";
import { caps, type Fault, type Message, type Order } from "./protocol.js";
import type { Target } from "./targets.js";
import { Watchdog } from "./watchdog.js";

export type Finding = Fault & { index: number; sample: string };

type Listener = (finding: Finding) => void;

export interface Tally {
  cases: number;
  accepted: number;
  /** Of refusals. Many show that the damage gets past the first checks. */
  reasons: Set<string>;
  /** Of the cases alone. */
  cpuSeconds: number;
  slowest: { seconds: number; index: number };
  findings: Finding[];
}

const childScript = fileURLToPath(new URL("child.ts", import.meta.url));
/** Node's status when it has nothing left to wait for, and a promise has not settled. */
const unsettled = 13;

/** None of the user's variables, so that no target meets a real token, cache or server. */
function environmentOf({ sanitized }: Target, home: string): NodeJS.ProcessEnv {
  const { PATH, TMPDIR, WHORL_FUZZ_ADDON, WHORL_ISA } = process.env;
  const sanitizers = sanitized && {
    WHORL_FUZZ_ADDON,
    LD_PRELOAD: sanitizerPreload(),
    ASAN_OPTIONS: "detect_leaks=0:quarantine_size_mb=32:malloc_context_size=8",
    UBSAN_OPTIONS: "print_stacktrace=1",
  };
  return { PATH, TMPDIR, WHORL_ISA, HOME: home, WHORL_CUDA_ADDON: "absent.node", ...sanitizers };
}

function causeOfDeath(status: number | null, signal: string | null, output: string): Fault {
  const report = /(?:ERROR: AddressSanitizer|\S+ runtime error:).*/s.exec(output)?.[0];
  if (report) return { kind: "sanitizer", detail: report };
  if (output.includes("heap out of memory")) return { kind: "memory", detail: "JavaScript's heap is full" };
  if (status === unsettled) return { kind: "hang", detail: "A promise never settled" };
  return { kind: "crash", detail: `The process ended with ${signal ?? `status ${status}`}\n${output}` };
}

/** Adds to the tally, and returns the case to go on from if the process died. */
async function runProcess(
  target: Target,
  order: Order,
  folder: string,
  tally: Tally,
  found: Listener,
): Promise<number | undefined> {
  const flags = ["--max-old-space-size=1024", "--expose-gc", "--import", import.meta.resolve("tsx")];
  const child = spawn(process.execPath, [...flags, childScript, JSON.stringify(order)], {
    cwd: folder,
    env: environmentOf(target, folder),
    stdio: ["ignore", "ignore", "pipe", "pipe"],
  });
  let output = "";
  let current = undefined as { index: number; sample: string; began: number } | undefined;
  let verdict: Fault | undefined;
  const watchdog = new Watchdog(child.pid as number, { ...caps, ...target.caps }, (fault) => {
    verdict ??= fault;
    child.kill("SIGKILL");
  });
  child.on("exit", () => watchdog.stop());
  child.stderr?.on("data", (text) => {
    output = (output + text).slice(-100_000);
  });
  createInterface(child.stdio[3] as Readable).on("line", (line) => {
    const message: Message = JSON.parse(line);
    watchdog.restart(message.cpuSeconds);
    if ("begins" in message) {
      current = { index: message.begins, sample: message.sample, began: message.cpuSeconds };
      tally.cases++;
    } else if (current) {
      const [{ outcome }, { index, sample }, seconds] = [message, current, message.cpuSeconds - current.began];
      tally.cpuSeconds += seconds;
      if (seconds > tally.slowest.seconds) tally.slowest = { seconds, index };
      if (outcome === "accepted") tally.accepted++;
      else if ("refused" in outcome) tally.reasons.add(outcome.refused);
      else found({ ...outcome, index, sample });
    }
  });

  const [status, signal] = await once(child, "close");
  if (status === 0) return undefined;
  const fault = verdict ?? causeOfDeath(status, signal, output);
  if (!current) throw new Error(`The target ${order.target} failed before its first case. ${fault.detail}`);
  found({ ...fault, index: current.index, sample: current.sample });
  return current.index + 1;
}

const mostDeaths = 4;

export async function runTarget(target: Target, order: Order, onFinding?: Listener): Promise<Tally> {
  const tally: Tally = {
    cases: 0,
    accepted: 0,
    reasons: new Set(),
    cpuSeconds: 0,
    slowest: { seconds: 0, index: 0 },
    findings: [],
  };
  const found: Listener = (finding) => {
    tally.findings.push(finding);
    onFinding?.(finding);
  };
  let first: number | undefined = order.first;
  for (let deaths = 0; first !== undefined && first < order.end && deaths < mostDeaths; deaths++) {
    const folder = mkdtempSync(join(tmpdir(), "whorl-fuzz-"));
    const seconds = order.seconds === undefined ? undefined : order.seconds - tally.cpuSeconds;
    try {
      first = await runProcess(target, { ...order, first, seconds }, folder, tally, found);
    } finally {
      rmSync(folder, { recursive: true, force: true });
    }
  }
  return tally;
}
