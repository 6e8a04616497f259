import { join } from "node:path";
import * as snake from "../../examples/snake/page/snake.js";
import { pythonEnvironment } from "../../scripts/lib/python.js";
import { root } from "../../scripts/lib/run.js";
import { type EnvSource, gymEnv, type PpoHyperparameters } from "../../src/index.js";
import type { EvaluateOptions } from "../../src/training/events.js";
import { cartPole } from "../cartpole.js";
import { binnedGolf, hiding, mixedGolf, mountainCar, pendulum, tMaze } from "./envs.js";

export interface Task {
  name: string;
  target: string;
  open(): EnvSource | Promise<EnvSource>;
  /** What a user must say in any case. */
  options: PpoHyperparameters & { totalSteps: number };
  /** What the target needs beyond the defaults. Tuning used seeds from 100 up. */
  tuned?: PpoHyperparameters;
  evaluation?: EvaluateOptions;
}

/** By the rules that gymnax's and PureJaxRL's scores have: three actions, none sticky, and at most 1,000 steps. */
function breakout() {
  process.env.PYTHONPATH = join(root, "bench/learning");
  return gymEnv("minatar_games:MinAtar/Breakout-v1", {
    python: join(pythonEnvironment("bench/learning/requirements.txt"), "python"),
    kwargs: { sticky_action_prob: 0, max_episode_steps: 1000 },
  });
}

const falling = (from: number, to = 0) => ({ from, to });

const golf = {
  options: { totalSteps: 1_000_000 },
  tuned: { numEnvs: 16, rolloutSteps: 128, minibatchSize: 256, epochs: 4, learningRate: falling(2e-3) },
  evaluation: { episodes: 2000 },
};

// The first three have as many steps as RL Zoo gives them.
export const tasks: Task[] = [
  {
    name: "CartPole, no velocities",
    target: "500 in 60 s",
    open: () => hiding(cartPole, [1, 3]),
    options: { recurrent: "gru", totalSteps: 100_000 },
  },
  {
    name: "Pendulum, no velocity",
    target: "-218 in 60 s",
    open: () => hiding(pendulum, [2]),
    options: { recurrent: "gru", totalSteps: 100_000 },
    evaluation: { episodes: 1000 },
  },
  {
    name: "MountainCarContinuous, no velocity",
    target: "91.5 in 60 s",
    open: () => hiding(mountainCar, [1]),
    options: { recurrent: "gru", totalSteps: 300_000 },
    // Independent noise cancels out before the car has climbed anywhere.
    tuned: { noiseCorrelation: 0.9 },
  },
  ...[10, 20, 30, 50].map(
    (length): Task => ({
      name: `T-maze ${length}`,
      target: "0.95",
      open: () => tMaze(length),
      options: { recurrent: "gru", totalSteps: 200_000 },
    }),
  ),
  {
    name: "MinAtar Breakout",
    target: "40 in 10M steps",
    open: breakout,
    // A run is whole rollouts, and this many stay within 10M.
    options: { totalSteps: 9_990_000 },
    tuned: {
      conv: [{ channels: 16, kernel: 3 }],
      numEnvs: 64,
      minibatchSize: 512,
      learningRate: falling(4e-3),
      gamma: 0.998,
      gaeLambda: 0.95,
      // With less, or in a shorter run, it often settles on one line of play, which ends at about 23 bricks.
      entropyCoef: falling(0.2, 0.02),
    },
    // The game has only two openings, so the likeliest actions would play only two games.
    evaluation: { deterministic: false },
  },
  {
    name: "Snake",
    target: "45 in 600 s",
    open: () => snake.env,
    options: { totalSteps: snake.options.totalSteps },
    tuned: snake.options,
  },
  { ...golf, name: "Golf, a club and a power", target: "above the next", open: () => mixedGolf },
  {
    ...golf,
    name: "Golf, the power binned in ten",
    target: "",
    open: () => binnedGolf,
    tuned: { ...golf.tuned, entropyCoef: falling(0.2) },
  },
];
