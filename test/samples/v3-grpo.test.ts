import { join } from "node:path";
import { expect, test } from "vitest";
import { GrpoTrainer, readDataset } from "../../src/llm.js";
import { root } from "../support/helpers.js";
import { openModel, warningsOf } from "../support/language.js";

test("a GRPO checkpoint of version 3 answers as it did, and trains on in its precision", async () => {
  const samples = join(root, "test/fixtures/samples");
  const model = await openModel(join(samples, "v1/model"), { quantize: "int8" });
  const dataset = await readDataset(join(samples, "v1/questions.jsonl"));
  const rewards = { first: ({ completionIds }) => completionIds[0] };
  await using trainer = await GrpoTrainer.load(join(samples, "v3/grpo.safetensors"), { model, dataset, rewards });
  expect(model.precision).toBe("bfloat16");
  // Without the adapter it is -6.138.
  expect((await model.logprobs([1, 2, 3, 4]))[2]).toBeCloseTo(-6.232, 1);
  expect(await warningsOf(trainer, { steps: 1 })).toEqual([]);
  expect(trainer.steps).toBe(2);
});
