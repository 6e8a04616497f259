import { afterEach, describe, expect, test, vi } from "vitest";
import * as machine from "../../src/core/addon/machine.js";
import { debugStatus, discrete, memoryUsage, PpoTrainer, setDebug } from "../../src/index.js";
import { bandit, counter, tiny } from "../support/envs.js";
import { expectError, metricsOf, startScript } from "../support/helpers.js";
import { toyTrainer, warningsOf } from "../support/language.js";
import { board, scene } from "../support/networks.js";

afterEach(() => {
  setDebug("off");
  vi.restoreAllMocks();
});

async function linesOf(setting, train) {
  const lines = [];
  setDebug(setting, { write: (line) => lines.push(line) });
  await train();
  return lines;
}

const trainPpo = (options) => new PpoTrainer({ env: "CartPole-v1", ...tiny, ...options }).train({ steps: 96 });
const categoriesOf = (lines) => [...new Set(lines.map((line) => /^whorl:(\w+) /.exec(line)[1]))].sort();

describe("debug output", () => {
  test.each([
    ["", {}],
    ["Timing, memory", { timing: "debug", memory: "debug" }],
    ["gradients = trace,", { gradients: "trace" }],
    ["1,value=off", { rest: "info", value: "off" }],
    ["all,policy=info", { rest: "debug", policy: "info" }],
    ["trace,0", {}],
  ])("%j sets the levels that the status lists", (setting, { rest = "off", ...named }) => {
    setDebug(setting);
    expect(debugStatus()).toHaveLength(11);
    for (const { category, level } of debugStatus()) expect(level, category).toBe(named[category] ?? rest);
  });

  test("a slip is named, and changes nothing", async () => {
    setDebug("timing");
    await expectError(() => setDebug("memory,gradient"), "INVALID_ARGUMENT", /Did you mean "gradients"/);
    await expectError(() => setDebug("memory=loud"), "INVALID_ARGUMENT", /level in setting/);
    expect(debugStatus().filter(({ level }) => level !== "off")).toMatchObject([{ category: "timing" }]);
  });

  test("each category speaks only when it is on, and more at a higher level", async () => {
    expect(await linesOf("off", trainPpo)).toEqual([]);
    const gradients = await linesOf("gradients", trainPpo);
    expect(gradients).toEqual([32, 64, 96].map((steps) => expect.stringContaining(`step ${steps}: gradientNorm `)));
    expect(await linesOf("policy=info", trainPpo)).toEqual([
      "whorl:policy 4-8-2, tanh, 58 parameters, orthogonal from seed 0",
    ]);
    expect(await linesOf("value=trace", trainPpo)).toContain("whorl:value critic.1.bias [1]: root mean square 0");
    const all = debugStatus().map(({ category }) => category);
    expect(categoriesOf(await linesOf("debug", trainPpo))).toEqual(all.filter((name) => name !== "benchmark").sort());
  });

  test("a network's line names its convolutions and its cell", async () => {
    const env = scene({ observationSpace: board, actionSpace: discrete(2) });
    const conv = [{ channels: 2, kernel: 3, stride: 2, residual: true }];
    const make = () =>
      new PpoTrainer({
        env,
        conv,
        hidden: [4],
        activation: "relu",
        layerNorm: false,
        recurrent: { cell: "gru", size: 1 },
      }).dispose();
    expect(await linesOf("policy=info", make)).toEqual([
      "whorl:policy 126-conv(2 3x3/2, residual(2 3x3, 2 3x3))-24-4-gru(1)-2, relu, 257 parameters (253 shared), orthogonal from seed 0",
    ]);
  });

  test("GRPO speaks too", async () => {
    const lines = await linesOf("trace", async () => (await toyTrainer()).trainer.train({ steps: 1 }));
    expect(lines.join("\n")).toMatch(/whorl:policy .* a new adapter: rank 16.*whorl:baseline group 1: /s);
  });

  test("timing adds up each phase over the run", async () => {
    expect(await linesOf("timing=info", trainPpo)).toEqual([
      expect.stringMatching(/^whorl:timing rollout: \d.*%, .* in 3 updates; mean /),
      expect.stringMatching(/^whorl:timing learning: \d.* in 3 updates/),
      expect.stringMatching(/^whorl:timing between updates.*: \d/),
    ]);
  });

  test("WHORL_DEBUG writes to standard error, and a bad one is an error", async () => {
    const run = (WHORL_DEBUG) =>
      startScript('new whorl.PpoTrainer({ env: "CartPole-v1" })', { env: { ...process.env, WHORL_DEBUG } }).ended;
    expect(await run("value")).toMatchObject({ stdout: "", stderr: expect.stringMatching(/^whorl:value 4-128-64-1/) });
    expect(await run("valve")).toMatchObject({ status: 1, stderr: expect.stringMatching(/category in WHORL_DEBUG/) });
  });
});

