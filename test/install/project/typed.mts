import { type Evaluation, PpoTrainer, presets } from "whorl";

const preset = presets["CartPole-v1"];
using trainer = new PpoTrainer({ ...preset, seed: 1 });
await trainer.train({ steps: preset.totalSteps });
const evaluation: Evaluation = await trainer.evaluate({ episodes: 20 });
console.log(JSON.stringify({ evaluation }));

// @ts-expect-error The types must have resolved to more than `any`.
export const misspelt = () => new PpoTrainer({ env: "CartPole-v1", gama: 0.9 });
