// whorl/infer's reader, on checkpoints and on exported policies.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { readPpoState } from "../../src/algorithms/ppo/checkpoint.js";
import { exportPolicy } from "../../src/index.js";
import { loadPolicy } from "../../src/infer.js";
import { frameOf, ppoCheckpoints } from "../fixtures.js";
import { mutateCheckpoint } from "../mutations/tensors.js";
import { type Sample, sample } from "../sample.js";

export const samples: Sample[] = [];

for (const { path, bytes } of await ppoCheckpoints()) {
  const observation = frameOf((await readPpoState(path)).observationSpace);
  const act = async (input: Buffer) => {
    const policy = await loadPolicy(input);
    const episode = policy.startEpisode();
    assert.equal(typeof episode.value(observation), "number");
    assert.equal(typeof episode.distribution(observation), "object");
    const episodes = [policy.startEpisode(), episode];
    assert.equal(policy.actBatch([observation, observation], { episodes }).length, 2);
    for (const deterministic of [true, false]) {
      const action = episode.act(observation, { deterministic });
      assert(typeof action === "number" || Object.keys(action).length > 0, "A policy gave no action");
    }
  };
  await exportPolicy(path, `exported-${path}`);
  samples.push(
    sample(path, bytes, mutateCheckpoint, act),
    sample(`exported-${path}`, readFileSync(`exported-${path}`), mutateCheckpoint, act),
  );
}
