import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { autosave } from "../../../src/index.js";
import { GrpoTrainer, LanguageModel } from "../../../src/llm.js";
import { expectError, metricsOf, scratchFolder } from "../../support/helpers.js";
import { adapterOf, bigramFolder, openModel, quick, recitingFolder, warningsOf } from "../../support/language.js";
import { callOf, choosingFolder, toolOf, user } from "../../support/rollouts.js";
import { tinyTokens } from "../../support/tiny-model.js";

const asciiShare = (text) => [...text].filter((letter) => letter < "\x80").length / Math.max(1, [...text].length);

/** Two turns, each paid for its ASCII. Its level rises with every episode of the first instance. */
function levels(log = []) {
  return (context) => {
    let [played, turn] = [0, 0];
    return {
      reset({ seed, curriculum = played }) {
        turn = 0;
        log.push({ ...context, seed, curriculum });
        return { observation: { prompt: `${curriculum}:${seed % 7}` }, curriculum };
      },
      async step(reply) {
        played += turn++;
        return {
          observation: { prompt: "é" },
          reward: asciiShare(reply),
          terminated: turn === 2,
          info: { last: turn === 2 },
        };
      },
      saveState: () => played,
      loadState(state) {
        played = state;
      },
      close: () => void log.push({ ...context, closed: true }),
    };
  };
}

const options = { ...quick, maxCompletionLength: 12, maxReplyLength: 3 };
const trainerOf = async (env, more = {}) =>
  new GrpoTrainer({ ...options, env, ...more, model: more.model ?? (await openModel()) });

function spy(model, method) {
  const { native } = LanguageModel.engineOf(model);
  const [original, calls] = [native[method].bind(native), []];
  Object.defineProperty(native, method, { value: (...args) => original(...calls[calls.push(args) - 1]) });
  return calls;
}

test("a policy learns an environment of two turns", async () => {
  const trainer = await trainerOf(levels(), { learningRate: 0.02, numGenerations: 8 });
  const steps = await metricsOf(trainer, { steps: 30 });
  expect(steps[0].rewardMean).toBeLessThan(1.4);
  expect(steps.at(-1)).toMatchObject({ info: { last: 0.5 }, completionLengthMax: 6, truncatedFraction: 1 });
  expect(await trainer.evaluate({ episodes: 70 })).toMatchObject({ episodes: 70, meanReturn: 2, info: { last: 0.5 } });
});

test("an environment's rewards are not scaled, unless the options or a checkpoint say so", async () => {
  expect((await trainerOf(levels())).options.scaleRewards).toBe("none");
  expect((await trainerOf(levels(), { algorithm: "rloo" })).options.scaleRewards).toBe(null);
  const path = join(scratchFolder(), "run.safetensors");
  await (await trainerOf(levels(), { scaleRewards: "group" })).save(path);
  const loaded = await GrpoTrainer.load(path, { model: await openModel(), env: levels() });
  expect(loaded.options.scaleRewards).toBe("group");
});

test("a group shares a seed, all follow the first instance's curriculum, and all are closed", async () => {
  const log = [];
  const trainer = await trainerOf(levels(log));
  await trainer.train({ steps: 2 });
  expect(log.map(({ curriculum }) => curriculum)).toEqual([...Array(8).fill(0), ...Array(8).fill(1)]);
  expect(log.map(({ seed }) => log.findIndex((entry) => entry.seed === seed))).toEqual(log.map((_, nth) => nth & ~3));
  await trainer.evaluate({ episodes: 3 });
  await trainer[Symbol.asyncDispose]();
  expect(log.filter(({ closed }) => closed).map(({ evaluation }) => evaluation)).toEqual([
    ...Array(3).fill(true),
    ...Array(8).fill(false),
  ]);
});

test("the environment's tokens are read once, and have no part in the loss", async () => {
  const model = await openModel(await bigramFolder({ 97: 0, 200: 0 }));
  const [extended, scored, backwards] = ["extend", "score", "backward"].map((method) => spy(model, method));
  await (await trainerOf(levels(), { model, promptsPerStep: 1, beta: 0.01 })).train({ steps: 1 });
  const [[{ tokens, targetTokens }]] = scored;
  const byToken = (wanted) => [...backwards[0][0]].filter((_, index) => wanted.includes(targetTokens[index]));
  expect(new Set(byToken([...Buffer.from("é")]))).toEqual(new Set([0]));
  expect(byToken([97, 200]).some((gradient) => gradient !== 0)).toBe(true);
  expect(extended.reduce((rows, [batch]) => rows + batch.tokens.length, 0)).toBe(tokens.length);
});

