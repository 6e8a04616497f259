// Continuous control: steer a drifting hovercraft to its dock and stop there.
// Run with: npx tsx examples/hovercraft.ts
import { consoleLogger, logTo, PpoTrainer } from "whorl";
import { env, options } from "./hovercraft-env.js";

const trainer = new PpoTrainer({ ...options, env });

/** Drives the environment by hand, as a product that uses the policy would. */
async function dockingRate(): Promise<string> {
  const trials = 200;
  const craft = env();
  let docked = 0;
  for (let seed = 0; seed < trials; seed++) {
    let { observation } = await craft.reset({ seed });
    for (;;) {
      const result = await craft.step(trainer.policy.act(observation, { deterministic: true }));
      observation = result.observation;
      if (result.terminated) docked++;
      if (result.terminated || result.truncated) break;
    }
  }
  return `${(100 * docked) / trials}%`;
}

console.log(`Before training it docks ${await dockingRate()} of the time.`);
await trainer.train({ listeners: [logTo(consoleLogger())] });
console.log(`After ${trainer.steps} steps it docks ${await dockingRate()} of the time.`);
