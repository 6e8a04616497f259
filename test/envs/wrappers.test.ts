import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { dict } from "../../src/envs/spaces.js";
import { batchedEnv, box, discrete, frameStack, grid, multiDiscrete, PpoTrainer, timeLimit } from "../../src/index.js";
import { batchedCounter, counter, tiny, walk } from "../support/envs.js";
import { expectError, scratchFolder, stateOf } from "../support/helpers.js";

const context = { index: 0, evaluation: false };

test("a time limit truncates each episode, and leaves a true ending alone", () => {
  const endings = (steps) => {
    const env = timeLimit(counter(), steps)(context);
    return [0, 1].flatMap(() => {
      env.reset({ seed: 0 });
      return Array.from({ length: steps }, () => env.step(0)).map((step) => [step.terminated, step.truncated]);
    });
  };
  const going = [false, false];
  expect(endings(2)).toEqual([going, [false, true], going, [false, true]]);
  expect(endings(3).slice(3)).toEqual([going, going, [true, false]]);
});

test("wrappers take a built-in id", async () => {
  using trainer = new PpoTrainer({ ...tiny, env: frameStack(timeLimit("Pendulum-v1", 7), 2) });
  expect((await trainer.evaluate({ episodes: 2 })).meanLength).toBe(7);
  expect(trainer.policy.act([0, 0, 0, 0, 0, 0])).toHaveLength(1);
});

test("frames are stacked oldest first, and none outlasts its episode", () => {
  const env = frameStack(counter(), 3)(context);
  expect(env.observationSpace).toEqual({ ...box({ shape: [3, 1] }), stack: { frames: 3, of: box({ shape: [1] }) } });
  const results = [env.reset({ seed: 0 }), env.step(0), env.step(0), env.step(0), env.reset({ seed: 0 })];
  expect(results.map(({ observation }) => observation.join(""))).toEqual(["000", "001", "012", "123", "000"]);
});

