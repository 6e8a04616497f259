import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ppoFormat } from "../../../src/algorithms/ppo/checkpoint.js";
import { batchedEnv, box, discrete, openEnv, PpoTrainer } from "../../../src/index.js";
import { readCheckpoint } from "../../../src/io/checkpoint.js";
import { served } from "../../servers/openenv/support.js";
import { counter, tiny, walk } from "../../support/envs.js";
import { expectClose, metricsOf, root, scratchFolder, stateOf } from "../../support/helpers.js";

const spaces = { observationSpace: box({ shape: [1] }), actionSpace: discrete(2) };

// Whatever is done, a copy shows these numbers, and pays nothing. Every third episode terminates, and the rest time out.
const shown = (copy, episode, step) => Math.fround(2 * Math.sin(1 + copy + 2 * episode + 1.3 * step));
const lengthOf = (copy) => 4 + copy;
const terminates = (episode) => episode % 3 === 2;

function scripted({ index }) {
  let [episode, step] = [-1, 0];
  return {
    ...spaces,
    reset() {
      [episode, step] = [episode + 1, 0];
      return { observation: [shown(index, episode, step)] };
    },
    step() {
      const ended = ++step === lengthOf(index);
      const terminated = ended && terminates(episode);
      return { observation: [shown(index, episode, step)], reward: 0, terminated, truncated: ended && !terminated };
    },
  };
}

const batched = (autoreset) =>
  batchedEnv(({ numEnvs }) => {
    const copies = Array.from({ length: numEnvs }, (_, index) => scripted({ index }));
    let results = [];
    const ended = ({ terminated, truncated }) => terminated || truncated;
    return {
      ...spaces,
      autoreset,
      reset: () => ({ observations: copies.flatMap((copy) => copy.reset().observation) }),
      step() {
        const resets = (at) => autoreset === "next-step" && ended(results[at] ?? {});
        results = copies.map((copy, at) => (resets(at) ? copy.reset() : copy.step()));
        const next = results.map((result, at) =>
          autoreset === "same-step" && ended(result) ? copies[at].reset() : result,
        );
        return {
          observations: next.flatMap(({ observation }) => observation),
          finalObservations: results.flatMap(({ observation }) => observation),
          rewards: results.map(() => 0),
          terminated: results.map(({ terminated = false }) => terminated),
          truncated: results.map(({ truncated = false }) => truncated),
        };
      },
    };
  });

/** The critic's value after each of an episode's observations, by the textbook's formulas. */
function valuesOf({ run: { model }, tensors }, observations) {
  const [cell, output] = [...(model.shared ?? []), ...model.critic];
  const affine = (weight, bias, inputs) =>
    Array.from(tensors.get(bias).data, (shift, row) =>
      inputs.reduce((sum, input, at) => sum + input * tensors.get(weight).data[row * inputs.length + at], shift),
    );
  const sigmoid = (sum) => 1 / (1 + Math.exp(-sum));
  const size = cell.outputs;
  let state = new Array(size).fill(0);
  const memory = [...state];
  return observations.map((observation) => {
    const [given, kept] = [
      affine(cell.weight, cell.bias, [observation]),
      affine(cell.stateWeight, cell.stateBias, state),
    ];
    state = state.map((old, unit) => {
      const [first, second, third, fourth] = [0, 1, 2, 3].map(
        (gate) => given[gate * size + unit] + kept[gate * size + unit],
      );
      if (cell.kind === "gru") {
        const fresh = Math.tanh(given[2 * size + unit] + sigmoid(first) * kept[2 * size + unit]);
        return fresh + sigmoid(second) * (old - fresh);
      }
      memory[unit] = sigmoid(second) * memory[unit] + sigmoid(first) * Math.tanh(third);
      return sigmoid(fourth) * Math.tanh(memory[unit]);
    });
    return affine(output.weight, output.bias, state)[0];
  });
}

