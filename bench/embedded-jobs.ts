// The embedded service alone, with no gRPC: 500 watchers of two jobs that make hundreds of updates a second.
// A status call is timed from when it was due, so that waiting for the event loop counts. Argument: seconds (default 30).
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { table } from "../src/cli/output.js";
import { WhorlError } from "../src/errors.js";
import { openEmbeddedJobs } from "../src/service/embedded/jobs.js";
import { formatCount, formatNumber } from "../src/tracking/format.js";

const [watchers, periods, gapMs, targetMs] = [500, 5, 5, 50];
const periodMs = (1000 * Number(process.argv[2] ?? 30)) / periods;

setFlagsFromString("--expose-gc");
const collectGarbage: () => void = runInNewContext("gc");

const dir = mkdtempSync(join(tmpdir(), "whorl-bench-"));
const jobs = await openEmbeddedJobs({ dir, concurrency: 2, threads: 1 });
const start = (seed: number) => jobs.start({ kind: "ppo", env: "CartPole-v1", options: { seed, totalSteps: 1e12 } });
const [{ id: first }, { id: second }] = [await start(0), await start(1)];

let delivered = 0;
/** One in ten takes an event a second, and so falls ever further behind. */
async function watch(index: number): Promise<void> {
  try {
    for await (const _ of jobs.watch(index % 2 ? first : second)) {
      delivered++;
      if (index < watchers / 10) await sleep(1000, undefined, { ref: false });
    }
  } catch (error) {
    if (!(error instanceof WhorlError) || error.code !== "DISPOSED") throw error;
  }
}
for (let index = 0; index < watchers; index++) void watch(index);

const rows = [["Events recorded", "Delivered", "Status p99, ms", `Under ${targetMs}`, "Heap, MB", "Resident, MB"]];
for (let period = 0; period < periods; period++) {
  const delays: number[] = [];
  for (const end = performance.now() + periodMs; performance.now() < end; ) {
    const due = performance.now() + gapMs;
    await sleep(gapMs);
    await jobs.get(first);
    delays.push(performance.now() - due);
  }
  const p99 = delays.sort((a, b) => a - b)[Math.floor(0.99 * delays.length)] ?? Number.NaN;
  const recorded = (await jobs.get(first)).sequence + (await jobs.get(second)).sequence;
  collectGarbage();
  const { heapUsed, rss } = process.memoryUsage();
  const memory = [heapUsed, rss].map((bytes) => formatNumber(bytes / 1e6));
  rows.push([
    formatCount(recorded),
    formatCount(delivered),
    formatNumber(p99),
    p99 < targetMs ? "met" : "MISSED",
    ...memory,
  ]);
}
await jobs.close();
rmSync(dir, { recursive: true });
console.log(table(rows).join("\n"));
