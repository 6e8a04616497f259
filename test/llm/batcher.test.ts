import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { heldMemory } from "../../src/core/addon/diagnostics.js";
import { WhorlError } from "../../src/core/errors.js";
import { Batcher, batcherOf } from "../../src/llm/batcher.js";
import { checkGenerator, completeAll } from "../../src/llm/generator.js";
import { NativeGenerator } from "../../src/llm/native-generator.js";
import { backpropagate } from "../../src/llm/passes.js";
import { LanguageModel } from "../../src/llm.js";
import { scripted } from "../algorithms/search/scripted.js";
import { expectError } from "../support/helpers.js";
import { giveAdapter, onNativeCall, openModel, tinyFolder, toyTrainer } from "../support/language.js";

const plain = { temperature: 1, topK: 0, topP: 1, stopTokenIds: [], stopStrings: [] };
const requestOf = (text, maxTokens, seed = 0) => ({ prompt: Int32Array.from(Buffer.from(text)), maxTokens, seed });

async function setUp(options = {}) {
  const model = await openModel(tinyFolder(), { device: "cpu", ...options });
  const [engine, batcher] = [LanguageModel.engineOf(model), batcherOf(model)];
  /** The rows of each native step. */
  const steps = [];
  const { extend } = engine.native;
  const value = (batch, draws) => steps.push(batch.tokens.length) && extend.call(engine.native, batch, draws);
  Object.defineProperty(engine.native, "extend", { value, configurable: true });
  const complete = (request, options = {}) => batcher.complete(request, { sampling: plain, ...options });
  const alone = async (request, sampling = plain) => {
    const [{ text: _, ...result }] = await completeAll(checkGenerator(model, "model"), [request], sampling, undefined);
    return result;
  };
  /** Resolves once the request has its first token. */
  const begin = (request, options = {}) =>
    new Promise((resolve) => {
      const result = complete(request, { onToken: () => resolve({ result }), ...options });
    });
  return { model, engine, batcher, steps, complete, alone, begin };
}

test("requests that come at any time, each with its own settings, get the bits that they would alone", async () => {
  const { complete, alone, steps } = await setUp();
  const settings = [
    { temperature: 0 },
    { temperature: 0.5, topK: 5 },
    { topP: 0.5 },
    { stopStrings: [..."aeiou0123456789"] },
    { stopTokenIds: Array.from({ length: 60 }, (_, id) => id) },
  ];
  const calls = Array.from({ length: 15 }, (_, index) => ({
    request: requestOf(`Prompt ${index % 4}`, 20 + index, index),
    sampling: { ...plain, ...settings[index % 5] },
    heard: [],
  }));
  const results = [];
  const begin = (index) => {
    const { request, sampling, heard } = calls[index];
    const onToken = (...token) => heard.push(token) === 1 && index < 14 && begin(index + 1);
    results.push(complete(request, { sampling, onToken }));
  };
  begin(0);
  for (const result of results) await result;
  expect(results).toHaveLength(15);
  expect(steps.length).toBeLessThan(70);
  for (const [index, { request, sampling, heard }] of calls.entries()) {
    const result = await results[index];
    expect(result).toEqual(await alone(request, sampling));
    expect(heard).toEqual(Array.from(result.tokenIds, (id, place) => [id, result.logprobs[place]]));
  }
});

test("the event loop turns between steps, even if listeners take longer than they do", async () => {
  const { complete } = await setUp();
  const turnsSeen = new Set();
  let [turns, ended] = [0, false];
  const counting = (async () => {
    for (; !ended; turns++) await setImmediate();
  })();
  const onToken = () => {
    turnsSeen.add(turns);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
  };
  await complete(requestOf("slow", 20), { onToken });
  ended = true;
  await counting;
  expect(turnsSeen.size).toBe(20);
});