describe.each([
  ["single copies", scripted, 0],
  ["a batch that resets in the same step", batched("same-step"), 0],
  ["a batch that resets in the next step", batched("next-step"), 1],
])("with %s", (_, env, stepsToReset) => {
  const [numEnvs, rolloutSteps, updates, gamma] = [3, 7, 5, 0.9];

  test.each([
    ["gru", false],
    ["lstm", false],
    ["lstm", true],
  ])(
    "values and bootstraps have their episode's state, across rollouts (%s, shared: %s)",
    async (cell, shareEncoder) => {
      using trainer = new PpoTrainer({
        ...{ env, numEnvs, rolloutSteps, gamma, gaeLambda: 1, minibatchSize: 100, epochs: 1, learningRate: 0 },
        ...{ recurrent: { cell, size: 5, sequenceLength: 3 }, hidden: [], shareEncoder },
        ...{ normalizeObservations: false, normalizeRewards: false },
      });
      const metrics = await metricsOf(trainer, { steps: updates * numEnvs * rolloutSteps });
      const path = join(scratchFolder(), "run.safetensors");
      await trainer.save(path);
      const checkpoint = await readCheckpoint(path, ppoFormat);

      // With no rewards, a return is the discounted value of where the episode or the rollout ends.
      const errors = Array.from({ length: updates }, () => []);
      for (let copy = 0; copy < numEnvs; copy++) {
        const length = lengthOf(copy);
        for (let episode = 0, began = 0; began < updates * rolloutSteps; episode++, began += length + stepsToReset) {
          const values = valuesOf(
            checkpoint,
            Array.from({ length: length + 1 }, (_, step) => shown(copy, episode, step)),
          );
          if (terminates(episode)) values[length] = 0;
          for (let step = 0; step < length; step++) {
            const update = Math.floor((began + step) / rolloutSteps);
            const end = Math.min(length, (update + 1) * rolloutSteps - began);
            errors[update]?.push((values[step] - gamma ** (end - step) * values[end]) ** 2);
          }
        }
      }
      const ratios = errors.map(
        (list, at) => list.reduce((sum, error) => sum + error) / list.length / metrics[at].valueLoss,
      );
      expectClose(ratios, new Array(updates).fill(1), 1e-4);
      // Training replays what was acted, from the same states.
      for (const { approxKl } of metrics) expect(approxKl).toBeLessThan(1e-10);
    },
  );
});

const remembering = { ...tiny, numEnvs: 3, recurrent: { cell: "gru", size: 6, sequenceLength: 5 } };

async function outcome(env, placement = {}) {
  await using trainer = new PpoTrainer({ ...remembering, env, ...placement });
  await trainer.train({ steps: 144 });
  const { arrays } = await stateOf(trainer);
  expect(arrays.get("env.recurrent_state").some(Boolean)).toBe(true);
  return { arrays, evaluation: await trainer.evaluate({ episodes: 5, maxEpisodeSteps: 30 }) };
}

test("masks and time limits teach the same in workers", async () => {
  const env = await openEnv(join(root, "test/envs/modules/walk.ts"));
  expect(await outcome(env, { vectorize: "workers", workers: 2 })).toEqual(await outcome(env));
});

test("and the same over a server, where no masked action is taken", async () => {
  const strict = () => {
    const inner = walk();
    let allowed = [];
    const noting = (result) => {
      allowed = result.actionMask;
      return result;
    };
    const step = (action) => (allowed[action] ? noting(inner.step(action)) : expect.unreachable("a masked action"));
    return { ...inner, reset: (options) => noting(inner.reset(options)), step };
  };
  expect(await outcome(await openEnv((await served(strict)).url))).toEqual(await outcome(strict));
});

test("a built-in environment resumes with its states, at any thread count", async () => {
  const options = { ...remembering, env: "Pendulum-v1", numEnvs: 70, rolloutSteps: 70, minibatchSize: 2000, epochs: 1 };
  using whole = new PpoTrainer({ ...options, threads: 1 });
  await whole.train({ steps: 3 * 4900 });
  using first = new PpoTrainer({ ...options, threads: 2 });
  await first.train({ steps: 4900 });
  const path = join(scratchFolder(), "run.safetensors");
  await first.save(path);
  using rest = await PpoTrainer.load(path, { overrides: { threads: 3 } });
  await rest.train({ steps: 2 * 4900 });
  expect(await stateOf(rest)).toEqual(await stateOf(whole));
});

test("episodes that could not be saved leave no state behind", async () => {
  const options = { ...remembering, env: counter(), rolloutSteps: 2, learningRate: 0, normalizeObservations: false };
  using trainer = new PpoTrainer(options);
  await trainer.train({ steps: 1 });
  const path = join(scratchFolder(), "run.safetensors");
  await trainer.save(path);
  using resumed = await PpoTrainer.load(path, { env: options.env });
  await resumed.train({ steps: 1, listeners: [{ onWarning() {} }] });
  const [before, after] = [await stateOf(trainer), await stateOf(resumed)].map(({ arrays }) =>
    arrays.get("env.recurrent_state"),
  );
  expect(before.some(Boolean)).toBe(true);
  expect(after).toEqual(before);
});
