import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { cudaAddon } from "../../src/core/addon/cuda.js";
import {
  ActorCritic,
  box,
  computeGae,
  DeviceArray,
  discrete,
  multiDiscrete,
  selectTokens,
  tokenEntropy,
} from "../../src/index.js";
import { mlpSpec } from "../../src/policies/model-spec.js";
import { expectClose, expectError, loadFixture } from "../support/helpers.js";

const wave = (length, phase = 0) => new Float32Array(length).map((_, index) => Math.sin(1.7 * index + phase));
const every = (length, period) => new Uint8Array(length).map((_, index) => index % period === period - 1);
const onDevice = (options) =>
  Object.fromEntries(
    Object.entries(options).map(([key, value]) => [key, ArrayBuffer.isView(value) ? new DeviceArray(value) : value]),
  );

describe("DeviceArray", () => {
  test.each([
    Float32Array.of(1.5, -0, Number.NaN),
    Int32Array.of(-7, 2 ** 31 - 1),
    Uint8Array.of(0, 255, 3),
    new Float32Array(0),
  ])("holds a copy of %o", (values) => {
    const given = values.slice();
    using array = new DeviceArray(given);
    given.fill(9);
    expect(array.length).toBe(values.length);
    expect(array.read()).toEqual(values);
    array.write(given);
    const target = values.slice();
    expect(array.read(target)).toBe(target);
    expect(target).toEqual(given);
  });

  test("takes a view's own elements", () => {
    expect(new DeviceArray(Float32Array.of(1, 2, 3, 4).subarray(1, 3)).read()).toEqual(Float32Array.of(2, 3));
  });

  test("refuses other types and lengths, and use after disposal", async () => {
    for (const wrong of [[1], new Float64Array(1), 3, undefined]) {
      await expectError(() => new DeviceArray(wrong), "INVALID_ARGUMENT", /a Float32Array, an Int32Array or/);
    }
    const array = new DeviceArray(new Float32Array(4));
    for (const wrong of [new Float32Array(5), new Int32Array(4), [0, 0, 0, 0], null, array]) {
      await expectError(() => array.write(wrong), "INVALID_ARGUMENT", /values must be a Float32Array of length 4/);
      await expectError(() => array.read(wrong), "INVALID_ARGUMENT", /target must be/);
    }
    const handle = array.native;
    array.dispose();
    // The next array takes over the native handle, which the first must then leave alone.
    using next = new DeviceArray(Int32Array.of(5));
    array.dispose();
    expect([next.native === handle, next.read()[0]]).toEqual([true, 5]);
    await expectError(() => array.read(), "DISPOSED");
    await expectError(() => selectTokens({ scores: array, count: 1 }), "DISPOSED");
  });

  test("the addon takes no host memory, nor any other object, for an array", async () => {
    const native = cudaAddon();
    const model = new native.Model(mlpSpec(1, 2, [2], { hidden: [], activation: "tanh" }), 1);
    for (const wrong of [new Float32Array(4), model, Object.create(native.Array.prototype), () => {}]) {
      await expectError(() => native.selectTop(wrong, 1), "INVALID_ARGUMENT");
    }
    await expectError(() => new native.Array().allocate("Float32Array", 2 ** 52), "OUT_OF_MEMORY", /MB of GPU memory/);
  });
});

