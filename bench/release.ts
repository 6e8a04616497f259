// This whorl beside another, such as the last release. Arguments: its built checkout, and text that names must hold.
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { root } from "../scripts/lib/run.js";
import { measureSpeed, workloads } from "../src/algorithms/ppo/workloads.js";
import { table } from "../src/cli/output.js";
import { formatNumber } from "../src/core/format.js";
import type { PpoOptions } from "../src/index.js";
import type { LanguageModel } from "../src/llm.js";
import { type Contender, calling, takeTurns, uniform } from "./contenders.js";
import { benchmarkTrainer, newTokens, randomModel, randomPrompts, threads } from "./language-workload.js";

const [other, filter = ""] = process.argv.slice(2);
if (other === undefined) throw new Error("Give the folder of a built checkout to compare with");

type Whorl = typeof import("../src/index.js") & typeof import("../src/llm.js");
async function open(checkout: string): Promise<Whorl> {
  const load = (entry: string) => import(pathToFileURL(join(checkout, "dist", entry)).href);
  return { ...(await load("index.js")), ...(await load("llm.js")) };
}
const [ours, theirs] = [await open(root), await open(resolve(other))];

/** Costs next to nothing, so that what whorl spends on each step of a user's environment shows. */
const drifting =
  ({ box, defineEnv }: Whorl) =>
  () => {
    let [place, steps] = [0, 0];
    return defineEnv({
      observationSpace: box({ shape: [2] }),
      actionSpace: box({ low: -1, high: 1, shape: [1] }),
      reset({ seed }) {
        [place, steps] = [seed / 2 ** 32, 0];
        return { observation: [place, 0] };
      },
      step([push = 0]) {
        place += push / 10;
        return { observation: [place, push], reward: -Math.abs(place), terminated: ++steps === 50 };
      },
    });
  };

interface Case {
  turns: number;
  start(whorl: Whorl): Contender | Promise<Contender>;
}

/** A new trainer each turn, since a policy that has long since learned its task is no typical one. */
const ppo = (optionsFor: (whorl: Whorl) => PpoOptions): Case => ({
  turns: 41,
  start: (whorl) => ({
    async rate(seconds) {
      using trainer = new whorl.PpoTrainer({ device: "cpu", ...optionsFor(whorl) });
      return await measureSpeed(trainer, seconds);
    },
  }),
});

const forward = (rows: number): Case => ({
  turns: 21,
  start({ ActorCritic, box, discrete }) {
    const model = new ActorCritic({ observationSpace: box({ shape: [64] }), actionSpace: discrete(4), threads: 1 });
    const observations = uniform(64 * rows, 1);
    return calling(() => model.forward(observations));
  },
});

const grpo = (promptTokens: number): Case => ({
  turns: 15,
  async start(whorl) {
    const trainer = await benchmarkTrainer(randomModel(), promptTokens, { device: "cpu" }, whorl);
    const options = { steps: 1, listeners: [{ onWarning() {} }] }; // random weights never finish a reply
    return { rate: async () => (await trainer.train(options)).stepsPerSecond, close: () => trainer.dispose() };
  },
});

const withModel = (call: (model: LanguageModel, whorl: Whorl) => Promise<unknown>): Case => ({
  turns: 21,
  async start(whorl) {
    const model = await whorl.LanguageModel.load(randomModel(), { threads, device: "cpu" });
    return {
      async rate() {
        const started = performance.now();
        await call(model, whorl);
        return 1000 / (performance.now() - started);
      },
      close: () => model.dispose(),
    };
  },
});

const generation = (batch: number) =>
  withModel((model) =>
    model.generate({ prompts: randomPrompts(batch, 64), maxTokens: newTokens, stopTokenIds: [], seed: 0 }),
  );

const cases: Record<string, Case> = {
  "PPO defaults, CartPole": ppo(() => ({ env: "CartPole-v1" })),
  "PPO defaults, Pendulum": ppo(() => ({ env: "Pendulum-v1" })),
  "PPO defaults, TypeScript": ppo((whorl) => ({ env: drifting(whorl) })),
  "PPO small": ppo(() => workloads.small),
  "PPO wide": ppo(() => workloads.wide),
  "PPO pendulum": ppo(() => workloads.pendulum),
  "Forward, batch 1": forward(1),
  "Forward, batch 64": forward(64),
  "GRPO step, 64-token prompts": grpo(64),
  "GRPO step, 256-token prompts": grpo(256),
  "Generation, batch 1": generation(1),
  "Generation, batch 8": generation(8),
  "Generation, batch 32": generation(32),
  Search: withModel((generator, { treeSearch }) =>
    treeSearch({
      generator,
      prompts: randomPrompts(1, 64),
      check: ({ completion }) => completion.length % 2,
      maxCompletionLength: 64,
      stopTokenIds: [],
      chat: false,
    }),
  ),
};

const rows = [];
for (const [name, { turns, start }] of Object.entries(cases).filter(([name]) => name.includes(filter))) {
  const sides = [await start(ours), await start(theirs)] as const;
  const found = await takeTurns(...sides, turns, 0.5);
  for (const side of sides) await side.close?.();
  rows.push([name, ...[found.ours, found.peer, found.ratio, found.least, found.most].map(formatNumber)]);
}
console.log(table([["Steps or calls a second", "This", "That", "Ratio", "Least", "Most"], ...rows]).join("\n"));
