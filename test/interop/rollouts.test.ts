// Agents that are written with the openai and ai packages, as rollouts.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, streamText } from "ai";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { expectError } from "../support/helpers.js";
import { bigramFolder, openModel } from "../support/language.js";
import {
  callOf,
  choosingFolder,
  gradientsOf,
  oneStep,
  reciting,
  rows,
  saying,
  scoreOf,
  user,
} from "../support/rollouts.js";

describe("a rollout's gradient is, bit for bit, that of the same episode in a text environment", () => {
  const parameters = { type: "object", properties: { at: { type: "number" } } };
  const tools = ["look", "open"].map((name) => ({ type: "function", function: { name, parameters } }));
  const resultOf = (name) => `${name} found a key`;
  const task = (seed) => `Room ${seed % 9}`;
  const env = () => {
    let used = [];
    return {
      reset({ seed }) {
        used = [];
        return { observation: { prompt: task(seed) }, tools };
      },
      step(_, { toolCalls }) {
        used.push(...toolCalls.map((call) => call.function.name));
        const prompt = toolCalls.map((call) => ({ role: "tool", content: resultOf(call.function.name) }));
        const terminated = toolCalls.length === 0 || used.length === 3;
        return { observation: { prompt }, reward: terminated ? scoreOf(used.join()) : 0, terminated };
      },
    };
  };
  const withSdk =
    (run) =>
    async ({ endpoint, seed }) => {
      const used = [];
      const toolOf = (name) => ({
        inputSchema: jsonSchema(parameters),
        execute: () => used.push(name) && resultOf(name),
      });
      const options = {
        prompt: task(seed),
        tools: { look: toolOf("look"), open: toolOf("open") },
        stopWhen: stepCountIs(3),
      };
      await run(createOpenAI(endpoint), options);
      return scoreOf(used.join());
    };
  const withOpenAi = async ({ endpoint: { model, ...endpoint }, seed }) => {
    const [client, messages, used] = [new OpenAI(endpoint), [user(task(seed))], []];
    while (used.length < 3) {
      const { message } = (await client.chat.completions.create({ model, messages, tools })).choices[0];
      if (!message.tool_calls) break;
      const [{ id, function: called }] = message.tool_calls;
      used.push(called.name);
      messages.push(message, { role: "tool", tool_call_id: id, content: resultOf(called.name) });
    }
    return scoreOf(used.join());
  };

  test.each([
    ["openai", withOpenAi],
    ["the AI SDK", withSdk((openai, options) => generateText({ model: openai("gpt-4o"), ...options }))],
    [
      "the AI SDK's streamed chats",
      withSdk((openai, options) => streamText({ model: openai.chat("x"), ...options }).text),
    ],
  ])("of tool calls, through %s", async (_, rollout) => {
    const folder = await choosingFolder([callOf("look"), callOf("open"), "Done."]);
    const played = await gradientsOf(folder, { env, maxCompletionLength: 1024 }, 1);
    const rolled = await gradientsOf(folder, { rollout, dataset: rows }, 1);
    expect(rolled.gradients).toEqual(played.gradients);
    expect(rolled.metrics[0].turnsMean).toBeGreaterThan(1.5);
  });
});

test("a reply is finished and trained on, though the client closes its stream", async () => {
  const rollout = async ({ endpoint: { model, ...endpoint } }) => {
    const stream = await new OpenAI(endpoint).chat.completions.create({
      model,
      messages: [user("Hi")],
      stream: true,
    });
    for await (const _ of stream) break;
    return 1;
  };
  const step = await oneStep(rollout, { model: await reciting("abcdefgh"), maxReplyLength: null });
  expect(step).toMatchObject({ completionLengthMean: 9, transcript: [user("Hi"), { content: "abcdefgh" }] });
});

const sdkAgent = async ({ endpoint }) => {
  const look = { inputSchema: z.object({ at: z.number() }), execute: () => "Dark" };
  const model = createOpenAI(endpoint)("any");
  const { steps, finishReason } = await generateText({
    model,
    prompt: "Hi",
    tools: { look },
    stopWhen: stepCountIs(99),
  });
  return { steps: steps.length, cut: Number(finishReason === "length") };
};

test.each([
  ["loops", callOf("look"), { maxTurns: 3 }, 3],
  ["calls a tool that is not there", callOf("leap"), { maxTurns: 2 }, 2],
  ["gives wrong arguments", callOf("look", '{"at": "x"}'), { maxCompletionLength: 4 }, 2],
])("at a limit the AI SDK ends by itself, if the model %s", async (_, reply, limits, turnsMean) => {
  const step = await oneStep(sdkAgent, { model: await saying(reply), ...limits });
  expect(step).toMatchObject({ turnsMean, limitedFraction: 1, truncatedFraction: 1, unfinishedFraction: 0 });
  expect(step.rewards).toMatchObject({ steps: { mean: turnsMean + 1 }, cut: { mean: 1 } });
});

test.each([
  ["calls no real tool until the limit", () => saying(callOf("leap")), { maxTurns: 2 }],
  ["never ends its reply", async () => openModel(await bigramFolder({ 97: 0 })), { maxCompletionLength: 8 }],
])("openai's runTools throws if the model %s, which leaves the episode unfinished", async (_, open, limits) => {
  const rollout = async ({ endpoint: { model, ...endpoint } }) => {
    const look = { name: "look", description: "", parameters: {}, function: () => "Dark" };
    const asked = { model, messages: [user("Hi")], tools: [{ type: "function", function: look }] };
    await new OpenAI(endpoint).chat.completions.runTools(asked).finalContent();
    return 1;
  };
  const step = await oneStep(rollout, { model: await open(), maxReplyLength: null, unfinishedReward: -1, ...limits });
  expect(step).toMatchObject({ rewardMean: -1, unfinishedFraction: 1 });
});

test("openai does not retry at a limit, and its error leaves the episode unfinished", async () => {
  let sent = 0;
  const rollout = async ({ endpoint: { model, ...endpoint } }) => {
    const client = new OpenAI({ ...endpoint, fetch: (...args) => ++sent && fetch(...args) });
    for (;;) await client.chat.completions.create({ model, messages: [user("Hi")] });
  };
  const { unfinishedFraction, warnings } = await oneStep(rollout, { maxTurns: 1 });
  expect([unfinishedFraction, sent]).toEqual([1, 2 * (1 + 32 + 1)]);
  expect(warnings).toEqual([expect.stringMatching(/threw: 400 This episode has reached maxTurns/)]);
});

test("a refusal that streamText swallows does not become a reward", async () => {
  const rollout = async ({ endpoint }) => {
    const content = [{ type: "image", image: new Uint8Array(4), mediaType: "image/png" }];
    await streamText({
      model: createOpenAI(endpoint)("any"),
      messages: [{ role: "user", content }],
      onError() {},
    }).consumeStream();
    return 0;
  };
  await expectError(() => oneStep(rollout), "ENV_FAILED", /made a call that was refused: .*image/);
});
