// Trains examples/support-agent with the command that its guide gives, and tells the warm-up's share from GRPO's.
// Arguments: the seeds, by default 1, 2 and 3. The runs are kept in .build/agent/.
import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { root } from "../scripts/lib/run.js";
import { table } from "../src/cli/output.js";

const seeds = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [1, 2, 3];
const rows = [["Seed", "Before", "After the warm-up", "After GRPO", "Seconds"]];

for (const seed of seeds) {
  const out = join(root, ".build", "agent", `seed-${seed}`);
  rmSync(out, { recursive: true, force: true });
  const flags = ["--rollout", "examples/support-agent/train.ts", "--seed", String(seed), "--out", out, "--json"];
  const started = performance.now();
  const output = execFileSync(process.execPath, ["dist/cli/main.js", "grpo", ...flags], {
    cwd: root,
    encoding: "utf8",
    stdio: ["ignore", "pipe", "inherit"],
  });
  const seconds = (performance.now() - started) / 1000;
  const { before, warmedUp, after } = JSON.parse(output);
  const solved = [before, warmedUp, after].map((share) => `${(100 * share).toFixed(0)}%`);
  rows.push([String(seed), ...solved, seconds.toFixed(0)]);
  console.error(rows.at(-1)?.join("  "));
}
console.log(table(rows).join("\n"));
