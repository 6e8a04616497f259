import { Worker } from "node:worker_threads";
import { expect, onTestFinished, test, vi } from "vitest";
import { batcherOf } from "../../../src/llm/batcher.js";
import { encodeUnlessOverlong } from "../../../src/servers/model/encode.js";
import { serveModel } from "../../../src/servers/model/server.js";
import { ask, chat, eventsIn, messages, post, tools } from "../../llm/openai/support.js";
import { builtPackage, expectError, runScript } from "../../support/helpers.js";
import { bigramFolder, giveAdapter, openModel, recitingFolder, tinyFolder } from "../../support/language.js";
import { tinyChatTemplate } from "../../support/tiny-model.js";

async function serve(model, options = {}) {
  const server = await serveModel({ model, port: 0, ...options });
  onTestFinished(server.close);
  return server;
}

/** It says "a" until its context is full. */
const tireless = async (positions: number) =>
  openModel(await bigramFolder({ 97: 0 }, {}, { max_position_embeddings: positions }));

test("with a seed, the replies and their logprobs are generate's, adapter and all", async () => {
  const model = await openModel();
  giveAdapter(model);
  const { url } = await serve(model);
  expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/v1$/);
  const sampling = { seed: 5, temperature: 0.8 };
  const [wanted] = await model.generate({
    prompts: [messages],
    tools,
    samples: 3,
    maxTokens: 12,
    topK: 20,
    ...sampling,
  });
  const { choices, usage } = await chat(url, { tools, n: 3, max_tokens: 12, top_k: 20, logprobs: true, ...sampling });
  expect(choices.map(({ message }) => message.content)).toEqual(wanted.map(({ content }) => content));
  expect(choices[0].logprobs.content.map(({ logprob }) => logprob)).toEqual([...wanted[0].logprobs]);
  expect(usage.prompt_tokens).toBe(model.encode(messages, { tools }).length);
  const unseeded = async () => (await chat(url, { max_tokens: 30, temperature: 5 })).choices[0].message.content;
  expect(await unseeded()).not.toBe(await unseeded());
});

test("a reply runs to the model's limit or the server's, and a prompt that fills the context is refused", async () => {
  const model = await tireless(40);
  const { url } = await serve(model);
  for (const max_tokens of [undefined, 16_384]) {
    const { choices, usage } = await chat(url, { max_tokens });
    expect([choices[0].finish_reason, usage.total_tokens]).toEqual(["length", 40]);
  }
  expect((await chat((await serve(model, { maxTokens: 3 })).url, { max_tokens: 9 })).usage.completion_tokens).toBe(3);
  expect((await ask(url, "completions", { prompt: "b".repeat(38) })).usage.completion_tokens).toBe(1);
  for (const [length, unit] of [
    [39, "40, which"],
    [100_000, "characters"],
  ] as const)
    expect(await ask(url, "completions", { prompt: "b".repeat(length), stream: true })).toMatchObject({
      http: 400,
      error: { code: "context_length_exceeded", message: expect.stringMatching(`is 40 tokens.*${unit}`) },
    });
});

test("a prompt that is far too long is refused before all of it is tokenised or rendered", async () => {
  const model = await openModel();
  const { facts } = batcherOf(model);
  const encode = vi.spyOn(facts.tokenizer, "encodeContinuation");
  const wordy = [{ type: "function", function: { name: "f", description: "word ".repeat(100_000) } }];
  expect(encodeUnlessOverlong({ prompt: messages, settings: { tools: wordy } }, facts)).toBeGreaterThan(500_000);
  expect(encode.mock.calls.join("").length).toBeLessThan(20_000);
  const { url } = await serve(model);
  expect((await chat(url, { messages: Array(3000).fill(messages[0]) })).error.message).toMatch(/3000 messages$/);
});

