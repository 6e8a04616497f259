// The openai package and the AI SDK, unchanged, against the protocol.
import { once } from "node:events";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { zodFunction, zodResponsesFunction } from "openai/helpers/zod";
import { VERSION } from "openai/version";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { z as zod3 } from "zod/v3";
import { serveModel } from "../../src/servers/model/server.js";
import { openModel } from "../support/language.js";
import { callOf, type Line, serveScript } from "../support/scripted-responder.js";

async function connect(lines: Line[], options = {}) {
  const served = await serveScript(lines, options);
  return { ...served, ...clientsOf(served.url) };
}

function clientsOf(baseURL: string) {
  const settings = { baseURL, apiKey: "dummy" };
  return { client: new OpenAI({ ...settings, maxRetries: 0 }), provider: createOpenAI(settings) };
}

const model = "gpt-4o";
const messages = [{ role: "user" as const, content: "Hi" }];
const city = z.object({ city: z.string() });
const greeting = "Grüß dich, 世界 👋";
const errand = [
  `<think>\nFirst the weather.\n</think>\n\nLet me look.\n${callOf("weather", { city: "Oslo" })}`,
  `${callOf("weather", { city: "Rome" })}\n${callOf("weather", { city: "Bern" })}`,
  "Rome is warmest.",
];
const degrees = ({ city }: { city: string }) => ({ degrees: { Oslo: 3, Rome: 18, Bern: 9 }[city] });
const breakOff: Line = (say) => {
  say("So far");
  throw new Error("/home/someone/model is gone");
};

/** The conversation that the last step of `errand` must be asked with. */
function expectErrand({ calls, replies }, { reasoning = true } = {}) {
  const [first, second] = replies;
  const result = (call, degrees) => ({ role: "tool", tool_call_id: call.id, content: `{"degrees":${degrees}}` });
  expect(first).toMatchObject({ content: "Let me look.", reasoning_content: "First the weather." });
  expect(calls).toHaveLength(3);
  expect(calls[2].prompt.slice(-6)).toMatchObject([
    { role: "user", content: "Hi" },
    reasoning ? first : { content: first.content, tool_calls: first.tool_calls },
    result(first.tool_calls[0], 3),
    second,
    result(second.tool_calls[0], 18),
    result(second.tool_calls[1], 9),
  ]);
}