test.each([
  ["closed its turn", [120, tinyTokens.eos]],
  ["was cut off", [120, 121, 122, 123]],
])("after a reply that %s, a chat goes on as its template would have it", async (_, said) => {
  const model = await openModel(await recitingFolder(said));
  const scored = spy(model, "score");
  const replies = [];
  const env = ({ index }) => ({
    reset: () => ({ observation: { prompt: "Hi" } }),
    step: (reply) => ({ observation: { prompt: "More" }, reward: index, terminated: replies.push(reply) > 2 }),
  });
  const more = { model, chat: true, promptsPerStep: 1, numGenerations: 2, maxCompletionLength: 40 };
  await (await trainerOf(env, more)).train({ steps: 1 });
  const history = ["Hi", replies[0], "More"].map((content, nth) => ({ role: nth % 2 ? "assistant" : "user", content }));
  expect([...scored[0][0].tokens]).toEqual([...model.encode(history), ...said.slice(0, 3).slice(0, -1)]);
});

test("an episode that never ends is cut off, with what it has earned", async () => {
  const env = () => ({
    reset: () => ({ observation: { prompt: "?" } }),
    step: () => ({ observation: { prompt: "!" }, reward: 1, terminated: false }),
  });
  const model = await openModel(await recitingFolder([97, tinyTokens.eos]));
  expect(await metricsOf(await trainerOf(env, { model }), { steps: 1 })).toMatchObject([
    { rewardMean: 4, truncatedFraction: 1, completionLengthMean: 8 },
  ]);
});

describe("a run equals an unbroken one", () => {
  const unbroken = async () => {
    const model = await openModel();
    await (await trainerOf(levels(), { model })).train({ steps: 4 });
    return adapterOf(model);
  };

  test("after a save and a load", async () => {
    const [trainer, path] = [await trainerOf(levels()), join(scratchFolder(), "run.safetensors")];
    expect(await warningsOf(trainer, { steps: 2 })).toEqual([]);
    await trainer.save(path);
    const model = await openModel();
    await (await GrpoTrainer.load(path, { model, env: levels() })).train({ steps: 2 });
    expect(adapterOf(model)).toEqual(await unbroken());
  });

  test.each([12, 45])("after call %i of step() failed, and an evaluation", async (failing) => {
    let calls = 0;
    const env = (context) => {
      const inner = levels()(context);
      return {
        ...inner,
        step: (reply) => (++calls === failing ? Promise.reject(new Error("lost")) : inner.step(reply)),
      };
    };
    const model = await openModel();
    const trainer = await trainerOf(env, { model, totalSteps: 4 });
    await expectError(() => trainer.train(), "ENV_FAILED", /step\(\) of environment \d threw: lost/);
    await trainer.evaluate({ episodes: 2 });
    await trainer.train();
    expect(adapterOf(model)).toEqual(await unbroken());
  });
});

const simple = (changes) => (context) => ({
  reset: () => ({ observation: { prompt: "?" } }),
  step: () => ({ reward: context.index, terminated: true }),
  ...changes(context),
});

test("saving warns of an environment that cannot be saved", async () => {
  const warnings = [];
  const listeners = [autosave(join(scratchFolder(), "run.safetensors")), { onWarning: (text) => warnings.push(text) }];
  await (await trainerOf(simple(() => ({})))).train({ steps: 1, listeners });
  expect(warnings).toEqual([expect.stringMatching(/no saveState/)]);
});

test("a supervised warm-up reads a dataset, and the environment may call the model", async () => {
  const model = await openModel();
  const step = async () => ({ reward: (await model.logprobs([1, 2]))[0], terminated: true });
  const more = { model, supervisedSteps: 1, dataset: [{ prompt: "?", completion: "!" }] };
  const steps = await metricsOf(
    await trainerOf(
      simple(() => ({ step })),
      more,
    ),
    { steps: 2 },
  );
  expect(steps.map(({ phase }) => phase)).toEqual(["supervised", "policy"]);
});

test("an abort does not wait for the environment", async () => {
  const controller = new AbortController();
  const step = () => new Promise(() => controller.abort());
  const trainer = await trainerOf(simple(() => ({ step })));
  await expectError(() => trainer.train({ steps: 1, signal: controller.signal }), "ABORTED");
});

