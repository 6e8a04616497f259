import { readFileSync } from "node:fs";
import { join } from "node:path";
import { runInNewContext } from "node:vm";
import { describe, expect, onTestFinished, test } from "vitest";
import { ppoFormat } from "../../src/algorithms/ppo/checkpoint.js";
import { exportPolicy } from "../../src/algorithms/ppo/export.js";
import { loadPolicy } from "../../src/infer.js";
import { encodeCheckpoint, readCheckpoint, writeCheckpoint } from "../../src/io/checkpoint.js";
import { encodeSafetensors } from "../../src/io/safetensors.js";
import { expectClose, root, runScript } from "../support/helpers.js";
import { cases, listed, networkNamed, networks, train } from "./support.js";

const [plain, continuous, several, , nested] = cases;
const deterministic = true;

async function loaded(setting, steps) {
  const trained = await train(setting, steps);
  const bytes = readFileSync(trained.checkpoint);
  return { ...trained, bytes, policy: await loadPolicy(bytes) };
}

function expectAgreement(policy, { native, observations }) {
  for (const observation of observations) {
    const [action, expected] = [policy, native].map((each) => each.act(observation, { deterministic }));
    expect(action.constructor.name).toBe(expected.constructor.name);
    expectClose(listed(action), listed(expected), 1e-5);
    expectClose([policy.value(observation)], [native.value(observation)], 1e-5);
  }
}

async function failureOf(action) {
  try {
    await action();
  } catch (error) {
    expect(error.name).toBe("WhorlError");
    return error;
  }
  expect.unreachable();
}

describe("agreement with the native policy", () => {
  test.each(cases)("$name, from a checkpoint and from its export", async (setting) => {
    const trained = await loaded(setting);
    const { policy, native, observations, masks } = trained;
    expect(new Set(observations.map((each) => String(native.act(each, { deterministic })))).size).toBeGreaterThan(1);
    expectAgreement(policy, trained);

    const out = join(trained.folder, "policy.safetensors");
    await exportPolicy(trained.checkpoint, out);
    expectAgreement(await loadPolicy(readFileSync(out)), trained);

    if (setting.actionSpace.kind === "box") return;
    for (const [index, observation] of observations.entries()) {
      const options = { deterministic, actionMask: index % 2 ? masks[index] : Uint8Array.from(masks[index]) };
      expect(policy.act(observation, options)).toEqual(native.act(observation, options));
    }
  });

  test.each(networks)("$name, through episodes", async (setting) => {
    const { policy, native, observations, masks, checkpoint, folder } = await loaded(setting, 128);
    const out = join(folder, "policy.safetensors");
    await exportPolicy(checkpoint, out);
    const play = (each) => {
      let episode = each.startEpisode();
      return observations.slice(80, 120).map((observation, step) => {
        if (step % 10 === 0) episode = each.startEpisode();
        const actionMask = step % 2 && masks[step].length > 0 ? masks[step] : undefined;
        return {
          value: episode.value(observation),
          distribution: episode.distribution(observation, { actionMask }),
          action: episode.act(observation, { deterministic, actionMask }),
        };
      });
    };
    const [expected, found] = [play(native), play(policy)];
    const outline = (steps) => JSON.stringify(steps, (_, value) => (typeof value === "number" ? 0 : value));
    expect(new Set(expected.map(({ distribution }) => String(listed(distribution)))).size).toBeGreaterThan(10);
    expect(outline(found)).toBe(outline(expected));
    expectClose(listed(found), listed(expected), 2e-5);
    expect(play(await loadPolicy(readFileSync(out)))).toEqual(found);
  });

  test("grids whose ranges are not known yet count as zeros", async () => {
    const { policy, native, observations } = await loaded(networks[0], 0);
    expect(policy.value(observations[0])).toBe(policy.value(observations[1]));
    expectAgreement(policy, { native, observations: observations.slice(0, 2) });
  });

  test("a normaliser that has seen nothing only clips", async () => {
    const trained = await loaded(continuous, 0);
    expectAgreement(trained.policy, trained);
  });

  test("an action is the caller's to keep", async () => {
    const { policy, observations } = await loaded(continuous);
    const first = policy.act(observations[0], { deterministic });
    const copy = first.slice();
    expect(policy.act(observations[1], { deterministic })).not.toEqual(copy);
    expect(first).toEqual(copy);
  });

  test.each([
    [plain, undefined],
    [several, [1, 0, 1, 1, 0, 1, 1, 1]],
    [continuous, undefined],
  ])("by default it samples, from the same distribution: %#", async (setting, actionMask) => {
    const { policy, native, observations } = await loaded(setting, 128);
    let state = 1;
    const { random } = Math;
    Math.random = () => {
      state = (state * 48271) % 2147483647;
      return state / 2147483647;
    };
    onTestFinished(() => void Object.assign(Math, { random }));

    const draws = 20_000;
    const [ours, theirs] = [policy, native].map((each) =>
      Array.from({ length: draws }, () => listed(each.act(observations[0], { actionMask }))),
    );
    expect(new Set(ours.map(String)).size).toBeGreaterThan(3);
    for (const dimension of ours[0].keys()) {
      for (const threshold of [-1, -0.3, 0, 0.1, 0.3, 1, 2]) {
        const share = (actions) => actions.filter((action) => action[dimension] <= threshold).length / draws;
        // Four standard errors.
        expect(Math.abs(share(ours) - share(theirs))).toBeLessThan(0.02);
      }
    }
    if (actionMask) expect(ours.filter(([first, , last]) => first === 1 || last === 0)).toEqual([]);
  });
});