describe("computeGae", () => {
  const optionsFor = (steps, envs) => ({
    steps,
    envs,
    rewards: wave(steps * envs),
    values: wave(steps * envs, 1),
    finalValues: wave(steps * envs, 2),
    lastValues: wave(envs, 3),
    terminated: every(steps * envs, 211),
    truncated: every(steps * envs, 97),
  });

  test.each(loadFixture("gae").cases)(
    "agrees with Stable-Baselines3: $name",
    ({ steps, envs, gamma, lambda, ...vector }) => {
      const arrays = (Type, ...names) => Object.fromEntries(names.map((name) => [name, Type.from(vector[name])]));
      const floats = arrays(Float32Array, "rewards", "values", "finalValues", "lastValues");
      const result = computeGae(
        onDevice({ steps, envs, gamma, lambda, ...floats, ...arrays(Uint8Array, "terminated", "truncated") }),
      );
      expectClose(result.advantages.read(), vector.advantages, 2e-5);
      expectClose(result.returns.read(), vector.returns, 2e-5);
    },
  );

  test("agrees with the CPU on any shape", () => {
    const shapes = fc.oneof(
      fc.tuple(fc.integer({ min: 1, max: 600 }), fc.integer({ min: 1, max: 70 })),
      fc.tuple(fc.integer({ min: 4000, max: 20_000 }), fc.integer({ min: 1, max: 2 })),
      fc.constant([3, 2100]),
    );
    const property = fc.property(shapes, fc.constantFrom(0.9, 1), ([steps, envs], lambda) => {
      const options = { ...optionsFor(steps, envs), lambda };
      const [expected, found] = [computeGae(options).returns, computeGae(onDevice(options)).returns.read()];
      expect(found.every((value, index) => Math.abs(value - expected[index]) < 1e-4)).toBe(true);
    });
    fc.assert(property, { seed: 1, numRuns: 30 });
  });

  test("takes typed arrays beside rewards on the device, and reuses `out`", () => {
    const options = optionsFor(9, 5);
    const out = onDevice({ advantages: new Float32Array(45), returns: new Float32Array(45) });
    expect(computeGae({ ...options, rewards: new DeviceArray(options.rewards), out })).toBe(out);
    expectClose(out.advantages.read(), computeGae(options).advantages, 1e-6);
  });

  test("names what is wrong, and works again afterwards", async () => {
    const options = onDevice(optionsFor(30, 10));
    const refuses = (changes, code, message) =>
      expectError(() => computeGae({ ...options, ...changes }), code, message);
    await refuses({ values: new DeviceArray(wave(300).with(17, Number.NaN)) }, "NON_FINITE", /values\[17\]/);
    await refuses({ finalValues: wave(300).with(96, 1 / 0) }, "NON_FINITE", /finalValues\[96\]/);
    await refuses({ finalValues: undefined }, "INVALID_ARGUMENT", /given when a step is truncated/);
    await refuses(
      { values: new DeviceArray(wave(299)) },
      "INVALID_ARGUMENT",
      /values must be of length 300.*length 299/,
    );
    await refuses({ terminated: options.values }, "INVALID_ARGUMENT", /terminated must be a Uint8Array/);
    await refuses({ out: { advantages: wave(300), returns: wave(300) } }, "INVALID_ARGUMENT", /a DeviceArray/);
    await refuses({ out: { advantages: options.values, returns: options.rewards } }, "INVALID_ARGUMENT", /of its own/);
    await refuses({ rewards: wave(300) }, "INVALID_ARGUMENT", /rewards must be a DeviceArray, since another/);
    expect(computeGae(options).returns.read().every(Number.isFinite)).toBe(true);
  });
});

describe("tokenEntropy", () => {
  test("agrees with the CPU on any shape, whatever the rows' alignment", () => {
    const vocabs = fc.oneof(fc.integer({ min: 1, max: 12 }), fc.integer({ min: 1, max: 9000 }));
    const property = fc.property(
      fc.nat(5),
      vocabs,
      fc.constantFrom(1e-20, 0.05, 1, 1e20),
      (rows, vocab, temperature) => {
        const options = {
          logits: wave(rows * vocab),
          vocab,
          temperature,
          tokenIds: new Int32Array(rows).fill(vocab - 1),
        };
        const [expected, found] = [tokenEntropy(options), tokenEntropy(onDevice(options))];
        expectClose(found.entropy.read(), expected.entropy, 1e-5);
        expectClose(found.logprob.read(), expected.logprob, 1e-5);
      },
    );
    fc.assert(property, { seed: 2, numRuns: 100 });
  });

  test("a certain row has an entropy of exactly zero, and only token ids bring log probabilities", () => {
    const { entropy, ...rest } = tokenEntropy(onDevice({ logits: Float32Array.of(-1 / 0, 3, -1 / 0), vocab: 3 }));
    expect([[...entropy.read()], rest]).toEqual([[0], {}]);
  });

  test.each([
    [{ tokenIds: Int32Array.of(0, 2) }, "INVALID_ARGUMENT", /tokenIds\[1\] must be from 0 to 1; got 2/],
    [{ vocab: 3 }, "INVALID_ARGUMENT", /whole number of rows of 3/],
    [{ logits: Float32Array.of(0, 0, Number.NaN, 0) }, "NON_FINITE", /Row 1/],
  ])("refuses %o", (changes, code, message) =>
    expectError(() => tokenEntropy(onDevice({ logits: new Float32Array(4), vocab: 2, ...changes })), code, message),
  );
});

