import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { pythonEnvironment } from "../../scripts/lib/python.js";
import { deriveSeed } from "../../src/core/seeds.js";
import { gymEnv } from "../../src/envs/gym/gym-env.js";
import { choicesOf, dict, dimensionsOf } from "../../src/envs/spaces.js";
import { box, checkEnv, discrete, exportPolicy, frameStack, grid, multiDiscrete, PpoTrainer } from "../../src/index.js";
import { loadPolicy } from "../../src/infer.js";
import { tiny } from "../support/envs.js";
import { expectError, metricsOf, root, scratchFolder, startProcess, startScript, stateOf } from "../support/helpers.js";

const medley = "gymnasium_envs:Medley-v0";
const screen = "gymnasium_envs:Screen-v0";
const builtBridge = pathToFileURL(join(root, "dist/envs/gym/gym-env.js")).href;
const cli = join(root, "dist/cli/main.js");
let python = "";

beforeAll(() => {
  python = join(pythonEnvironment("test/interop/gymnasium-requirements.txt"), "python");
  Object.assign(process.env, {
    WHORL_PYTHON: python,
    PYTHONPATH: join(root, "test/interop"),
    PYTHONWARNINGS: "ignore",
  });
  // MuJoCo writes a log into the working folder.
  const folder = mkdtempSync(join(tmpdir(), "whorl-test-"));
  process.chdir(folder);
  return () => {
    process.chdir(root);
    rmSync(folder, { recursive: true });
  };
});

async function batchOf(id, options, numEnvs) {
  const batch = (await gymEnv(id, { processes: 1, ...options })).batched({ numEnvs, evaluation: false });
  onTestFinished(() => batch.close());
  return batch;
}

async function trainerOf(id, kwargs, processes = 1, options = {}) {
  const trainer = new PpoTrainer({ ...tiny, ...options, env: await gymEnv(id, { kwargs, processes }) });
  onTestFinished(() => trainer[Symbol.asyncDispose]());
  return trainer;
}

