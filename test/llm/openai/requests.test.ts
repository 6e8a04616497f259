// What each field of a request does, and how one is refused.
import { describe, expect, test, vi } from "vitest";
import * as timeLimit from "../../../src/core/time-limit.js";
import { RecentItems } from "../../../src/llm/openai/response-input.js";
import { serveOpenAi } from "../../../src/llm/openai/server.js";
import { callOf, scriptedResponder, serveScript } from "../../support/scripted-responder.js";
import { ask, chat, eventsIn, messages, post, tools, weather } from "./support.js";

const least = { "chat/completions": { messages }, completions: { prompt: "Hi" }, responses: { input: "Hi" } };
const picture = { role: "user", content: [{ type: "input_image", image_url: "data:," }] };
const strict = (parameters: object) => [{ type: "function", function: { name: "weather", parameters, strict: true } }];

test.each([
  ["chat/completions", { frequency_penalty: 0.5 }, "unsupported_parameter", "frequency_penalty"],
  ["chat/completions", { logit_bias: { 1: 1 } }, "unsupported_parameter", "logit_bias"],
  ["chat/completions", { top_logprobs: 2 }, "unsupported_parameter", "top_logprobs"],
  ["chat/completions", { response_format: { type: "json_object" } }, "unsupported_parameter", "response_format"],
  ["chat/completions", { reasoning_effort: "high" }, "unsupported_parameter", "reasoning_effort"],
  ["chat/completions", { functions: [weather] }, "unsupported_parameter", "functions"],
  ["chat/completions", { tools, tool_choice: { type: "allowed_tools" } }, "unsupported_parameter", "tool_choice"],
  ["chat/completions", { maxTokens: 1 }, "unknown_parameter", "maxTokens"],
  ["chat/completions", { constructor: 1 }, "unknown_parameter", "constructor"],
  ["chat/completions", { stream_options: { usage: true } }, "unknown_parameter", "stream_options.usage"],
  ["chat/completions", { messages: [] }, "invalid_value", "messages"],
  ["chat/completions", { messages: [picture] }, "invalid_value", "messages[0].content[0].type"],
  ["chat/completions", { messages: [{ role: "function", content: "1" }] }, "invalid_value", "messages[0].role"],
  ["chat/completions", { tools: strict({ title: "a".repeat(2 ** 19), type: "object" }) }, "invalid_value", "tools"],
  ["responses", { prompt_cache_options: { prewarm: true } }, "unsupported_parameter", "prompt_cache_options.prewarm"],
  ["chat/completions", { n: 129 }, "invalid_value", "n"],
  ["chat/completions", { max_tokens: 0 }, "invalid_value", "max_tokens"],
  ["chat/completions", { temperature: "hot" }, "invalid_value", "temperature"],
  ["chat/completions", { stop: [""] }, "invalid_value", "stop[0]"],
  ["chat/completions", { tool_choice: "required" }, "invalid_value", "tool_choice"],
  [
    "chat/completions",
    { tools, tool_choice: { type: "function", function: { name: "x" } } },
    "invalid_value",
    "tool_choice",
  ],
  ["chat/completions", { chat_template_kwargs: { mood: 1 } }, "invalid_value", "chat_template_kwargs.mood"],
  ["chat/completions", { tools: strict({ type: "thing" }) }, "invalid_value", "tools[0].function.parameters.type"],
  ["completions", { prompt: [1, 261] }, "invalid_value", "prompt[1]"],
  ["completions", { prompt: null }, "invalid_value", "prompt"],
  ["completions", { logprobs: 5 }, "unsupported_parameter", "logprobs"],
  ["completions", { logprobs: 0, echo: true }, "unsupported_parameter", "echo"],
  ["completions", { suffix: "end" }, "unsupported_parameter", "suffix"],
  ["responses", { previous_response_id: "resp_1" }, "unsupported_parameter", "previous_response_id"],
  ["responses", { text: { format: { type: "json_object" } } }, "unsupported_parameter", "text.format"],
  ["responses", { tools: [{ type: "web_search" }] }, "unsupported_parameter", "tools[0]"],
  ["responses", { input: [picture] }, "unsupported_parameter", "input[0].content[0]"],
  ["responses", { input: [{ type: "computer_call" }] }, "unsupported_parameter", "input[0]"],
  [
    "responses",
    { input: [{ type: "function_call", call_id: "a", name: "b", arguments: "{" }] },
    "invalid_value",
    "input[0].arguments",
  ],
  ["responses", { include: ["file_search_call.results"] }, "invalid_value", "include[0]"],
])("%s refuses case %# by name, before any work", async (path, fields, code, param) => {
  const { url, calls } = await serveScript([]);
  const { http, error } = await ask(url, path, { ...least[path], stream: true, ...fields });
  expect([http, error]).toEqual([400, { message: expect.any(String), type: "invalid_request_error", code, param }]);
  expect(error.message).toContain(param.split(".").at(-1));
  expect(calls).toEqual([]);
});