test("long prompts are an error, or skipped and counted", async () => {
  const env = simple(() => ({ reset: ({ seed }) => ({ observation: { prompt: seed % 2 ? "?" : "far too long" } }) }));
  const strict = await trainerOf(env, { maxPromptLength: 4 });
  await expectError(() => strict.train({ steps: 9 }), "INVALID_DATA", /13 tokens, and maxPromptLength allows 4/);
  const trainer = await trainerOf(env, { maxPromptLength: 4, longPrompts: "skip" });
  for (const { generatedTokens } of await metricsOf(trainer, { steps: 3 })) expect(generatedTokens).toBeGreaterThan(20);
  const { episodes, skipped } = await trainer.evaluate({ episodes: 20 });
  expect([episodes + skipped, skipped > 0]).toEqual([20, true]);
  const hopeless = await trainerOf(env, { maxPromptLength: 1, longPrompts: "skip" });
  await expectError(() => hopeless.train({ steps: 1 }), "INVALID_DATA", /1000 in a row/);
});

test.each([
  [({ index }) => ({ reset: () => ({ observation: { prompt: `${index}` } }) }), "INVALID_ENV", /different prompts/],
  [() => ({ reset: () => ({ observation: "?" }) }), "INVALID_ENV", /reset\(\) of environment 0: observation must/],
  [() => ({ step: () => ({ reward: Number.NaN, terminated: true }) }), "NON_FINITE", /environment 0: reward/],
  [() => ({ step: () => ({ reward: 1, done: true }) }), "INVALID_ENV", /terminated must be/],
  [() => ({ step: () => ({ reward: 1, terminated: false }) }), "INVALID_ENV", /observation must/],
  [() => ({ step: undefined }), "INVALID_ENV", /factory of environment 0: step must be a function/],
])("a faulty environment is named: %#", async (changes, code, message) => {
  const trainer = await trainerOf(simple(changes));
  await expectError(() => trainer.train({ steps: 1 }), code, message);
});

test.each([
  [{ rewards: { one: () => 1 } }, /rewards must be left out/],
  [{ dataset: [{ prompt: "?" }] }, /unless it is for supervisedSteps/],
  [{ tree: true, numGenerations: undefined }, /tree must be left out/],
  [{ env: {} }, /makes an instance at each call, must be a function/],
])("%j is refused beside an env", async (more, message) => {
  await expectError(() => trainerOf(levels(), more), "INVALID_ARGUMENT", message);
});

test("a factory that returns one object is refused, since its episodes would overwrite each other", async () => {
  const only = simple(() => ({}))({ index: 0 });
  const trainer = await trainerOf(() => only);
  await expectError(() => trainer.train({ steps: 1 }), "INVALID_ENV", /same object twice/);
  await expectError(() => trainer.evaluate({ episodes: 1 }), "INVALID_ENV", /same object twice/);
});

test("an environment may keep and change its info, and the curriculum that it is handed", async () => {
  const env = () => {
    let own = { turn: 0 };
    return {
      reset({ curriculum = { turn: 0 } }) {
        own = curriculum;
        return { observation: { prompt: "?" }, curriculum };
      },
      step: () => ({ observation: { prompt: "!" }, reward: 1, terminated: ++own.turn >= 2, info: own }),
    };
  };
  expect(await metricsOf(await trainerOf(env), { steps: 1 })).toMatchObject([{ rewardMean: 2, info: { turn: 1.5 } }]);
});

test("a saved state keeps what JSON would lose", async () => {
  const [state, loaded] = [{ best: -Infinity, seen: new Set([1]), counts: Int32Array.of(2) }, []];
  const env = simple(() => ({ saveState: () => state, loadState: (given) => loaded.push(given) }));
  const [trainer, path] = [await trainerOf(env), join(scratchFolder(), "run.safetensors")];
  await trainer.train({ steps: 1 });
  await trainer.save(path);
  await (await GrpoTrainer.load(path, { model: await openModel(), env })).train({ steps: 1 });
  expect(loaded.at(-1)).toEqual(state);
});

test("a run that is resumed after its warm-up does not miss the dataset", async () => {
  const path = join(scratchFolder(), "run.safetensors");
  const trainer = await trainerOf(levels(), { supervisedSteps: 1, dataset: [{ prompt: "?", completion: "!" }] });
  await trainer.train({ steps: 1 });
  await trainer.save(path);
  const resumed = await GrpoTrainer.load(path, { model: await openModel(), env: levels() });
  expect(await warningsOf(resumed, { steps: 1 })).toEqual([]);
});

test("an evaluation that skips every prompt says so", async () => {
  const env = simple(() => ({ reset: () => ({ observation: { prompt: "far too long" } }) }));
  const trainer = await trainerOf(env, { maxPromptLength: 4, longPrompts: "skip" });
  await expectError(() => trainer.evaluate({ episodes: 3 }), "INVALID_DATA", /All 3 .* too long/);
});

