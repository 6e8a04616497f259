// The physics of Pendulum-v1, which the agent was trained on.

/** @typedef {{ angle: number, speed: number }} Pendulum The angle is clockwise from upright, within ±π. */

export const tick = 0.05;
export const topSpeed = 8;
export const topTorque = 2;

/** @param {Pendulum} pendulum */
export const observe = ({ angle, speed }) => [Math.cos(angle), Math.sin(angle), speed];

/**
 * @param {Pendulum} pendulum
 * @param {number} torque
 * @returns {Pendulum}
 */
export function step(pendulum, torque) {
  const acceleration = 15 * Math.sin(pendulum.angle) + 3 * torque;
  const speed = Math.min(Math.max(pendulum.speed + acceleration * tick, -topSpeed), topSpeed);
  const angle = pendulum.angle + speed * tick;
  return { angle: Math.atan2(Math.sin(angle), Math.cos(angle)), speed };
}
