// Tools and template options, from a trainer's or a search's options and rows to the model, and calls back to the rewards.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { GrpoTrainer, LanguageModel, parseSearchResult, treeSearch, VllmGenerator } from "../../../src/llm.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { openModel, recitingFolder, tinyFolder, warningsOf } from "../../support/language.js";
import { tinyChatTemplate, tinyTokens } from "../../support/tiny-model.js";
import { startVllm } from "../../support/vllm.js";

const toolsNamed = (name: string) => [{ type: "function", function: { name } }];
const [tools, own] = [toolsNamed("shared"), toolsNamed("own")];
const rows = [{ prompt: "a" }, { prompt: [{ role: "user", content: [{ type: "text", text: "b" }] }], tools: own }];

/** Its template shows `mood`, and its two tokens are a thought and a call. */
async function openCaller() {
  const folder = await recitingFolder([tinyTokens.system, tinyTokens.user, tinyTokens.eos]);
  const path = join(folder, "tokenizer.json");
  const tokenizer = JSON.parse(readFileSync(path, "utf8"));
  const words = {
    [tinyTokens.system]: "<think>hm</think>",
    [tinyTokens.user]: '<tool_call>\n{"name": "own", "arguments": {"n": 1}}\n</tool_call>',
  };
  for (const token of tokenizer.added_tokens)
    if (words[token.id]) Object.assign(token, { content: words[token.id], special: false });
  writeFileSync(path, JSON.stringify(tokenizer));
  writeFileSync(join(folder, "chat_template.jinja"), `{{ mood }}${tinyChatTemplate}`);
  return openModel(folder);
}

const options = { tools, templateOptions: { mood: "calm" }, maxCompletionLength: 4 };
const users = {
  GRPO: (model, score) => train(model, score, { numGenerations: 2 }),
  "GRPO on trees": (model, score) => train(model, score, { tree: { numTrees: 2, rounds: 0 } }),
  async "GRPO with vLLM"(model, score) {
    const tokenizer = LanguageModel.engineOf(model).facts.folder;
    const { url } = await startVllm(tokenizer);
    const generator = await VllmGenerator.connect({ urls: url, model: "tiny", tokenizer, adapterDir: scratchFolder() });
    await train(model, score, { numGenerations: 2, generator });
  },
  "a search": (generator, check) => treeSearch({ generator, prompts: rows, check, numTrees: 2, rounds: 0, ...options }),
};

async function train(model, score, more) {
  using trainer = new GrpoTrainer({ model, dataset: rows, rewards: { score }, promptsPerStep: 2, ...options, ...more });
  await trainer.train({ steps: 1 });
}

test.each(Object.entries(users))("in %s a row's tools win, and rewards read the reply in its parts", async (_, run) => {
  const [model, inputs] = [await openCaller(), []];
  await run(model, (input) => inputs.push(input) && 1);
  expect(inputs).toHaveLength(4);
  for (const { row, prompt, promptText, tools: given, reasoning, toolCalls } of inputs) {
    const messages = [{ role: "user", content: row.tools ? "b" : "a" }];
    expect([prompt, given]).toEqual(row.tools ? [messages, own] : ["a", tools]);
    expect(promptText).toBe(model.render(messages, { tools: given, templateOptions: { mood: "calm" } }));
    expect({ reasoning, toolCalls }).toMatchObject({
      reasoning: "hm",
      toolCalls: [{ function: { name: "own", arguments: expect.stringMatching(/"n": ?1/) } }],
    });
  }
});

describe("a search", () => {
  test("without tools still gives its judges the reasoning", async () => {
    const inputs = [];
    await treeSearch({
      generator: await openCaller(),
      prompts: ["a"],
      check: (input) => inputs.push(input) && 1,
      numTrees: 1,
      rounds: 0,
    });
    expect(inputs).toMatchObject([{ reasoning: "hm", toolCalls: [] }]);
  });

  test("stores each prompt's tools and calls", async () => {
    const call = { id: "c1", type: "function", function: { name: "own", arguments: "{}" } };
    const prompt = [
      { role: "user", content: "a" },
      { role: "assistant", content: "", tool_calls: [call] },
      { role: "tool", content: "1", tool_call_id: "c1" },
    ];
    const prompts = [{ prompt, tools: own }];
    const [result] = await treeSearch({ generator: await openCaller(), prompts, numTrees: 1, rounds: 0, ...options });
    expect(result).toMatchObject({ prompt, settings: { tools: own, templateOptions: { mood: "calm" } } });
    expect(parseSearchResult(JSON.stringify(result))).toEqual(result);
  });
});

test("a change in any row's tools is noticed on resuming, though the row is not tokenised", async () => {
  const [model, path] = [await openModel(), join(scratchFolder(), "a.safetensors")];
  const long = Array(1000).fill({ prompt: "x".repeat(60) });
  const resources = (cell) => ({ model, dataset: [...long, { prompt: "q", tools: cell }], rewards: { one: () => 1 } });
  const trainer = new GrpoTrainer(resources(own));
  await trainer.train({ steps: 0 });
  await trainer.save(path);
  trainer.dispose();
  using resumed = await GrpoTrainer.load(path, resources(toolsNamed("new")));
  expect(await warningsOf(resumed, { steps: 0 })).toEqual([expect.stringMatching(/not those of the checkpoint/)]);
});

test("a checkpoint from before rows had tools goes on without them", async () => {
  const samples = join(import.meta.dirname, "../../fixtures/samples");
  const model = await openModel(join(samples, "v1/model"), { quantize: "int8" });
  const seen = [];
  const resources = { model, dataset: [{ prompt: "q", tools: own }], rewards: { one: (input) => seen.push(input) } };
  using trainer = await GrpoTrainer.load(join(samples, "v3/grpo.safetensors"), resources);
  await warningsOf(trainer, { steps: 1 });
  expect(seen[0].promptText).not.toMatch(/own/);
  expect(trainer.options.toolsColumn).toBeNull();
});

test("options that the template would not read are refused", async () => {
  const model = await openModel(tinyFolder());
  const given = { model, dataset: [{ prompt: "q" }], rewards: { one: () => 1 } };
  await expectError(() => new GrpoTrainer({ ...given, templateOptions: { mood: 1 } }), "UNKNOWN_OPTION", /mood/);
  using trainer = new GrpoTrainer({ ...given, tools, chat: false });
  await expectError(
    () => trainer.train({ steps: 1 }),
    "INVALID_ARGUMENT",
    /^dataset\[0\].prompt must be chat messages/,
  );
});
