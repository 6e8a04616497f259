import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { readGrpoState } from "../../../src/algorithms/grpo/checkpoint.js";
import { sum } from "../../../src/core/statistics.js";
import { evaluateEvery, keepBest } from "../../../src/index.js";
import { GrpoTrainer, LanguageModel } from "../../../src/llm.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { adapterOf, openModel, quick, tinyFolder, toyTask, warningsOf } from "../../support/language.js";
import { tinyChatTemplate, tinyTokens } from "../../support/tiny-model.js";

const [user, assistant] = ["user", "assistant"].map((role) => (content: string) => ({ role, content }));
const tools = [{ type: "function", function: { name: "f" } }];
const calling = { role: "assistant", content: null, tool_calls: [{ function: { name: "f", arguments: "{}" } }] };
const dataset = [..."abcdef"].map((word) => ({ messages: [user(word), assistant("ok"), user("?"), assistant("bye")] }));
const evalDataset = [{ messages: [user("g"), assistant("ok"), user("?"), assistant("bye")] }];
const bytesOf = (text: string) => [...Buffer.from(text)];

async function metricsOf(trainer, options = {}) {
  const all = [];
  await trainer.train({ ...options, onUpdate: (metrics) => all.push(metrics) });
  return all;
}

/** The log probabilities of `reply`, after the prompt that `generate` would give the model. */
async function scoresOf(model: LanguageModel, prompt, reply: number[], options = {}): Promise<number[]> {
  return [...(await model.logprobs([...model.encode(prompt, options), ...reply]))].slice(-reply.length);
}

describe("a transcript", () => {
  test("is learned in every turn of the assistant's and in nothing else, after the prompts of generation", async () => {
    const model = await openModel();
    const messages = [
      user("q"),
      calling,
      { role: "tool", content: "7" },
      { ...assistant("no"), weight: 0 },
      user("?"),
      assistant("7!"),
    ];
    const expected = [
      ...(await scoresOf(
        model,
        messages.slice(0, 1),
        [...bytesOf('<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'), tinyTokens.eos],
        { tools },
      )),
      ...(await scoresOf(model, messages.slice(0, 5), [...bytesOf("7!"), tinyTokens.eos], { tools })),
    ];
    const rows = [{ messages, tools }];
    using trainer = new GrpoTrainer({ model, dataset: rows, evalDataset: rows, supervisedBatchSize: 1 });
    const loss = -sum(expected) / expected.length;
    expect(await trainer.evaluate()).toMatchObject({ loss: expect.closeTo(loss, 4), meanLength: expected.length });
    const [first] = await metricsOf(trainer, { steps: 1 });
    expect(first).toMatchObject({ phase: "supervised", loss: expect.closeTo(loss, 4) });
  });

  test("ends each turn as the template does, which need not be the end of the text", async () => {
    const folder = tinyFolder({ config: { eos_token_id: [tinyTokens.eos, tinyTokens.system] } });
    writeFileSync(join(folder, "chat_template.jinja"), tinyChatTemplate.replace("{{ eos_token }}", "<|system|>\n "));
    const model = await openModel(folder);
    const expected = await scoresOf(model, [user("q")], [...bytesOf("a"), tinyTokens.system]);
    const rows = [{ messages: [user("q"), assistant("a")] }, { prompt: "q", completion: "a" }];
    {
      await using trainer = new GrpoTrainer({ model, dataset: rows, evalDataset: rows });
      const mean = expect.closeTo(sum(expected) / 2, 4);
      expect(await trainer.evaluate()).toMatchObject({ minReturn: mean, maxReturn: mean });
    }

    const plain = await scoresOf(model, "q", [...bytesOf("a"), tinyTokens.eos]);
    const templated = model.render([user("q")]).replace("<|bos|>", "");
    for (const [prompt, chat, scores] of [
      ["q", true, expected],
      [[user("q")], false, expected],
      [templated, false, expected],
      ["q", false, plain],
    ]) {
      const warmUp = { dataset: [{ prompt, completion: "a" }], chat, supervisedSteps: 1, learningRate: 0 };
      await using trainer = new GrpoTrainer({ model, rewards: toyTask.rewards, ...warmUp });
      expect((await metricsOf(trainer, { steps: 1 }))[0].loss).toBeCloseTo(-sum(scores) / 2, 4);
    }
  });

  test("shares its context with the batch, and only the assistant's tokens reach the LM head", async () => {
    const model = await openModel();
    const { native } = LanguageModel.engineOf(model);
    const [trees, score] = [[], native.score.bind(native)];
    Object.defineProperty(native, "score", { value: (tree, ...rest) => trees.push(tree) && score(tree, ...rest) });
    using trainer = new GrpoTrainer({ model, dataset, systemPrompt: "x".repeat(500), supervisedBatchSize: 6 });
    await trainer.train({ steps: 1 });
    // Before the rows part: BOS, the system's turn and the user's marker.
    expect(trees.map(({ tokens, targetRows }) => [tokens.length, targetRows.length])).toEqual([[504 + 6 * 13, 6 * 7]]);
  });

  test("that is too long is an error or is skipped, and is never cut", async () => {
    const model = await openModel(tinyFolder({ config: { max_position_embeddings: 64 } }));
    const rows = [...dataset, { messages: [user("q"), assistant("a"), user("q"), assistant("a".repeat(60))] }];
    {
      using trainer = new GrpoTrainer({ model, dataset: rows });
      await expectError(
        () => trainer.train(),
        "INVALID_DATA",
        /^dataset\[6\] has 72 tokens .* limit is 64. Set longPrompts/,
      );
    }
    using trainer = new GrpoTrainer({ model, dataset: rows, longPrompts: "skip" });
    expect(await warningsOf(trainer, {})).toEqual([expect.stringMatching(/^1 of 7 rows .* transcripts are too long/)]);
  });

  test("that is malformed is found before the first step, wherever it is", async () => {
    const broken = { ...calling, tool_calls: [{ function: { name: "f", arguments: "{" } }] };
    const rows = [...Array(200).fill({ messages: [user("x".repeat(99)), calling] }), { messages: [user("q"), broken] }];
    using trainer = new GrpoTrainer({ model: await openModel(), dataset: rows });
    await expectError(() => trainer.train(), "INVALID_ARGUMENT", /^dataset\[200\].messages\[1\].tool_calls\[0\]/);
    expect(trainer.steps).toBe(0);
  });
});