describe("bad arguments", () => {
  const good = { position: [0, 0, 0, 0], arm: { tool: 0, größe: [0, 0] }, doors: [0, 0], 7: 0 };

  test("they get the native policy's errors, and spoil no later call", async () => {
    const trained = await loaded(nested);
    const calls = [
      [/^observation must be an object with the keys .*; got undefined/, undefined],
      [/^observation.doors must be a flat array of length 2; got undefined/, { ...good, doors: undefined }],
      [/^observation must have only the keys .*; got "door"/, { ...good, door: 1 }],
      [/^observation.position must be a flat array of length 4; got .* length 3/, { ...good, position: [1, 2, 3] }],
      [/^observation.position\[1\] must be a number; got "2"/, { ...good, position: [1, "2", 3, 4] }],
      [/^observation.position\[2\] .*; got NaN/, { ...good, position: [1, 2, Number.NaN, 4] }],
      [/^observation.position\[0\] .*float32; got 1e\+39/, { ...good, position: [1e39, 2, 3, 4] }],
      [/^observation.doors\[1\] must be an integer from 0 to 3; got 4/, { ...good, doors: [1, 4] }],
      [/^observation.7 must be an integer from 0 to 1; got -1/, { ...good, 7: -1 }],
      [/^observation.7 .*; got 0.5/, { ...good, 7: 0.5 }],
      [/^observation.7 .*; got an object/, { ...good, 7: Object.create(null) }],
      [/^options must be an object; got true/, good, true],
      [/^Unknown option "mask". Did you mean "actionMask"/, good, { mask: [1, 1, 1] }],
      [/^deterministic must be true or false; got "no"/, good, { deterministic: "no" }],
      [/^actionMask must be a flat array of length 3/, good, { actionMask: [1, 1] }],
      [/^actionMask must be a flat array of length 3; got null/, good, { actionMask: null }],
      [/^actionMask must be a flat array of length 3; got "010"/, good, { actionMask: "010" }],
      [/^Each entry of actionMask must be true or false; got null/, good, { actionMask: [1, null, 1] }],
      [/^actionMask must allow an action; entries 0 to 2/, good, { actionMask: [0, false, 0] }],
    ];
    for (const [message, ...call] of calls) {
      const error = await failureOf(() => trained.policy.act(...call));
      expect(error.message).toMatch(message);
      expect(await failureOf(() => trained.native.act(...call))).toEqual(error);
    }
    expectAgreement(trained.policy, trained);
  });

  test("continuous actions take no mask", async () => {
    const { policy, observations } = await loaded(continuous);
    expect(() => policy.act(observations[0], { actionMask: [1, 1, 1, 1] })).toThrow(/actions are continuous/);
  });

  test.each([undefined, "policy.safetensors", [1, 2], new Response(""), Promise.resolve()])(
    "loadPolicy takes only bytes: %#",
    async (value) => {
      expect(await failureOf(() => loadPolicy(value))).toMatchObject({ code: "INVALID_ARGUMENT" });
    },
  );
});

