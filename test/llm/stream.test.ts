import { getEventListeners } from "node:events";
import { expect, test } from "vitest";
import { LanguageModel } from "../../src/llm.js";
import { bytesOf } from "../support/generators.js";
import { expectError } from "../support/helpers.js";
import { onNativeCall, openModel, recitingFolder, toyTrainer } from "../support/language.js";
import { tinyTokens } from "../support/tiny-model.js";

async function all(stream) {
  const pieces = [];
  for await (const piece of stream) pieces.push(piece);
  return pieces;
}

const endless = { prompt: "?", maxTokens: 200, stopTokenIds: [], seed: 0 };
const tools = [{ type: "function", function: { name: "add", parameters: { type: "object" } } }];

test("streams that run together each join into the completion that generate gives", async () => {
  const model = await openModel(undefined, { device: "cpu" });
  const calls = [
    { prompt: "One", seed: 1, maxTokens: 40 },
    { prompt: "Two", seed: 2, maxTokens: 30, temperature: 0 },
    { prompt: [{ role: "user", content: "Hi" }], seed: 3, maxTokens: 60, topK: 50, stopStrings: [..."abcde"] },
    { prompt: [7, 8], seed: 4, maxTokens: 1 },
  ];
  const streamed = await Promise.all(calls.map((call) => all(model.stream(call))));
  for (const [index, { prompt, ...options }] of calls.entries()) {
    const [[completion]] = await model.generate({ prompts: [prompt], ...options });
    const pieces = streamed[index];
    expect(pieces.map((piece) => piece.completion)).toEqual([...Array(pieces.length - 1), completion]);
    for (const part of ["text", "content", "reasoning"])
      expect(pieces.map((piece) => piece[part]).join("")).toBe(completion[part]);
  }
});

test("a piece never holds half a character, or the start of a stop string", async () => {
  const model = await openModel(await recitingFolder([...bytesOf("a五bcdef"), tinyTokens.eos]));
  const pieces = await all(model.stream({ prompt: "?", maxTokens: 20, stopStrings: ["bx", "de"] }));
  expect(pieces.map(({ text }) => text)).toEqual(["a", "五", "bc", ""]);
  expect(pieces.at(-1).completion.finishReason).toBe("stop");
});

test("tools reach the prompt of encode, render, generate and stream alike", async () => {
  const model = await openModel(undefined, { device: "cpu" });
  const prompt = [{ role: "user", content: "Hi" }];
  const ids = model.encode(prompt, { tools });
  expect(model.render(prompt, { tools })).toContain("add");
  expect(model.render(prompt)).not.toContain("add");
  expect(ids.length).toBeGreaterThan(model.encode(prompt).length);
  const options = { tools, seed: 0, maxTokens: 3 };
  const [[fromIds]] = await model.generate({ prompts: [ids], ...options });
  expect(await model.generate({ prompts: [prompt], ...options })).toEqual([[fromIds]]);
  expect((await all(model.stream({ prompt, ...options }))).at(-1).completion).toEqual(fromIds);
});

test("leaving the loop stops the work, and frees the model at once", async () => {
  const model = await openModel();
  let wentOn = false;
  onNativeCall(model, "extend", 20, () => {
    wentOn = true;
  });
  const unread = model.stream(endless);
  for await (const _ of model.stream(endless)) break;
  expect(LanguageModel.engineOf(model).idle).toBe(true);
  expect(wentOn).toBe(false);
  await unread.return();
  await toyTrainer({ model });
});

test("the loop's body may call the model, and no piece is lost meanwhile", async () => {
  const model = await openModel();
  const options = { ...endless, maxTokens: 10 };
  let text = "";
  for await (const piece of model.stream(options)) {
    await all(model.stream({ prompt: "inner", maxTokens: 2 }));
    await model.generate({ prompts: ["inner"], maxTokens: 2 });
    text += piece.text;
  }
  expect(text).toBe((await all(model.stream(options))).at(-1).completion.text);
});

test("one signal stops many streams, with no warning of too many listeners", async () => {
  const model = await openModel();
  const controller = new AbortController();
  const streams = Array.from({ length: 12 }, () => model.stream({ ...endless, signal: controller.signal }));
  await Promise.all(streams.map((stream) => stream.next()));
  expect(getEventListeners(controller.signal, "abort")).toEqual([]);
  controller.abort();
  await Promise.all(streams.map((stream) => expectError(() => all(stream), "ABORTED")));
  expect(LanguageModel.engineOf(model).idle).toBe(true);
});

test("an abort or a disposal ends the loop with its error", async () => {
  const model = await openModel();
  const controller = new AbortController();
  const stream = model.stream({ ...endless, signal: controller.signal });
  await stream.next();
  // By now all its tokens wait to be read.
  await model.logprobs([1, 2]);
  controller.abort();
  await expectError(() => stream.next(), "ABORTED");

  const other = model.stream(endless);
  await other.next();
  model.dispose();
  await expectError(() => all(other), "DISPOSED");
  await expectError(() => model.stream(endless), "DISPOSED");
});

test.each([
  [{}, "INVALID_ARGUMENT", /^prompt must be/],
  [{ prompts: ["?"] }, "UNKNOWN_OPTION", /"prompt"/],
  [{ prompt: "?", maxTokens: 2 ** 20 }, "INVALID_ARGUMENT", /^prompt has 2 tokens and maxTokens is/],
  [{ prompt: "?", temperature: -1 }, "INVALID_ARGUMENT", /^temperature/],
  [{ prompt: "?", tools }, "INVALID_ARGUMENT", /^prompt must be chat messages/],
])("%j is refused before the first piece is asked for", async (options, code, message) => {
  const model = await openModel();
  await expectError(() => model.stream(options), code, message);
});
