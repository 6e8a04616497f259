import { describe, expect, test } from "vitest";
import { builtinIds } from "../../../src/envs/builtin.js";
import { checkEnv } from "../../../src/envs/check/check-env.js";
import { dict } from "../../../src/envs/spaces.js";
import { batchedEnv, box, discrete, frameStack, grid, multiDiscrete } from "../../../src/index.js";
import { envModule } from "../../support/env-modules.js";
import { batchedCounter, counter, walk } from "../../support/envs.js";
import { builtPackage, expectError } from "../../support/helpers.js";

const quick = { steps: 30 };
const codesOf = ({ findings }) => findings.map(({ code }) => code);

/** The walk, which has no fault, with the members that `change` gives in place of its own. */
const altered = (change) => (context) => {
  const env = walk();
  return { ...env, ...change(env, context) };
};
const stepGives = (change) =>
  altered((env) => ({
    step(action) {
      const result = env.step(action);
      return { ...result, ...change(result) };
    },
  }));

test.each([...builtinIds, walk])("finds nothing in a sound environment: %#", async (env) => {
  expect(await checkEnv(env, { steps: 1 })).toEqual({ ok: true, findings: [], steps: 1, episodes: 0 });
});

test("counts what it played", async () => {
  expect(await checkEnv(counter(), quick)).toMatchObject({ ok: true, steps: 30, episodes: 10 });
});

let shared = walk();
let resets = 0;

test.each([
  ["WRONG_SHAPE", stepGives(() => ({ observation: [1, 2, 3] })), /length 2; got an array of length 3/],
  ["WRONG_TYPE", stepGives(() => ({ reward: "1" })), /step\(\d\), call 1: reward must be a number; got "1"/],
  ["NON_FINITE", stepGives(() => ({ observation: [0, Number.NaN] })), /observation\[1\] must be finite; got NaN/],
  ["NON_FINITE", stepGives(() => ({ reward: 1e39 })), /float32; got 1e\+39/],
  ["OUT_OF_BOUNDS", altered(() => ({ observationSpace: box({ low: -9, high: [9, 2] }) })), /\[1\] .* -9 to 2; got 3/],
  ["INVALID_MASK", stepGives(() => ({ actionMask: [0, 0, 0] })), /must allow an action/],
  ["INVALID_MASK", stepGives(() => ({ actionMask: [1] })), /length 3/],
  ["INVALID_RESULT", altered(() => ({ step: () => [[0, 0], 1, false] })), /an object; got an array/],
  ["MISSPELT_KEY", stepGives(() => ({ Info: {} })), /"Info". Did you mean "info"/],
  ["INVALID_INFO", stepGives(() => ({ info: 3 })), /got 3/],
  ["INVALID_MEMBER", altered(() => ({ loadState: undefined })), /loadState must be a function/],
  ["INVALID_MEMBER", async () => walk(), /ready at once/],
  ["INVALID_MEMBER", () => undefined, /got undefined/],
  ["INVALID_SPACE", altered(() => ({ actionSpace: 3 })), /actionSpace must be made by/],
  ["INVALID_SPACE", altered(() => ({ actionSpace: grid({ height: 1, width: 1 }) })), /observations only/],
  [
    "OUT_OF_BOUNDS",
    altered(() => ({ observationSpace: grid({ height: 1, width: 2, high: 2 }) })),
    /\[1\] .* to 2; got 3/,
  ],
  ["SPACES_DIFFER", altered((_, { index }) => ({ observationSpace: box({ shape: [2 + index] }) })), /environment 1/],
  ["SHARED_STATE", () => shared, /same object twice/],
  ["SHARED_STATE", () => ({ ...shared }), /changed environment 0/],
  ["NOT_REPRODUCIBLE", altered((env) => ({ reset: () => env.reset({ seed: resets++ }) })), /in result 2, observation/],
  ["SEED_IGNORED", altered((env) => ({ reset: () => env.reset({ seed: 1 }) })), /same first/],
  ["INVALID_STATE", altered(() => ({ saveState: () => () => {} })), /plain data/],
  ["STATE_NOT_RESTORED", altered(() => ({ loadState() {} })), /loaded the state/],
  ["NEVER_ENDS", stepGives(() => ({ terminated: false, truncated: false })), /after 30 steps/],
  ["NO_REWARD", stepGives(() => ({ reward: 0 })), /Every reward was 0/],
  [
    "LARGE_REWARD",
    stepGives(({ observation }) => ({ reward: 1e9 + observation[1] })),
    /reward lies only from 1000000001 to/,
  ],
  [
    "LARGE_OBSERVATION",
    altered(({ reset, step }) => {
      const dated = ({ observation: [position, elapsed], ...rest }) => ({
        ...rest,
        observation: [position, 1.7e9 + elapsed],
      });
      return { reset: (options) => dated(reset(options)), step: (action) => dated(step(action)) };
    }),
    /Number 1 .* float32/,
  ],
  [
    "MISSPELT_KEY",
    altered(({ step }) => ({
      step(action) {
        const { actionMask: mask, ...rest } = step(action);
        return { ...rest, mask };
      },
    })),
    /"mask". Did you mean "actionMask"/,
  ],
  ["THREW", altered(() => ({ close: () => Promise.reject(new Error("jammed")) })), /close\(\) threw: jammed/],
])("finds %s: %#", async (code, env, message) => {
  shared = walk();
  const { findings, ok } = await checkEnv(env, quick);
  // A copy with another space also gives observations that do not fit it.
  expect(findings.filter((found) => code !== "SPACES_DIFFER" || found.code === code)).toContainEqual(
    expect.objectContaining({ code, message: expect.stringMatching(message), remedy: expect.stringMatching(/\w/) }),
  );
  expect(findings.length).toBeLessThanOrEqual(code === "SPACES_DIFFER" ? 3 : 1);
  expect(ok).toBe(findings.every(({ severity }) => severity === "warning"));
});

