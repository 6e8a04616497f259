// An environment that costs next to nothing, so that the server is what is measured. Its observation says
// whose episode it is and all that has happened in it, so that any cross-talk shows.
import { box, defineEnv, discrete } from "whorl";

export function env() {
  let [seed, steps, total] = [0, 0, 0];
  return defineEnv({
    observationSpace: box({ shape: [3] }),
    actionSpace: discrete(2),
    reset(options) {
      [seed, steps, total] = [options.seed, 0, 0];
      return { observation: [seed, steps, total] };
    },
    step(action) {
      steps++;
      total += action;
      return { observation: [seed, steps, total], reward: action, terminated: false };
    },
  });
}
