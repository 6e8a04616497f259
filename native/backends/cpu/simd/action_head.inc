// An action head in training, one sample to a lane: from a policy's outputs to the log probability of the actions that
// were taken, and from the gradient by that back to the outputs.

// The samples in one vector's lanes. Lanes past the chunk's end repeat its last sample and count for nothing.
struct LaneSamples {
  int32_t indices[kLanes];
  Ints live;

  LaneSamples() = default;
  WHORL_INLINE LaneSamples(const int32_t* samples, int remaining) : live(firstLanes(remaining)) {
    if (remaining >= kLanes) {
      std::memcpy(indices, samples, sizeof indices);
      return;
    }
    for (int lane = 0; lane < kLanes; ++lane) indices[lane] = samples[std::min(lane, remaining - 1)];
  }

  WHORL_INLINE float sum(Floats value) const { return sumLanes(onlyWhere(live, value)); }
};

struct HeadPass {
  const ActionHeadView& head;
  const LaneSamples& samples;
  const float* actions;
  const uint8_t* masks;
  float* outputs;  // kChunkRows apart; forward() leaves here what backward() needs
  float* spare;    // as large
};

// Each head's backward() leaves in the outputs the gradient of a loss that changes by `byLogProb` with the log
// probability and that subtracts `entropyBonus` times the entropy. It adds the entropy to `entropySum`.
struct GaussianHead : HeadPass {
  WHORL_INLINE Floats forward() const {
    Floats logProb{};
    for (int dimension = 0; dimension < head.continuous; ++dimension) {
      float* slot = outputs + (head.logits() + dimension) * kChunkRows;
      const Floats action = gather(actions + head.discrete() + dimension, samples.indices, head.dimensions);
      const Floats score = (action - load(slot)) * exp(splat(-head.logStd[dimension]));
      store(slot, score);
      logProb -= fma(score * 0.5f, score, splat(head.logStd[dimension] + kLogSqrtTwoPi));
    }
    return logProb;
  }

  WHORL_INLINE void backward(Floats byLogProb, float entropyBonus, float* logStdGradient, double& entropySum) const {
    if (head.continuous == 0) return;
    float entropy = 0;
    for (int dimension = 0; dimension < head.continuous; ++dimension) {
      float* slot = outputs + (head.logits() + dimension) * kChunkRows;
      const Floats score = load(slot);
      store(slot, byLogProb * score * exp(splat(-head.logStd[dimension])));
      logStdGradient[dimension] += samples.sum(byLogProb * (score * score - 1) - entropyBonus);
      entropy += head.logStd[dimension] + kLogSqrtTwoPi + 0.5f;
    }
    entropySum += samples.sum(splat(entropy));
  }
};

// Turns `count` logits into log probabilities, and writes the probabilities beside them.
WHORL_INLINE void logSoftmax(float* logits, float* probabilities, int count) {
  const int end = count * kChunkRows;
  Floats largest = load(logits), total{};
  for (int slot = kChunkRows; slot < end; slot += kChunkRows) largest = atLeast(largest, load(logits + slot));
  for (int slot = 0; slot < end; slot += kChunkRows) {
    const Floats weight = exp(load(logits + slot) - largest);
    store(probabilities + slot, weight);
    total += weight;
  }
  const Floats logTotal = log(total), share = 1 / total;
  for (int slot = 0; slot < end; slot += kChunkRows) {
    store(logits + slot, load(logits + slot) - largest - logTotal);
    store(probabilities + slot, load(probabilities + slot) * share);
  }
}

WHORL_INLINE Floats entropyOf(const float* logProbs, const float* probabilities, int count) {
  Floats entropy{};
  for (int slot = 0; slot < count * kChunkRows; slot += kChunkRows) {
    entropy -= load(probabilities + slot) * load(logProbs + slot);
  }
  return entropy;
}

struct CategoricalHead : HeadPass {
  WHORL_INLINE Floats forward() const {
    // Finite, so that a forbidden choice's probability of exactly zero cancels it.
    constexpr float kForbidden = -1e30f;
    for (int input = 0; masks && input < head.logits(); ++input) {
      float* slot = outputs + input * kChunkRows;
      store(slot, select(gather(masks + input, samples.indices, head.logits()) != 0, load(slot), splat(kForbidden)));
    }
    Floats logProb{};
    for (int dimension = 0, first = 0; dimension < head.discrete(); first += head.choices[dimension++] * kChunkRows) {
      const Floats action = gather(actions + dimension, samples.indices, head.dimensions);
      logSoftmax(outputs + first, spare + first, head.choices[dimension]);
      for (int choice = 0; choice < head.choices[dimension]; ++choice) {
        logProb += onlyWhere(action == static_cast<float>(choice), load(outputs + first + choice * kChunkRows));
      }
    }
    return logProb;
  }

  WHORL_INLINE void backward(Floats byLogProb, float entropyBonus, double& entropySum) const {
    for (int dimension = 0, first = 0; dimension < head.discrete(); first += head.choices[dimension++] * kChunkRows) {
      const Floats action = gather(actions + dimension, samples.indices, head.dimensions);
      const Floats entropy = entropyOf(outputs + first, spare + first, head.choices[dimension]);
      entropySum += samples.sum(entropy);
      for (int choice = 0; choice < head.choices[dimension]; ++choice) {
        const int slot = first + choice * kChunkRows;
        const Floats byProbability = (load(outputs + slot) + entropy) * entropyBonus - byLogProb;
        const Floats taken = onlyWhere(action == static_cast<float>(choice), byLogProb);
        store(outputs + slot, fma(load(spare + slot), byProbability, taken));
      }
    }
  }
};

// Choices and continuous numbers are independent, so their log probabilities add, as their entropies do.
struct ActionHead {
  HeadPass pass;

  WHORL_INLINE Floats forward() const { return CategoricalHead{pass}.forward() + GaussianHead{pass}.forward(); }

  WHORL_INLINE void backward(Floats byLogProb, float entropyBonus, float* logStdGradient, double& entropySum) const {
    CategoricalHead{pass}.backward(byLogProb, entropyBonus, entropySum);
    GaussianHead{pass}.backward(byLogProb, entropyBonus, logStdGradient, entropySum);
  }
};