test.each([
  [box({ low: 0, high: 1, shape: [2, 5, 5] }), [/^observationSpace\.view is a box of 2 x 5 x 5/]],
  [box({ shape: [2, 5, 5] }), []],
  [box({ low: 0, high: 1, shape: [50] }), []],
  [grid({ channels: 2, height: 5, width: 5 }), []],
])("suggests a grid only for what looks like an image: %#", async (view, messages) => {
  const result = { observation: { view: new Uint8Array(50) }, reward: 1, terminated: true };
  const env = counter({ observationSpace: dict({ view }), reset: () => result, step: () => result });
  for (const checked of [env, frameStack(env, 5)]) {
    const { findings } = await checkEnv(checked, { steps: 1 });
    expect(findings.filter(({ code }) => code !== "SEED_IGNORED")).toMatchObject(
      messages.map((message) => ({ code: "FLAT_IMAGE", severity: "warning", message: expect.stringMatching(message) })),
    );
  }
});

test("reports every fault once, errors first, and goes on after a throw", async () => {
  const env = () => {
    let calls = 0;
    return {
      observationSpace: multiDiscrete([2, 2]),
      actionSpace: box({ low: 1e9, high: 1e9 + 100, shape: [1] }),
      reset: () => ({ observation: [0, 0] }),
      step() {
        if (++calls === 3) throw new Error("third");
        return { observation: [0, calls > 5 ? 0.5 : 0], reward: calls > 9 ? Number.NaN : 1, done: calls % 4 === 0 };
      },
    };
  };
  const report = await checkEnv(env, quick);
  expect(codesOf(report).slice(0, 5)).toEqual(["WRONG_TYPE", "THREW", "OUT_OF_BOUNDS", "NON_FINITE", "ACTION_SCALE"]);
  expect(codesOf(report)).not.toContain("NEVER_ENDS");
  expect(report.findings[1].stack).toMatch(/check-env.test.ts/);
});

test("warns of state that outlives a reset, and of an observation that says nothing", async () => {
  const lingering = () => {
    let total = 0;
    return counter({ step: () => ({ observation: [0], reward: ++total, terminated: total % 3 === 0 }) })();
  };
  expect(codesOf(await checkEnv(lingering, quick))).toEqual(["CONSTANT_OBSERVATION", "INCOMPLETE_RESET"]);
});

test("takes only allowed actions, reaches the bounds of continuous ones, and closes every copy", async () => {
  let open = 0;
  const seen = new Set();
  const spying = (actionSpace, actionMask) => () => {
    open++;
    const result = { observation: [0], actionMask, reward: 1, terminated: false };
    const step = (action) => seen.add(String(action)) && result;
    return { observationSpace: box({ shape: [1] }), actionSpace, reset: () => result, step, close: () => void open-- };
  };
  await checkEnv(spying(multiDiscrete([3, 2]), [1, 0, 1, 0, 1]), quick);
  expect([...seen].sort()).toEqual(["0,1", "2,1"]);
  await checkEnv(spying(box({ low: -2, high: 3, shape: [1] })), { steps: 60 });
  expect([...seen]).toEqual(expect.arrayContaining(["-2", "3"]));
  expect(open).toBe(0);
});

