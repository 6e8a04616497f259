// Generalised advantage estimation. Every path does the same arithmetic in the same order, so an environment's
// advantages do not depend on how many others there are.

constexpr int kGaeLead = 256;

WHORL_INLINE void prefetchSamples(const Gae& op, size_t sample) {
  for (const float* array : {op.rewards, op.values, op.finalValues}) prefetch(array, sample);
  for (const float* array : {op.advantages, op.returns}) prefetch(array, sample);
  for (const uint8_t* array : {op.terminated, op.truncated}) prefetch(array, sample);
}

// The temporal-difference errors of kLanes neighbouring samples.
struct TdErrors {
  Floats errors;
  Ints ongoing;  // where the episode has a next step

  WHORL_INLINE TdErrors(const Gae& op, size_t sample, const float* nextValues) {
    const Ints alive = widen(op.terminated + sample) == 0;
    const Ints uncut = widen(op.truncated + sample) == 0;
    const Floats future = onlyWhere(alive, select(uncut, load(nextValues), load(op.finalValues + sample)));
    errors = load(op.rewards + sample) + op.gamma * future - load(op.values + sample);
    ongoing = alive & uncut;
  }
};

// Stores one sample's results, and returns its advantage.
WHORL_INLINE float gaeSample(const Gae& op, size_t sample, float nextValue, float nextAdvantage) {
  const bool alive = !op.terminated[sample], uncut = !op.truncated[sample];
  const float future = !alive ? 0 : uncut ? nextValue : op.finalValues[sample];
  const float carried = alive && uncut ? nextAdvantage : 0;
  const float value = op.values[sample];
  const float advantage = (op.rewards[sample] + op.gamma * future - value) + op.gamma * op.lambda * carried;
  op.advantages[sample] = advantage;
  op.returns[sample] = advantage + value;
  return advantage;
}

// Time is the outer loop and environments are the lanes, so memory is read a whole row at a time, and the row after is
// still in cache.
bool gaeByRows(const Gae& shared, int begin, int end, bool continued) {
  const Gae op = shared;  // a copy that the stores cannot alias
  const float decay = op.gamma * op.lambda;
  // Zero times anything finite is zero, and anything else is NaN.
  Floats vectorResidue{};
  float residue = 0;
  for (int step = op.steps - 1; step >= 0; --step) {
    const size_t row = static_cast<size_t>(step) * op.envs;
    const bool last = step == op.steps - 1, carries = continued || !last;
    const float* nextValues = last ? op.lastValues : op.values + row + op.envs;
    const float* nextAdvantages = op.advantages + row + op.envs;
    int env = begin;
    for (; env + kLanes <= end; env += kLanes) {
      const size_t sample = row + env;
      // The hardware's prefetcher does not foresee the jump back to the row before.
      prefetchSamples(op, sample + kGaeLead - (env + kGaeLead < end ? 0 : op.envs + (end - begin)));
      const TdErrors td(op, sample, nextValues + env);
      const Floats carried = carries ? onlyWhere(td.ongoing, load(nextAdvantages + env)) : Floats{};
      const Floats value = load(op.values + sample), advantage = td.errors + decay * carried;
      store(op.advantages + sample, advantage);
      store(op.returns + sample, advantage + value);
      vectorResidue += advantage * 0;
    }
    for (; env < end; ++env)
      residue += gaeSample(op, row + env, nextValues[env], carries ? nextAdvantages[env] : 0) * 0;
  }
  return residue + sumLanes(vectorResidue) == 0;
}

// For rows too short to fill the lanes, which then run along time. That leaves a product and a sum for each sample to
// do in turn, with no branch. An episode's end is a factor of zero, so what is not finite spreads to the first row.
template <bool OneEnv>
bool gaeAlongTime(const Gae& shared, bool continued) {
  const Gae op = shared;
  const size_t envs = op.envs, lastRow = (op.steps - 1) * envs;
  float residue = 0, advantage = 0;
  size_t sample = lastRow + envs;
  while (sample > lastRow / kLanes * kLanes) {
    const bool last = --sample >= lastRow;
    advantage = gaeSample(op, sample, last ? op.lastValues[sample - lastRow] : op.values[sample + envs],
                          continued || !last ? op.advantages[sample + envs] : 0);
    residue += advantage * 0;
  }
  while (sample > 0) {
    sample -= kLanes;
    prefetchSamples(op, sample - kGaeLead);
    const TdErrors td(op, sample, op.values + sample + envs);
    const Floats decays = onlyWhere(td.ongoing, splat(op.gamma * op.lambda));
    WHORL_UNROLL
    for (int lane = kLanes - 1; lane >= 0; --lane) {
      advantage = td.errors[lane] + decays[lane] * (OneEnv ? advantage : op.advantages[sample + lane + envs]);
      op.advantages[sample + lane] = advantage;
      op.returns[sample + lane] = advantage + op.values[sample + lane];
    }
  }
  return residue == 0 && allFinite(op.advantages, envs);
}

bool gae(const Gae& op, int begin, int end, bool continued) {
  if (op.envs < kFewEnvs && op.envs % kLanes != 0) {
    if (op.envs == 1 ? gaeAlongTime<true>(op, continued) : gaeAlongTime<false>(op, continued)) return true;
  }
  // This also keeps what is not finite within its episode.
  return gaeByRows(op, begin, end, continued);
}
