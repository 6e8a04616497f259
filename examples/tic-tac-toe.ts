// Self-play with action masks: the opponent is an earlier copy of the policy itself.
// Run with: npx tsx examples/tic-tac-toe.ts
import {
  type Box,
  box,
  consoleLogger,
  type Discrete,
  defineEnv,
  discrete,
  logTo,
  type Policy,
  PpoTrainer,
} from "whorl";

/** Each cell is 1 for the player to move, -1 for the other, or 0. */
type Board = number[];
type Player = (board: Board) => number;

const lines = ["012", "345", "678", "036", "147", "258", "048", "246"].map((line) => [...line].map(Number));
const emptyBoard = (): Board => new Array(9).fill(0);
const freeCells = (board: Board) => board.map((cell) => cell === 0);

/** Makes the move and turns the board to the other player. `result` is the mover's, once the game is over. */
function move(board: Board, cell: number): { board: Board; result?: 0 | 1 } {
  const turned = board.map((mark, index) => (index === cell ? -1 : -mark));
  if (lines.some((line) => line.every((index) => turned[index] === -1))) return { board: turned, result: 1 };
  return { board: turned, result: turned.includes(0) ? undefined : 0 };
}

const observe = (board: Board) => [
  ...board.map((cell) => Number(cell === 1)),
  ...board.map((cell) => Number(cell === -1)),
];

function playerOf(policy: Policy<Box, Discrete>, deterministic: boolean): Player {
  return (board) => policy.act(observe(board), { deterministic, actionMask: freeCells(board) });
}

// Old opponents stay in the pool, so that the policy does not forget how to beat them.
const opponents: Player[] = [];

function env() {
  let board = emptyBoard();
  let opponent: Player;
  const view = () => ({ observation: observe(board), actionMask: freeCells(board) });

  return defineEnv({
    observationSpace: box({ low: 0, high: 1, shape: [18] }),
    actionSpace: discrete(9),

    reset({ seed }) {
      opponent = opponents[(seed >>> 1) % opponents.length] as Player;
      board = emptyBoard();
      if (seed % 2 === 1) board = move(board, opponent(board)).board;
      return view();
    },

    step(cell) {
      const ours = move(board, cell);
      const theirs = ours.result === undefined ? move(ours.board, opponent(ours.board)) : undefined;
      board = (theirs ?? ours).board;
      const reward = theirs?.result ? -1 : (ours.result ?? 0);
      return { ...view(), reward, terminated: (theirs ?? ours).result !== undefined };
    },
  });
}

const trainer = new PpoTrainer({
  env,
  totalSteps: 300_000,
  numEnvs: 32,
  rolloutSteps: 64,
  minibatchSize: 256,
  epochs: 4,
  activation: "relu",
  learningRate: { from: 3e-3, to: 0 },
  entropyCoef: 0.05,
});
const addOpponent = () => opponents.push(playerOf(trainer.policy.snapshot(), false));

addOpponent();
await trainer.train({
  onUpdate: ({ updates }) => updates % 20 === 0 && addOpponent(),
  listeners: [logTo(consoleLogger())],
});

const learner = playerOf(trainer.policy, true);
const randomPlayer: Player = (board) => {
  const free = board.flatMap((cell, index) => (cell === 0 ? [index] : []));
  return free[Math.floor(Math.random() * free.length)] as number;
};

function playGame(learnerStarts: boolean): "won" | "drew" | "lost" {
  for (let board = emptyBoard(), ourTurn = learnerStarts; ; ourTurn = !ourTurn) {
    const next = move(board, (ourTurn ? learner : randomPlayer)(board));
    if (next.result === 0) return "drew";
    if (next.result === 1) return ourTurn ? "won" : "lost";
    board = next.board;
  }
}

const games = Array.from({ length: 2000 }, (_, game) => playGame(game % 2 === 0));
const share = (outcome: string) =>
  `${outcome} ${(100 * games.filter((game) => game === outcome).length) / games.length}%`;
console.log(
  `Against a random player, starting half the games, it ${share("won")}, ${share("drew")} and ${share("lost")}.`,
);