test.each([
  ["chat/completions", { n: 1, top_logprobs: 0, tools: [], tool_choice: "auto", response_format: { type: "text" } }],
  ["chat/completions", { modalities: ["text"], reasoning_effort: "medium", store: true, stop: null, novelty: null }],
  ["completions", { best_of: 1, suffix: null, logprobs: null, echo: false }],
  ["responses", { include: [], tools: [], truncation: "disabled", text: { format: { type: "text" } }, reasoning: {} }],
])("%s passes fields that ask for nothing: %j", async (path, fields) => {
  const { url } = await serveScript(["a"]);
  const common = { model: "any", frequency_penalty: 0, logit_bias: {}, user: "me", metadata: { a: "b" }, top_p: null };
  expect((await ask(url, path, { ...least[path], ...common, ...fields })).http).toBe(200);
});

test("sampling fields reach the responder, and only those that were sent", async () => {
  const { url, calls } = await serveScript(["a"]);
  await chat(url, { temperature: 1e-9, top_k: -1, seed: -1, stop: "x", max_tokens: 9, max_completion_tokens: 7, n: 2 });
  const asked = { sampling: { temperature: 0, topK: 0 }, seed: -1, stopStrings: ["x"], maxTokens: 7 };
  expect(calls).toMatchObject([0, 1].map((choice) => ({ ...asked, choice })));
  await chat(url, { reasoning_effort: "none" });
  expect(calls[2]).toMatchObject({ seed: undefined, maxTokens: undefined });
  expect([calls[2].sampling, calls[2].chat]).toEqual([{}, { templateOptions: { enable_thinking: false } }]);
});

test("a responder that overrides sampling is not refused for penalties", async () => {
  const { url, responder } = await serveScript(["a"]);
  Object.assign(responder, { overridesSampling: true });
  expect((await chat(url, { presence_penalty: 1, min_p: 0.1, verbosity: "low" })).http).toBe(200);
  expect((await ask(url, "responses", { input: "Hi", text: { verbosity: "low" } })).http).toBe(200);
  expect((await chat(url, { top_logprobs: 1 })).http).toBe(400);
});

test("no part of a stop string is streamed, and what only began like one is", async () => {
  const { url } = await serveScript(["a EN b END"]);
  const events = eventsIn(await (await post(url, "completions", { prompt: "Hi", stop: "END", stream: true })).text());
  expect(events.pop()).toBe("[DONE]");
  expect(events.map(({ choices }) => choices[0].text)).toEqual(["a", " ", "EN ", "b", " ", ""]);
});

test("logprobs are of each token but the stop token, in each API's shape", async () => {
  const { url } = await serveScript(["aé"]);
  const logprobs = [0x61, 0xc3, 0xa9].map((byte) => -byte / 256);
  const { content } = (await chat(url, { logprobs: true })).choices[0].logprobs;
  expect(content.map(({ logprob, bytes }) => [logprob, bytes])).toEqual([
    [logprobs[0], [0x61]],
    [logprobs[1], null],
    [logprobs[2], null],
  ]);
  const plain = (await ask(url, "completions", { prompt: "Hi", logprobs: 0 })).choices[0].logprobs;
  expect(plain).toMatchObject({ token_logprobs: logprobs, text_offset: [0, 1, 2] });
  const request = { input: "Hi", include: ["message.output_text.logprobs"] };
  expect((await ask(url, "responses", request)).output[0].content[0].logprobs).toEqual(content);
  const events = eventsIn(await (await post(url, "responses", { ...request, stream: true })).text());
  expect(events.at(-1).response.output[0].content[0].logprobs).toEqual(content);
});

