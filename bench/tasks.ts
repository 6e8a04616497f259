// Runs `whorl grpo` on the pretrained model. The first argument keeps only the tasks with that text in their names, and
// any others are passed on.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { root } from "../scripts/lib/run.js";
import { taskNames } from "../src/algorithms/grpo/tasks.js";
import { table } from "../src/cli/output.js";

// Tuning used other seeds.
const seeds = [1, 2, 3];

function runTask(task: string, seed: number): string[] {
  const cwd = mkdtempSync(join(tmpdir(), "whorl-bench-"));
  try {
    const started = performance.now();
    const args = [
      join(root, "dist/cli/main.js"),
      "grpo",
      "--task",
      task,
      "--seed",
      String(seed),
      "--device",
      "cpu",
      "--json",
      ...process.argv.slice(3),
    ];
    const { before, after } = JSON.parse(
      execFileSync(process.execPath, args, { cwd, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }),
    ).evaluations;
    const change = (name: string) =>
      [before, after].map(({ rewards }) => `${(100 * rewards[name]).toFixed(1)}%`).join(" to ");
    return [
      task,
      String(seed),
      change("correct"),
      change("lenient"),
      `${((performance.now() - started) / 1000).toFixed(0)} s`,
    ];
  } finally {
    rmSync(cwd, { recursive: true });
  }
}

const rows = taskNames
  .filter((name) => name.includes(process.argv[2] ?? ""))
  .flatMap((task) => seeds.map((seed) => runTask(task, seed)));
console.log(table([["Task", "Seed", "Strict", "Lenient", "Whole process"], ...rows]).join("\n"));
