import { batchedEnv, box, discrete } from "../../src/index.js";

/** Options that make an update take well under a millisecond. */
export const tiny = { hidden: [8], numEnvs: 2, rolloutSteps: 16, minibatchSize: 8, epochs: 2 };

/** Counts 0, 1, 2, 3 and ends at 3, paying 1 a step. `changes` replaces its members. */
export function counter(changes = {}) {
  return () => {
    let count = 0;
    return {
      observationSpace: box({ shape: [1] }),
      actionSpace: discrete(2),
      reset() {
        count = 0;
        return { observation: [count] };
      },
      step: () => ({ observation: [++count], reward: 1, terminated: count === 3, truncated: false }),
      ...changes,
    };
  };
}

/** The same, batched under either reset rule. `ending` is the flag that ends an episode. */
export function batchedCounter(autoreset, ending = "terminated") {
  return batchedEnv(({ numEnvs }) => {
    const counts = new Float32Array(numEnvs);
    return {
      observationSpace: box({ shape: [1] }),
      actionSpace: discrete(2),
      autoreset,
      reset: () => ({ observations: counts.fill(0) }),
      step() {
        // Nothing may be learned from the reward of a step that only resets.
        const rewards = counts.map((count) => (count === 3 ? 1000 : 1));
        counts.set(counts.map((count) => (count === 3 ? 0 : count + 1)));
        const ended = Uint8Array.from(counts, (count) => count === 3);
        const finalObservations = counts.slice();
        if (autoreset === "same-step") counts.set(counts.map((count) => count % 3));
        return {
          observations: counts,
          rewards,
          terminated: new Uint8Array(numEnvs),
          [ending]: ended,
          finalObservations,
        };
      },
    };
  });
}

/** A seeded walk that pays for staying near zero, with masks and time limits, and can be saved. */
export function walk() {
  let state = { random: 0, position: 0, elapsed: 0 };
  const noise = () => {
    state.random = (Math.imul(state.random, 1664525) + 1013904223) >>> 0;
    return state.random / 2 ** 32 - 0.5;
  };
  const observe = () => ({
    observation: [state.position, state.elapsed],
    actionMask: [state.position > -1, true, state.position < 1],
  });
  return {
    observationSpace: box({ shape: [2] }),
    actionSpace: discrete(3),
    reset({ seed }) {
      state = { random: seed, position: 0, elapsed: 0 };
      return observe();
    },
    step(action) {
      state.position += 0.3 * (action - 1) + noise();
      state.elapsed++;
      const [terminated, truncated] = [Math.abs(state.position) > 1.3, state.elapsed === 11];
      return { ...observe(), reward: -Math.abs(state.position), terminated, truncated };
    },
    saveState: () => state,
    loadState(saved) {
      state = saved;
    },
  };
}

/** Episodes of one step. */
export function bandit({ observationSpace = box({ shape: [1] }), actionSpace, observe = () => [0], pay, mask }) {
  return () => {
    let observation = observe(0);
    return {
      observationSpace,
      actionSpace,
      reset({ seed }) {
        observation = observe(seed);
        return { observation, actionMask: mask?.(observation) };
      },
      step: (action) => ({ observation, reward: pay(action, observation), terminated: true }),
    };
  };
}
