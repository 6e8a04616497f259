// What a client can count on from a busy server, in steps of the model.
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { batcherOf } from "../../../src/llm/batcher.js";
import { LanguageModel } from "../../../src/llm/model.js";
import { serveModel } from "../../../src/servers/model/server.js";
import { ask } from "../../llm/openai/support.js";
import { bigramFolder, openModel } from "../../support/language.js";

/** Its model says "a" until its context is full, and takes only the steps that it is allowed. */
async function steppedServer(slots: number) {
  const folder = await bigramFolder({ 97: 0 }, {}, { max_position_embeddings: 4096 });
  const { cached } = LanguageModel.engineOf(await openModel(folder)).native.bytesPerToken();
  const model = await openModel(folder, { memoryBudgetMb: (slots * cached) / 1e6 });
  const server = await serveModel({ model, port: 0 });
  onTestFinished(server.close);
  const complete = vi.spyOn(batcherOf(model), "complete");
  const { native } = LanguageModel.engineOf(model);
  const { extend } = native;
  /** How many tokens each step draws. */
  const steps: number[] = [];
  let [allowed, resume] = [0, () => {}];
  const value = (batch, draws) => {
    const task = extend.call(native, batch, draws);
    const isHeld = steps.push(draws.rows.length) > allowed;
    const held = new Promise<void>((resolve) => {
      resume = resolve;
    });
    return isHeld ? { ...task, result: Promise.all([task.result, held]).then(([result]) => result) } : task;
  };
  Object.defineProperty(native, "extend", { value });
  const until = (isDone: () => boolean) => expect.poll(isDone, { interval: 1 }).toBe(true);
  /** Lets steps end until one more than `count` have begun. */
  const allow = (count: number) => {
    allowed += count;
    resume();
    return until(() => steps.length > allowed);
  };
  const free = () => {
    allowed = Infinity;
    resume();
  };
  onTestFinished(free);
  /** Resolves once its replies, each to a prompt of its own, are in the batch. */
  async function send(count: number, promptLength: number, fields: object, signal?: AbortSignal) {
    const first = complete.mock.calls.length;
    const prompt = Array.from({ length: count }, (_, index) => Array(promptLength).fill(first + index));
    const reply = ask(server.url, "completions", { prompt, ...fields }, { signal });
    reply.catch(() => {});
    await until(() => complete.mock.calls.length === first + count);
    return { reply, ended: () => complete.mock.settledResults.slice(first, first + count).filter(isSettled).length };
  }
  return { steps, allow, free, send, until, model, server };
}

const isSettled = ({ type }) => type !== "incomplete";

describe.each([
  ["one long prompt", { slots: 8000, count: 1, length: 4000, before: 1 }],
  ["one long reply", { slots: 8000, count: 1, length: 4, before: 70 }],
  ["a cache that is full of replies", { slots: 1000, count: 5, length: 150, before: 70 }],
  ["a cache that is full of prompts", { slots: 4400, count: 4, length: 2000, before: 1 }],
  ["more replies than a step holds", { slots: 40_000, count: 110, length: 4, before: 70 }],
  ["more prompts than a step holds", { slots: 99_000, count: 110, length: 700, before: 1 }],
])("beside %s", (_, { slots, count, length, before }) => {
  test("a short request ends within a few steps, and closing the long one's connection stops all work", async () => {
    const { steps, allow, free, send, until, model, server } = await steppedServer(slots);
    const leaving = new AbortController();
    const long = await send(count, length, {}, leaving.signal);
    await allow(before);
    const short = await send(1, 200, { max_tokens: 4 });
    await allow(10);
    expect([short.ended(), long.ended()]).toEqual([1, 0]);
    expect((await short.reply).choices[0].text).toBe("aaaa");

    const taken = steps.length;
    leaving.abort();
    await until(() => server.requests === 0);
    free();
    await until(() => LanguageModel.engineOf(model).idle);
    expect(steps).toHaveLength(taken);
  });
});
