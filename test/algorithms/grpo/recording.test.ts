import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { heldMemory } from "../../../src/core/addon/diagnostics.js";
import { availableCores, memoryLimit } from "../../../src/core/addon/machine.js";
import { LanguageModel } from "../../../src/llm.js";
import { adapterOf, onNativeCall, openModel, tinyFolder, toyTask, toyTrainer } from "../../support/language.js";
import { ask, scoreOf, user } from "../../support/rollouts.js";

/** Whether each pass that was to be trained on found its activations recorded, and the addon's memory just after. */
function watchPasses(model) {
  const { native } = LanguageModel.engineOf(model);
  const [replayed, bytes, { score }] = [[], [], native];
  const value = (...args) => {
    const task = score.apply(native, args);
    const note = (scores) => replayed.push(scores.replayed) && bytes.push(heldMemory().cpu.bytes);
    if (args[3] !== "nothing") task.result.then(note, () => {});
    return task;
  };
  Object.defineProperty(native, "score", { value });
  return { replayed, bytes };
}

async function trained(folder, optionsFor, loading, spareBytes = 1e9) {
  const model = await openModel(folder, { device: "cpu", ...loading });
  LanguageModel.engineOf(model).facts.spareBytes = spareBytes;
  const { replayed } = watchPasses(model);
  const { trainer } = await toyTrainer({ model, ...optionsFor(model) });
  await trainer.train({ steps: 3 });
  return { replayed, adapter: adapterOf(model) };
}

const twoTurns = () => {
  let turns = 0;
  return {
    reset() {
      turns = 0;
      return { observation: { prompt: "go" } };
    },
    step: (reply) =>
      ++turns < 2
        ? { reward: 0, terminated: false, observation: { prompt: "on" } }
        : {
            observation: { prompt: "end" },
            reward: Buffer.from(reply).reduce((sum, byte) => sum + byte, 0),
            terminated: true,
          },
  };
};

const withReward = (call) => (model) => ({
  rewards: { ascii: async (input) => (await call(model)) && toyTask.rewards.ascii(input) },
});

const always = [true, true, true];

test.each([
  ["groups", () => ({}), {}, always],
  ["groups in bfloat16", () => ({}), { precision: "bfloat16" }, always],
  ["groups on int4 weights", () => ({}), { quantize: "int4" }, always],
  ["a KL penalty", () => ({ beta: 0.1 }), {}, always],
  ["redrawn ties", () => ({ resampleTies: 3, maxCompletionLength: 1, numGenerations: 2 }), {}, always],
  ["trees", () => ({ tree: true, numGenerations: undefined, maxCompletionLength: 6 }), {}, always],
  [
    "episodes",
    () => ({
      env: twoTurns,
      dataset: undefined,
      evalDataset: undefined,
      rewards: undefined,
      maxCompletionLength: 12,
      maxReplyLength: 3,
    }),
    {},
    always,
  ],
  [
    "rollouts that branch and wait for tools",
    () => ({
      rewards: undefined,
      maxCompletionLength: 12,
      maxReplyLength: 3,
      async rollout({ endpoint }) {
        const first = await ask(endpoint, [user("go")]);
        await setTimeout(5);
        await ask(endpoint, [user("help")]);
        return scoreOf((await ask(endpoint, [user("go"), first, user("on")])).content);
      },
    }),
    {},
    always,
  ],
  ["a reward that generates", withReward((model) => model.generate({ prompts: ["x"], maxTokens: 2 })), {}, always],
  ["a reward that scores", withReward((model) => model.logprobs([1, 2, 3])), {}, [false, false, false]],
  ["two iterations", () => ({ numIterations: 2 }), {}, [true, false, true, false, true, false]],
])("with %s, a step learns the same bits with a recording as without", async (_, optionsFor, loading, replayed) => {
  const folder = tinyFolder({ family: "gemma3_text" });
  const [recorded, plain] = [await trained(folder, optionsFor, loading), await trained(folder, optionsFor, loading, 0)];
  expect(recorded.replayed).toEqual(replayed);
  expect(plain.replayed).not.toContain(true);
  expect(recorded.adapter).toEqual(plain.adapter);
});

test("a budget that is given holds the recording too, which is left out where it does not fit", async () => {
  const folder = tinyFolder({ config: { num_hidden_layers: 12 } });
  const outcomes = [];
  for (const memoryBudgetMb of [2, 4, 6, 8, 12, 24]) {
    const model = await openModel(folder, { memoryBudgetMb, device: "cpu" });
    const { trainer } = await toyTrainer({ model, maxCompletionLength: 16 });
    const [before, { replayed, bytes }] = [heldMemory().cpu.bytes, watchPasses(model)];
    await trainer.train({ steps: 2 });
    // The logits and the backend's scratch memory come on top.
    expect(Math.max(...bytes) - before).toBeLessThan(1e6 * memoryBudgetMb + 5e5);
    outcomes.push(replayed.every(Boolean));
  }
  expect([outcomes[0], outcomes.at(-1)]).toEqual([false, true]);
});

test.each([1, 3])("an abort in generation's step %i leaves nothing half recorded", async (nth) => {
  const folder = tinyFolder();
  const [model, controller] = [await openModel(folder), new AbortController()];
  LanguageModel.engineOf(model).facts.spareBytes = 1e9;
  const { trainer } = await toyTrainer({ model });
  onNativeCall(model, "extend", nth, () => controller.abort());
  await LanguageModel.engineOf(model).keepingMemory(async () => {
    await trainer.train({ steps: 1, signal: controller.signal }).catch(() => {});
    expect(trainer.steps).toBe(0);
    await trainer.train({ steps: 3 });
  });
  expect(adapterOf(model)).toEqual((await trained(folder, () => ({}), {}, 0)).adapter);
});

test("by default, runs that share out the cores share out a quarter of the memory, and a quantised one takes little", async () => {
  const spareOf = async (loading) =>
    LanguageModel.engineOf(await openModel(tinyFolder(), { device: "cpu", ...loading })).facts.spareBytes;
  expect((await spareOf({ threads: availableCores() })) / memoryLimit()).toBeCloseTo(1 / 4, 3);
  expect((await spareOf({ threads: 1 })) / memoryLimit()).toBeCloseTo(1 / 4 / availableCores(), 3);
  expect(await spareOf({ threads: availableCores(), quantize: "int8" })).toBeLessThan(4e9);
});
