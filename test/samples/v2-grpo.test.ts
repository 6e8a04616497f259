import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { GrpoTrainer, LanguageModel, readDataset } from "../../src/llm.js";
import { editJson } from "../llm/files/fixtures.js";
import { root, scratchFolder } from "../support/helpers.js";
import { openModel, warningsOf } from "../support/language.js";
import { tinyChatTemplate } from "../support/tiny-model.js";

test("a GRPO checkpoint of version 2 trains on, with its date, its budget and its rewards' weights", async () => {
  const [samples, folder] = [join(root, "test/fixtures/samples"), scratchFolder()];
  cpSync(join(samples, "v1/model"), folder, { recursive: true });
  editJson(folder, "tokenizer_config.json", { chat_template: `{{ strftime_now("%d %b %Y") }}${tinyChatTemplate}` });
  const [model, dataset] = [
    await openModel(folder, { device: "cpu" }),
    await readDataset(join(samples, "v1/questions.jsonl")),
  ];
  const rewards = { date: ({ promptText }) => Number(promptText.startsWith("04 Jul 2026")) };
  const resources = { model, dataset, evalDataset: dataset, rewards };
  LanguageModel.engineOf(model).setPrecision("bfloat16"); // as "auto" may for a larger model
  await using trainer = await GrpoTrainer.load(join(samples, "v2/grpo.safetensors"), resources);
  expect(LanguageModel.engineOf(model).budget).toEqual({ usualBytes: 1e6, mostBytes: 1e6 });
  expect(model.precision).toBe("float32");
  expect(await warningsOf(trainer, { steps: 1 })).toEqual([]);
  expect(await trainer.evaluate()).toMatchObject({ steps: 2, meanReturn: 3 });
});
