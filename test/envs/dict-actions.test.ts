import { expect, test } from "vitest";
import { Codec } from "../../src/envs/codec.js";
import { EnvMaker } from "../../src/envs/vector/in-thread.js";
import { batchedEnv, box, checkEnv, dict, discrete, multiDiscrete } from "../../src/index.js";
import { remoteEnv } from "../../src/openenv.js";
import { ActionScaling } from "../../src/policies/action-scaling.js";
import { call, dial, served } from "../servers/openenv/support.js";
import { expectError } from "../support/helpers.js";

const arm = dict({ keys: multiDiscrete([2, 2]), force: box({ low: -1, high: [1, 3] }) });
const actionSpace = dict({ amount: box({ low: 0, high: 500, shape: [1] }), mode: discrete(3), arm });
const spaces = { observationSpace: box({ shape: [6] }), actionSpace };
const codec = new Codec(spaces);
const context = { index: 0, evaluation: false };
/** Two of the networks' rows: the choices, and then the other numbers. */
const rows = Float32Array.of(2, 1, 0, 600, 0.5, -7, 0, 0, 1, 20, 9, 2);
const flatMask = [1, 0, 1, 1, 1, 0, 1];

/** Each shows the numbers of its last action, in the order of the keys. */
const echo =
  (shown = { actionMask: { mode: [true, false, true], arm: { keys: [1, 1, 0, 1] } } }) =>
  () => ({
    ...spaces,
    reset: () => ({ observation: new Array(6).fill(0), ...shown }),
    step({ amount, mode, arm }) {
      return { observation: [...amount, mode, ...arm.keys, ...arm.force], reward: 1, terminated: false, ...shown };
    },
  });
const batchedEcho = batchedEnv(({ numEnvs }) => {
  const actionMasks = new Array(numEnvs).fill(flatMask).flat();
  const [rewards, terminated] = [1, 0].map((value) => new Array(numEnvs).fill(value));
  return {
    ...spaces,
    reset: () => ({ observations: new Float32Array(6 * numEnvs), actionMasks }),
    step: (actions) => ({ observations: actions, rewards, terminated, actionMasks }),
  };
});

test("an action is a new object by key, within its bounds", () => {
  const first = codec.decodeAction(rows, 0);
  expect(codec.decodeAction(rows, 1).mode).toBe(0);
  expect(first).toStrictEqual({
    amount: Float32Array.of(500),
    mode: 2,
    arm: { keys: Int32Array.of(1, 0), force: Float32Array.of(0.5, -1) },
  });
  expect(codec.actionParts.map(({ path, start, output }) => [path, start, output])).toEqual([
    [".amount", 3, 7],
    [".mode", 0, 0],
    [".arm.keys", 1, 3],
    [".arm.force", 4, 8],
  ]);
});

test.each([echo(), echo({ actionMask: flatMask }), batchedEcho])("actions and masks reach environment %#", (env) => {
  const envs = new EnvMaker(env).make(2, false, 0);
  envs.reset();
  envs.step(rows);
  expect([...envs.observations]).toEqual([500, 2, 1, 0, 0.5, -1, 20, 0, 0, 1, 1, 2]);
  expect([...envs.masks]).toEqual([...flatMask, ...flatMask]);
});

test("a key that a mask leaves out allows everything", () => {
  const masks = new Uint8Array(14);
  codec.encodeMask({ mode: [0, 1, 0] }, masks, 1);
  expect(masks.join("")).toBe("00000000101111");
});

test("only the continuous numbers are scaled", () => {
  const actions = Float32Array.of(2, 1, 0, 1, 0.5, -1, 0, 0, 1, 0, -1, 1);
  ActionScaling.of(actionSpace, { normalizeActions: true }).toEnvUnits(actions);
  expect([...actions]).toEqual([2, 1, 0, 500, 0.5, -1, 0, 0, 1, 250, -1, 3]);
  expect(ActionScaling.of(dict({ mode: discrete(2) }), { normalizeActions: true })).toBeUndefined();
});

test.each([
  [{ actionMask: { mood: [1, 1, 1] } }, /actionMask must have only the keys amount, mode, arm; got "mood"/],
  [{ actionMask: { amount: [1] } }, /actionMask\.amount must be absent, since the actions are continuous/],
  [{ actionMask: { mode: [1, 1] } }, /actionMask\.mode must be a flat array of length 3/],
  [{ actionMask: { arm: { keys: [1, 1, 0, 0] } } }, /actionMask\.arm\.keys must allow an action; entries 2 to 3/],
  [{ actionMask: [1, 1, 1] }, /actionMask must be a flat array of length 7/],
  [{ mask: { mode: [1, 1, 1] } }, /"mask"\. Did you mean "actionMask"/],
  [{ info: { action_mask: { mode: [1, 1, 1] } } }, /info\.action_mask is not read as a mask/],
])("training and checkEnv refuse %j", async (shown, message) => {
  await expectError(() => new EnvMaker(echo(shown)).make(1, false, 0).reset(), "INVALID_ENV", message);
  expect((await checkEnv(echo(shown), { steps: 1 })).findings[0].message).toMatch(message);
});

test("checkEnv plays every allowed choice and both bounds, and names an action by its keys", async () => {
  const seen = [];
  const watched = () => {
    const env = echo()();
    return { ...env, step: (action) => (seen.push(action) === 60 ? null : env.step(action)) };
  };
  const { findings } = await checkEnv(watched, { steps: 60 });
  expect(findings[0].message).toMatch(/^step\({ amount: \[[\d.]+\], mode: [02], arm: { keys: \[[01], 1\], force: \[/);
  expect(new Set(seen.map(({ mode, arm }) => `${mode}${arm.keys}`))).toEqual(new Set(["00,1", "01,1", "20,1", "21,1"]));
  const amounts = seen.map(({ amount }) => amount[0]);
  expect([Math.min(...amounts), Math.max(...amounts)]).toEqual([0, 500]);
  expect((await checkEnv(batchedEcho, { steps: 10 })).ok).toBe(true);
});

test.each([echo(), batchedEcho])("a server takes actions and shows masks by key: %#", async (env) => {
  const { url } = await served(env);
  const copy = (await remoteEnv(url))(context);
  expect(copy.actionSpace).toEqual(actionSpace);
  expect((await copy.reset({ seed: 1 })).actionMask).toEqual({ mode: [1, 0, 1], arm: { keys: [1, 1, 0, 1] } });
  const action = { arm: { force: Float32Array.of(9, 2), keys: Int32Array.of(0, 1) }, mode: 2, amount: [20] };
  expect((await copy.step(action)).observation).toEqual([20, 2, 0, 1, 1, 2]);
  await copy.close();

  const schemas = (await call(url, "/schema")).body;
  expect(schemas.action.properties.action.required).toEqual(["amount", "mode", "arm"]);
  expect(Object.keys(schemas.observation.properties.action_mask.properties)).toEqual(["mode", "arm"]);

  const client = await dial(url);
  await client.reset({ seed: 1 });
  const allowed = { amount: [1], mode: 0, arm: { keys: [0, 1], force: [0, 0] } };
  for (const [change, message] of [
    [{ mode: 1 }, /action_mask rules it out/],
    [{ arm: { ...allowed.arm, keys: [0, 0] } }, /action_mask rules it out/],
    [{ mode: 3 }, /action\.mode: Input should be less than or equal to 2/],
    [{ amount: undefined }, /action\.amount: Field required/],
  ])
    expect((await client.step({ action: { ...allowed, ...change } })).message).toMatch(message);
});
