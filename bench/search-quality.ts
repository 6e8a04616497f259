// Whether forks find more answers than independent samples do, for the same number of generated tokens.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { Command } from "commander";
import { makeTask, taskNames } from "../src/algorithms/grpo/tasks.js";
import { treeRlForking } from "../src/algorithms/search/options.js";
import { passAtK } from "../src/algorithms/search/result.js";
import { precisionFlag, quantizeFlag, wholeNumber } from "../src/cli/flags/common.js";
import { table } from "../src/cli/output.js";
import { at } from "../src/core/arrays.js";
import { defined, number, oneOf } from "../src/core/checks.js";
import { tryParseJson } from "../src/core/json.js";
import { deriveSeed } from "../src/core/seeds.js";
import { sum } from "../src/core/statistics.js";
import {
  type Complete,
  checkGenerator,
  type Generated,
  type Request,
  registerGenerator,
} from "../src/llm/generator.js";
import type { LoadModelOptions } from "../src/llm/model.js";
import { statedAnswers } from "../src/llm/rewards/answers/find.js";
import { mathIn } from "../src/llm/rewards/answers/prose.js";
import { parseQuantity } from "../src/llm/rewards/answers/quantity.js";
import {
  LanguageModel,
  numericAnswer,
  readDataset,
  type SearchNode,
  type SearchResult,
  treeSearch,
} from "../src/llm.js";

const { problems, minutes, out, ...flags } = new Command("search-quality")
  .option("--task <name>", "largest or sum", "sum")
  .option("--data <file>", "problems whose answers are numbers, in place of the task")
  .option("--prompt-column <name>", "of --data", "question")
  .option("--model <folder or hub id>")
  .addOption(precisionFlag())
  .addOption(quantizeFlag())
  .option("--problems <n>", "at most", wholeNumber(2), 200)
  .option("--minutes <n>", "after which no problem is begun; 0 only reports on --out", Number, 1e6)
  .option("--out <file>", "gets a line for each problem; a second run continues it")
  .option("--trees <n>", "of each method, for each problem", wholeNumber(2), 3)
  .option("--length <n>", "of a response, at most", wholeNumber(1), 32)
  .option("--temperature <t>", "", Number, 1)
  .option("--seed <n>", "", wholeNumber(0), 0)
  .parse()
  .opts<
    Record<"task" | "promptColumn", string> &
      Record<"problems" | "minutes" | "trees" | "length" | "temperature" | "seed", number> &
      Partial<Record<"data" | "model" | "out", string>> &
      Pick<LoadModelOptions, "precision" | "quantize">
  >();

// A second branch at a fork mostly learns what the first did, so the candidates spend their four on four forks.
const fourForks = { forksPerTree: 4, branchesPerFork: 1, distinctBranches: true };
const methods = {
  // A tree costs up to about 4.5 of these.
  "Independent samples": { numTrees: Math.ceil(4.5 * (flags.trees - 1)) + 1, rounds: 0, ...treeRlForking },
  "TreeRL's rule": treeRlForking,
  "Distinct, by surprisal": { ...fourForks, ranking: "surprisal" },
  "Distinct, by entropy": { ...fourForks, ranking: "entropy" },
} as const;
type Method = keyof typeof methods;
const names = Object.keys(methods) as Method[];
const [independent, treeRl] = names as [Method, Method];

/** What the file keeps of a node. */
interface Leaf extends Pick<SearchNode, "split" | "share" | "correct" | "finishReason" | "text"> {
  tokens: number;
  /** Who drew a branch's first token at its fork before it did. */
  repeats: "parent" | "sibling" | null;
}

interface Problem {
  setup: object;
  index: number;
  /** Each tree's trunk comes first. An independent sample is a tree of one leaf. */
  forests: Record<Method, { trees: Leaf[][]; meanScore: number }>;
}

function forestOf({ nodes, meanScore }: SearchResult): Problem["forests"][Method] {
  const trees: Leaf[][] = [];
  for (const [id, { parent, split, share, correct, finishReason, text, tokenIds }] of nodes.entries()) {
    const isTwin = (other: SearchNode) =>
      other.parent === parent && other.split === split && other.tokenIds[0] === tokenIds[0];
    let repeats: Leaf["repeats"] = null;
    if (parent === null) trees.push([]);
    else if (at(nodes, parent).tokenIds[split as number] === tokenIds[0]) repeats = "parent";
    else if (nodes.slice(0, id).some(isTwin)) repeats = "sibling";
    // With one round, every parent is a trunk.
    at(trees, parent ?? id).push({ split, share, correct, finishReason, text, tokens: tokenIds.length, repeats });
  }
  return { trees, meanScore: meanScore as number };
}

