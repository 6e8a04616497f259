import { expect, test } from "vitest";
import { computeGae } from "../../../src/index.js";
import { expectClose, expectError } from "../../support/helpers.js";

/** The first step ends an episode; the second belongs to the next, and earns 100. */
const boundary = (terminated, truncated) => ({
  steps: 2,
  envs: 1,
  gamma: 0.99,
  rewards: Float32Array.of(1, 100),
  values: Float32Array.of(0, 0),
  terminated: Uint8Array.of(terminated, 0),
  truncated: Uint8Array.of(truncated, 0),
  finalValues: Float32Array.of(10, Number.NaN),
  lastValues: Float32Array.of(0),
});

test.each([
  [0, 1, 10.9],
  [1, 0, 1],
  [1, 1, 1],
])(
  "terminated %i and truncated %i give the target %f, with nothing from the next episode",
  (terminated, truncated, target) => {
    expectClose(computeGae(boundary(terminated, truncated)).returns, [target, 100], 1e-6);
  },
);

test("out is filled and returned", () => {
  const out = { advantages: new Float32Array(2), returns: new Float32Array(2) };
  expect(computeGae({ ...boundary(1, 0), out })).toBe(out);
  expect([...out.returns]).toEqual([1, 100]);
});

test("truncated and finalValues may be left out, but not finalValues alone", async () => {
  expect([...computeGae({ ...boundary(1, 0), truncated: undefined, finalValues: undefined }).returns]).toEqual([
    1, 100,
  ]);
  await expectError(() => computeGae({ ...boundary(0, 1), finalValues: undefined }), "INVALID_ARGUMENT", /finalValues/);
});

test("the thread count changes no bit", () => {
  const [steps, envs] = [40, 1301];
  const wave = (length, pace) => new Float32Array(length).map((_, index) => Math.sin(pace * index));
  const every = (period) => new Uint8Array(steps * envs).map((_, index) => index % period === 0);
  const [rewards, values, finalValues] = [1, 2, 3].map((pace) => wave(steps * envs, pace));
  const options = {
    steps,
    envs,
    rewards,
    values,
    finalValues,
    terminated: every(29),
    truncated: every(31),
    lastValues: wave(envs, 4),
  };
  expect(computeGae({ ...options, threads: 3 })).toEqual(computeGae({ ...options, threads: 1 }));
});

/** The first `envs` of sixteen environments, whose episodes end about once in `length` steps. */
function columns(steps, envs, length) {
  const fill = (Type, entry) => new Type(steps * envs).map((_, at) => entry(16 * Math.floor(at / envs) + (at % envs)));
  const [rewards, values, finalValues] = [1, 2, 3].map((pace) => fill(Float32Array, (at) => Math.sin(pace * at)));
  const [terminated, truncated] = [1, 3].map((odd) => fill(Uint8Array, (at) => (at + 1) % (2 * length + odd) === 0));
  return { steps, envs, rewards, values, finalValues, terminated, truncated, lastValues: values.slice(0, envs) };
}

function expectFirstColumns(few, envs, all) {
  for (const name of ["advantages", "returns"]) {
    const differs = (entry, at) => entry !== all[name][16 * Math.floor(at / envs) + (at % envs)];
    expect(few[name].findIndex(differs), `${name} of ${envs} environments`).toBe(-1);
  }
}

test.each([1, 2, 17, 100])(
  "over %i steps, an environment's results do not depend on how many others there are",
  (steps) => {
    const all = computeGae(columns(steps, 16, 5));
    for (let envs = 1; envs < 16; envs++) expectFirstColumns(computeGae(columns(steps, envs, 5)), envs, all);
  },
);

test.each([
  ["short episodes", 20, {}],
  ["no ends and a slow decay", 1e9, { gamma: 0.999, lambda: 0.99 }],
  ["no ends and no decay", 1e9, { gamma: 1, lambda: 1 }],
])("threads that share out a long sequence with %s change no bit", (_, length, decay) => {
  const steps = 50_003;
  const all = computeGae({ ...columns(steps, 16, length), ...decay });
  for (const envs of [1, 3, 8]) {
    const options = { ...columns(steps, envs, length), ...decay };
    for (const threads of [1, 2, 3]) expectFirstColumns(computeGae({ ...options, threads }), envs, all);
  }
});

test.each([1, 3])("what is not finite is found anywhere in a long sequence of %i environments", async (envs) => {
  const options = { ...columns(40_000, envs, 20), threads: 2 };
  for (const at of [0, 1001, 20_000 * envs - 1, 20_000 * envs, 40_000 * envs - 1]) {
    const rewards = options.rewards.with(at, -1 / 0);
    await expectError(() => computeGae({ ...options, rewards }), "NON_FINITE", new RegExp(`rewards\\[${at}\\]`));
  }
});

test.each([
  [{ steps: 3 }, "INVALID_ARGUMENT", /rewards must be of length 3 \(steps x envs\); got a Float32Array of length 2/],
  [{ values: [0, 0] }, "INVALID_ARGUMENT", /values must be a Float32Array; got a plain array/],
  [{ gamma: 1.5 }, "INVALID_ARGUMENT", /gamma must be a number from 0 to 1; got 1.5/],
  [{ lamda: 1 }, "UNKNOWN_OPTION", /"lamda".*Did you mean "lambda"/],
  [{ rewards: Float32Array.of(1, Number.NaN) }, "NON_FINITE", /rewards\[1\] must be finite; got NaN/],
  [{ finalValues: Float32Array.of(1 / 0, 0) }, "NON_FINITE", /finalValues\[0\]/],
])("refuses %o", (changes, code, message) =>
  expectError(() => computeGae({ ...boundary(0, 1), ...changes }), code, message),
);

test("refuses to overwrite an input", () => {
  const options = boundary(0, 1);
  const out = { advantages: new Float32Array(2), returns: options.values };
  return expectError(
    () => computeGae({ ...options, out }),
    "INVALID_ARGUMENT",
    /out.returns must be an array of its own/,
  );
});
