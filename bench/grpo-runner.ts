// whorl's GRPO step in a process of its own, so that its memory can be measured. Arguments: the prompts' tokens,
// and the precision.
import { createInterface } from "node:readline";
import { precisionChecks } from "../src/llm/precision.js";
import { benchmarkTrainer, randomModel } from "./language-workload.js";

const precision = precisionChecks.precision(process.argv[3], "The precision");
const trainer = await benchmarkTrainer(randomModel(), Number(process.argv[2]), { device: "cpu", precision });
await trainer.train({ steps: 1 });
console.log("ready");
for await (const _ of createInterface(process.stdin)) console.log((await trainer.train({ steps: 1 })).stepsPerSecond);
