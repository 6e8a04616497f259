// The game of Snake. The trainer and the page both import this one module.
import { defineEnv, discrete, grid } from "whorl/env";

export const side = 10;
const cells = side * side;
/** A snake that goes this long without an apple is only circling. */
const patience = 2 * cells;

/** The actions. Each one's opposite is two places on. */
export const moves = /** @type {const} */ ([
  { name: "Up", x: 0, y: -1 },
  { name: "Right", x: 1, y: 0 },
  { name: "Down", x: 0, y: 1 },
  { name: "Left", x: -1, y: 0 },
]);

/** Cells are numbered row by row. */
export const placeOf = (/** @type {number} */ cell) => ({ x: cell % side, y: Math.floor(cell / side) });

/** @typedef {{ body: number[], heading: number, apple: number, hunger: number, random: number }} Game The head is first. */

/** The agent sees only the board, as three layers: the snake, its head and the apple. */
export function observe(/** @type {Game} */ { body, heading, apple }, board = new Uint8Array(3 * cells)) {
  board.fill(0);
  for (const cell of body) board[cell] = 1;
  board[cells + (body[0] ?? 0)] = 1;
  board[2 * cells + apple] = 1;
  // As in the arcade, the snake cannot turn straight back. Every other move is allowed, however deadly.
  return { observation: board, actionMask: moves.map((_, move) => move !== (heading + 2) % 4) };
}

export function env({ evaluation = false } = {}) {
  // Outside training a crash costs nothing, so that an episode's return is its count of apples.
  const crashReward = evaluation ? 0 : -1;
  /** @type {Game} */
  let game = { body: [], heading: 0, apple: 0, hunger: 0, random: 0 };
  const board = new Uint8Array(3 * cells);

  function dropApple() {
    do {
      game.random = (Math.imul(game.random, 1664525) + 1013904223) >>> 0;
      game.apple = Math.floor((cells * game.random) / 2 ** 32);
    } while (game.body.includes(game.apple));
  }

  return defineEnv({
    observationSpace: grid({ channels: 3, height: side, width: side, low: 0, high: 1 }),
    actionSpace: discrete(moves.length),

    reset({ seed }) {
      const middle = (cells + side) / 2;
      game = { body: [middle, middle - 1, middle - 2], heading: 1, apple: 0, hunger: 0, random: seed };
      dropApple();
      return observe(game, board);
    },

    step(move) {
      const { body } = game;
      const [from, by] = [placeOf(body[0] ?? 0), moves[move] ?? moves[0]];
      const [x, y] = [from.x + by.x, from.y + by.y];
      const head = side * y + x;
      // The tip of the tail moves out of the way in time.
      const bitten = body.includes(head) && head !== body.at(-1);
      if (bitten || x < 0 || x >= side || y < 0 || y >= side)
        return { ...observe(game, board), reward: crashReward, terminated: true };

      const eats = head === game.apple;
      body.unshift(head);
      if (!eats) body.pop();
      const won = body.length === cells;
      if (eats && !won) dropApple();
      game.heading = move;
      game.hunger = eats ? 0 : game.hunger + 1;
      return { ...observe(game, board), reward: eats ? 1 : 0, terminated: won, truncated: game.hunger === patience };
    },

    // Checkpoints use these to resume exactly. The page, too, reads the game through saveState.
    saveState: () => game,
    loadState(/** @type {Game} */ saved) {
      game = saved;
    },
  });
}

/** `whorl train` reads these. The convolutions are the default for a board of this size. */
export const options = {
  totalSteps: 4_000_000,
  hidden: [64],
  numEnvs: 128,
  rolloutSteps: 32,
  epochs: 1,
  learningRate: { from: 2e-3, to: 0 },
  // A far-sighted snake takes the long way round, and so does not trap itself.
  gamma: 0.995,
  gaeLambda: 0.7,
  entropyCoef: 0.03,
};