test("an asynchronous class's dict is stacked part by part", async () => {
  class Clock {
    observationSpace = dict({ hand: box({ low: [0, -9], high: 9 }), inner: dict({ hour: discrete(12) }) });
    actionSpace = discrete(2);
    #time = 1;
    closed = false;
    async reset() {
      return { observation: { inner: { hour: this.#time }, hand: [this.#time, -this.#time] }, actionMask: [1, 0] };
    }
    async step() {
      this.#time++;
      return { ...(await this.reset()), reward: 1, terminated: false };
    }
    close() {
      this.closed = true;
    }
  }
  const clock = new Clock();
  const env = timeLimit(
    frameStack(() => clock, 2),
    1,
  )(context);
  expect(env.observationSpace).toEqual({
    ...dict({
      hand: box({ low: [0, -9, 0, -9], high: 9, shape: [2, 2] }),
      inner: dict({ hour: multiDiscrete([12, 12]) }),
    }),
    stack: { frames: 2, of: clock.observationSpace },
  });
  await env.reset({ seed: 0 });
  expect(await env.step(0)).toEqual({
    observation: { hand: [1, -1, 2, -2], inner: { hour: [1, 2] } },
    actionMask: [1, 0],
    reward: 1,
    terminated: false,
    truncated: true,
  });
  env.close();
  expect([clock.closed, env.saveState]).toEqual([true, undefined]);
});

test.each([
  ["same-step", ["0101", "1212", "0000", "0101"]],
  ["next-step", ["0101", "1212", "2323", "0000"]],
])("a %s batch is stacked, with its last observations", (autoreset, expected) => {
  const batch = frameStack(batchedCounter(autoreset, "truncated"), 2).batched({ numEnvs: 2, evaluation: false });
  expect(batch.reset({ seed: 0 }).observations.join("")).toBe("0000");
  for (const [step, observations] of expected.entries()) {
    const result = batch.step(new Int32Array(2));
    expect(result.observations.join("")).toBe(observations);
    if (step === 2 && autoreset === "same-step") expect(result.finalObservations.join("")).toBe("2323");
  }
});

/** Frames of 2 x 5 x 7 numbers that all differ. From the third on they are no longer bytes. */
const frameAt = (time) => (time < 2 ? Uint8Array : Float32Array).from({ length: 70 }, (_, at) => at + 100.25 * time);

function expectedStack(times, channelsLast) {
  const frames = times.map((time) => [...frameAt(time)]);
  if (!channelsLast) return frames.flat();
  return Array.from({ length: 35 }, (_, cell) => frames.map((frame) => frame.slice(2 * cell, 2 * cell + 2))).flat(2);
}

const film = (channelsLast) => () => {
  let time = 0;
  return {
    observationSpace: grid({ channels: 2, height: 5, width: 7, channelsLast }),
    actionSpace: discrete(2),
    reset: () => ({ observation: frameAt(0) }),
    step: () => ({ observation: frameAt(++time), reward: 0, terminated: false }),
    saveState: () => time,
    loadState(saved) {
      time = saved;
    },
  };
};

describe.each([false, true])("grids whose channelsLast is %s", (channelsLast) => {
  test("are stacked along their channels, as bytes for as long as they are bytes", () => {
    const stacked = frameStack(film(channelsLast), 3);
    const [env, resumed] = [stacked(context), stacked(context)];
    expect(env.observationSpace).toMatchObject({ kind: "grid", channels: 6, height: 5, width: 7, channelsLast });
    const results = [env.reset({ seed: 0 }), env.step(0), env.step(0)];
    resumed.loadState(env.saveState());
    expect([...results, resumed.step(0)].map(({ observation }) => observation)).toEqual([
      Uint8Array.from(expectedStack([0, 0, 0], channelsLast)),
      Uint8Array.from(expectedStack([0, 0, 1], channelsLast)),
      Float32Array.from(expectedStack([0, 1, 2], channelsLast)),
      Float32Array.from(expectedStack([1, 2, 3], channelsLast)),
    ]);
  });

  test("are stacked within a dict", () => {
    const named = () => {
      const env = film(channelsLast)();
      const show = (result, card) => ({
        ...result,
        observation: { before: card, view: result.observation, after: [9] },
      });
      const observationSpace = dict({ before: discrete(2), view: env.observationSpace, after: box({ shape: [1] }) });
      return { ...env, observationSpace, reset: () => show(env.reset(), 0), step: () => show(env.step(), 1) };
    };
    const env = frameStack(named, 2)(context);
    env.reset({ seed: 0 });
    const { before, view, after } = env.step(0).observation;
    expect([before, [...view], after]).toEqual([[0, 1], expectedStack([0, 1], channelsLast), [9, 9]]);
  });

  test("are stacked in a batch, with its last observations", () => {
    const batch = frameStack(
      batchedEnv(() => ({
        ...film(channelsLast)(),
        reset: () => ({ observations: Uint8Array.of(...frameAt(0), ...frameAt(1)) }),
        step: () => ({
          observations: [...frameAt(1), ...frameAt(0)],
          finalObservations: Float32Array.of(...frameAt(0), ...frameAt(3)),
          rewards: [0, 0],
          terminated: [0, 0],
          truncated: [0, 1],
        }),
      })),
      2,
    ).batched({ numEnvs: 2, evaluation: false });
    expect(batch.reset({ seed: 0 }).observations).toBeInstanceOf(Uint8Array);
    const { observations, finalObservations } = batch.step(new Int32Array(2));
    expect([...observations]).toEqual([...expectedStack([0, 1], channelsLast), ...expectedStack([0, 0], channelsLast)]);
    expect([...finalObservations.slice(140)]).toEqual(expectedStack([1, 3], channelsLast));
  });
});

test("a wrapped environment resumes exactly", async () => {
  const env = frameStack(timeLimit(walk, 5), 3);
  const path = join(scratchFolder(), "run.safetensors");
  using unbroken = new PpoTrainer({ ...tiny, env });
  await unbroken.train({ steps: 64 });
  expect(await unbroken.save(path)).toEqual({ exactResume: true });
  using resumed = await PpoTrainer.load(path, { env });
  for (const trainer of [unbroken, resumed]) await trainer.train({ steps: 64 });
  expect(await stateOf(resumed)).toEqual(await stateOf(unbroken));
});

const shared = counter()();
const train = (env) => new PpoTrainer({ ...tiny, env }).train({ steps: 1 });

test.each([
  [() => timeLimit(counter(), 0), "INVALID_ARGUMENT", /steps must be an integer of at least 1/],
  [() => timeLimit(batchedCounter("same-step"), 5), "INVALID_ARGUMENT", /max_episode_steps/],
  [() => frameStack(counter(), 1.5), "INVALID_ARGUMENT", /frames must be an integer from 1 to 1024/],
  [() => frameStack(shared, 2), "INVALID_ARGUMENT", /env must be a built-in id, a function/],
  [() => train(frameStack(counter({ observationSpace: discrete(2 ** 20) }), 2)), "ENV_FAILED", /frames x the size/],
  [() => train(timeLimit(() => shared, 2)), "ENV_FAILED", /the same object twice/],
  [() => train(frameStack(counter({ reset: () => ({ observation: [1, 2] }) }), 2)), "ENV_FAILED", /of length 1; got/],
])("refuses %s", (action, code, message) => expectError(action, code, message));
