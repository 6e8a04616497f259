import { join } from "node:path";
import { describe, expect, test } from "vitest";
import * as snake from "../examples/snake/page/snake.js";
import { checkEnv, PpoTrainer } from "../src/index.js";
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

describe("Snake", () => {
  const [up, right, down, left] = [0, 1, 2, 3];
  function playing(game, context = {}) {
    const env = snake.env(context);
    env.loadState({ heading: right, apple: 99, hunger: 0, random: 1, ...game });
    return env;
  }

  test("an apple makes it longer, and the next falls on a free square", () => {
    const env = playing({ body: [12, 11, 10], apple: 13 });
    const { observation, ...result } = env.step(right);
    expect(result).toEqual({ reward: 1, terminated: false, truncated: false, actionMask: [true, true, true, false] });
    const { apple } = env.saveState();
    expect([10, 11, 12, 13]).not.toContain(apple);
    expect([...observation.keys()].filter((index) => observation[index])).toEqual([10, 11, 12, 13, 113, 200 + apple]);
  });

  test.each([
    ["the top", [5, 4, 3], up, true],
    ["the right side", [19, 18, 17], right, true],
    ["the bottom", [95, 94, 93], down, true],
    ["the left side", [20, 30, 40], left, true],
    ["itself", [12, 11, 21, 22, 23], down, true],
    ["the tip of its tail", [12, 11, 21, 22], down, false],
  ])("running into %s", (_, body, move, terminated) => {
    const game = () => ({ body: [...body], heading: move });
    expect(playing(game()).step(move)).toMatchObject({ terminated, reward: terminated ? -1 : 0 });
    expect(playing(game(), { evaluation: true }).step(move)).toMatchObject({ terminated, reward: 0 });
  });

  test("a full board wins, and circling runs out of time", () => {
    const winding = Array.from({ length: 100 }, (_, cell) => (cell % 20 < 10 ? cell : cell + 9 - 2 * (cell % 10)));
    const full = playing({ body: winding.slice(1), heading: left, apple: 0 });
    expect(full.step(left)).toMatchObject({ reward: 1, terminated: true });
    const circling = playing({ body: [12, 11, 21] });
    const ends = Array.from({ length: 200 }, (_, step) => circling.step([down, left, up, right][step % 4]).truncated);
    expect(ends.indexOf(true)).toBe(199);
  });

  test("it passes the checker, and a very short run learns to stay alive", async () => {
    expect((await checkEnv(snake.env)).findings).toEqual([]);
    using trainer = new PpoTrainer({ ...snake.options, env: snake.env, numEnvs: 16, totalSteps: 30_000 });
    const lifetime = async () => (await trainer.evaluate({ episodes: 32, deterministic: false })).meanLength;
    expect(await lifetime()).toBeLessThan(40);
    await trainer.train();
    expect(await lifetime()).toBeGreaterThan(80);
  });
});
