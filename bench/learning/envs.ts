// The learning benchmark's own environments.
import * as rod from "../../examples/browser/page/pendulum.js";
import { deriveSeed } from "../../src/core/seeds.js";
import { type Box, box, defineEnv, dict, discrete, type Env, type EnvContext, type Space } from "../../src/index.js";

/** Draws numbers from `low` to `high`. */
function randomFrom(seed: number) {
  let draws = 0;
  return (low: number, high: number) => low + ((high - low) * deriveSeed(seed, draws++)) / 2 ** 32;
}

const clamp = (value: number, low: number, high: number) => Math.min(Math.max(value, low), high);

/** Gymnasium's Pendulum-v1. */
export function pendulum() {
  let [state, steps] = [{ angle: 0, speed: 0 }, 0];
  return defineEnv({
    observationSpace: box({ shape: [3] }),
    actionSpace: box({ low: -rod.topTorque, high: rod.topTorque, shape: [1] }),
    reset({ seed }) {
      const random = randomFrom(seed);
      [state, steps] = [{ angle: random(-Math.PI, Math.PI), speed: random(-1, 1) }, 0];
      return { observation: rod.observe(state) };
    },
    step([torque = 0]) {
      const cost = state.angle ** 2 + 0.1 * state.speed ** 2 + 0.001 * torque ** 2;
      state = rod.step(state, torque);
      return { observation: rod.observe(state), reward: -cost, terminated: false, truncated: ++steps === 200 };
    },
  });
}

/** Gymnasium's MountainCarContinuous-v0. */
export function mountainCar() {
  const [wall, goal] = [-1.2, 0.45];
  let [position, speed, steps] = [0, 0, 0];
  return defineEnv({
    observationSpace: box({ shape: [2] }),
    actionSpace: box({ low: -1, high: 1, shape: [1] }),
    reset({ seed }) {
      [position, speed, steps] = [randomFrom(seed)(-0.6, -0.4), 0, 0];
      return { observation: [position, speed] };
    },
    step([force = 0]) {
      speed = clamp(speed + 0.0015 * force - 0.0025 * Math.cos(3 * position), -0.07, 0.07);
      position = clamp(position + speed, wall, 0.6);
      if (position === wall && speed < 0) speed = 0;
      const terminated = position >= goal && speed >= 0;
      const reward = (terminated ? 100 : 0) - 0.1 * force ** 2;
      return { observation: [position, speed], reward, terminated, truncated: ++steps === 999 };
    },
  });
}

/** Sets these numbers of each observation to 0, as RL Zoo does to velocities. `make` must be synchronous. */
export function hiding<A extends Space>(make: () => Env<Box, A>, indices: readonly number[]): () => Env<Box, A> {
  const hide = <Result>(result: Result) => {
    for (const index of indices) (result as { observation: number[] }).observation[index] = 0;
    return result;
  };
  return () => {
    const env = make();
    return { ...env, reset: (options) => hide(env.reset(options)), step: (action) => hide(env.step(action)) };
  };
}

/**
 * The T-maze of Bakker (2001). A sign at the start says which way to turn at the corridor's far end. The agent may go
 * north, east, south or west, and loses a little for walking into a wall. Evaluation pays only 1 for the right turn,
 * so that its mean return is the share of successes.
 */
export function tMaze(length: number) {
  const [north, east, south] = [0, 1, 2];
  return ({ evaluation }: EnvContext) => {
    const [prize, penalty] = evaluation ? [1, 0] : [4, -0.1];
    let [place, goal, steps] = [0, north, 0];
    const sign = () => (goal === north ? [1, 1, 0] : [0, 1, 1]);
    const observe = () => (place === 0 ? sign() : place < length ? [1, 0, 1] : [0, 1, 0]);
    return defineEnv({
      observationSpace: box({ low: 0, high: 1, shape: [3] }),
      actionSpace: discrete(4),
      reset({ seed }) {
        [place, goal, steps] = [0, seed % 2 ? north : south, 0];
        return { observation: observe() };
      },
      step(move) {
        const turns = move === north || move === south;
        if (turns && place === length)
          return { observation: observe(), reward: move === goal ? prize : penalty, terminated: true };
        const before = place;
        if (!turns) place = clamp(place + (move === east ? 1 : -1), 0, length);
        const reward = place === before ? penalty : 0;
        return { observation: observe(), reward, terminated: false, truncated: ++steps === 1000 };
      },
    });
  };
}

/** A full swing's length in metres, and the share by which a shot may fall short or run long. */
const clubs = [
  { reach: 230, error: 0.15 }, // driver
  { reach: 110, error: 0.1 }, // iron
  { reach: 20, error: 0.1 }, // putter
] as const;

/** A hole of golf, along a line. A ball that stops within half a metre is in. Each stroke costs 1. */
function golf<A extends Space>(actionSpace: A, strokeOf: (action: Parameters<Env<Box, A>["step"]>[0]) => number[]) {
  let [distance, strokes, random] = [0, 0, randomFrom(0)];
  const observe = () => [distance, Math.log1p(distance)];
  return defineEnv({
    observationSpace: box({ shape: [2] }),
    actionSpace,
    reset({ seed }) {
      random = randomFrom(seed);
      [distance, strokes] = [random(100, 500), 0];
      return { observation: observe() };
    },
    step(action) {
      const [club = 0, power = 0] = strokeOf(action);
      const { reach, error } = clubs[club as 0 | 1 | 2];
      distance = Math.abs(distance - reach * power * random(1 - error, 1 + error));
      return { observation: observe(), reward: -1, terminated: distance < 0.5, truncated: ++strokes === 20 };
    },
  });
}

export const mixedGolf = () =>
  golf(dict({ club: discrete(clubs.length), power: box({ low: 0, high: 1, shape: [1] }) }), ({ club, power }) => [
    club,
    power[0] as number,
  ]);

/** A choice for each club and each tenth of the power's range, which stands for that tenth's middle. */
export const binnedGolf = () =>
  golf(discrete(10 * clubs.length), (choice) => [Math.floor(choice / 10), ((choice % 10) + 0.5) / 10]);
