import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { root } from "../scripts/lib/run.js";

const reportPeak = `data:text/javascript,${encodeURIComponent(`
  import { writeFileSync } from "node:fs";
  process.on("exit", () => writeFileSync("peak", String(process.resourceUsage().maxRSS)));`)}`;

/** Runs `whorl train` in a process of its own, and measures all of that process. */
export function runTrain(args: string[]): { meanReturn: number; seconds: number; peakMegabytes: number } {
  const cwd = mkdtempSync(join(tmpdir(), "whorl-bench-"));
  try {
    const started = performance.now();
    const command = ["--import", reportPeak, join(root, "dist/cli/main.js"), "train", ...args, "--json"];
    const output = execFileSync(process.execPath, command, { cwd, encoding: "utf8", stdio: "pipe" });
    return {
      seconds: (performance.now() - started) / 1000,
      meanReturn: JSON.parse(output).evaluation.meanReturn,
      peakMegabytes: (Number(readFileSync(join(cwd, "peak"), "utf8")) * 1024) / 1e6,
    };
  } finally {
    rmSync(cwd, { recursive: true });
  }
}
