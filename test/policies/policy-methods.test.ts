import { readFileSync } from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { batchedEnv, box, PpoTrainer } from "../../src/index.js";
import { loadPolicy } from "../../src/infer.js";
import { tiny } from "../support/envs.js";
import { expectClose, expectError } from "../support/helpers.js";
import { listed, networkNamed, stackedFrames, train } from "./support.js";

const deterministic = true;
const [mixed, recurrent, stack, everything] = [
  "a mixed action",
  "a shared GRU",
  "a stack of everything",
  "a shared LSTM after a stack of everything",
].map(networkNamed);

function seedMathRandom() {
  let state = 1;
  const { random } = Math;
  Math.random = () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
  onTestFinished(() => void Object.assign(Math, { random }));
}

describe.each([
  ["the addon's policy", ({ native }) => native],
  ["whorl/infer", ({ checkpoint }) => loadPolicy(readFileSync(checkpoint))],
])("%s", (_, open) => {
  async function policyOf(setting, steps = 64) {
    const trained = await train(setting, steps);
    return { ...trained, policy: await open(trained) };
  }

  test("a distribution is what actions are drawn from, in the environment's units", async () => {
    const { policy, observations } = await policyOf(mixed, 128);
    seedMathRandom();
    const [observation, draws] = [observations[0], 10_000];
    const actionMask = { arm: { tool: [true, false, true] }, doors: [1, 1, 0, 1, 1, 1] };
    const { scale, arm, doors } = policy.distribution(observation, { actionMask });
    const actions = policy.actBatch(Array(draws).fill(observation), { actionMasks: Array(draws).fill(actionMask) });
    const share = (holds) => actions.filter(holds).length / draws;

    expect([arm.tool.probabilities[1], doors.probabilities[2]]).toEqual([0, 0]);
    expect(share((action) => action.arm.tool === 1 || action.doors[1] === 0)).toBe(0);
    const shares = [
      ...[0, 1, 2].map((choice) => share((action) => action.arm.tool === choice)),
      ...[0, 1].map((choice) => share((action) => action.doors[0] === choice)),
      ...[0, 1, 2, 3].map((choice) => share((action) => action.doors[1] === choice)),
    ];
    // Four standard errors.
    expectClose(shares, [...arm.tool.probabilities, ...doors.probabilities], 0.02);
    const below = (find, { mean, std }, index) => share((action) => find(action) < mean[index] + 0.25 * std[index]);
    const belowQuarter = [
      below((action) => action.scale[0], scale, 0),
      below((action) => action.scale[1], scale, 1),
      below((action) => action.arm.free[0], arm.free, 0),
    ];
    expectClose(belowQuarter, [0.5987, 0.5987, 0.5987], 0.02);
    expectClose(policy.act(observation, { deterministic }).scale, scale.mean, 1e-6);
  });

  test("a batch gives what single calls do", async () => {
    const { policy, observations, masks } = await policyOf(mixed);
    const actionMasks = masks.map((mask, row) => (row % 3 ? mask : undefined));
    expect(policy.actBatch(observations, { deterministic, actionMasks })).toEqual(
      observations.map((each, row) => policy.act(each, { deterministic, actionMask: actionMasks[row] })),
    );
    expect(policy.actBatch([])).toEqual([]);
  });

  test.each([stack, networkNamed("a stack of one choice")])(
    "an episode stacks as frameStack: $name",
    async (setting) => {
      const { policy, observations } = await policyOf(setting);
      const frames = observations.slice(0, 6);
      const episode = policy.startEpisode();
      const answers = (from, each) => [from.value(each), from.distribution(each), from.act(each, { deterministic })];
      expect(frames.map((frame) => answers(episode, frame))).toEqual(
        stackedFrames(setting, frames).map((each) => answers(policy, each)),
      );
      await expectError(() => policy.act(frames[0]), "INVALID_ARGUMENT", /a stack of frames, without startEpisode/);
    },
  );

  test("an episode remembers what it acted on, and nothing that it only looked at", async () => {
    const { policy, observations } = await policyOf(recurrent);
    const [first, second, third] = observations;
    const [plain, curious] = [policy.startEpisode(), policy.startEpisode()];
    const atFirst = plain.act(first, { deterministic });
    curious.value(third);
    expect(curious.act(first, { deterministic })).toEqual(atFirst);
    curious.distribution(third);
    expect(curious.distribution(second)).toEqual(plain.distribution(second));
    expect(plain.distribution(second)).not.toEqual(policy.startEpisode().distribution(second));
    expect(plain.value(second)).not.toEqual(policy.startEpisode().value(second));
  });

  test("episodes of different ages go on in a batch as they would alone", async () => {
    const { policy, observations } = await policyOf(everything);
    const [alone, together] = [0, 1].map(() => Array.from({ length: 3 }, () => policy.startEpisode()));
    for (const [step, order] of [[1], [2, 1], [0, 1, 2], [2, 0], [1, 0, 2]].entries()) {
      const frames = order.map((index) => observations[3 * step + index]);
      expect(policy.actBatch(frames, { deterministic, episodes: order.map((index) => together[index]) })).toEqual(
        order.map((index, row) => alone[index].act(frames[row], { deterministic })),
      );
    }
  });

  test("bad arguments are named, and move no episode", async () => {
    const { policy, observations } = await policyOf(everything);
    const [good, next] = observations;
    const [first, second] = [policy.startEpisode(), policy.startEpisode()];
    first.act(good);
    const before = [first, second].map((episode) => episode.distribution(next));
    const [stacked] = stackedFrames(everything, [good]);
    const stranger = (await policyOf(everything, 0)).policy.startEpisode();
    const batch = (options, last = next) => policy.actBatch([next, last], { episodes: [first, second], ...options });
    const closed = { doors: [0, 0, 1, 1, 1, 1] };
    for (const [message, call, code = "INVALID_ARGUMENT"] of [
      [/startEpisode/, () => policy.act(stacked)],
      [/startEpisode/, () => policy.value(stacked)],
      [/startEpisode/, () => policy.distribution(stacked)],
      [/startEpisode/, () => policy.actBatch([stacked])],
      [/^observation must be one frame, which the episode stacks/, () => first.act(stacked)],
      [/^observations\[1\] must be one frame/, () => batch({}, stacked)],
      [/^observation.speed must be a flat array of length 2/, () => first.act({ ...next, speed: [1] })],
      [/^actionMask must be an object with the keys/, () => first.act(next, { actionMask: new Map() })],
      [/^observation.held must be an integer/, () => first.act({ ...next, held: 3 })],
      [/^actionMask.doors must allow/, () => first.act(next, { actionMask: closed })],
      [/^actionMask.scale must be absent/, () => first.distribution(next, { actionMask: { scale: [1, 1] } })],
      [/^deterministic must be/, () => first.act(next, { deterministic: 1 })],
      [/"deterministic"/, () => first.distribution(next, { deterministic }), "UNKNOWN_OPTION"],
      [/^observations must be an array/, () => policy.actBatch(next)],
      [
        /^observations\[1\].speed\[0\] must be finite/,
        () => batch({}, { ...next, speed: [Infinity, 0] }),
        "NON_FINITE",
      ],
      [/^actionMasks\[1\].doors must allow/, () => batch({ actionMasks: [undefined, closed] })],
      [/^actionMasks must be an array of length 2/, () => batch({ actionMasks: [undefined] })],
      [/Did you mean "actionMasks"/, () => batch({ actionMask: [] }), "UNKNOWN_OPTION"],
      [/^deterministic must be/, () => batch({ deterministic: null })],
      [/^episodes must be an array of length 2/, () => batch({ episodes: [first] })],
      [/^episodes\[1\] must be .* listed once/, () => batch({ episodes: [first, first] })],
      [/^episodes\[1\] must be from this policy's/, () => batch({ episodes: [first, stranger] })],
      [/^episodes\[0\] must be from this policy's/, () => batch({ episodes: [undefined, first] })],
    ])
      await expectError(call, code, message);
    expect([first, second].map((episode) => episode.distribution(next))).toEqual(before);
  });
});

test("an episode follows its policy through training, and a snapshot's stays as it was", async () => {
  const { trainer, native, observations } = await train(recurrent, 32);
  const snapshot = native.snapshot();
  const episodes = [native.startEpisode(), snapshot.startEpisode()];
  const look = () => episodes.map((episode) => episode.distribution(observations[1]));
  for (const episode of episodes) episode.act(observations[0]);
  const [live, frozen] = look();
  expect(frozen).toEqual(live);

  await trainer.train({ steps: 32 });
  const after = look();
  expect(after[0].scale.mean).not.toEqual(live.scale.mean);
  expect(after[0].scale.std).not.toEqual(live.scale.std);
  expect(after[1]).toEqual(frozen);
  snapshot.dispose();
  await expectError(() => episodes[1].act(observations[0]), "DISPOSED");
  await expectError(() => snapshot.startEpisode(), "DISPOSED");
});

describe("evaluation gives each episode a fresh state, and carries it from step to step", () => {
  const spaces = { observationSpace: box({ shape: [1] }), actionSpace: box({ shape: [1] }) };
  const single = () => {
    let count = 0;
    return {
      ...spaces,
      reset() {
        count = 0;
        return { observation: [1] };
      },
      step: ([action]) => ({ observation: [++count + 1], reward: action, terminated: count === 4 }),
    };
  };
  const nextStep = batchedEnv(({ numEnvs }) => {
    const shown = new Float32Array(numEnvs);
    return {
      ...spaces,
      autoreset: "next-step",
      reset: () => ({ observations: shown.fill(1) }),
      step(actions) {
        shown.fill(((shown[0] as number) % 5) + 1);
        return { observations: shown, rewards: actions, terminated: new Uint8Array(numEnvs).fill(+(shown[0] === 5)) };
      },
    };
  });

  test.each([
    ["one copy at a time", single, 4],
    ["cut off", single, 3],
    ["with a step for each reset", nextStep, 4],
  ])("%s", async (_, env, maxEpisodeSteps) => {
    await using trainer = new PpoTrainer({ ...tiny, env, recurrent: { cell: "lstm", size: 4 }, learningRate: 0.01 });
    await trainer.train({ steps: 64 });
    const episode = trainer.policy.startEpisode();
    const actions = [1, 2, 3, 4].slice(0, maxEpisodeSteps).map((shown) => episode.act([shown], { deterministic }));
    const expected = listed(actions).reduce((total, action) => total + action);
    const { minReturn, maxReturn } = await trainer.evaluate({ episodes: 200, maxEpisodeSteps });
    expect([minReturn, maxReturn]).toEqual([expected, expected]);
  });
});
