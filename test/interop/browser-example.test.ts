import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Browser } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { observe, env as snakeEnv } from "../../examples/snake/page/snake.js";
import { loadPolicy } from "../../src/infer.js";
import { launchChromium } from "../support/browser.js";
import { root, scratchFolder, startProcess } from "../support/helpers.js";

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser.close());

/** Follows the example's instructions, and returns the policy's file. */
async function trainAndExport(env, steps) {
  const cwd = scratchFolder();
  for (const args of [
    ["train", env, "--steps", String(steps), "--out", "run"],
    ["export", "run", "--out", "policy.safetensors"],
  ]) {
    const command = [join(root, "dist/cli/main.js"), ...args];
    const { status, stderr } = await startProcess(process.execPath, command, { cwd }).ended;
    expect(status, stderr).toBe(0);
  }
  return join(cwd, "policy.safetensors");
}

/** The page, whose time passes only when it is told to. */
async function open(example, policy) {
  const server = startProcess(process.execPath, ["--import", "tsx", `examples/${example}/serve.ts`, policy], {
    cwd: root,
  });
  const url = await new Promise((resolve) =>
    server.child.stdout.once("data", (line) => resolve(/http\S+/.exec(line)[0])),
  );
  const page = await browser.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  onTestFinished(async () => {
    await page.close();
    expect(errors).toEqual([]);
  });
  await page.clock.install({ time: 0 });
  await page.clock.pauseAt(3_600_000);
  await page.addInitScript(() => {
    Math.random = () => 0.25;
  });
  await page.goto(url);
  await expect
    .poll(() => page.locator("#upright:not(:empty), #apples:not(:empty), #problem:not(:empty)").count())
    .toBe(1);
  return page;
}

const secondsUpright = async (page) => Number.parseFloat(await page.textContent("#upright"));

/** Whether the bob's colour is at the top of its circle. */
const isDrawnUpright = (page) =>
  page.$eval(
    "#scene",
    (canvas) => canvas.getContext("2d").getImageData(420, 118, 1, 1).data.join() === "255,180,84,255",
  );

test("the agent swings the pendulum up and holds it, wherever it is dragged and however it is knocked", async () => {
  const page = await open("browser", await trainAndExport("Pendulum-v1", 300_000));
  const { x, y, width } = await page.locator("#scene").boundingBox();
  const dragTo = (across, down) => page.mouse.click(x + across * width, y + down * width);
  const disturbances = [
    () => {},
    () => dragTo(0.9, 0.5),
    () => dragTo(0.3, 0.9),
    () => page.dispatchEvent("#knock", "click"),
  ];
  for (const disturb of disturbances) {
    await disturb();
    await page.clock.runFor(200);
    expect([await secondsUpright(page), await isDrawnUpright(page)]).toEqual([0, false]);
    await page.clock.runFor(8000);
    expect(await secondsUpright(page)).toBeGreaterThan(2);
    expect(await isDrawnUpright(page)).toBe(true);
  }
});

test("an untrained one does not, and a damaged file is reported", async () => {
  const policy = await trainAndExport("Pendulum-v1", 1);
  const page = await open("browser", policy);
  await page.clock.runFor(8000);
  expect([await secondsUpright(page), await isDrawnUpright(page)]).toEqual([0, false]);

  const bytes = readFileSync(policy);
  bytes[bytes.length - 1] ^= 1;
  writeFileSync(policy, bytes);
  expect(await (await open("browser", policy)).textContent("#problem")).toMatch(/corrupt: its checksum/);
});

test("the snake's page shows the policy's probabilities, moves the apple, pauses and plays", async () => {
  const file = await trainAndExport(join(root, "examples/snake/page/snake.js"), 4096);
  const [page, policy, snake] = [await open("snake", file), await loadPolicy(readFileSync(file)), snakeEnv()];
  const shown = () => page.$$eval("progress", (bars) => bars.map((bar) => bar.value));
  const expected = () => {
    const { observation, actionMask } = observe(snake.saveState());
    return Array.from(policy.distribution(observation, { actionMask }).probabilities, (share) =>
      expect.closeTo(share, 5),
    );
  };
  snake.reset({ seed: 2 ** 30 });
  expect(await shown()).toEqual(expected());

  await page.dispatchEvent("#pause", "click");
  const { x, y, width } = await page.locator("#board").boundingBox();
  await page.mouse.click(x + 0.55 * width, y + 0.25 * width);
  await page.clock.runFor(1000);
  expect(await shown()).not.toEqual(expected());
  snake.saveState().apple = 25;
  expect(await shown()).toEqual(expected());
  const pixel = await page.$eval("#board", (canvas) => [...canvas.getContext("2d").getImageData(550, 255, 1, 1).data]);
  expect(pixel).toEqual([255, 107, 107, 255]);

  await page.dispatchEvent("#pause", "click");
  // No wall is within three moves.
  for (let moves = 0; moves < 3; moves++) {
    const { observation, actionMask } = observe(snake.saveState());
    snake.step(policy.act(observation, { deterministic: true, actionMask }));
    await page.clock.runFor(100);
    expect(await shown()).toEqual(expected());
  }
  await page.clock.runFor(60_000);
  expect(Number(await page.textContent("#games"))).toBeGreaterThan(1);
});