test("a large prompt gets the same ids in another thread, which holds up no one and stops if its client leaves", async () => {
  // It takes for ever over the question "Spin", and refuses "No".
  const spin = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
  const opening = `{% if messages[-1].content == "Spin" %}${spin}{% elif messages[-1].content == "No" %}{{ raise_exception("Never") }}{% endif %}`;
  const model = await openModel(tinyFolder({ chatTemplate: `${opening}{{ strftime_now("%Y") }}${tinyChatTemplate}` }));
  const { tokenizer } = batcherOf(model).facts;
  tokenizer.templateTime = "1999-01-01T00:00:00";
  const complete = vi.spyOn(batcherOf(model), "complete");
  const asked = vi.spyOn(Worker.prototype, "postMessage");
  const { url } = await serve(model, { maxTokens: 1 });
  const large = (content: string) => ({ messages: [{ role: "user", content, padding: " ".repeat(2 ** 14) }], tools });

  const leaving = new AbortController();
  const spinning = chat(url, large("Spin"), { signal: leaving.signal }).catch(() => {});
  await expect.poll(() => asked.mock.calls.length, { interval: 2 }).toBe(1);
  const next = chat(url, { ...large("Hi"), n: 2 });
  expect((await chat(url, { tools })).http).toBe(200);
  leaving.abort();
  await Promise.all([spinning, next]);
  const wanted = model.encode(messages, { tools });
  expect(complete.mock.calls.map(([{ prompt }]) => prompt)).toEqual([wanted, wanted, wanted]);
  expect(await chat(url, large("No"))).toMatchObject({ http: 400, error: { message: expect.stringMatching(/Never/) } });
  expect(asked).toHaveBeenCalledTimes(3);
});

test("a short request does not wait for a long one, whose work stops when its client leaves", async () => {
  const model = await tireless(2 ** 17);
  const complete = vi.spyOn(batcherOf(model), "complete");
  const server = await serve(model);
  const long = await post(server.url, "chat/completions", { messages, stream: true });
  expect((await chat(server.url, { max_tokens: 2 })).choices[0].message.content).toBe("aa");
  expect(complete.mock.settledResults[0].type).toBe("incomplete");
  await long.body.cancel();
  await expectError(() => complete.mock.results[0].value, "ABORTED");
  expect(server.requests).toBe(0);
});

test("the server's system prompt and stop strings apply, and a request's own system message wins", async () => {
  const model = await openModel(await recitingFolder([...Buffer.from("wxyz")]));
  const complete = vi.spyOn(batcherOf(model), "complete");
  const { url } = await serve(model, { systemPrompt: "Be brief", stopStrings: ["y"] });
  const events = eventsIn(await (await post(url, "responses", { input: "Hi", stream: true })).text());
  expect(events.at(-1).response).toMatchObject({ status: "completed", output: [{ content: [{ text: "wx" }] }] });
  await ask(url, "responses", { input: "Hi", instructions: "Be kind" });
  const prompted = (content: string) => model.encode([{ role: "system", content }, ...messages]);
  expect(complete.mock.calls.map(([{ prompt }]) => prompt)).toEqual([prompted("Be brief"), prompted("Be kind")]);
});

test("the model is named without its path, answers to any name, and its disposal is a clear failure", async () => {
  const model = await openModel();
  const onError = vi.fn();
  const { url } = await serve(model, { onError });
  expect((await (await fetch(`${url}/models`)).json()).data[0].id).toBe("model");
  const named = await serve(model, { name: "tuned" });
  expect((await chat(named.url, { model: "gpt-4o", max_tokens: 1 })).model).toBe("tuned");
  model.dispose();
  expect(await chat(url)).toMatchObject({ http: 500, error: { code: "disposed" } });
  expect(onError).toHaveBeenCalledOnce();
  await expectError(() => serveModel({ model, port: 0 }), "DISPOSED");
});

test("bad options are refused before it listens", async () => {
  const model = await openModel();
  await expectError(() => serveModel({ model: "a/b" }), "INVALID_ARGUMENT", /^model must be a LanguageModel/);
  await expectError(() => serveModel({ model, host: "0.0.0.0" }), "INVALID_ARGUMENT", /WHORL_MODEL_TOKEN/);
  await expectError(
    () => serveModel({ model, templateOptions: { mood: 1 } }),
    "UNKNOWN_OPTION",
    /templateOptions.mood/,
  );
  const port = Number(new URL((await serve(model)).url).port);
  await expectError(() => serveModel({ model, port }), "SERVER_FAILED", /another port/);
});

test("a program that has served a large prompt and streamed ends by itself", async () => {
  const source = `
    const { LanguageModel, serveModel } = await import("${new URL("llm.js", builtPackage)}");
    const model = await LanguageModel.load(${JSON.stringify(tinyFolder())}, { threads: 1 });
    const server = await serveModel({ model, port: 0, maxTokens: 1 });
    const body = JSON.stringify({ messages: [{ role: "user", content: "Hi", padding: " ".repeat(2 ** 14) }] });
    console.log((await fetch(server.url + "/chat/completions", { method: "POST", body })).status);
    await server.close();
    await model.stream({ prompt: "Hi", maxTokens: 5 }).next();`;
  expect(await runScript(source)).toBe("200");
  // Less than the five minutes for which the cache and the thread are kept.
}, 240_000);