describe("tools", () => {
  const two = `${callOf("weather", { city: "Oslo" })}\n${callOf("weather", { city: "Rome" })}`;
  const called = ({ choices }) => choices[0].message.tool_calls?.map((call) => call.function.arguments);

  test("parallel_tool_calls: false gives the first call alone, and the responder hears the same", async () => {
    const { url, replies } = await serveScript([two]);
    expect(called(await chat(url, { tools }))).toHaveLength(2);
    const { choices } = await chat(url, { tools, parallel_tool_calls: false });
    expect(choices[0].message).toMatchObject({ content: null, tool_calls: replies[1].tool_calls });
    expect(called({ choices })).toEqual(['{"city":"Oslo"}']);
  });

  test("with none, the model sees no tools and its words are not read for calls", async () => {
    const { url, prompts } = await serveScript([two]);
    const { choices } = await chat(url, { tools, tool_choice: "none" });
    expect(choices[0]).toMatchObject({ message: { content: two }, finish_reason: "stop" });
    expect(prompts[0]).not.toContain("weather");
  });

  const tides = { type: "function", function: { name: "tides" } };
  const whole = '<tool_call>\n{"name": "weather", "arguments": {"city": "';
  test.each([
    [{ tools: [...tools, tides], tool_choice: "required" }, '<tool_call>\n{"name": "', 2],
    [{ tools, tool_choice: "required" }, whole, 2],
    [{ tools: [tides, ...tools], tool_choice: { type: "function", function: { name: "weather" } } }, whole, 1],
  ])("a forced call is written for the model as far as it is certain: %#", async (fields, opening, count) => {
    const { url, prompts } = await serveScript([two.replace('"city":', '"city": ').slice(opening.length)]);
    expect(called(await chat(url, fields))).toEqual(['{"city": "Oslo"}', '{"city":"Rome"}'].slice(0, count));
    expect(prompts[0].endsWith(`<|assistant|>${opening}`)).toBe(true);
  });

  test("both APIs make one prompt of one conversation", async () => {
    const { url, prompts } = await serveScript(["a"]);
    const call = { name: "weather", arguments: '{"city":"Oslo"}' };
    const turns = [
      { role: "assistant", content: "Wait", tool_calls: [{ id: "c", type: "function", function: call }] },
      { role: "tool", tool_call_id: "c", content: "3" },
    ];
    await chat(url, { tools, messages: [{ role: "developer", content: "Be brief" }, ...messages, ...turns] });
    const items = [
      { role: "assistant", content: [{ type: "output_text", text: "Wait" }] },
      { type: "function_call", call_id: "c", ...call },
      { type: "function_call_output", call_id: "c", output: [{ type: "input_text", text: "3" }] },
    ];
    const flat = [{ type: "function", ...weather, strict: null }];
    await ask(url, "responses", { tools: flat, instructions: "Be brief", input: [...messages, ...items] });
    expect(prompts[1]).toBe(prompts[0]);
  });

  test("strict passes on only calls of known tools that fit, and without it all are passed on", async () => {
    const [wrong, unknown] = [callOf("weather", { town: "Oslo" }), callOf("tides", {})];
    const { url } = await serveScript([`${wrong}${callOf("weather", { city: "Rome" })}${unknown}`]);
    const reply = await chat(url, { tools: strict(weather.parameters) });
    expect([called(reply), reply.choices[0].message.content]).toEqual([['{"city":"Rome"}'], `${wrong}\n${unknown}`]);
    expect(called(await chat(url, { tools }))).toHaveLength(3);
  });

  test("a strict schema whose pattern would never finish is refused, after one wait for all the replies", async () => {
    const limited = vi.spyOn(timeLimit, "withinTime");
    const { url } = await serveScript([callOf("weather", { city: `${"a".repeat(60)}!` })]);
    const reply = await chat(url, { tools: strict({ properties: { city: { pattern: "^(a+)+$" } } }), n: 3 });
    expect(limited.mock.results.filter(({ value }) => value === timeLimit.timedOut)).toHaveLength(1);
    expect(reply).toMatchObject({ http: 400, error: { param: "tools", message: expect.stringMatching(/too long/) } });
  });
});

describe("item references", () => {
  const referring = (id: string) => ({ input: [...messages, { type: "item_reference", id }, ...messages] });

  test("reach only what the same key was sent, and nothing under store: false", async () => {
    const [one, other] = [await scriptedResponder(["Hello"]), await scriptedResponder(["Hello"])];
    const server = await serveOpenAi({ responderFor: (key) => (key === "other" ? other : one).responder });
    const idOf = async (fields = {}) => (await ask(server.url, "responses", { input: "Hi", ...fields })).output[0].id;
    const id = await idOf();
    await ask(server.url, "responses", referring(id));
    expect(one.calls[1].prompt[1]).toEqual({ role: "assistant", content: "Hello" });
    const unknown = { http: 404, error: { param: "input[1]", message: expect.stringContaining("store: false") } };
    const headers = { authorization: "Bearer other" };
    expect(await ask(server.url, "responses", referring(id), { headers })).toMatchObject(unknown);
    expect(await ask(server.url, "responses", referring(await idOf({ store: false })))).toMatchObject(unknown);
    await server.close();
  });

  test("the memory is bounded, and keeps what is still referred to", () => {
    const recent = new RecentItems(1000);
    const [kept, dropped] = [{ id: "kept" }, { id: "dropped" }];
    recent.add(kept);
    recent.add(dropped);
    for (let index = 0; index < 200; index++) {
      recent.add({ id: String(index) });
      expect(recent.resolve([{ id: "kept" }])[0]).toBe(kept);
    }
    expect(() => recent.resolve([dropped])).toThrow(/no longer remembers/);
    expect(() => recent.resolve(Array(100).fill(kept))).toThrow(/too much text/);
  });
});

test("a fast model's first token is sent at once, and the others together twenty times a second", async () => {
  const { url } = await serveScript(["abcdefghi"], { tokenMs: 20 });
  const events = eventsIn(await (await post(url, "completions", { prompt: "Hi", stream: true })).text());
  expect(events.slice(0, -1).map(({ choices }) => choices[0].text)).toEqual(["a", "bcd", "efg", "hi", ""]);
});
