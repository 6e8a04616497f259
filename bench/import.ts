// Times the import of each entry point in a new process. An argument is the number of runs.
import { execFileSync } from "node:child_process";
import { root } from "../scripts/lib/run.js";

const runs = Number(process.argv[2] ?? 21);
if (!Number.isInteger(runs) || runs < 1) throw new Error(`The runs must be a positive integer; got ${process.argv[2]}`);

function measure(entry: string): { wall: number; cpu: number } {
  const script = `
    const [started, used] = [performance.now(), process.cpuUsage()];
    await import("${entry}");
    const [wall, { user, system }] = [performance.now() - started, process.cpuUsage(used)];
    console.log(JSON.stringify({ wall, cpu: (user + system) / 1000 }));`;
  const options = { cwd: root, encoding: "utf8" } as const;
  return JSON.parse(execFileSync(process.execPath, ["--input-type=module", "--eval", script], options));
}

const median = (values: number[]) => Math.round(values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN);

const entries = ["whorl", "whorl/llm", "whorl/trading", "whorl/openenv", "whorl/service", "whorl/infer", "whorl/env"];
const rows = entries.map((entry) => {
  const times = Array.from({ length: runs }, () => measure(entry));
  return [entry, { ms: median(times.map(({ wall }) => wall)), "CPU ms": median(times.map(({ cpu }) => cpu)) }];
});
console.log(`Medians of ${runs} runs on Node ${process.versions.node}`);
console.table(Object.fromEntries(rows));