describe("openai", () => {
  test("is the version that this project of tests asks for", () => {
    expect(VERSION).toMatch(process.env.WHORL_TEST_OPENAI ?? /^6\./);
  });

  test("lists the model", async () => {
    const { client } = await connect([]);
    expect((await client.models.list()).data).toMatchObject([{ id: "scripted", object: "model" }]);
    expect((await client.models.retrieve("scripted")).id).toBe("scripted");
  });

  test("a chat's stream adds up to its plain reply, with several choices, logprobs and usage", async () => {
    const { client } = await connect([greeting, "Bye", greeting, "Bye"]);
    const request = { model, messages, n: 2, logprobs: true };
    const plain = await client.chat.completions.parse(request);
    expect(plain.choices.map(({ message }) => message.content)).toEqual([greeting, "Bye"]);
    expect(plain.choices[1].logprobs.content[0]).toEqual({
      token: "B",
      logprob: -66 / 256,
      bytes: [66],
      top_logprobs: [],
    });
    const written = Buffer.byteLength(`${greeting}Bye`) + 2;
    expect(plain.usage).toEqual({ prompt_tokens: 6, completion_tokens: written, total_tokens: 6 + written });

    const pieces: string[] = [];
    const stream = client.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
    const streamed = await stream.on("content", (piece) => pieces.push(piece)).finalChatCompletion();
    expect(pieces.filter(Boolean)).toEqual([...greeting, ..."Bye"]);
    expect(streamed.choices).toEqual(plain.choices);
    expect(streamed.usage).toEqual(plain.usage);
  });

  test.each([false, true])("runTools runs an agent over several steps (stream: %s)", async (stream) => {
    const served = await connect(errand);
    const tools = [zodFunction({ name: "weather", parameters: city, function: degrees })];
    const runner = served.client.chat.completions.runTools({ model, messages, tools, stream });
    expect(await runner.finalContent()).toBe("Rome is warmest.");
    expect(runner.allChatCompletions().map(({ choices }) => choices[0].finish_reason)).toEqual([
      "tool_calls",
      "tool_calls",
      "stop",
    ]);
    // It sends back only the fields that it knows.
    expectErrand(served, { reasoning: false });
  });

  test("a call that does not fit a strict tool is text, so the client's parser does not throw", async () => {
    const wrong = callOf("weather", { city: 7 });
    const { client } = await connect([wrong]);
    const tools = [zodFunction({ name: "weather", parameters: city, function: degrees })];
    expect(await client.chat.completions.runTools({ model, messages, tools }).finalContent()).toBe(wrong);
  });

  test("a strict tool may be in zod 3, for which the client writes keywords of its own", async () => {
    const { client } = await connect([`${callOf("weather", { city: 7 })}${callOf("weather", { city: null })}`]);
    const tools = [zodFunction({ name: "weather", parameters: zod3.object({ city: zod3.string().nullable() }) })];
    const { choices } = await client.chat.completions.parse({ model, messages, tools });
    expect(choices[0].message.tool_calls.map((call) => call.function.parsed_arguments)).toEqual([{ city: null }]);
  });

  test("completions, plain and streamed", async () => {
    const { client } = await connect(["<think>a</think> b"]);
    const request = { model, prompt: ["One", "Two"], echo: true };
    const texts = ["One<think>a</think> b", "Two<think>a</think> b"];
    expect((await client.completions.create(request)).choices.map(({ text }) => text)).toEqual(texts);
    const streamed = ["", ""];
    for await (const { choices } of await client.completions.create({ ...request, stream: true }))
      streamed[choices[0].index] += choices[0].text;
    expect(streamed).toEqual(texts);
  });

  test.each([false, true])("a loop over responses sends its output back as input (stream: %s)", async (stream) => {
    const served = await connect(errand);
    const { responses } = served.client;
    const tools = [zodResponsesFunction({ name: "weather", parameters: city })];
    const input: object[] = [...messages];
    for (;;) {
      const request = { model, instructions: "Be brief", input, tools };
      const response = await (stream ? responses.stream(request).finalResponse() : responses.parse(request));
      input.push(...response.output);
      const calls = response.output.filter(({ type }) => type === "function_call");
      for (const { call_id, parsed_arguments } of calls)
        input.push({ type: "function_call_output", call_id, output: JSON.stringify(degrees(parsed_arguments)) });
      if (calls.length > 0) continue;
      expect(response).toMatchObject({ status: "completed", output_text: "Rome is warmest." });
      break;
    }
    expectErrand(served);
    expect(served.calls[2].prompt[0]).toEqual({ role: "system", content: "Be brief" });
  });

  test("a response's events come in the documented order, and its deltas add up", async () => {
    const { client } = await connect(errand);
    const tools = [zodResponsesFunction({ name: "weather", parameters: city })];
    const events = [];
    for await (const event of client.responses.stream({ model, input: "Hi", tools })) events.push(event);
    expect(events.map((event) => event.sequence_number)).toEqual(events.map((_, index) => index));
    const types = events.map(({ type }) => type.replace("response.", ""));
    const item = (...inner: string[]) => ["output_item.added", ...inner, "output_item.done"];
    const texts = (part, text) => item(`${part}.added`, `${text}.delta`, `${text}.done`, `${part}.done`);
    expect(types.filter((type, index) => type !== types[index - 1])).toEqual([
      "created",
      "in_progress",
      ...texts("reasoning_summary_part", "reasoning_summary_text"),
      ...texts("content_part", "output_text"),
      ...item("function_call_arguments.delta", "function_call_arguments.done"),
      "completed",
    ]);
    const joined = (index) => events.map((event) => (event.output_index === index && event.delta) || "").join("");
    expect([0, 1, 2].map(joined)).toEqual(["First the weather.", "Let me look.", '{"city":"Oslo"}']);
  });

  test("errors become the client's own classes", async () => {
    const { client } = await connect([breakOff]);
    const refusal = await client.chat.completions
      .create({ model, messages, presence_penalty: 1 })
      .catch((error) => error);
    expect(refusal).toBeInstanceOf(OpenAI.BadRequestError);
    expect(refusal).toMatchObject({ param: "presence_penalty", code: "unsupported_parameter" });
    await expect(client.embeddings.create({ model, input: "a" })).rejects.toBeInstanceOf(OpenAI.NotFoundError);
    await expect(client.responses.create({ model, input: "a" })).rejects.toBeInstanceOf(OpenAI.InternalServerError);
    const failure = /^The server could not write a reply \(INTERNAL\)$/;
    await expect(client.chat.completions.stream({ model, messages }).finalContent()).rejects.toThrow(failure);
    await expect(client.responses.stream({ model, input: "a" }).finalResponse()).rejects.toThrow(failure);
    const locked = await connect([], { token: "another" });
    await expect(locked.client.models.list()).rejects.toBeInstanceOf(OpenAI.AuthenticationError);
  });

  test("leaving a stream's loop stops the work", async () => {
    let stopped: Promise<unknown>;
    const { client } = await connect([
      (say, { signal }) => {
        stopped = once(signal, "abort");
        say("a");
        return stopped;
      },
    ]);
    for await (const _ of await client.chat.completions.create({ model, messages, stream: true })) break;
    await stopped;
  });
});

