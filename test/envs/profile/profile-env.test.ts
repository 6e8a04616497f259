import { setTimeout } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { compareEnvs, profileEnv } from "../../../src/envs/profile/profile-env.js";
import { classOf, recommend, timingOf } from "../../../src/envs/profile/profiler.js";
import { batchedCounter, counter } from "../../support/envs.js";
import { expectError } from "../../support/helpers.js";
import { paint } from "../modules/paint.js";

const quick = { trialSeconds: 0.004, maxEnvs: 2, steps: 24, warmupSteps: 0 };

test("the classes begin at 1, 5, 20 and 100 ms", () => {
  expect([0.99, 1, 4.99, 5, 19.9, 20, 99, 100].map(classOf).join(" ")).toBe(
    "ultra-light light light moderate moderate heavy heavy ultra-heavy",
  );
});

test("a timing has its quantiles", () => {
  const durations = Array.from({ length: 100 }, (_, index) => 100 - index);
  expect(timingOf(durations)).toEqual({ mean: 50.5, median: 50, p95: 95, max: 100 });
});

test("times steps and resets apart, after the warm-up", async () => {
  let clock = 0;
  const now = vi.spyOn(performance, "now").mockImplementation(() => clock);
  onTestFinished(() => now.mockRestore());
  const env = () => {
    const copy = counter()();
    let calls = 0;
    const taking = (ms, method) => () => {
      clock += ms();
      return method();
    };
    return { ...copy, reset: taking(() => 30, copy.reset), step: taking(() => (++calls <= 50 ? 500 : 10), copy.step) };
  };
  const profile = await profileEnv(env);
  // Of steps 51 to 550, each third ends an episode.
  expect(profile).toMatchObject({
    stepMs: { mean: 10, max: 10 },
    resetMs: { mean: 30 },
    stepsPerSecond: 500_000 / (5000 + 167 * 30),
    episodes: 167,
    episodeLength: 3,
    class: "moderate",
    asynchronous: false,
    recommendation: { execution: "in-thread", options: { numEnvs: 1, vectorize: "thread" } },
  });
  expect(profile.recommendation.reason).toMatch(/Workers were not tried, since .*openEnv/);
});

test("copies that wait are best stepped concurrently", async () => {
  const step = () => setTimeout(40, { observation: [0], reward: 1, terminated: false });
  const profile = await profileEnv(counter({ step }), { ...quick, steps: 2 });
  expect(profile).toMatchObject({ asynchronous: true, episodes: 0, episodeLength: null });
  expect(profile.stepMs.median).toBeGreaterThan(35);
  expect(profile.recommendation).toMatchObject({ execution: "concurrent-async", numEnvs: 2 });
});

test("the recommendation is the least that is about as fast as the best", () => {
  const ladder = (workers, rates) =>
    rates.map((stepsPerSecond, rung) => ({
      execution: workers ? "workers" : "in-thread",
      numEnvs: (workers || 1) << rung,
      workers,
      stepsPerSecond,
    }));
  const here = ladder(0, [100, 150, 155]);
  expect(recommend(here, ladder(2, [140, 158])).options).toEqual({ numEnvs: 2, vectorize: "thread" });
  expect(recommend(here, ladder(2, [200, 300, 310]))).toMatchObject({
    options: { numEnvs: 4, vectorize: "workers", workers: 2 },
    reason: expect.stringMatching(/4 environments in 2 workers gave 300 steps\/s.* 2 times as fast/),
  });
});

test("compares built-in and batched environments, where a step that only resets is in no episode", async () => {
  expect(await compareEnvs({ pole: "CartPole-v1", batch: batchedCounter("next-step") }, quick)).toMatchObject([
    { name: "pole", recommendation: { reason: expect.stringMatching(/inside the addon/) } },
    { name: "batch", episodeLength: 3, episodes: 6 },
  ]);
});

test.each([
  [() => Promise.reject(new Error("flat")), "ENV_FAILED", /^bad: step\(\) of environment 0 threw: flat/],
  [() => ({ observation: [0], reward: Number.NaN }), "NON_FINITE", /^bad: .*reward/],
  [() => new Promise(() => {}), "ENV_FAILED", /^bad: step\(\) of environment 0 hung/],
])("a failing environment is an error, and is closed: %#", async (step, code, message) => {
  const close = vi.fn();
  await expectError(() => compareEnvs({ bad: counter({ step, close }) }, { timeoutSeconds: 0.2 }), code, message);
  await expect.poll(() => close).toHaveBeenCalledOnce();
});

test("refuses bad arguments, and stops at an abort", async () => {
  await expectError(() => profileEnv(counter(), { steps: 0 }), "INVALID_ARGUMENT", /steps/);
  await expectError(() => profileEnv(counter(), { warmup: 1 }), "UNKNOWN_OPTION", /warmupSteps/);
  await expectError(() => compareEnvs({}), "INVALID_ARGUMENT", /envs/);
  await expectError(() => profileEnv(counter(), { trialSeconds: 100, signal: AbortSignal.timeout(30) }), "ABORTED");
});

test("a policy acts on a grid, with a dict action that keeps to its mask", async () => {
  const { episodes, episodeLength } = await profileEnv(paint, quick);
  expect(episodes).toBeGreaterThanOrEqual(3);
  expect(episodeLength).toBeLessThanOrEqual(8);
});
