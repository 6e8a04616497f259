import { join } from "node:path";
import { expect, test } from "vitest";
import { root, startProcess } from "./support/helpers.js";

async function percentages(example) {
  const { status, stdout, stderr } = await startProcess(
    process.execPath,
    ["--import", "tsx", join("examples", example)],
    { cwd: root },
  ).ended;
  expect(status, stderr).toBe(0);
  return [...stdout.matchAll(/([\d.]+)%/g)].map(([, share]) => Number(share));
}

test("the hovercraft learns to dock", async () => {
  const [before, after] = await percentages("hovercraft.ts");
  expect(before).toBeLessThan(10);
  expect(after).toBeGreaterThanOrEqual(90);
});

test("tic-tac-toe, learned by self-play, beats a random player", async () => {
  const [won, , lost] = await percentages("tic-tac-toe.ts");
  expect(won).toBeGreaterThan(80);
  expect(lost).toBeLessThan(5);
});
