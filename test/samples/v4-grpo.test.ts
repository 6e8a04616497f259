import { join } from "node:path";
import { expect, test } from "vitest";
import { GrpoTrainer, readDataset } from "../../src/llm.js";
import { root } from "../support/helpers.js";
import { openModel, warningsOf } from "../support/language.js";

test("a supervised checkpoint of version 4 has the loss that it had, and trains on as it would have", async () => {
  const samples = join(root, "test/fixtures/samples");
  const model = await openModel(join(samples, "v1/model"));
  const dataset = await readDataset(join(samples, "v4/transcripts.jsonl"));
  const resources = { model, dataset, evalDataset: dataset };
  await using trainer = await GrpoTrainer.load(join(samples, "v4/grpo.safetensors"), resources);
  expect(trainer.options).toMatchObject({ supervisedOnly: true, tools: [{ function: { name: "add" } }] });
  // Without the adapter it is 5.757.
  expect((await trainer.evaluate()).loss).toBeCloseTo(5.6526, 3);
  expect(await warningsOf(trainer, {})).toEqual([]);
  expect(await trainer.evaluate()).toMatchObject({ steps: 5, loss: expect.closeTo(5.3748, 2) });
});
