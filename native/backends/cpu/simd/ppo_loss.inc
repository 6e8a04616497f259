// The PPO loss and its gradient with respect to the networks' outputs, one row to a lane.

// The clipped surrogate. Returns the loss's derivative by the log probability.
WHORL_INLINE Floats surrogate(const PpoLoss& loss, const LaneSamples& samples, Floats logProb, LossTerms& sums) {
  const float clip = loss.update->clipRange;
  Floats advantage = gather(loss.advantages, samples.indices);
  if (loss.scaling) advantage = (advantage - loss.scaling->shift) * loss.scaling->scale;
  const Floats logRatio = logProb - gather(loss.logProbs, samples.indices);
  const Floats ratio = exp(logRatio);
  const Floats plain = advantage * ratio;
  const Floats clipped = advantage * within(1 - clip, 1 + clip, ratio);
  const Ints flat = clipped < plain;
  sums.policy -= samples.sum(select(flat, clipped, plain));
  sums.kl += samples.sum(atLeast(Floats{}, (ratio - 1) - logRatio));
  sums.clipped += samples.sum(onlyWhere(magnitude(ratio - 1) > clip, splat(1)));
  return onlyWhere(~flat, plain * (-1.f / loss.rows));
}

// Each stage is one long chain of dependent operations, so it is run for all the vectors, whose chains then overlap.
void policyLoss(const PpoLoss& loss, const LossChunk& chunk, LossTerms& sums) {
  const int vectors = divideUp(chunk.rows, kLanes);
  LaneSamples samples[kChunkRows / kLanes];
  Floats logProbs[kChunkRows / kLanes], byLogProbs[kChunkRows / kLanes];
  const auto passOf = [&](int vector) {
    const int row = vector * kLanes;
    return HeadPass{loss.head, samples[vector], loss.actions, loss.masks, chunk.outputs + row, chunk.spare + row};
  };
  for (int vector = 0; vector < vectors; ++vector) {
    samples[vector] = LaneSamples(loss.samples + chunk.firstRow + vector * kLanes, chunk.rows - vector * kLanes);
  }
  for (int vector = 0; vector < vectors; ++vector) logProbs[vector] = ActionHead{passOf(vector)}.forward();
  for (int vector = 0; vector < vectors; ++vector) {
    byLogProbs[vector] = surrogate(loss, samples[vector], logProbs[vector], sums);
  }
  const float entropyBonus = loss.update->entropyCoef / loss.rows;
  for (int vector = 0; vector < vectors; ++vector) {
    ActionHead{passOf(vector)}.backward(byLogProbs[vector], entropyBonus, chunk.gradient, sums.entropy);
  }
}

void valueLoss(const PpoLoss& loss, const LossChunk& chunk, LossTerms& sums) {
  for (int row = 0; row < chunk.rows; row += kLanes) {
    const LaneSamples samples(loss.samples + chunk.firstRow + row, chunk.rows - row);
    Floats value = load(chunk.outputs + row);
    Ints flat{};
    if (loss.valueClipRange > 0) {
      const Floats old = gather(loss.values, samples.indices);
      flat = magnitude(value - old) > loss.valueClip();
      value = old + within(-loss.valueClip(), loss.valueClip(), value - old);
    }
    const Floats error = value - gather(loss.returns, samples.indices);
    sums.value += samples.sum(error * error);
    // A product and not a selection, so that an error that is not finite reaches the gradient.
    store(chunk.outputs + row, error * onlyWhere(~flat, splat(2 * loss.valueCoef / loss.rows)));
    if (!loss.stepsLeft) continue;
    float* const second = chunk.outputs + kChunkRows + row;
    const Floats target = gather(loss.stepsLeft, samples.indices);
    store(second, onlyWhere(~(target < 0), (load(second) - target) * (2 * loss.valueCoef / loss.rows)));
  }
}
