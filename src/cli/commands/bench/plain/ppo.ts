import { type Activation, mlp } from "../../../../policies/model-spec.js";
import { addScaled, dot, filled, Network } from "./networks.js";

function networkOf(inputs: number, outputs: number, hidden = [64, 64], activation: Activation = "tanh"): Network {
  return new Network(mlp("plain", inputs, outputs, { hidden, activation }));
}

export function forwardRow(): () => void {
  const [actor, critic] = [networkOf(64, 4, [128, 64]), networkOf(64, 1, [128, 64])];
  return () => {
    actor.forward();
    critic.forward();
  };
}

/** Both networks' passes for one sample. The loss, a few operations among some 50,000, is left out. */
export function gradientRow(inputs: number, outputs: number, activation: Activation, isTail = false): () => void {
  const passes = [outputs, 1].map((width) => ({
    network: networkOf(inputs, width, isTail ? [64] : [64, 64], activation),
    outputGradient: filled(width),
  }));
  return () => {
    for (const { network, outputGradient } of passes) {
      network.forward();
      network.backward(outputGradient, isTail);
    }
  };
}

/** Adds the others to the first, and finds its squared norm. */
export function sumGradients(count: number, size: number): () => number {
  const gradients = filled(count * size);
  return () => {
    for (let part = 1; part < count; part++) addScaled(gradients, 0, 1, gradients, part * size, size);
    return dot(gradients, 0, gradients, 0, size);
  };
}

export function cartPoleStep(): () => void {
  const actor = networkOf(4, 2);
  const state = actor.inputs.fill(0);
  return () => {
    const logits = actor.forward();
    const right = Math.random() * (1 + Math.exp((logits[0] ?? 0) - (logits[1] ?? 0))) < 1;
    const [position = 0, speed = 0, angle = 0, spin = 0] = state;
    const [sine, cosine] = [Math.sin(angle), Math.cos(angle)];
    const push = ((right ? 10 : -10) + 0.05 * spin * spin * sine) / 1.1;
    const turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - (0.1 * cosine * cosine) / 1.1));
    state[0] = position + 0.02 * speed;
    state[1] = speed + 0.02 * (push - (0.05 * turn * cosine) / 1.1);
    state[2] = angle + 0.02 * spin;
    state[3] = spin + 0.02 * turn;
    if (Math.abs(position) > 2.4 || Math.abs(angle) > Math.PI / 15) state.fill(0);
  };
}

export function pendulumStep(): () => void {
  const actor = networkOf(3, 1);
  const within = (limit: number, value: number) => Math.max(-limit, Math.min(limit, value));
  let [angle, spin] = [1, 0];
  return () => {
    actor.inputs.set([Math.cos(angle), Math.sin(angle), spin]);
    const noise = Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());
    const torque = within(2, (actor.forward()[0] ?? 0) + noise);
    spin = within(8, spin + 0.05 * (15 * Math.sin(angle) + 3 * torque));
    angle += 0.05 * spin;
  };
}

export function gae(steps: number, envs: number, gamma: number, lambda: number) {
  const size = steps * envs;
  const [rewards, values, finalValues, lastValues] = [filled(size), filled(size, 2), filled(size, 3), filled(envs, 4)];
  const [terminated, truncated] = [new Uint8Array(size), new Uint8Array(size)];
  for (let sample = 0; sample < size; sample += 101) (sample % 2 ? terminated : truncated)[sample] = 1;
  const [advantages, returns] = [new Float32Array(size), new Float32Array(size)];
  const run = () => {
    for (let sample = size - 1; sample >= 0; sample--) {
      const next = sample + envs;
      const following = next < size ? values[next] : lastValues[next - size];
      const nextValue = terminated[sample] ? 0 : ((truncated[sample] ? finalValues[sample] : following) ?? 0);
      const carried = terminated[sample] || truncated[sample] || next >= size ? 0 : (advantages[next] ?? 0);
      const value = values[sample] ?? 0;
      const advantage = (rewards[sample] ?? 0) + gamma * (nextValue + lambda * carried) - value;
      advantages[sample] = advantage;
      returns[sample] = advantage + value;
    }
    return { advantages, returns };
  };
  return { inputs: { rewards, values, finalValues, lastValues, terminated, truncated }, run };
}

export function adam(count: number): () => void {
  const [gradient, parameters] = [filled(count), filled(count, 0.01)];
  const [means, squares] = [new Float32Array(count), new Float32Array(count)];
  let steps = 0;
  return () => {
    steps += 1;
    const [stepSize, squareScale] = [3e-4 / (1 - 0.9 ** steps), 1 / (1 - 0.999 ** steps)];
    for (let index = 0; index < count; index++) {
      const partial = gradient[index] ?? 0;
      const mean = 0.9 * (means[index] ?? 0) + 0.1 * partial;
      const square = 0.999 * (squares[index] ?? 0) + 0.001 * partial * partial;
      means[index] = mean;
      squares[index] = square;
      parameters[index] = (parameters[index] ?? 0) - (stepSize * mean) / (Math.sqrt(square * squareScale) + 1e-5);
    }
  };
}
