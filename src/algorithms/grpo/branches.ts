// Passes over samples. One with several branches is several sequences to the model, and one trajectory to the loss.
import { at, concatenate } from "../../core/arrays.js";
import type { Engine } from "../../llm/engine.js";
import { backpropagate, type LossGradient, type PassOptions, type Scores, scoreSequences } from "../../llm/passes.js";
import { type Sample, sequencesOf } from "./sampler.js";

/** For each sample, its branches' scores end to end. Call it within `engine.exclusive`. */
export async function scoreSamples(
  engine: Engine,
  samples: readonly Sample[],
  options: PassOptions & { adapted: boolean },
): Promise<Scores[]> {
  const branches = samples.map(sequencesOf);
  const scores = await scoreSequences(engine, branches.flat(), options);
  let next = 0;
  return branches.map((sequences) => {
    const own = sequences.map(() => at(scores, next++));
    const join = (key: keyof Scores) =>
      concatenate(
        Float32Array,
        own.map((each) => each[key]),
      );
    return { logprobs: join("logprobs"), entropies: join("entropies") };
  });
}

/**
 * Adds the loss's gradient for the samples at these indices. Branches may fall in different passes, while a
 * sequence-level ratio needs them all. So their scores are taken first, unless the `current` ones are known.
 */
export async function backpropagateSamples(
  engine: Engine,
  {
    samples,
    indices,
    current,
  }: { samples: readonly Sample[]; indices: number[]; current: readonly Scores[] | undefined },
  gradientOf: LossGradient,
  options: PassOptions,
): Promise<void> {
  const branched = indices.filter((index) => (at(samples, index).branches?.length ?? 1) !== 1);
  const pick = <T>(all: readonly T[]) => branched.map((index) => at(all, index));
  const scores = current ? pick(current) : await scoreSamples(engine, pick(samples), { ...options, adapted: true });
  const gradients = new Map(branched.map((index, nth) => [index, Array.from(gradientOf(index, at(scores, nth)))]));

  const parts = indices.flatMap((index) =>
    sequencesOf(at(samples, index)).map((sequence) => {
      const gradient = gradients.get(index)?.splice(0, sequence.tokens.length - sequence.firstScored);
      return { index, sequence, gradient };
    }),
  );
  const sequences = parts.map(({ sequence }) => sequence);
  const gradientOfPart: LossGradient = (nth, own) => at(parts, nth).gradient ?? gradientOf(at(parts, nth).index, own);
  await backpropagate(engine, sequences, gradientOfPart, options);
}
