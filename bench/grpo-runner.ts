// whorl's GRPO step in a process of its own, so that its memory can be measured. Argument: the prompts' tokens.
import { createInterface } from "node:readline";
import { benchmarkTrainer, randomModel } from "./language-workload.js";

const trainer = await benchmarkTrainer(randomModel(), Number(process.argv[2]), "cpu");
await trainer.train({ steps: 1 });
console.log("ready");
for await (const _ of createInterface(process.stdin)) console.log((await trainer.train({ steps: 1 })).stepsPerSecond);