describe.each([
  ["the default provider", (provider) => provider(model), {}],
  ["a reasoning model's name", (provider) => provider("gpt-5"), {}],
  ["store: false", (provider) => provider("gpt-5"), { providerOptions: { openai: { store: false } } }],
  ["chat", (provider) => provider.chat(model), {}],
])("the AI SDK with %s", (name, modelOf, options) => {
  const tools = { weather: tool({ description: "Today's", inputSchema: city, execute: degrees }) };
  const run = async (stream: boolean, settings) => {
    if (!stream) return generateText({ prompt: "Hi", maxRetries: 0, ...options, ...settings });
    const result = streamText({ prompt: "Hi", maxRetries: 0, onError() {}, ...options, ...settings });
    for await (const part of result.fullStream) if (part.type === "error") throw part.error;
    const keys = ["text", "steps", "usage", "finishReason"];
    return Object.fromEntries(await Promise.all(keys.map(async (key) => [key, await result[key]])));
  };

  describe.each([false, true])("stream: %s", (stream) => {
    test("gets text, usage and why it ended", async () => {
      const { provider } = await connect([greeting]);
      const whole = await run(stream, { model: modelOf(provider) });
      expect([whole.text, whole.finishReason]).toEqual([greeting, "stop"]);
      expect(whole.usage).toMatchObject({ inputTokens: 6, outputTokens: Buffer.byteLength(greeting) + 1 });
      const cut = await run(stream, { model: modelOf(provider), maxOutputTokens: 2 });
      expect([cut.text, cut.finishReason]).toEqual(["Gr", "length"]);
    });

    test("runs an agent over several steps, without a warning", async () => {
      const served = await connect(errand);
      const settings = { model: modelOf(served.provider), system: "Be brief", tools, stopWhen: stepCountIs(5) };
      const { text, steps } = await run(stream, settings);
      expect(text).toBe("Rome is warmest.");
      expect(steps.map(({ finishReason }) => finishReason)).toEqual(["tool-calls", "tool-calls", "stop"]);
      expect(steps.flatMap(({ warnings }) => warnings)).toEqual([]);
      // Its chat provider reads no reasoning.
      expectErrand(served, { reasoning: name !== "chat" });
      expect(served.calls[2].prompt[0]).toEqual({ role: "system", content: "Be brief" });
    });

    test("goes on after a call of no tool, a call with wrong arguments and an empty reply", async () => {
      const { provider } = await connect([callOf("tides", {}), callOf("weather", { town: 1 }), ""]);
      const { text, steps } = await run(stream, { model: modelOf(provider), tools, stopWhen: stepCountIs(5) });
      expect([text, steps.length]).toEqual(["", 3]);
    });

    test("can force a tool", async () => {
      const { provider } = await connect(['Oslo"}}\n</tool_call>']);
      const toolChoice = { type: "tool", toolName: "weather" };
      const { steps } = await run(stream, { model: modelOf(provider), tools, toolChoice });
      expect(steps[0].toolResults[0].output).toEqual({ degrees: 3 });
    });

    test("hears of a failure and of a refusal", async () => {
      const { provider } = await connect([breakOff]);
      await expect(run(stream, { model: modelOf(provider) })).rejects.toMatchObject({
        message: expect.stringContaining("could not write a reply"),
      });
      await expect(run(stream, { model: modelOf(provider), output: Output.object({ schema: city }) })).rejects.toThrow(
        /(response_format|text\.format) is not supported/,
      );
    });
  });
});

test("every client and API gets generate's reply from a served model", async () => {
  const tiny = await openModel();
  const server = await serveModel({ model: tiny, port: 0 });
  onTestFinished(server.close);
  const { client, provider } = clientsOf(server.url);
  const [[{ text }]] = await tiny.generate({ prompts: [messages], temperature: 0, maxTokens: 20 });
  const greedy = { model, temperature: 0 };
  const settings = { prompt: "Hi", temperature: 0, maxOutputTokens: 20 };
  const texts = await Promise.all([
    client.chat.completions.stream({ ...greedy, messages, max_tokens: 20 }).finalContent(),
    client.responses.create({ ...greedy, input: "Hi", max_output_tokens: 20 }).then((reply) => reply.output_text),
    client.completions
      .create({ ...greedy, prompt: [...tiny.encode(messages)], max_tokens: 20 })
      .then(({ choices }) => choices[0].text),
    streamText({ ...settings, model: provider(model) }).text,
    generateText({ ...settings, model: provider.chat(model) }).then((reply) => reply.text),
  ]);
  expect(text).not.toBe("");
  expect(texts).toEqual(texts.map(() => text));
  const plain = { ...settings, model: provider.completion(model) };
  expect(await streamText(plain).text).toBe((await generateText(plain)).text);
});
