// Trains on the tasks that need sight, memory or a mixed action, and gives each one's median score beside its target.
// An argument keeps only the tasks with that text in their names. Without one, it takes about half an hour.
//   --seeds 100,101   instead of 0, 1 and 2, which no tuning used
//   --defaults        leaves out each task's tuned options
//   --options JSON    more options for the trainer, such as '{"threads": 1}'
import { parseArgs } from "node:util";
import { table } from "../src/cli/output.js";
import { formatCount, formatNumber } from "../src/core/format.js";
import { PpoTrainer } from "../src/index.js";
import { median } from "./contenders.js";
import { type Task, tasks } from "./learning/tasks.js";

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seeds: { type: "string", default: "0,1,2" },
    defaults: { type: "boolean", default: false },
    options: { type: "string", default: "{}" },
  },
});
const seeds = flags.seeds.split(",").map(Number);

/** The time includes opening the environment, but not the evaluation. */
async function run(task: Task, seed: number) {
  const started = performance.now();
  const elapsed = () => (performance.now() - started) / 1000;
  const options = { ...task.options, ...(flags.defaults ? {} : task.tuned), ...JSON.parse(flags.options) };
  await using trainer = new PpoTrainer({ env: await task.open(), device: "cpu", ...options, seed });
  const curve: string[] = [];
  const { steps } = await trainer.train({
    onUpdate({ steps, episodeReturn }) {
      if (steps >= ((curve.length + 1) * options.totalSteps) / 10)
        curve.push(formatNumber(episodeReturn ?? Number.NaN));
    },
  });
  const seconds = elapsed();
  const { meanReturn: score } = await trainer.evaluate({ episodes: 200, ...task.evaluation });
  console.error(
    `${task.name}, seed ${seed}: ${formatNumber(score)} after ${seconds.toFixed(1)} s (returns in training: ${curve.join(" ")})`,
  );
  return { score, steps, seconds };
}

const rows = [["Task", "Median", "Target", "Each seed", "Steps", "Slowest run"]];
for (const task of tasks.filter(({ name }) => name.includes(positionals[0] ?? ""))) {
  const runs = [];
  for (const seed of seeds) runs.push(await run(task, seed));
  const scores = runs.map(({ score }) => score);
  rows.push([
    task.name,
    formatNumber(median(scores)),
    task.target,
    scores.map(formatNumber).join(", "),
    formatCount(Math.max(...runs.map(({ steps }) => steps))),
    `${Math.max(...runs.map(({ seconds }) => seconds)).toFixed(1)} s`,
  ]);
}
console.log(table(rows).join("\n"));