describe("files", () => {
  const codeOf = async (bytes) => (await failureOf(() => loadPolicy(bytes))).code;

  test("any buffer or view will do, at any alignment, and is neither changed nor kept", async () => {
    const trained = await loaded(continuous);
    const { bytes } = trained;
    const holder = new Uint8Array(bytes.length + 9);
    holder.set(bytes, 3);
    const shared = new SharedArrayBuffer(bytes.length);
    new Uint8Array(shared).set(bytes);
    const whole = Uint8Array.from(bytes).buffer;
    const forms = [whole, shared, new Float32Array(whole), new DataView(holder.buffer, 3, bytes.length)];
    const policies = await Promise.all(forms.map((form) => loadPolicy(form)));
    expect(bytes.equals(holder.subarray(3, -6))).toBe(true);
    holder.fill(0);
    for (const policy of policies) expectAgreement(policy, trained);
  });

  test("a file cut anywhere is truncated, and one changed anywhere is refused", async () => {
    const { bytes } = await loaded({ ...plain, options: { hidden: [2] } }, 32);
    const dataStart = 8 + bytes.readUint32LE();
    for (let place = 0; place < bytes.length; place += place < 64 ? 1 : 7) {
      expect(await codeOf(bytes.subarray(0, place)), `cut at ${place}`).toBe("CHECKPOINT_TRUNCATED");
      const changed = Buffer.from(bytes);
      changed[place] ^= 1;
      expect(await codeOf(changed), `changed at ${place}`).toMatch(place < dataStart ? /^CHECKPOINT_/ : /_CORRUPT$/);
    }
    expect(await codeOf(Buffer.concat([bytes, Buffer.from("\n")]))).toBe("CHECKPOINT_CORRUPT");
  });

  test("files of other kinds are foreign", async () => {
    const others = ["hello", "<!doctype html><title>Not found</title>", "\0".repeat(100)].map((text) =>
      Buffer.from(text),
    );
    for (const bytes of [...others, encodeSafetensors({ format: "pt" }, new Map())])
      expect(await codeOf(bytes)).toBe("CHECKPOINT_FOREIGN");
  });

  test.each([
    ["FOREIGN", /PPO policy; got "whorl-grpo"/, { name: "whorl-grpo" }],
    ["FOREIGN", /trading run/, {}, ({ tensors }) => tensors.set("trading.run", tensors.get("actor.0.bias"))],
    ["TOO_NEW", /version 4. Upgrade/, { version: 4 }],
    ["CORRUPT", /critic.1.bias/, {}, ({ tensors }) => tensors.delete("critic.1.bias")],
    ["CORRUPT", /size must be/, {}, ({ run }) => Object.assign(run.observationSpace, { shape: [2 ** 40] })],
    ["CORRUPT", /activation .*"gelu"/, {}, ({ run }) => Object.assign(run.model.actor[0], { activation: "gelu" })],
    [
      "CORRUPT",
      /activation .*"gelu"/,
      {},
      ({ run }) => Object.assign(run, { model: undefined, settings: { ...run.settings, activation: "gelu" } }),
    ],
  ])("with a good checksum: %s, %s", async (code, message, format, change = () => {}) => {
    const { checkpoint } = await train(plain, 0);
    const contents = await readCheckpoint(checkpoint, ppoFormat);
    change(contents);
    await writeCheckpoint(checkpoint, { ...ppoFormat, ...format }, contents);
    const error = await failureOf(() => loadPolicy(readFileSync(checkpoint)));
    expect(error).toMatchObject({ code: `CHECKPOINT_${code}`, message: expect.stringMatching(message) });
  });
});

