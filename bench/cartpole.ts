import { box, defineEnv, discrete } from "../src/index.js";

/** CartPole as a user would write it: one object for each copy, and a new result at each step. */
export function cartPole() {
  let [position, speed, angle, spin, elapsed] = [0, 0, 0, 0, 0];
  let random = 0;
  const nearZero = () => {
    random = (Math.imul(random, 1664525) + 1013904223) | 0;
    return random / 2 ** 32 / 10;
  };
  return defineEnv({
    observationSpace: box({ shape: [4] }),
    actionSpace: discrete(2),
    reset({ seed }) {
      random = seed | 0;
      [position, speed, angle, spin, elapsed] = [nearZero(), nearZero(), nearZero(), nearZero(), 0];
      return { observation: [position, speed, angle, spin] };
    },
    step(action) {
      const sine = Math.sin(angle);
      const cosine = Math.cos(angle);
      const push = ((action === 1 ? 10 : -10) + 0.05 * spin * spin * sine) / 1.1;
      const turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - (0.1 * cosine * cosine) / 1.1));
      position += 0.02 * speed;
      speed += 0.02 * (push - (0.05 * turn * cosine) / 1.1);
      angle += 0.02 * spin;
      spin += 0.02 * turn;
      return {
        observation: [position, speed, angle, spin],
        reward: 1,
        terminated: Math.abs(position) > 2.4 || Math.abs(angle) > Math.PI / 15,
        truncated: ++elapsed >= 500,
      };
    },
  });
}
