// `whorl serve jobs` in a process of its own, which says what it has used.
import { type ChildProcess, fork, type Serializable } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { root } from "../../scripts/lib/run.js";

export interface Usage {
  cpuMs: number;
  /** What JavaScript and its buffers hold after a collection. */
  liveBytes: number;
  residentBytes: number;
  /** System calls that write, to files, pipes and sockets. */
  writes: number;
  diskBytes: number;
  time: number;
}

// The collections are the probe's, and so is the time that they take.
const probe = `
  let own = 0;
  const cpuMs = () => (process.cpuUsage().user + process.cpuUsage().system) / 1000;
  process.on("message", () => {
    const before = cpuMs();
    gc(), gc();
    const { heapUsed, external, rss } = process.memoryUsage();
    process.send({ cpuMs: before - own, liveBytes: heapUsed + external, residentBytes: rss });
    own += cpuMs() - before;
  });`;

export async function ask<Answer>(child: ChildProcess, question: Serializable): Promise<Answer> {
  child.send(question);
  return (await once(child, "message"))[0];
}

/** From Linux's /proc, and NaN elsewhere. */
function figureOf(pid: number | string | undefined, file: string, name: string): number {
  if (process.platform !== "linux") return Number.NaN;
  return Number(new RegExp(`^${name}:\\s*(\\d+)`, "m").exec(readFileSync(`/proc/${pid}/${file}`, "utf8"))?.[1]);
}

function bytesUnder(folder: string): number {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" });
  const entries = paths.map((path) => statSync(join(folder, path), { throwIfNoEntry: false }));
  return entries.reduce((total, entry) => total + (entry?.isFile() ? entry.size : 0), 0);
}

export async function startService(concurrency: number) {
  const dir = mkdtempSync(join(tmpdir(), "whorl-bench-"));
  const flags = ["--port", "0", "--dir", dir, "--concurrency", String(concurrency), "--json"];
  const child = fork(join(root, "dist/cli/main.js"), ["serve", "jobs", ...flags], {
    execArgv: ["--expose-gc", "--import", `data:text/javascript,${encodeURIComponent(probe)}`],
    env: { ...process.env, WHORL_JOBS_TOKEN: "" },
    stdio: ["ignore", "pipe", "inherit", "ipc"],
  });
  const [line] = await once(child.stdout as Readable, "data");
  return {
    address: JSON.parse(line).address as string,
    async usage(): Promise<Usage> {
      const used = await ask<Pick<Usage, "cpuMs" | "liveBytes" | "residentBytes">>(child, "usage");
      const diskBytes = bytesUnder(join(dir, "jobs"));
      return { ...used, writes: figureOf(child.pid, "io", "syscw"), diskBytes, time: performance.now() };
    },
    /** Of the process of one running job. */
    jobBytes(): number {
      if (process.platform !== "linux") return Number.NaN;
      const [pid] = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8").split(" ");
      return 1024 * figureOf(pid, "status", "VmRSS");
    },
    async [Symbol.asyncDispose]() {
      if (child.kill("SIGTERM")) await once(child, "exit");
      rmSync(dir, { recursive: true });
    },
  };
}

export type Service = Awaited<ReturnType<typeof startService>>;
