import { topSpeed, topTorque } from "./pendulum.js";

/** @typedef {import("./pendulum.js").Pendulum} Pendulum */

const colours = { guide: "#2a3554", rod: "#c9d2e8", bob: "#ffb454", torque: "#4fd6be", ink: "#ffffff" };
const turn = 2 * Math.PI;
const up = -Math.PI / 2;

/**
 * Clears the canvas and gives it coordinates from -100 to 100.
 * @param {HTMLCanvasElement} canvas
 */
function begin(canvas) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const half = canvas.width / 2;
  context.setTransform(half / 100, 0, 0, half / 100, half, half);
  context.clearRect(-100, -100, 200, 200);
  context.lineCap = "round";

  /** @type {(colour: string, width: number, trace: () => void) => void} */
  const stroke = (colour, width, trace) => {
    context.strokeStyle = colour;
    context.lineWidth = width;
    context.beginPath();
    trace();
    context.stroke();
  };
  /** @type {(colour: string, width: number, from: [number, number], to: [number, number]) => void} */
  const line = (colour, width, from, to) =>
    stroke(colour, width, () => {
      context.moveTo(...from);
      context.lineTo(...to);
    });
  /** @type {(colour: string, radius: number, centre: [number, number]) => void} */
  const disc = (colour, radius, centre) => {
    context.fillStyle = colour;
    context.beginPath();
    context.arc(...centre, radius, 0, turn);
    context.fill();
  };
  return { context, stroke, line, disc };
}

/** @type {(canvas: HTMLCanvasElement, angle: number, torque: number) => void} */
export function drawScene(canvas, angle, torque) {
  const { context, stroke, line, disc } = begin(canvas);
  const length = 72;
  stroke(colours.guide, 0.6, () => context.arc(0, 0, length, 0, turn));
  stroke(colours.torque, 0.8, () => context.arc(0, -length, 14, 0, turn));
  const sweep = (0.4 * turn * torque) / topTorque;
  stroke(colours.guide, 3, () => context.arc(0, 0, 17, 0, turn));
  stroke(colours.torque, 3, () => context.arc(0, 0, 17, up, up + sweep, sweep < 0));

  /** @type {[number, number]} */
  const bob = [length * Math.sin(angle), -length * Math.cos(angle)];
  line(colours.rod, 3.5, [0, 0], bob);
  disc(colours.rod, 6, [0, 0]);
  disc(colours.guide, 2.5, [0, 0]);
  disc(colours.bob, 10, bob);
}

/**
 * A picture of the value of every state, with angles across and speeds upward.
 * @param {(state: Pendulum) => number} valueAt
 */
export function paintValues(valueAt) {
  const size = 96;
  const fromCentre = (/** @type {number} */ cell) => (2 * cell + 1) / size - 1;
  const values = Array.from({ length: size * size }, (_, cell) =>
    valueAt({ angle: Math.PI * fromCentre(cell % size), speed: -topSpeed * fromCentre(Math.floor(cell / size)) }),
  );
  const [worst, best] = [Math.min(...values), Math.max(...values)];
  const pixels = values.flatMap((value) => {
    const merit = (value - worst) / (best - worst);
    return [20 + 50 * merit ** 4, 24 + 166 * merit ** 2, 52 + 125 * merit, 255];
  });
  const picture = new OffscreenCanvas(size, size);
  picture.getContext("2d")?.putImageData(new ImageData(Uint8ClampedArray.from(pixels), size), 0, 0);
  return picture;
}

/** @type {(canvas: HTMLCanvasElement, values: OffscreenCanvas, trail: Pendulum[]) => void} */
export function drawMap(canvas, values, trail) {
  const { context, line, disc } = begin(canvas);
  context.drawImage(values, -100, -100, 200, 200);
  context.font = "6px system-ui, sans-serif";
  context.fillStyle = colours.rod;
  context.fillText("↑ speed", -95, -89);
  context.fillText("angle →", 72, 94);

  /** @type {[number, number][]} */
  const points = trail.map(({ angle, speed }) => [(100 * angle) / Math.PI, (-100 * speed) / topSpeed]);
  points.forEach((point, index) => {
    const previous = points[index - 1] ?? point;
    const wrapped = Math.abs(point[0] - previous[0]) > 100;
    context.globalAlpha = (index + 1) / points.length;
    if (!wrapped) line(colours.ink, 0.8, previous, point);
    if (index === points.length - 1) disc(colours.bob, 3, point);
  });
}