/** With one seed, the methods ask for the same trunks and some of the same branches, which are generated once. */
function sharing(complete: Complete): Complete {
  const asked = new Map<string, Promise<Generated>>();
  const keyOf = ({ seed, maxTokens, excluded, prompt }: Request) => [seed, maxTokens, excluded, prompt].join(" ");
  // A distinct branch asks for what follows its first token, which TreeRL's may have drawn too.
  const answer = async (request: Request): Promise<Generated> => {
    const { prompt, maxTokens } = request;
    const whole = await asked.get(keyOf({ ...request, prompt: prompt.subarray(0, -1), maxTokens: maxTokens + 1 }));
    if (!whole || whole.tokenIds[0] !== prompt.at(-1)) return complete(request);
    const { tokenIds, logprobs, entropies, finishReason } = whole;
    const rest = { tokenIds: tokenIds.slice(1), logprobs: logprobs.slice(1), entropies: entropies?.slice(1) ?? null };
    return { ...rest, finishReason };
  };
  return (request) => {
    const generated = asked.get(keyOf(request)) ?? answer(request);
    asked.set(keyOf(request), generated);
    return generated;
  };
}

/** All the methods of several problems run in one batch, which never drains, and read each prompt once. */
async function measure(skips: (index: number) => boolean, keep: (index: number, forests: Problem["forests"]) => void) {
  const numericTasks = taskNames.filter((name) => name !== "last-word");
  const rows = flags.data
    ? await readDataset<{ prompt: string }>(flags.data, { fields: { prompt: flags.promptColumn } })
    : makeTask(oneOf(numericTasks)(flags.task, "--task")).evalDataset;
  const waiting = [...rows.slice(0, problems).entries()].filter(([index]) => !skips(index)).values();
  using model = await LanguageModel.load(flags.model, {
    ...defined({ precision: flags.precision, quantize: flags.quantize }),
    memoryBudgetMb: 3000,
  });
  const native = checkGenerator(model, "model");
  const { info, facts } = native;
  const { temperature, length, trees, seed } = flags;
  const sampling = { temperature, topK: 0, topP: 0.95, stopTokenIds: facts.stopTokenIds, stopStrings: [] };
  const options = {
    ...sampling,
    chat: true,
    check: numericAnswer(),
    numTrees: trees,
    maxCompletionLength: length,
    seed,
  };
  const [problemsAtOnce, longestPrompt, deadline] = [6, 512, Date.now() + 60_000 * minutes];

  const plan = { sampling, longest: longestPrompt + length, requests: 1000, signal: undefined };
  await native.generating(plan, (complete) => {
    const searchWaiting = async () => {
      for (const [index, row] of waiting) {
        const [generator, shared] = [{} as LanguageModel, sharing(complete)];
        registerGenerator(generator, { info, facts, generating: (_, work) => work(shared) });
        const search = async (name: Method) => {
          const [result] = await treeSearch({ ...options, ...methods[name], generator, prompts: [row] });
          return [name, forestOf(result as SearchResult)];
        };
        keep(index, Object.fromEntries(await Promise.all(names.map(search))));
        if (Date.now() > deadline) return;
      }
    };
    return Promise.all(Array.from({ length: problemsAtOnce }, searchWaiting));
  });
}

/** The one number that a reply gives, wherever it stands. A reply that was cut off gives none. */
function answerOf({ text, finishReason }: Leaf): number | string | undefined {
  const [answer, ...others] = statedAnswers(text, (statement) => mathIn(statement, true));
  if (finishReason !== "stop" || !answer || others.length > 0) return undefined;
  const { value } = parseQuantity(answer, true) ?? {};
  return value ? Number(value.numerator) / Number(value.denominator) : answer;
}

const mean = (values: number[]) => sum(values) / values.length;
const tokensOf = (leaves: Leaf[]) => sum(leaves.map(({ tokens }) => tokens));

/** Entry k is the chance that k of the trees hold a hit. It is the mean over every choice of k, so all of them count. */
const curveOf = (hits: boolean[]) => [0, ...passAtK(hits.length, hits.filter(Boolean).length)];

/** One method's figures for one problem. */
function figuresOf({ forests }: Problem, name: Method) {
  const { trees, meanScore } = forests[name];
  const [leaves, answers] = [trees.flat(), trees.map((tree) => tree.map(answerOf))];
  // Each independent sample's answer is sought in turn, in the trees that did not grow from that sample.
  const sought = forests[independent].trees.map(([sample], own) => {
    const answer = answerOf(sample as Leaf);
    const others = answers.filter((_, tree) => tree !== own);
    return curveOf(others.map((given) => answer !== undefined && given.includes(answer)));
  });
  const branches = leaves.filter(({ split }) => split !== null);
  return {
    passes: curveOf(trees.map((tree) => tree.some(({ correct }) => correct === 1))),
    covers: trees.map((_, count) => mean(sought.map((curve) => at(curve, count)))),
    treeTokens: tokensOf(leaves) / trees.length,
    meanScore,
    right: mean(leaves.map(({ correct }) => Number(correct))),
    cutOff: mean(leaves.map(({ finishReason }) => Number(finishReason === "length"))),
    branches: branches.length,
    parents: branches.filter(({ repeats }) => repeats === "parent").length,
    siblings: branches.filter(({ repeats }) => repeats === "sibling").length,
  };
}
type Figures = Record<Method, ReturnType<typeof figuresOf>>;