describe("a trainer with only rows", () => {
  test("makes three passes over them, unless it is told how many steps", async () => {
    const model = await openModel();
    const counts = [];
    for (const [options, steps] of [[{}], [{ supervisedBatchSize: 2 }], [{ totalSteps: 4 }], [{}, 5]]) {
      await using trainer = new GrpoTrainer({ model, dataset, ...options });
      const phases = (await metricsOf(trainer, { steps })).map(({ phase }) => phase);
      counts.push(phases.filter((phase) => phase === "supervised").length);
    }
    expect(counts).toEqual([3, 9, 4, 5]);
  });

  test("learns them, shows its replies, and keeps the checkpoint of the lowest loss", async () => {
    const [model, path] = [await openModel(), join(scratchFolder(), "best.safetensors")];
    using trainer = new GrpoTrainer({ model, dataset, evalDataset, learningRate: 0.02, maxCompletionLength: 8 });
    const before = await trainer.evaluate();
    await trainer.train({ steps: 30, listeners: [evaluateEvery({ steps: 15 }), keepBest(path)] });
    const after = await trainer.evaluate({ samples: 3 });
    expect(before).toMatchObject({ likelyFraction: 0, meanReturn: -before.loss });
    expect(after).toMatchObject({ steps: 30, likelyFraction: 1 });
    expect(after.samples).toEqual([
      { index: 0, messages: [user("g"), assistant("ok")], promptLength: 1, reward: null },
    ]);
    expect((await readGrpoState(path)).progress.steps).toBe(30);
  });

  test("resumes exactly, and notices other tools in a row", async () => {
    const [folder, path] = [tinyFolder(), join(scratchFolder(), "a.safetensors")];
    const [model, other] = [await openModel(folder), await openModel(folder)];
    using unbroken = new GrpoTrainer({ model, dataset, supervisedBatchSize: 4 });
    await unbroken.train({ steps: 2 });
    await unbroken.save(path);
    await unbroken.train();
    {
      await using resumed = await GrpoTrainer.load(path, { model: other, dataset });
      expect(await warningsOf(resumed, {})).toEqual([]);
      expect(adapterOf(other)).toEqual(adapterOf(model));
    }
    using changed = await GrpoTrainer.load(path, { model: other, dataset: dataset.with(3, { ...dataset[3], tools }) });
    expect(await warningsOf(changed, { steps: 0 })).toEqual([expect.stringMatching(/not those of the checkpoint/)]);
  });

  test("goes on to GRPO from its checkpoint, as if it had been the warm-up", async () => {
    const [folder, path] = [tinyFolder(), join(scratchFolder(), "a.safetensors")];
    const [model, other] = [await openModel(folder), await openModel(folder)];
    using tuned = new GrpoTrainer({ model, dataset });
    await tuned.train();
    await tuned.save(path);
    tuned.dispose();
    const { learningRate: _, chat: __, ...overrides } = quick;
    using continued = await GrpoTrainer.load(path, { model, ...toyTask, overrides });
    expect(continued.options).toMatchObject({ supervisedOnly: false, learningRate: 1e-4, totalSteps: null });
    expect(await warningsOf(continued, { steps: 2 })).toEqual([]);

    const warmUp = { demonstrations: dataset, supervisedSteps: 3 };
    using whole = new GrpoTrainer({ model: other, ...toyTask, ...overrides, ...warmUp });
    expect((await metricsOf(whole, { steps: 5 })).map(({ learningRate }) => learningRate)).toEqual([
      5e-4, 5e-4, 5e-4, 1e-4, 1e-4,
    ]);
    expect(adapterOf(other)).toEqual(adapterOf(model));
  });

  test("can be made again from its options", async () => {
    const model = await openModel();
    const first = new GrpoTrainer({ model, dataset });
    first.dispose();
    using again = new GrpoTrainer({ ...first.options, model, dataset });
    expect(again.options).toEqual(first.options);
  });
});

