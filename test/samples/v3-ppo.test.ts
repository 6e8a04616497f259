// If a test here fails, mend the reader and not the sample.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readPpoState } from "../../src/algorithms/ppo/checkpoint.js";
import { openEnv, PpoTrainer } from "../../src/index.js";
import { loadPolicy } from "../../src/infer.js";
import { expectClose, root, stateOf } from "../support/helpers.js";

const at = (file) => join(root, "test/fixtures/samples/v3/ppo", file);

function expectAnswers(policy) {
  const episode = policy.startEpisode();
  for (const { observation, value, probabilities, flame } of JSON.parse(readFileSync(at("expected.json"), "utf8"))) {
    expectClose(
      [episode.value(observation), ...episode.distribution(observation).move.probabilities],
      [value, ...probabilities],
      1e-4,
    );
    expectClose(episode.act(observation, { deterministic: true }).flame, [flame], 1e-4);
  }
}

test.each(["checkpoint", "policy"])("whorl/infer plays an episode from the %s as the trainer did", async (name) => {
  expectAnswers(await loadPolicy(readFileSync(at(`${name}.safetensors`))));
});

test("a checkpoint of every kind of layer opens whole, answers as it did, and trains on", async () => {
  const path = at("checkpoint.safetensors");
  await using trainer = await PpoTrainer.load(path, { env: await openEnv(at("lantern.mjs")) });
  expectAnswers(trainer.policy);
  expect(await stateOf(trainer)).toEqual(await readPpoState(path));
  const warnings = [];
  const { steps } = await trainer.train({ steps: 1, listeners: [{ onWarning: (message) => warnings.push(message) }] });
  expect([steps, warnings]).toEqual([672, []]);
});
