import { loadPolicy } from "whorl/infer";
import { drawBoard } from "./draw.js";
import { env, observe, side } from "./snake.js";

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const board = /** @type {HTMLCanvasElement} */ (element("board"));
const speed = /** @type {HTMLInputElement} */ (element("speed"));
const sleep = (/** @type {number} */ seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

const snake = env({ evaluation: true });
const game = () => /** @type {import("./snake.js").Game} */ (snake.saveState?.());
let isPaused = false;
/** @type {number | undefined} */
let clicked;

element("pause").onclick = () => {
  isPaused = !isPaused;
  element("pause").textContent = isPaused ? "Play" : "Pause";
};
board.onclick = ({ offsetX, offsetY }) => {
  const squares = (/** @type {number} */ pixels) => Math.min(Math.floor((side * pixels) / board.clientWidth), side - 1);
  clicked = side * squares(offsetY) + squares(offsetX);
};

/** @type {(counts: Record<string, number>, probabilities: ArrayLike<number>, isOver: boolean) => void} */
function show(counts, probabilities, isOver) {
  drawBoard(board, game(), probabilities, isOver);
  for (const [id, count] of Object.entries(counts)) element(id).textContent = String(count);
  document.querySelectorAll("progress").forEach((bar, move) => {
    bar.value = probabilities[move] ?? 0;
    /** @type {Element} */ (bar.nextElementSibling).textContent = `${Math.round(100 * bar.value)}%`;
  });
}

async function play() {
  const response = await fetch("policy.safetensors");
  if (!response.ok) throw new Error(`policy.safetensors could not be fetched (${response.status})`);
  /** @type {Awaited<ReturnType<typeof loadPolicy<typeof snake.observationSpace, typeof snake.actionSpace>>>} */
  const policy = await loadPolicy(await response.arrayBuffer());

  for (let games = 1, best = 0; ; games++) {
    // An episode carries whatever the policy remembers, so this page would play a recurrent policy too.
    const episode = policy.startEpisode();
    await snake.reset({ seed: Math.floor(Math.random() * 2 ** 32) });
    for (let apples = 0, isOver = false; ; ) {
      if (clicked !== undefined && !game().body.includes(clicked)) Object.assign(game(), { apple: clicked, hunger: 0 });
      clicked = undefined;
      const { observation, actionMask } = observe(game());
      show({ apples, best, games }, episode.distribution(observation, { actionMask }).probabilities, isOver);
      await sleep(isOver ? 1.5 : 1 / speed.valueAsNumber);
      if (isOver) break;
      if (isPaused) continue;

      const result = await snake.step(episode.act(observation, { deterministic: true, actionMask }));
      apples += result.reward;
      best = Math.max(best, apples);
      isOver = result.terminated || Boolean(result.truncated);
    }
  }
}

play().catch((error) => {
  element("problem").textContent = `The agent could not start: ${error.message}`;
});
