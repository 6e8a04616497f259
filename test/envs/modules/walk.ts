// Needs a compiler, for its enum. Odd copies are asynchronous, and only every third has masks.
enum Move {
  Stay = 1,
}

export function env({ index, evaluation }: { index: number; evaluation: boolean }) {
  let state = { random: 0, position: 0, elapsed: 0 };
  const observe = () => ({
    observation: { place: [state.position, index], late: state.elapsed > 5 ? 1 : 0 },
    actionMask: index % 3 === 2 ? [state.position > -0.2, true, state.position < 0.2] : undefined,
  });
  const step = (action: number) => {
    state.random = (Math.imul(state.random, 1664525) + 1013904223) >>> 0;
    state.position += 0.3 * (action - Move.Stay) + state.random / 2 ** 32 - 0.5;
    const [terminated, truncated] = [Math.abs(state.position) > 1.3, ++state.elapsed === 11];
    const reward = (evaluation ? 10 : 0) - Math.abs(state.position);
    return { ...observe(), reward, terminated, truncated, info: { index, elapsed: state.elapsed } };
  };
  const place = { kind: "box", shape: [2] };
  return {
    observationSpace: { kind: "dict", spaces: { place, late: { kind: "discrete", n: 2 } } },
    actionSpace: { kind: "discrete", n: 3 },
    reset({ seed }: { seed: number }) {
      state = { random: seed, position: 0, elapsed: 0 };
      return observe();
    },
    step: index % 2 ? (action: number) => new Promise((done) => setImmediate(() => done(step(action)))) : step,
    saveState: () => state,
    loadState(saved: typeof state) {
      state = saved;
    },
  };
}
