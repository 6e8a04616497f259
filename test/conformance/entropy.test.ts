import { test } from "vitest";
import { tokenEntropy } from "../../src/index.js";
import { expectClose, loadFixture } from "../support/helpers.js";

const withInfinities = (values) => values.map((value) => value ?? Number.NEGATIVE_INFINITY);

test.each(loadFixture("entropy").cases)("entropy agrees with exact arithmetic: $name", (vector) => {
  const { entropy, logprob } = tokenEntropy({
    logits: Float32Array.from(withInfinities(vector.logits)),
    vocab: vector.vocab,
    tokenIds: Int32Array.from(vector.tokenIds),
    temperature: vector.temperature,
  });
  expectClose(entropy, vector.entropy, 1e-5, "entropy");
  expectClose(logprob, withInfinities(vector.logprob), 1e-5, "logprob");
});
