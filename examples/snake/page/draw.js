import { moves, placeOf, side } from "./snake.js";

const colours = { light: "#1b2440", dark: "#161d31", apple: "#ff6b6b", leaf: "#7bd88f", arrow: "#ffb454" };

/**
 * @param {HTMLCanvasElement} canvas
 * @param {import("./snake.js").Game} game
 * @param {ArrayLike<number>} probabilities Of each move.
 * @param {boolean} isOver
 */
export function drawBoard(canvas, { body, heading, apple }, probabilities, isOver) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const scale = canvas.width / side;

  /** Puts the origin in the middle of a cell, with x pointing the way of a move. A cell is then 1 wide. */
  function enter(/** @type {number} */ cell, move = 1) {
    const [{ x, y }, way] = [placeOf(cell), moves[move] ?? moves[1]];
    const [cosine, sine] = [scale * way.x, scale * way.y];
    context.setTransform(cosine, sine, -sine, cosine, scale * (x + 0.5), scale * (y + 0.5));
  }
  /** @type {(colour: string, width: number, ...points: [number, number][]) => void} */
  const line = (colour, width, ...points) => {
    Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "round", lineJoin: "round" });
    context.beginPath();
    for (const point of points) context.lineTo(...point);
    context.stroke();
  };
  /** @type {(colour: string, width: number, x: number, y: number) => void} */
  const dot = (colour, width, x, y) => line(colour, width, [x, y], [x + 0.001, y]);

  for (let cell = 0; cell < side * side; cell++) {
    enter(cell);
    context.fillStyle = (cell + placeOf(cell).y) % 2 ? colours.light : colours.dark;
    context.fillRect(-0.5, -0.5, 1, 1);
  }

  enter(apple);
  dot(colours.apple, 0.6, 0, 0.04);
  line(colours.leaf, 0.1, [0.02, -0.26], [0.14, -0.36]);

  // From the tail, which is thinner and bluer, to the head.
  for (let index = body.length - 1; index > 0; index--) {
    const [cell = 0, next = 0] = [body[index], body[index - 1]];
    const [from, to, back] = [placeOf(cell), placeOf(next), index / body.length];
    const colour = `hsl(${165 + 55 * back} ${isOver ? 10 : 62}% ${58 - 10 * back}%)`;
    enter(cell);
    line(colour, 0.76 - 0.26 * back, [0, 0], [to.x - from.x, to.y - from.y]);
  }

  const [head = 0] = body;
  enter(head, heading);
  for (const y of [-0.17, 0.17]) {
    dot("white", 0.22, 0.08, y);
    dot(colours.dark, 0.12, 0.12, y);
  }

  for (const move of isOver ? [] : moves.keys()) {
    enter(head, move);
    context.globalAlpha = probabilities[move] ?? 0;
    line(colours.arrow, 0.09, [0.52, -0.16], [0.68, 0], [0.52, 0.16]);
  }
  context.globalAlpha = 1;
}
