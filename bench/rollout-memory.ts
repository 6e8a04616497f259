// The memory that a rollout of Atari-sized frames takes: the difference between the peaks of two processes, of which
// one has a long rollout and the other a short one. Given a number of steps, this file is such a process.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { defineEnv, discrete, grid, PpoTrainer } from "../src/index.js";

const shape = { channels: 4, height: 84, width: 84 };
const frameBytes = shape.channels * shape.height * shape.width;
const numEnvs = 16;
const file = fileURLToPath(import.meta.url);

function screen() {
  const observation = new Uint8Array(frameBytes).map(() => 256 * Math.random());
  let steps = 0;
  return defineEnv({
    observationSpace: grid({ ...shape, low: 0, high: 255 }),
    actionSpace: discrete(4),
    reset: () => ({ observation }),
    // A time limit makes the rollout keep an episode's last frame as well.
    step: (action) => ({ observation, reward: action, terminated: false, truncated: ++steps % 200 === 0 }),
  });
}

export function describeRolloutMemory(): string {
  const peakBytes = (steps: number) =>
    Number(execFileSync(process.execPath, [...process.execArgv, file, String(steps)], { encoding: "utf8" }));
  const [short, long] = [16, 528];
  const [least, most] = [peakBytes(short), peakBytes(long)];
  const frames = numEnvs * (long - short);
  const megabytes = (bytes: number) => `${(bytes / 1e6).toFixed(1)} MB`;
  const ratio = ((most - least) / (frames * frameBytes)).toFixed(3);
  return `Memory, ${frames} more frames of 84 x 84 x 4 bytes (${megabytes(frames * frameBytes)}) in a rollout: the process's peak goes from ${megabytes(least)} to ${megabytes(most)}, by ${ratio} times their bytes (target: 1.2)`;
}

if (process.argv[1] === file) {
  const options = { numEnvs, rolloutSteps: Number(process.argv[2]), minibatchSize: 256, epochs: 1 };
  using trainer = new PpoTrainer({ ...options, env: screen, device: "cpu" });
  await trainer.train({ steps: 1 });
  console.log(1024 * process.resourceUsage().maxRSS);
}