test("a slow environment's time is its own phase", async () => {
  const step = () =>
    new Promise((resolve) => setTimeout(resolve, 5, { observation: [0], reward: 1, terminated: true }));
  const [{ timing, stepsPerSecond }] = await metricsOf(new PpoTrainer({ env: counter({ step }), ...tiny }), {
    steps: 1,
  });
  expect(Object.keys(timing).sort()).toEqual(["environment", "learning", "policy"]);
  expect(timing.environment + timing.learning + timing.policy).toBeCloseTo(1, 9);
  expect((timing.environment * 32) / stepsPerSecond).toBeGreaterThan(16 * 0.004);
  expect(Math.min(timing.policy, timing.learning)).toBeGreaterThan(0);
});

describe("memory", () => {
  test("the native figure follows a trainer's life, and the peak outlasts it", () => {
    const trainer = new PpoTrainer({ env: "CartPole-v1", numEnvs: 1000, rolloutSteps: 1000 });
    const held = memoryUsage().nativeMb;
    trainer.dispose();
    const after = memoryUsage();
    // A million samples, each with two observations of 16 bytes.
    expect(held - after.nativeMb).toBeGreaterThan(32);
    expect(after.peakNativeMb).toBeGreaterThanOrEqual(held);
    expect(after.peakResidentMb).toBeGreaterThanOrEqual(after.residentMb);
    expect(after.residentMb).toBeGreaterThan(20);
    expect(after.gpuMb).toBeNull();
  });

  test("the first update measures it, and warns near the limit", async () => {
    const trainer = new PpoTrainer({ env: "CartPole-v1", ...tiny });
    expect((await metricsOf(trainer, { steps: 1 }))[0].memory.nativeMb).toBeGreaterThan(0);
    vi.spyOn(machine, "memoryLimit").mockReturnValue(10e6);
    expect(await warningsOf(trainer, { steps: 64 })).toEqual([
      expect.stringMatching(/MB of the 10 MB that it may have/),
    ]);
  });
});

test.each([
  ["PPO", () => new PpoTrainer({ ...tiny, env: bandit({ actionSpace: discrete(2), pay: () => 0 }) }), 320],
  ["GRPO", async () => (await toyTrainer({ rewards: { flat: () => 0 } })).trainer, 10],
])("%s's warning follows the update that it is about", async (_, make, steps) => {
  const events = [];
  const listener = { onUpdate: (metrics) => events.push(metrics.steps), onWarning: (message) => events.push(message) };
  await (await make()).train({ steps, listeners: [listener] });
  expect(events.slice(-2)).toEqual([steps, expect.stringMatching(/^For 10 /)]);
});

describe("PPO's warnings", () => {
  const warned = (options, updates) => warningsOf(new PpoTrainer({ ...tiny, ...options }), { steps: 32 * updates });
  const choosing = bandit({ actionSpace: discrete(2), pay: (action) => action });

  test("rewards that are all 0, once", async () => {
    const env = bandit({ actionSpace: discrete(2), pay: () => 0 });
    expect(await warned({ env }, 9)).toEqual([]);
    expect(await warned({ env }, 30)).toEqual([expect.stringMatching(/^For 10 updates, every reward has been 0/)]);
  });

  test("a collapse of entropy, of choices or of deviations", async () => {
    const collapse = expect.stringMatching(/entropy has collapsed/);
    expect(await warned({ env: choosing, learningRate: 0.1, entropyCoef: 0 }, 100)).toContainEqual(collapse);
    expect(await warned({ env: "Pendulum-v1", initialLogStd: -5, learningRate: 0 }, 10)).toEqual([collapse]);
    expect(await warned({ env: "Pendulum-v1", initialLogStd: -3.5, learningRate: 0 }, 10)).toEqual([]);
  });

  test("an explosion of KL", async () => {
    expect(await warned({ env: "Pendulum-v1", learningRate: 0.05, initialLogStd: -3 }, 5)).toEqual([
      expect.stringMatching(/KL divergence of an update has exploded/),
    ]);
  });
});
