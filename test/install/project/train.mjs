import { PpoTrainer, presets } from "whorl";

const preset = presets["CartPole-v1"];
const trainer = new PpoTrainer({ ...preset, seed: 1 });
await trainer.train({ steps: preset.totalSteps });
console.log(JSON.stringify({ evaluation: await trainer.evaluate({ episodes: 20 }) }));