describe("a damaged model is refused as it loads", () => {
  const stackOf = ({ model }) => model.shared[0].stacks[0];
  const set = (find, fields) => (run) => Object.assign(find(run), fields);
  const [conv, block] = [(run) => stackOf(run)[0], (run) => stackOf(run)[1]];
  const grid = ({ model }) => model.grids[0];
  const cell = ({ model }) => model.shared[2];
  const wide = { kind: "box", shape: [2 ** 20], low: 0, high: 1 };
  const manyWide = Object.fromEntries(Array.from({ length: 5000 }, (_, key) => [key, wide]));

  async function expectRefusals(name, damages) {
    const { checkpoint } = await train(networkNamed(name), 0);
    const { run: sound, tensors } = await readCheckpoint(checkpoint, ppoFormat);
    for (const [message, change] of damages) {
      const run = structuredClone(sound);
      change(run);
      const error = await failureOf(() => loadPolicy(encodeCheckpoint(ppoFormat, { run, tensors })));
      expect(error).toMatchObject({ code: "CHECKPOINT_CORRUPT", message: expect.stringMatching(message) });
    }
  }

  test("in its grids and convolutions", () =>
    expectRefusals("residual blocks and layer norm", [
      [/from 0 to 2; got 5000/, set(conv, { padding: 5000 })],
      [/size must be .*; got 0/, set(conv, { stride: 0 })],
      [/size must be .*; got "3"/, set(conv, { kernel: "3" })],
      [/weight must be a tensor of 18000000 /, set(conv, { channels: 1e6 })],
      [/inputs of .* must be 2; got 3/, set(conv, { inputChannels: 3 })],
      [/absent must be a tensor/, set((run) => conv(run).norm, { bias: "absent" })],
      [/grids' outputs must be 360/, set(conv, { stride: 1 })],
      [/block's result must be 5,4,5/, set((run) => block(run).layers[1], { padding: 0 })],
      [/kind must be conv; got "residual"/, (run) => block(run).layers.push(structuredClone(block(run)))],
      [/more weights than it holds/, (run) => stackOf(run).push(...Array(2000).fill(block(run).layers[0]))],
      [
        /to 134217728; got/,
        (run) => {
          for (const each of [run.observationSpace, grid(run)]) Object.assign(each, { height: 512, width: 1024 });
          run.model.inputs = 2 ** 20;
          stackOf(run).push(...Array(300).fill({ ...block(run), layers: [] }));
        },
      ],
      [/to 144; got 145/, set(grid, { start: 1 })],
      [/to 144; got 16000000/, set(grid, { height: 1e6 })],
      [/from 144 to .*; got 0/, (run) => Object.assign(run.model, { grids: [grid(run), grid(run)], ranges: "" })],
      [/absent must be a tensor of 4 /, set(({ model }) => model, { ranges: "absent" })],
    ]));

  test("in its cells, head and spaces", () =>
    expectRefusals("a shared LSTM after a stack of everything", [
      [/weight must be a tensor of 168 /, set(cell, { kind: "gru" })],
      [/size must be .*; got "7"/, set(cell, { outputs: "7" })],
      [/absent must be a tensor of 196 /, set(cell, { stateWeight: "absent" })],
      [/head does not fit/, set(({ model }) => model.head, { kind: "gaussian" })],
      [/head does not fit/, set(({ model }) => model.head, { choices: [2, 3, 4] })],
      [/stack's size/, set((run) => run.observationSpace.stack, { frames: 1000 })],
      [/to 1048576/, set((run) => run.observationSpace, { spaces: manyWide })],
      [/kind must be .*; got "tuple"/, set((run) => run.actionSpace, { kind: "tuple" })],
    ]));
});

describe("as shipped", () => {
  const source = readFileSync(join(root, "dist/infer.js"), "utf8");

  test("it is one file of under 20,000 bytes, which imports nothing", async () => {
    expect(Buffer.byteLength(source)).toBeLessThan(20_000);
    expect(source).not.toMatch(/\b(import|require)\b|\bfrom\s*"/);
    expect(await runScript('console.log(Object.keys(await import("whorl/infer")).join())', { cwd: root })).toBe(
      "loadPolicy",
    );
  });

  test("it needs nothing but ECMAScript and TextDecoder", async () => {
    const trained = await loaded(nested);
    const load = runInNewContext(source.replace(/export\{(\w+) as loadPolicy\}/, ";$1"), { TextDecoder });
    expectAgreement(await load(trained.bytes), trained);
    await expect(load(trained.bytes.subarray(0, -1))).rejects.toMatchObject({ code: "CHECKPOINT_TRUNCATED" });
  });
});