/** An orphan that nobody has reaped yet has ended too. */
function isRunning(pid) {
  try {
    process.kill(pid, 0);
    return !existsSync("/proc") || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

function randomActions(space, copies, step) {
  const choices = choicesOf(space);
  const draws = Array.from({ length: copies * dimensionsOf(space) }, (_, index) => deriveSeed(step, index));
  if (space.kind === "box") return Float32Array.from(draws, (draw) => draw / 2 ** 31 - 1);
  return Int32Array.from(draws, (draw, index) => draw % choices[index % choices.length]);
}

test.each([
  ["LunarLander-v3", { enable_wind: true, gravity: -9.5 }, 1],
  ["HalfCheetah-v5", { max_episode_steps: 40 }, 2],
  ["Taxi-v4", { max_episode_steps: 30 }, 2],
  ["Blackjack-v1", {}, 1],
  [medley, { actions: "discrete" }, 3],
  [medley, { actions: "multi" }, 1],
  [medley, { actions: "binary" }, 1],
  [screen, { shape: [5, 5, 3], dtype: "bool" }, 2],
  [screen, { shape: [3, 5], dtype: "uint8", high: 255, named: true }, 2],
])("%s with %j in %i processes plays as in Gymnasium's own vector", async (id, kwargs, processes) => {
  const [copies, seed] = [3, 2 ** 32 - 2];
  const batch = await batchOf(id, { kwargs, processes }, copies);
  const width = dimensionsOf(batch.observationSpace);
  const observed = ({ observations, actionMasks }) => ({
    observations: [...observations],
    actionMasks: id === "Taxi-v4" ? [...actionMasks] : undefined,
  });
  const steps = Array.from({ length: 150 }, (_, step) => randomActions(batch.actionSpace, copies, step));
  // Nothing of an earlier episode, such as a pending reset, may survive a reset.
  await batch.reset({ seed: 1 });
  for (const actions of steps.slice(0, 6)) await batch.step(actions);

  const ours = [observed(await batch.reset({ seed }))];
  for (const actions of steps) {
    const result = await batch.step(actions);
    const [rewards, terminated, truncated] = [[...result.rewards], [...result.terminated], [...result.truncated]];
    const finals = rewards.flatMap((_, copy) =>
      terminated[copy] || truncated[copy]
        ? [[...result.finalObservations.slice(copy * width, (copy + 1) * width)]]
        : [],
    );
    ours.push({ ...observed(result), rewards, terminated, truncated, finals });
  }

  const output = join(scratchFolder(), "played.json");
  const input = JSON.stringify([id.replace(/.*:/, ""), kwargs, seed, copies, steps.map((actions) => [...actions])]);
  execFileSync(python, [join(root, "test/interop/gymnasium_envs.py"), output], { input, stdio: "pipe" });
  expect(ours).toEqual(JSON.parse(readFileSync(output, "utf8")));
  expect(ours.flatMap(({ finals = [] }) => finals).length).toBeGreaterThan(2);
});

test("spaces, masks and the numbers in info are translated", async () => {
  const batch = await batchOf(medley, { kwargs: { actions: "multi" } }, 1);
  const tuple = dict({ 0: box({ low: 0, high: 1, shape: [2] }), 1: multiDiscrete([2, 3]) });
  const expected = dict({ 7: discrete(3), z: box({ low: -1, shape: [2, 2] }), a: tuple });
  expect(batch.observationSpace).toEqual(expected);
  expect(Object.keys(batch.observationSpace.spaces)).toEqual(["7", "z", "a"]);
  expect((await batch.reset({ seed: 1 })).actionMasks).toBeUndefined();
  const { actionMasks, info } = await batch.step(Int32Array.of(0, 0));
  expect([...actionMasks]).toEqual([1, 0, 0, 1, 1]);
  expect(info).toEqual({ draw: expect.any(Number), won: 1 });
});

test.each([
  ["integers", [1.6, 0.7], 3],
  ["doubles", [0.1, 0.1], 0.2],
])("a Box of %s gets actions that it contains", async (actions, action, reward) => {
  const batch = await batchOf(medley, { kwargs: { actions } }, 1);
  await batch.reset({ seed: 1 });
  expect((await batch.step(Float32Array.from(action))).rewards[0]).toBe(reward);
});

const image = (channels, height, width, channelsLast = false, high = 1) =>
  grid({ channels, height, width, low: 0, high, channelsLast });

test.each([
  [{ shape: [10, 10, 4], dtype: "bool" }, "auto", image(4, 10, 10, true)],
  [{ shape: [10, 10, 10], dtype: "bool" }, "auto", image(10, 10, 10, true)],
  [{ shape: [21, 16, 3], dtype: "uint8", high: 255 }, "auto", image(3, 21, 16, true, 255)],
  [{ shape: [12, 8, 8], dtype: "uint8" }, "auto", image(12, 8, 8)],
  [{ shape: [2, 6, 7], dtype: "float32" }, "auto", image(2, 6, 7)],
  [{ shape: [4, 6, 7, 1], dtype: "uint8" }, "auto", image(4, 6, 7)],
  [{ shape: [4, 3, 6, 7], dtype: "uint8" }, "auto", image(12, 6, 7)],
  [{ shape: [4, 6, 7, 3], dtype: "uint8" }, "auto", undefined],
  [{ shape: [2, 16], dtype: "uint8" }, "auto", undefined],
  [{ shape: [6, 7], dtype: "float32" }, "auto", undefined],
  [{ shape: [4, 5, 5], dtype: "float32", high: null }, "auto", undefined],
  [{ shape: [6, 7], dtype: "float32" }, "channelsLast", image(1, 6, 7)],
  [{ shape: [5, 5, 4], dtype: "float32", high: null }, "channelsFirst", image(5, 5, 4, false, 1 / 0)],
  [{ shape: [10, 10, 4], dtype: "bool" }, "flat", undefined],
])("the Box %j, with images %s, is %j", async (kwargs, images, expected) => {
  const batch = await batchOf(screen, { kwargs, images }, 1);
  expect(batch.observationSpace).toMatchObject(expected ?? { kind: "box", shape: kwargs.shape });
  const areBytes = expected !== undefined && kwargs.dtype !== "float32";
  expect((await batch.reset({ seed: 1 })).observations).toBeInstanceOf(areBytes ? Uint8Array : Float32Array);
});

test.each([0.5, 256.0001, -1.5])("%d is not rounded to fit an image of bytes", async (stray) => {
  const batch = await batchOf(screen, { kwargs: { shape: [3, 3], dtype: "uint8", stray } }, 1);
  await batch.reset({ seed: 1 });
  await expectError(() => batch.step(Int32Array.of(0)), "ENV_FAILED", /Its space is of bytes/);
});

test("a checkpoint from when an image was a box still loads, trains, evaluates and exports", async () => {
  const kwargs = { shape: [3, 4, 2], dtype: "uint8", high: 255 };
  const [flat, env] = await Promise.all(
    ["flat", "auto"].map((images) => gymEnv(screen, { kwargs, images, processes: 1 })),
  );
  const [path, later, exported] = ["old", "later", "policy"].map((name) =>
    join(scratchFolder(), `${name}.safetensors`),
  );
  await using old = new PpoTrainer({ ...tiny, env: flat });
  await old.train({ steps: 32 });
  await old.save(path);

  const observation = Uint8Array.from({ length: 24 }, (_, index) => 9 * index);
  const resume = async (env) => {
    await using trainer = await PpoTrainer.load(path, { env });
    const warnings = [];
    await trainer.train({ steps: 32, listeners: [{ onWarning: (message) => void warnings.push(message) }] });
    await trainer.save(later);
    return { warnings, value: trainer.policy.value(observation), evaluation: await trainer.evaluate({ episodes: 2 }) };
  };
  const expected = await resume(flat);
  expect(expected.warnings).toHaveLength(1);
  expect(await resume(env)).toEqual(expected);

  await using again = await PpoTrainer.load(later, { env });
  expect(again.policy.value(observation)).toBe(expected.value);
  await using next = await PpoTrainer.from(later, { env });
  expect(next.policy.value(observation)).toBe(expected.value);
  await exportPolicy(later, exported);
  expect((await loadPolicy(readFileSync(exported))).value(observation)).toBeCloseTo(expected.value, 4);
});

test("a stack of images trains", async () => {
  const env = frameStack(await gymEnv(screen, { kwargs: { shape: [5, 5, 2], dtype: "bool" }, processes: 1 }), 2);
  await using trainer = new PpoTrainer({ ...tiny, env, learningRate: 0.01 });
  await trainer.train({ steps: 640 });
  expect((await trainer.evaluate({ episodes: 2 })).meanReturn).toBe(5);
});

test("a Dict of actions with a Tuple in it is a dict, with masks by key", async () => {
  const batch = await batchOf(medley, { kwargs: { actions: "mixed", mishap: "mask" } }, 2);
  const pair = dict({ 0: box({ low: -3, high: 3, shape: [1] }), 1: multiDiscrete([2, 2]) });
  expect(batch.actionSpace).toEqual(dict({ 3: discrete(3), push: box({ low: -1, high: 1, shape: [2, 1] }), pair }));
  await batch.reset({ seed: 1 });
  const step = () => batch.step(Float32Array.of(2, 0.5, 1, 2.6, 0, 1, 0, 0, 0, 0, 1, 0));
  const { rewards, actionMasks } = await step();
  expect([...rewards]).toEqual([103_107, 10_000]);
  expect(actionMasks.join("")).toBe("1111011".repeat(2));
  const play = async () => {
    for (let steps = 0; steps < 3; steps++) await step();
  };
  await expectError(play, "ENV_FAILED", /info\["action_mask"\] must have only the keys .* got \['pear'\]/);

  const trainer = await trainerOf(medley, { actions: "mixed" });
  expect((await trainer.train({ steps: 64 })).outcome).toBe("completed");
});

test("a run is the same in any number of processes", async () => {
  const outcome = async (processes) => {
    const trainer = await trainerOf(medley, { actions: "multi" }, processes, { numEnvs: 5 });
    const draws = (await metricsOf(trainer, { steps: 160 })).map(({ info }) => info.draw);
    expect(draws[0]).toBeGreaterThan(0);
    return { draws, state: await stateOf(trainer), evaluation: await trainer.evaluate({ episodes: 2 }) };
  };
  expect(await outcome(3)).toEqual(await outcome(1));
});

test.each([
  ["raise", "ENV_FAILED", /Traceback.*gymnasium_envs\.py", line \d+, in go_wrong.*ZeroDivisionError: the wheel/s],
  ["exit", "ENV_FAILED", /exited with status 7/],
  ["shape", "ENV_FAILED", /observation\['z'\] does not fit its space, of size 4/],
  ["nan", "NON_FINITE", /\(z\) must be finite/],
])("a mishap, %s, stops training", async (mishap, code, message) => {
  const trainer = await trainerOf(medley, { mishap });
  await expectError(() => trainer.train({ steps: 1 }), code, message);
  expect(trainer.steps).toBe(0);
});

test("a killed process is an error, a reset replaces it, and closing ends it", async () => {
  const batch = await batchOf(medley, {}, 1);
  const first = (await batch.reset({ seed: 1 })).info.pid;
  process.kill(first, "SIGKILL");
  await expectError(() => batch.step(Int32Array.of(0)), "ENV_FAILED", /killed by SIGKILL/);
  const second = (await batch.reset({ seed: 1 })).info.pid;
  expect(isRunning(second)).toBe(true);
  await batch.close();
  expect(isRunning(second)).toBe(false);
  await expectError(() => batch.reset({ seed: 1 }), "DISPOSED");
});

test("processes that die one after another in a step are one failure", async () => {
  const batch = await batchOf(medley, { kwargs: { mishap: "exit in turn" }, processes: 2 }, 2);
  const play = async () => {
    for (;;) await batch.step(Int32Array.of(0, 0));
  };
  for (const seed of [0, 1]) {
    await batch.reset({ seed });
    await expectError(play, "ENV_FAILED", /exited with status 7/);
  }
  await batch.close();
});

test.each([
  ["exit", "CRASHED", /exited with status 7/],
  ["raise", "THREW", /the wheel came off/],
])("checkEnv tells how a process that does %s failed", async (mishap, code, message) => {
  const { findings } = await checkEnv(await gymEnv(medley, { kwargs: { mishap }, processes: 1 }), { steps: 4 });
  expect(findings.filter(({ severity }) => severity === "error")).toMatchObject([
    { code, message: expect.stringMatching(message) },
  ]);
});

test("closing kills a process that is stuck", async () => {
  const batch = await batchOf(medley, { kwargs: { mishap: "hang" } }, 1);
  const { pid } = (await batch.reset({ seed: 1 })).info;
  const steps = Promise.allSettled([0, 1, 2].map(() => batch.step(Int32Array.of(0))));
  await expectError(() => batch.close(), "ENV_FAILED", /did not answer in 5 s/);
  expect([isRunning(pid), (await steps)[2].status]).toEqual([false, "rejected"]);
});

test.each([
  ["LunarLandr-v3", {}, "INVALID_ARGUMENT", /Did you mean: `LunarLander`/],
  ["gymnasium_envs:Rocks-v0", {}, "PACKAGE_UNAVAILABLE", /pip install "gymnasium\[rocks\]"/],
  ["absent_module:Any-v0", {}, "PACKAGE_UNAVAILABLE", /No module named 'absent_module'/],
  [medley, { actions: "text" }, "INVALID_ENV", /action_space\[0\] must be a Box.*got a Text/],
  [medley, { colour: 1 }, "ENV_FAILED", /unexpected keyword argument 'colour'/],
])("%s with %j does not open", (id, kwargs, code, message) => expectError(() => gymEnv(id, { kwargs }), code, message));

test("a Python without gymnasium says what to install", async () => {
  const folder = scratchFolder();
  execFileSync(python, ["-m", "venv", "--without-pip", folder]);
  const bare = join(folder, "bin/python");
  await expectError(
    () => gymEnv("Taxi-v4", { python: bare }),
    "PACKAGE_UNAVAILABLE",
    /python -m pip install gymnasium/,
  );
});

test.each(["print", "hang"])("a child that does %s ends with its parent, and does not hold it", async (mishap) => {
  const run = startScript(`
    const { gymEnv } = await import("${builtBridge}");
    const env = await gymEnv("${medley}", { kwargs: { mishap: "${mishap}" } });
    await new whorl.PpoTrainer({ env, rolloutSteps: 8 }).train({ steps: 1 });`);
  await run.printed(/chatter/);
  if (mishap === "hang") run.child.kill("SIGKILL");
  const { status, stdout, stderr } = await run.ended;
  expect([status, stdout]).toEqual([mishap === "hang" ? null : 0, ""]);
  await expect.poll(() => isRunning(Number(/chatter from (\d+)/.exec(stderr)[1]))).toBe(false);
});

test("Ctrl-C, which reaches a whole process group, saves a run that can be resumed", async () => {
  const out = join(scratchFolder(), "run");
  const config = join(scratchFolder(), "config.json");
  writeFileSync(config, JSON.stringify(tiny));
  const command = [cli, "train", "gym:CartPole-v1", "--out", out, "--json", "--log", "jsonl"];
  const run = startProcess(process.execPath, [...command, "--config", config, "--steps", "99999999"], {
    detached: true,
  });
  await expect.poll(() => readFileSync(join(out, "metrics.jsonl"), "utf8")).toMatch(/approxKl/);
  process.kill(-run.child.pid, "SIGINT");
  const { status, stderr } = await run.ended;
  expect([status, /Traceback|Python/.test(stderr)], stderr).toEqual([130, false]);

  const { steps } = await PpoTrainer.load(join(out, "checkpoint.safetensors"), { env: "CartPole-v1" });
  const resumed = await startProcess(process.execPath, [...command, "--resume", "--steps", `${steps + 32}`]).ended;
  expect(JSON.parse(resumed.stdout).steps).toBe(steps + 32);
});
