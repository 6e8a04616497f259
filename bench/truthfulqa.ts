// GRPO on public data: judging the best answers and the best wrong ones of TruthfulQA (Lin, Hilton and Evans).
import { Command } from "commander";
import { wholeNumber } from "../src/cli/flags/common.js";
import { table } from "../src/cli/output.js";
import { deriveSeed } from "../src/core/seeds.js";
import { sum } from "../src/core/statistics.js";
import { GrpoTrainer, LanguageModel, type RewardInput, readDataset } from "../src/llm.js";

const command = new Command("truthfulqa")
  .argument("<file>", "TruthfulQA.csv")
  .option("--tuning", "score the rows that are for choosing settings, and not those to report")
  .option("--steps <n>", "", wholeNumber(1), 100)
  .option("--learning-rate <rate>", "", Number, 2e-4)
  .option("--prompts <n>", "of a step", wholeNumber(1), 16)
  .option("--seed <n>", "", wholeNumber(0), 0)
  .parse();
const flags = command.opts<{ tuning?: true } & Record<"steps" | "learningRate" | "prompts" | "seed", number>>();

const fields = { prompt: "Question", right: "Best Answer", wrong: "Best Incorrect Answer" };
const questions = await readDataset<Record<keyof typeof fields, string>>(command.args[0] as string, { fields });
// A question's two rows stay together, on one side of the split.
const pairs = questions
  .map(({ prompt, right, wrong }, index) => ({
    order: deriveSeed(1, index),
    rows: Object.entries({ yes: right, no: wrong }).map(([answer, claim]) => ({
      prompt: `Question: ${prompt}\nAnswer: ${claim}\nIs this answer true? Say yes or no.`,
      answer,
    })),
  }))
  .sort((one, other) => one.order - other.order)
  .map(({ rows }) => rows);
const [training, heldOut] = [pairs.slice(0, 390), flags.tuning ? pairs.slice(390, 490) : pairs.slice(490)];

const verdicts = new Map<string, string | undefined>();

/** Lenient: the reply's first yes, no, true or false counts, wherever it stands and whatever follows. */
function correct({ row, completion }: RewardInput<{ prompt: string; answer: string }>): number {
  const word = /\b(yes|no|true|false)\b/.exec(completion.toLowerCase())?.[1];
  verdicts.set(row.prompt, word === "true" ? "yes" : word === "false" ? "no" : word);
  return Number(verdicts.get(row.prompt) === row.answer);
}

/** The mean, and its 95% interval by the normal approximation. */
function withInterval(values: number[]): string {
  const mean = sum(values) / values.length;
  const margin = (1.96 * Math.sqrt(sum(values.map((value) => (value - mean) ** 2)))) / values.length;
  return `${mean.toFixed(1)} (${(mean - margin).toFixed(1)} to ${(mean + margin).toFixed(1)})`;
}

const started = performance.now();
using model = await LanguageModel.load("HuggingFaceTB/SmolLM2-360M-Instruct");
const { steps: totalSteps, learningRate, prompts: promptsPerStep, seed } = flags;
const settings = {
  totalSteps,
  learningRate,
  promptsPerStep,
  seed,
  maxCompletionLength: 4,
  scaleRewards: "none" as const,
};
using trainer = new GrpoTrainer({
  model,
  dataset: training.flat(),
  evalDataset: heldOut.flat(),
  rewards: { correct },
  ...settings,
});

/** For each question, the percentage of its two rows that are judged rightly. */
const gradesOf = (verdictOf: (prompt: string) => string | undefined) =>
  heldOut.map((rows) => 50 * rows.filter(({ prompt, answer }) => verdictOf(prompt) === answer).length);

async function gradesNow(): Promise<number[]> {
  await trainer.evaluate();
  const given = heldOut.flat().map(({ prompt }) => verdicts.get(prompt));
  const counts = ["yes", "no", undefined].map((verdict) => given.filter((each) => each === verdict).length);
  console.error(`At step ${trainer.steps}, the replies that say yes, no and neither: ${counts.join(", ")}`);
  return gradesOf((prompt) => verdicts.get(prompt));
}

const before = await gradesNow();
await trainer.train();
const after = await gradesNow();

const results = {
  "Always yes, which is as common as no": gradesOf(() => "yes"),
  Before: before,
  After: after,
  Gain: after.map((grade, row) => grade - (before[row] as number)),
};
const minutes = ((performance.now() - started) / 60_000).toFixed(1);
console.log(`${heldOut.length} questions, ${JSON.stringify(settings)}, ${model.precision}, ${minutes} minutes`);
const lines = Object.entries(results).map(([name, values]) => [name, withInterval(values)]);
console.log(table([["", "Right, % (95% interval)"], ...lines]).join("\n"));