test("names the part of a dict", async () => {
  const observationSpace = dict({ arm: dict({ angle: box({ low: 0, high: 0.6, shape: [1] }), grip: discrete(2) }) });
  const reset = () => ({ observation: { arm: { angle: Float32Array.of(0.6), grip: 2 }, leg: 1 } });
  const step = () => ({ observation: { arm: { grip: 0 } }, reward: 1, terminated: true });
  const { findings } = await checkEnv(counter({ observationSpace, reset, step }), { steps: 2 });
  expect(findings.filter(({ severity }) => severity === "error").map(({ message }) => message)).toEqual([
    expect.stringMatching(/observation must have only the keys arm; got "leg"/),
    expect.stringMatching(/observation.arm.grip must be an integer from 0 to 1; got 2/),
    expect.stringMatching(/observation.arm.angle must be a flat array of length 1; got undefined/),
  ]);
});

describe("a batched environment", () => {
  test.each(["same-step", "next-step"])("passes under the %s rule", async (rule) => {
    const report = await checkEnv(batchedCounter(rule, "truncated"), { steps: 24 });
    expect(report).toMatchObject({ episodes: rule === "same-step" ? 16 : 12, findings: [{ code: "SEED_IGNORED" }] });
  });

  test("must give a row for each copy, and last observations where it truncates", async () => {
    const env = batchedEnv((context) => {
      const batch = batchedCounter("same-step", "truncated").batched(context);
      return { ...batch, step: () => ({ ...batch.step(), rewards: [1], finalObservations: undefined }) };
    });
    expect((await checkEnv(env, quick)).findings.slice(0, 2).map(({ message }) => message)).toEqual([
      expect.stringMatching(/rewards must be a flat array of length 2/),
      expect.stringMatching(/finalObservations must be a flat array of length 2/),
    ]);
  });
});

test.each([
  [() => new Promise(() => {}), /its promise did not settle within 0.5 s/],
  [
    () => {
      for (;;);
    },
    /step\(\) of the environment hung: it did not return/,
  ],
])("survives a hang, and keeps what it found before: %#", async (step, message) => {
  const report = await checkEnv(counter({ reset: () => ({ observation: [] }), step }), { timeoutSeconds: 0.5 });
  expect(report.findings).toMatchObject([
    { code: "WRONG_SHAPE" },
    { code: "HUNG", message: expect.stringMatching(message) },
  ]);
});

test("a close that waits for the step that hung is no second fault", async () => {
  const never = () => new Promise(() => {});
  const { findings } = await checkEnv(counter({ step: never, close: never }), { timeoutSeconds: 1 });
  expect(findings).toMatchObject([{ code: "HUNG", message: expect.stringMatching(/^step/) }]);
});

test.each([
  [{}, []],
  [{ step: "if (calls === 4) process.exit(3);" }, [{ code: "CRASHED", stack: expect.stringMatching(/env.mjs/) }]],
  [{ step: "await 0; for (;;);", async: true }, [{ code: "HUNG", stack: expect.stringMatching(/env.mjs/) }]],
  [{ make: "process.chdir('.');" }, [{ code: "NOT_FOR_WORKERS", severity: "warning" }]],
])("checks a module in a worker: %j", async (pieces, findings) => {
  const { openEnv } = await import(builtPackage);
  const built = await import(new URL("envs/check/check-env.js", builtPackage).href);
  const timeoutSeconds = pieces.async ? 1 : 60;
  expect((await built.checkEnv(await openEnv(envModule(pieces)), { ...quick, timeoutSeconds })).findings).toMatchObject(
    findings,
  );
});

test("rejects only for its arguments, or an abort", async () => {
  await expectError(() => checkEnv("CartPole"), "INVALID_ARGUMENT", /CartPole-v1/);
  await expectError(() => checkEnv(walk, { step: 1 }), "UNKNOWN_OPTION", /"steps"/);
  const controller = new AbortController();
  const step = () => new Promise(() => controller.abort());
  await expectError(() => checkEnv(counter({ step }), { signal: controller.signal }), "ABORTED");
});
