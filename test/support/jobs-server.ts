// `whorl serve jobs` in a process of its own, with one job of each kind to hand.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { root, startProcess } from "./helpers.js";
import { writeTinyModel } from "./tiny-model.js";

/** Writes prices.csv, rows.csv and the model "tiny". */
export function writeJobData(folder: string): void {
  const bars = Array.from({ length: 400 }, (_, day) => {
    const [date, price] = [new Date(Date.UTC(2020, 0, 1 + day)).toISOString().slice(0, 10), 100 + 5 * Math.sin(day)];
    return `${date},ABC,${price},${price + 1},${price - 1},${price + 0.5},1000\n`;
  });
  writeFileSync(join(folder, "prices.csv"), `date,symbol,open,high,low,close,volume\n${bars.join("")}`);
  const rows = Array.from({ length: 20 }, (_, row) => `question ${row},${row}\n`);
  writeFileSync(join(folder, "rows.csv"), `prompt,answer\n${rows.join("")}`);
  writeTinyModel(join(folder, "tiny"));
}

export function startWhorl(cwd: string, line: string, token = "") {
  const env = { ...process.env, WHORL_JOBS_TOKEN: token };
  return startProcess(process.execPath, [join(root, "dist/cli/main.js"), ...line.split(" ")], { cwd, env });
}

export async function startJobsServer(cwd: string, flags: string, token?: string) {
  const server = startWhorl(cwd, `serve jobs --json ${flags}`, token);
  const line = await Promise.race([new Promise((resolve) => server.child.stdout.once("data", resolve)), server.ended]);
  expect(line).toMatch(/^{"address"/);
  return { ...server, address: JSON.parse(line).address as string };
}
