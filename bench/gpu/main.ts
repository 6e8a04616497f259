// The GPU archive's script. Each step is a process of its own, so a crash or a hang costs only that step.
import { mkdirSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import { isInstalled } from "../../scripts/lib/run.js";
import { table } from "../../src/cli/output.js";
import { findCublas } from "./python.js";
import { type Outcome, runStep, type Step } from "./step.js";

const totalSeconds = 470;

const { out, only, rehearsal } = new Command("run.sh")
  .description("Check and measure whorl on this machine's GPU, within 8 minutes")
  .option("--out <dir>", "where report.json goes", process.env.OUT || ".")
  .option("--only <text>", "only the steps with this in their names", "")
  .option("--rehearsal", "tiny sizes and peers on the CPU, to try the script itself")
  .parse()
  .opts<{ out: string; only: string; rehearsal?: boolean }>();

const script = (path: string) => [process.execPath, fileURLToPath(new URL(path, import.meta.url))];
const whorl = (...args: string[]) => [...script("../../src/cli/main.js"), ...args, "--device", "cuda", "--json"];
const task = (name: string) => [...script("task.js"), name, ...(rehearsal ? ["--rehearsal"] : [])];

function sanitized(tool: string, seconds: number): Step {
  const sanitizer = ["compute-sanitizer", "/usr/local/cuda/bin/compute-sanitizer"].find(isInstalled);
  if (!sanitizer) return { name: tool, skipped: "compute-sanitizer is not installed" };
  const command = [sanitizer, "--tool", tool, "--error-exitcode", "9", ...whorl("doctor", "--self-test")];
  return { name: tool, seconds, command };
}

// In the order of importance. The limits are generous, so the last steps may find the time used up.
const steps: Step[] = [
  { name: "self-test", seconds: 120, command: whorl("doctor", "--self-test") },
  { name: "agreement with the CPU", seconds: 60, command: task("agreement") },
  { name: "language models", seconds: 120, command: task("language") },
  sanitized("memcheck", 150),
  { name: "presets", seconds: 120, command: task("presets") },
  { name: "speed of PPO", seconds: 180, command: task("ppo") },
  { name: "speed of the kernels", seconds: 180, command: task("kernels") },
  { name: "whorl bench", seconds: 90, command: whorl("bench", rehearsal ? "adam" : "") },
  sanitized("racecheck", totalSeconds),
];
const chosen = steps.filter(({ name }) => name.includes(only));
if (chosen.length === 0) throw new Error(`--only must be part of one of: ${steps.map(({ name }) => name).join(", ")}`);

if (!rehearsal) process.env.WHORL_CUBLAS ||= findCublas() ?? "";

const started = performance.now();
const elapsed = () => (performance.now() - started) / 1000;
const path = resolve(out, "report.json");
const outcomes: Outcome[] = [];
mkdirSync(out, { recursive: true });

async function record(step: Step): Promise<Outcome> {
  console.error(`${step.name}...`);
  const outcome = await runStep(rehearsal ? { ...step, seconds: totalSeconds } : step, totalSeconds - elapsed());
  outcomes.push(outcome);
  const report = { date: new Date().toISOString(), rehearsal: rehearsal ?? false, seconds: elapsed(), steps: outcomes };
  writeFileSync(path, `${JSON.stringify(report, null, 2)}\n`);
  return outcome;
}

if ((await record({ name: "doctor", seconds: 30, command: whorl("doctor") })).status === "passed") {
  for (const step of chosen) await record(step);
}

for (const { name, status, log, result } of outcomes) {
  if (log) console.log(`\n${name}:\n${log}`);
  else if (status === "failed") console.log(`\n${name}:\n${JSON.stringify(result)?.slice(0, 3000)}`);
}
console.log(
  `\n${table(outcomes.map(({ name, status, seconds }) => [name, status, `${seconds.toFixed(0)} s`])).join("\n")}`,
);
console.log(`\nThe whole report is in ${path}`);
if (outcomes.some(({ status }) => status !== "passed" && status !== "skipped")) process.exitCode = 1;