test("a warm-up with no dataset is refused before any step", async () => {
  const trainer = await trainerOf(levels(), { supervisedSteps: 1 });
  await expectError(() => trainer.train({ steps: 0 }), "INVALID_ARGUMENT", /dataset must be given/);
});

test("an environment hears whether each reply was cut off, and what the model had read", async () => {
  const turns = [];
  const env = () => ({
    reset: () => ({ observation: { prompt: "Go" } }),
    step: (_, turn) => ({ observation: { prompt: "On" }, reward: 0, terminated: turns.push(turn) === 2 }),
  });
  const model = await openModel(await recitingFolder([65, 66, 67, tinyTokens.eos]));
  await (await trainerOf(env, { model, chat: undefined, maxReplyLength: 2 })).evaluate({ episodes: 1 });
  const first = "<|bos|><|user|>Go<|eos|><|assistant|>";
  expect(turns).toEqual([
    { finishReason: "length", promptText: first },
    { finishReason: "length", promptText: `${first}AB<|eos|><|user|>On<|eos|><|assistant|>` },
  ]);
});

test.each(["<|bos|>Go", "User: Go<|eos|><|assistant|>"])("%s is not put through the template again", async (prompt) => {
  const read = [];
  const env = () => ({
    reset: () => ({ observation: { prompt } }),
    step: (_, { promptText }) => ({ reward: read.push(promptText), terminated: true }),
  });
  await (await trainerOf(env, { chat: undefined })).evaluate({ episodes: 1 });
  expect(read[0]).toContain(prompt);
  expect(read[0]).not.toContain("<|user|>");
});

describe("with tools", () => {
  const tools = [toolOf("look")];
  const looking = async () => openModel(await choosingFolder([`So${callOf("look")}`]));
  const more = { chat: true, promptsPerStep: 1, numGenerations: 2, maxCompletionLength: 200 };
  const answering =
    (prompt, start = { tools }, turns = []) =>
    ({ index }) => ({
      reset: () => ({ observation: { prompt: "Hi" }, ...start }),
      step: (_, turn) => ({ observation: { prompt }, reward: index, terminated: turns.push(turn) > 2 }),
    });

  test.each([
    ["its own", { tools }, { tools: [toolOf("other")] }],
    ["the trainer's", {}, { tools }],
  ])("%s, an environment reads the calls, and the model their results", async (_, start, settings) => {
    const [model, turns, tables] = [await looking(), [], []];
    const result = { role: "tool", content: "Dark" };
    const trainer = await trainerOf(answering([result], start, turns), { ...more, ...settings, model });
    await trainer.train({ steps: 1, listeners: [{ onTable: (table) => tables.push(table) }] });
    const { toolCalls, content } = turns[0];
    expect([content, toolCalls]).toMatchObject(["So", [{ function: { name: "look", arguments: '{"at": 1}' } }]]);
    expect(turns[0].promptText).toBe(model.render([user("Hi")], { tools }));
    const [asked, called, answered] = tables[0].transcripts[0];
    expect([asked, called.tool_calls, answered]).toEqual([
      user("Hi"),
      toolCalls,
      { ...result, tool_call_id: toolCalls[0].id },
    ]);
    const afterCall = (text) => text.slice(text.lastIndexOf("</tool_call>"));
    expect(afterCall(turns[2].promptText)).toBe(afterCall(model.render([asked, called, answered], { tools })));
  });

  test.each([
    [[user("Hi"), { role: "assistant", content: "So" }], { tools }, true, /step\(\).*prompt\[1\]\.role must be/],
    [[{ role: "tool", content: 5 }], { tools }, true, /step\(\).*prompt\[0\]\.content/],
    [[user("On")], {}, false, /step\(\).*did not begin as a chat/],
    ["On", { tools: [{ name: "look" }] }, true, /reset\(\).*tools\[0\]\.type/],
  ])("the answer %j after %j is refused", async (prompt, start, chat, message) => {
    const trainer = await trainerOf(answering(prompt, start), { ...more, chat, model: await looking() });
    await expectError(() => trainer.train({ steps: 1 }), "INVALID_ENV", message);
  });

  test("in the observation, they are not read, and a warning says so", async () => {
    const turns = [];
    const trainer = await trainerOf(answering("On", { observation: { prompt: "Hi", tools } }, turns), more);
    expect(await warningsOf(trainer, { steps: 2 })).toEqual([expect.stringMatching(/observation\.tools/)]);
    expect(turns[0]).not.toHaveProperty("toolCalls");
  });
});