/**
 * Every method gets the same tokens on average: the most that leaves each a tree to spare. One that can afford 1.8
 * trees gets two on four problems out of five, and one on the fifth.
 */
function summaryOf(sample: Figures[]) {
  const meanOf = (name: Method, of: (figures: Figures[Method]) => number) => mean(sample.map((all) => of(all[name])));
  const costOf = (name: Method) => meanOf(name, ({ treeTokens }) => treeTokens);
  const budget = Math.min(...names.map((name) => costOf(name) * (at(sample, 0)[name].covers.length - 1)));
  const percentages = (name: Method) => {
    const trees = budget / costOf(name);
    const [whole, part] = [Math.floor(trees), trees % 1];
    const afforded = (curve: number[]) => (1 - part) * at(curve, whole) + part * (curve[whole + 1] ?? at(curve, whole));
    const branches = meanOf(name, ({ branches }) => branches) || 1;
    return {
      "Pass rate": meanOf(name, ({ passes }) => afforded(passes)),
      Coverage: meanOf(name, ({ covers }) => afforded(covers)),
      "Right leaves": meanOf(name, ({ right }) => right),
      meanScore: meanOf(name, ({ meanScore }) => meanScore),
      "Redraw the parent's token": meanOf(name, ({ parents }) => parents) / branches,
      "Or a sibling's": meanOf(name, ({ siblings }) => siblings) / branches,
      "Cut off": meanOf(name, ({ cutOff }) => cutOff),
    };
  };
  return { budget, costs: names.map(costOf), rows: names.map(percentages) };
}

function report(done: Problem[]): void {
  const all = done.map(
    (problem) => Object.fromEntries(names.map((name) => [name, figuresOf(problem, name)])) as Figures,
  );
  const { budget, costs, rows } = summaryOf(all);
  const resampled = Array.from(
    { length: 2000 },
    (_, round) => summaryOf(all.map((_, draw) => at(all, deriveSeed(round, draw) % all.length))).rows,
  );
  const measures = Object.keys(at(rows, 0)) as (keyof (typeof rows)[number])[];
  const rowOf = (name: Method, baseline?: Method) => {
    const cells = measures.map((measure) => {
      const of = (from: typeof rows, method?: Method) => (method ? 100 * at(from, names.indexOf(method))[measure] : 0);
      const difference = (from: typeof rows) => of(from, name) - of(from, baseline);
      const sorted = Float64Array.from(resampled, difference).sort();
      return `${difference(rows).toFixed(1)} (${at(sorted, 50).toFixed(1)} to ${at(sorted, 1949).toFixed(1)})`;
    });
    if (baseline) return [`${name} - ${baseline}`, "", ...cells];
    return [name, (budget / at(costs, names.indexOf(name))).toFixed(2), ...cells];
  };
  const differences = [independent, treeRl].flatMap((baseline, place) =>
    names.slice(place + 1).map((name) => rowOf(name, baseline)),
  );
  console.log(`${done.length} problems, with ${JSON.stringify(flags)}, at ${Math.round(budget)} tokens for each.`);
  console.log("Coverage is how often the leaves hold the answer of one more independent sample, right or wrong.");
  console.log("Percentages, with 95% intervals from resampling the problems:");
  console.log(table([["", "Trees", ...measures], ...names.map((name) => rowOf(name)), ...differences]).join("\n"));
}

const setup = JSON.parse(JSON.stringify({ flags, methods }));
const done = new Map<number, Problem>();
for (const line of out && existsSync(out) ? readFileSync(out, "utf8").split("\n") : []) {
  const problem = tryParseJson(line) as Problem | undefined; // none in a line that was cut short
  if (problem && !isDeepStrictEqual(problem.setup, setup))
    throw new Error(`${out} was made with other flags or methods`);
  if (problem) done.set(problem.index, problem);
}
if (number(0, 1e6)(minutes, "--minutes") > 0) {
  await measure(
    (index) => done.has(index),
    (index, forests) => {
      done.set(index, { setup, index, forests });
      if (out) appendFileSync(out, `\n${JSON.stringify(done.get(index))}`);
      console.error(`${done.size} problems done`);
    },
  );
}
// Those after a gap are left out, since a run that was stopped had finished its quicker problems.
const unbroken: Problem[] = [];
while (unbroken.length < problems && done.has(unbroken.length)) unbroken.push(done.get(unbroken.length) as Problem);
if (unbroken.length < 2) throw new Error("A report takes at least two problems");
report(unbroken);