describe("rewards that were forgotten", () => {
  test.each([
    [{ dataset: toyTask.dataset }, /^rewards must be .* since the rows have no completion or messages/],
    [{ dataset, supervisedOnly: false }, /^rewards must be/],
    [{ dataset, numGenerations: 4 }, /^numGenerations must be left out, unless there are rewards/],
    [{ dataset, supervisedSteps: 5 }, /^supervisedSteps must be left out, unless there are rewards/],
    [{ dataset: toyTask.dataset, demonstrations: dataset }, /^dataset must be left out, unless there are rewards/],
  ])("are an error (%#)", async (options, message) => {
    const model = await openModel();
    await expectError(() => new GrpoTrainer({ model, ...options }), "INVALID_ARGUMENT", message);
  });

  test("do not turn a resumed GRPO run into a supervised one", async () => {
    const [model, path] = [await openModel(), join(scratchFolder(), "a.safetensors")];
    const rows = [{ prompt: "q", completion: "a" }];
    const trainer = new GrpoTrainer({ model, ...toyTask, dataset: rows });
    await trainer.save(path);
    trainer.dispose();
    await expectError(() => GrpoTrainer.load(path, { model, dataset: rows }), "INVALID_ARGUMENT", /^rewards must be/);
  });
});

const rollout = () => 1;

test.each([
  [6, {}, 20],
  [400, {}, 50],
  [400, { supervisedBatchSize: 16 }, 25],
  [400, { totalSteps: 30 }, 15],
])("%i demonstrations with %j get a warm-up of %i steps", async (count, options, supervisedSteps) => {
  const demonstrations = Array(count).fill(dataset[0]);
  using trainer = new GrpoTrainer({ model: await openModel(), dataset, rollout, demonstrations, ...options });
  expect(trainer.options).toMatchObject({ supervisedSteps, supervisedLearningRate: 5e-4, learningRate: 1e-4 });
});

test.each([
  [{ ...toyTask, demonstrations: dataset, supervisedSteps: 0 }, /^demonstrations must be left out, unless there are/],
  [{ ...toyTask, demonstrations: dataset, supervisedBatchSize: "8x" }, /^supervisedBatchSize must be/],
  [{ ...toyTask, supervisedOnly: true }, /^supervisedOnly is true, and there are rewards/],
  [{ dataset, supervisedLearningRate: 0.1 }, /Set learningRate/],
  [{ ...toyTask, maxTurns: 3 }, /^maxTurns must be left out, unless there is a rollout/],
  [{ rollout }, /^dataset must be given/],
  [{ rollout, dataset, tree: true }, /^tree must be left out with a rollout/],
  [{ rollout, dataset, tools }, /^tools must be left out, since a rollout's agent sends its own/],
  [{ rollout, env: () => ({}) }, /^rollout must be left out, since an env/],
  [{}, /^dataset must be an array/],
])("options that would do nothing are refused (%#)", async (options, message) => {
  const model = await openModel();
  await expectError(() => new GrpoTrainer({ model, ...options }), "INVALID_ARGUMENT", message);
});

test("a rollout's rows may be its demonstrations, with no prompt", async () => {
  using trainer = new GrpoTrainer({
    model: await openModel(),
    dataset,
    rollout,
    supervisedSteps: 1,
    ...quick,
    chat: true,
  });
  expect((await metricsOf(trainer, { steps: 1 }))[0]).toMatchObject({ phase: "supervised", tokens: 8 * 16 });
});

test("rows that are scored by rewards alone still need a prompt", async () => {
  const options = { model: await openModel(), ...toyTask, dataset: [{ question: "1 + 1" }] };
  await expectError(() => new GrpoTrainer(options), "INVALID_DATA", /^dataset\[0\]: .*"prompt"/);
});