test("a request is cancelled alone, whether it runs, waits for the model, or has not begun", async () => {
  const { model, engine, complete, alone, begin, steps } = await setUp();
  const [running, waiting] = [new AbortController(), new AbortController()];
  const long = await begin(requestOf("long", 200), { signal: running.signal });
  const other = await begin(requestOf("other", 10));
  running.abort();
  await expectError(() => long.result, "ABORTED");
  const result = await other.result;
  expect(steps.length).toBeLessThan(15);
  expect(result).toEqual(await alone(requestOf("other", 10)));

  const generated = model.generate({ prompts: ["?"], maxTokens: 5 });
  const [dropped, kept] = [complete(requestOf("a", 3), { signal: waiting.signal }), complete(requestOf("b", 3))];
  waiting.abort();
  await expectError(() => dropped, "ABORTED");
  await expectError(() => complete(requestOf("a", 3), { signal: waiting.signal }), "ABORTED");
  await generated;
  expect(await kept).toEqual(await alone(requestOf("b", 3)));
  expect(engine.idle).toBe(true);
});

test("a step that is interrupted leaves the rest of the cache warm, and nothing half written", async () => {
  const { model, complete, alone, steps } = await setUp();
  const [history, more, controller] = ["h".repeat(50), "m".repeat(100), new AbortController()];
  await complete(requestOf(history, 1));
  onNativeCall(model, "extend", 1, () => controller.abort());
  await expectError(() => complete(requestOf(history + more, 5), { signal: controller.signal }), "ABORTED");
  const result = await complete(requestOf(history + more, 5));
  expect(steps[2]).toBeLessThanOrEqual(100);
  expect(result).toEqual(await alone(requestOf(history + more, 5)));
});

test("a request that is too long, outgrows the memory, or whose listener throws, fails alone", async () => {
  const { engine, batcher, complete, alone } = await setUp();
  const bytes = 40 * engine.native.bytesPerToken().cached;
  Object.assign(engine.facts.budget, { usualBytes: bytes, mostBytes: bytes });
  const onToken = vi.fn(() => {
    throw new RangeError("mine");
  });
  const [fine, unbounded, ...failed] = await Promise.allSettled([
    complete(requestOf("fine", 37)),
    complete(requestOf("ends", batcher.longest - 4), { sampling: { ...plain, stopTokenIds: [...Array(261).keys()] } }),
    complete(requestOf("long", batcher.longest - 3)),
    complete(requestOf("x".repeat(41), 1)),
    complete(requestOf("grow", 38)),
    complete(requestOf("", 5)),
    complete(requestOf("hear", 30), { onToken }),
  ]);
  expect(fine.value).toEqual(await alone(requestOf("fine", 37)));
  expect(unbounded.value.finishReason).toBe("stop");
  expect(failed.map(({ reason }) => reason.code ?? reason.message)).toEqual([
    "INVALID_ARGUMENT",
    "OUT_OF_MEMORY",
    "OUT_OF_MEMORY",
    "INVALID_ARGUMENT",
    "mine",
  ]);
  expect(onToken).toHaveBeenCalledOnce();
});

test("a cache that cannot be had is made smaller", async () => {
  const { engine, complete } = await setUp();
  const { native } = engine;
  const { beginGeneration } = native;
  engine.facts.budget.usualBytes = 20 * native.bytesPerToken().cached;
  let mostSlots = 10;
  const value = (slots, ...rest) => {
    if (slots > mostSlots) throw new WhorlError("OUT_OF_MEMORY", "No room");
    beginGeneration.call(native, slots, ...rest);
  };
  Object.defineProperty(native, "beginGeneration", { value });
  await expectError(() => complete(requestOf("fine", 20)), "OUT_OF_MEMORY", "No room");
  mostSlots = 100;
  expect((await complete(requestOf("fine", 40))).tokenIds).toHaveLength(40);
});

