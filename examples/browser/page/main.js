import { loadPolicy } from "whorl/infer";
import { drawMap, drawScene, paintValues } from "./draw.js";
import { observe, step, tick, topSpeed } from "./pendulum.js";

const uprightAngle = 0.3;
const trailSteps = 60;

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const scene = /** @type {HTMLCanvasElement} */ (element("scene"));
const map = /** @type {HTMLCanvasElement} */ (element("map"));

async function play() {
  const response = await fetch("policy.safetensors");
  if (!response.ok) throw new Error(`policy.safetensors could not be fetched (${response.status})`);
  const policy = await loadPolicy(await response.arrayBuffer());
  const values = paintValues((state) => policy.value(observe(state)));

  let pendulum = { angle: Math.PI, speed: 0 };
  let trail = [pendulum];
  let [torque, uprightSeconds, held] = [0, 0, false];

  function advance() {
    const action = /** @type {Float32Array} */ (policy.act(observe(pendulum), { deterministic: true }));
    torque = action[0] ?? 0;
    pendulum = step(pendulum, torque);
    trail = [...trail.slice(-trailSteps), pendulum];
    uprightSeconds = Math.abs(pendulum.angle) < uprightAngle ? uprightSeconds + tick : 0;
  }

  /** @param {import("./pendulum.js").Pendulum} state */
  function disturb(state) {
    [pendulum, trail, torque, uprightSeconds] = [state, [state], 0, 0];
  }

  /** @param {PointerEvent} event */
  function drag({ offsetX, offsetY }) {
    const centre = scene.clientWidth / 2;
    if (held) disturb({ angle: Math.atan2(offsetX - centre, centre - offsetY), speed: 0 });
  }

  scene.onpointerdown = (event) => {
    scene.setPointerCapture(event.pointerId);
    held = true;
    drag(event);
  };
  scene.onpointermove = drag;
  scene.onlostpointercapture = () => {
    held = false;
  };
  element("knock").onclick = () => disturb({ ...pendulum, speed: pendulum.speed < 0 ? -topSpeed : topSpeed });

  // The agent acts at the rate that it was trained at, whatever the display's.
  let [before, unplayed] = [performance.now(), 0];
  function frame(/** @type {number} */ now) {
    unplayed = held ? 0 : Math.min(unplayed + (now - before) / 1000, 5 * tick);
    before = now;
    for (; unplayed >= tick; unplayed -= tick) advance();
    drawScene(scene, pendulum.angle - pendulum.speed * (tick - unplayed), torque);
    drawMap(map, values, trail);
    element("upright").textContent = `${uprightSeconds.toFixed(1)} s`;
    element("torque").textContent = `${torque.toFixed(2)} N·m`;
    element("value").textContent = policy.value(observe(pendulum)).toFixed(2);
    requestAnimationFrame(frame);
  }
  frame(before);
}

play().catch((error) => {
  element("problem").textContent = `The agent could not start: ${error.message}`;
});