describe("selectTokens", () => {
  test("picks what the CPU picks, through ties, masks and any number of chunks", () => {
    const sizes = fc.oneof(fc.nat(9), fc.nat(7000), fc.constantFrom(1024, 1025, 2048));
    const property = fc.property(sizes, sizes, fc.constantFrom(1, 2, 900, 0), (size, count, period) => {
      const scores = wave(size).map((score) => (score > 0.99 ? 1 / 0 : Math.round(9 * score)));
      const options = { scores, count, mask: period ? every(size, period) : undefined };
      expect(selectTokens(onDevice(options))).toEqual(selectTokens(options));
    });
    fc.assert(property, { seed: 3, numRuns: 40 });
  });

  test("picks diversely too, and refuses a NaN that could be picked", async () => {
    const options = { scores: wave(50), mask: every(50, 2), count: 4, diverse: {} };
    expect(selectTokens(onDevice(options))).toEqual(selectTokens(options));
    const scores = new DeviceArray(wave(3000).with(2500, Number.NaN));
    await expectError(() => selectTokens({ scores, count: 1 }), "NON_FINITE", /scores\[2500\]/);
  });
});

describe("ActorCritic", () => {
  const spaces = {
    observationSpace: box({ shape: [5] }),
    actionSpace: multiDiscrete([2, 3]),
    hidden: [20, 9],
    seed: 4,
  };
  const observations = wave(5 * 70);
  const expected = new ActorCritic({ ...spaces, device: "cpu" }).forward(observations);

  test('with "cuda" it computes typed arrays on the GPU, and a row does not depend on its batch', () => {
    using model = new ActorCritic({ ...spaces, device: "cuda" });
    const { policy, values } = model.forward(observations);
    expect(model.device).toBe("cuda");
    expectClose(policy, expected.policy, 1e-5);
    expectClose(values, expected.values, 1e-5);
    expect(values).not.toEqual(expected.values);
    expect(model.forward(observations.subarray(5 * 66, 5 * 67)).values).toEqual(values.slice(66, 67));
    expect(model.forward(new Float32Array(0)).values).toHaveLength(0);
  });

  test('with "auto" each batch is computed where it is', () => {
    using model = new ActorCritic(spaces);
    expect(model.forward(observations)).toEqual(expected);
    expectClose(model.forward(new DeviceArray(observations)).policy.read(), expected.policy, 1e-5);
  });

  test("discrete observations are one-hot", () => {
    using model = new ActorCritic({ ...spaces, observationSpace: discrete(3) });
    const indices = Float32Array.of(2, 0);
    expectClose(model.forward(new DeviceArray(indices)).values.read(), model.forward(indices).values, 1e-5);
  });

  test("bad input and use after disposal are errors", async () => {
    const model = new ActorCritic(spaces);
    const forward = (values, which = model) => which.forward(new DeviceArray(values));
    await expectError(() => forward(wave(7)), "INVALID_ARGUMENT", /rows of 5; got a DeviceArray of length 7/);
    await expectError(() => forward(new Int32Array(5)), "INVALID_ARGUMENT", /got an Int32Array/);
    await expectError(() => forward(observations.with(333, 1 / 0)), "NON_FINITE", /observations\[333\]/);
    await expectError(
      () => forward(wave(5), new ActorCritic({ ...spaces, device: "cpu" })),
      "INVALID_ARGUMENT",
      /"cpu"/,
    );
    for (const disposed of [model, new ActorCritic(spaces)]) {
      disposed.dispose();
      await expectError(() => forward(wave(5), disposed), "DISPOSED");
    }
  });
});