test("the cache stays warm between turns, but not across a change of adapter or a step of training", async () => {
  const { model, complete, alone, steps } = await setUp();
  const first = requestOf("a conversation", 5);
  const { tokenIds } = await complete(first);
  await setImmediate();
  const second = { ...first, prompt: Int32Array.of(...first.prompt, ...tokenIds, 1, 2) };
  const before = await complete(second);
  expect(steps[5]).toBe(3);

  giveAdapter(model);
  const adapted = await complete(second);
  expect(adapted.logprobs).not.toEqual(before.logprobs);
  expect(adapted).toEqual(await alone(second));

  const { trainer } = await toyTrainer({ model });
  await complete(second);
  await trainer.train({ steps: 1 });
  const trained = await complete(second);
  expect(trained.logprobs).not.toEqual(adapted.logprobs);
  expect(trained).toEqual(await alone(second));
});

test("the memory goes back five minutes after the last request", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => vi.useRealTimers());
  const { model, engine, complete } = await setUp();
  const released = vi.fn();
  onNativeCall(model, "releaseMemory", 1, released);
  for (let turn = 0; turn < 2; turn++) {
    await complete(requestOf("hi", 2));
    vi.advanceTimersByTime(299_000);
  }
  const held = heldMemory().cpu.bytes;
  expect(released).not.toHaveBeenCalled();
  vi.advanceTimersByTime(1000);
  expect(heldMemory().cpu.bytes).toBeLessThan(held);
  expect(engine.warmCache).toBeUndefined();
});

test("another call gets the model after the requests that came before it, and before those that come later", async () => {
  const { model, complete, begin } = await setUp();
  const order = [];
  const earlier = await begin(requestOf("earlier", 20));
  await Promise.all([
    earlier.result.then(() => order.push("earlier")),
    model.generate({ prompts: ["?"], maxTokens: 3 }).then(() => order.push("generate")),
    complete(requestOf("later", 1)).then(() => order.push("later")),
  ]);
  expect(order).toEqual(["earlier", "generate", "later"]);
});

test("disposing of the model fails what runs, what waits and what comes later", async () => {
  const { model, complete, begin } = await setUp();
  const running = await begin(requestOf("running", 200));
  const calls = [running.result, model.logprobs([1, 2]), complete(requestOf("waiting", 5))];
  model.dispose();
  const results = await Promise.allSettled([...calls, complete(requestOf("later", 5))]);
  expect(results.map(({ reason }) => reason.code)).toEqual(Array(4).fill("DISPOSED"));
});

test("one recording holds all the turns, with gaps and other calls between them", async () => {
  const { model, engine } = await setUp();
  giveAdapter(model);
  engine.native.setOptimizer(true);
  engine.facts.spareBytes = 6e8;
  const batcher = new Batcher(new NativeGenerator(engine, { recordedPlans: 1 }));
  const replayed = [];
  const { score } = engine.native;
  const value = (...args) => {
    const task = score.apply(engine.native, args);
    void task.result.then((scores) => replayed.push(scores.replayed));
    return task;
  };
  Object.defineProperty(engine.native, "score", { value });
  const play = async (seed) => {
    let tokens = Int32Array.of(7, 8);
    for (let turn = 0; turn < 3; turn++) {
      const { tokenIds } = await batcher.complete({ prompt: tokens, seed, maxTokens: 2 + seed }, { sampling: plain });
      tokens = Int32Array.of(...tokens, ...tokenIds, ...(turn < 2 ? [9] : []));
      await (seed === 1 ? model.generate({ prompts: ["?"], maxTokens: 2 }) : setImmediate());
    }
    return { tokens, firstScored: 2 };
  };
  await engine.keepingMemory(async () => {
    const sequences = await Promise.all([0, 1, 2, 3].map(play));
    const pass = { temperature: 1, signal: undefined };
    await engine.exclusive(undefined, () => backpropagate(engine, sequences, (_, { logprobs }) => logprobs, pass));
  });
  expect(replayed).toEqual([true]);
});

test("a generator that does not stream has its tokens told at the end", async () => {
  const heard = [];
  const { tokenIds } = await new Batcher(scripted()).complete(requestOf("abc", 12), {
    sampling: plain,
    onToken: (id) => heard.push(id),
  });
  expect(heard).toEqual([...tokenIds]);
});
