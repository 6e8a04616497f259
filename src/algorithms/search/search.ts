// A search from start to end: grow, judge, value.
import { Pacer } from "../../core/abort.js";
import { isObject } from "../../core/checks.js";
import { deriveSeed } from "../../core/seeds.js";
import { chunksOf, sum } from "../../core/statistics.js";
import { parseReply, think } from "../../llm/chat/reply.js";
import type { Scorable } from "../../llm/rewards/reward.js";
import { stopRule } from "../../llm/stopping.js";
import type { ChatMessage, CheckedPrompt } from "../../llm/types.js";
import { growForests, type Node, promptsInFlight, responseOf } from "./grow.js";
import { isChecked, judgeResponses, type Verdict } from "./judge.js";
import type { TreeSearchOptions } from "./options.js";
import { prepareSearch, type Search, type SearchRoot } from "./prepare.js";
import {
  passAtK,
  resultFormat,
  type SearchNode,
  type SearchResult,
  storedMessage,
  truncatedFraction,
} from "./result.js";
import { evaluateForest } from "./values.js";

/**
 * Samples several responses to each prompt, then samples again from the tokens where the model was least sure, which
 * makes trees. From the responses' scores it works out how good each stretch of text between two forks was.
 */
export async function treeSearch<Row = Record<string, unknown>>(
  options: TreeSearchOptions<Row>,
): Promise<SearchResult[]> {
  const results: SearchResult[] = [];
  for await (const result of runSearch(await prepareSearch(options))) results.push(result);
  return results;
}

/** The roots' results, in order. Each batch is judged after it has grown, since a judge may use the same model. */
export async function* runSearch(search: Search): AsyncGenerator<SearchResult> {
  const { generator, settings, judging, signal } = search;
  const { temperature, topK, topP, stopTokenIds, stopStrings } = settings;
  const sampling = { temperature, topK, topP, stopTokenIds, stopStrings };
  const pacer = new Pacer(signal);

  for (const roots of chunksOf(search.roots, 2 * promptsInFlight(settings))) {
    const started = performance.now();
    const forests = await growForests(generator, roots, settings, sampling, signal);
    const prompts = [];
    for (const [index, root] of roots.entries()) {
      const nodes = forests[index] as Node[];
      prompts.push({ root, name: root.name, nodes, responses: await readResponses(search, root, nodes, pacer) });
    }
    const grown = performance.now();
    const verdicts = await judgeResponses(prompts, judging, settings, signal);
    const [searchSeconds, scoringSeconds] = [(grown - started) / 1000, (performance.now() - grown) / 1000];

    for (const [index, { root, nodes, responses }] of prompts.entries()) {
      const judged: SearchNode[] = [];
      for (const [id, node] of nodes.entries()) {
        if (pacer.due) await pacer.pause();
        judged.push(storedNode(node, responses[id] as Scorable, verdicts[index]?.[id] as Verdict));
      }
      yield {
        ...headerOf(search, root),
        ...treesOf(search, root, judged),
        timings: { searchSeconds, scoringSeconds, prompts: roots.length },
      };
    }
  }
}

async function readResponses(
  { generator, settings }: Search,
  { row, asked, prompt, tools, seed }: SearchRoot,
  nodes: Node[],
  pacer: Pacer,
) {
  const { textOf } = stopRule(settings, generator.facts.tokenizer);
  const promptText = generator.facts.tokenizer.decode(prompt, { special: true });
  const mayHaveParts = tools !== undefined || promptText.includes(think.opening);
  const thinkId = generator.facts.tokenizer.specialId(think.opening) ?? -1;
  const responses: Scorable[] = [];
  for (const id of nodes.keys()) {
    if (pacer.due) await pacer.pause();
    const { tokenIds: completionIds, finishReason } = responseOf(nodes, id);
    const context = { ...settings, facts: generator.facts, prompt, tools, seed: deriveSeed(seed, id) };
    const completion = textOf(completionIds);
    // Parsing decodes the response again, and most have nothing to take apart.
    const hasParts = mayHaveParts || completion.includes(think.opening) || completionIds.includes(thinkId);
    const { toolCalls, reasoning } = hasParts ? parseReply(completionIds, context) : { toolCalls: [], reasoning: "" };
    responses.push({
      prompt: asked,
      promptText,
      completion,
      completionIds,
      finishReason,
      toolCalls,
      ...(reasoning !== "" && { reasoning }),
      ...(tools && { tools }),
      row,
    });
  }
  return responses;
}

/** The part of a result that says what was searched, and how. */
export function headerOf({ generator, settings }: Search, { asked, prompt, tools, maxCompletionLength }: SearchRoot) {
  const { kind, model, logprobs, entropies } = generator.info;
  return {
    ...resultFormat,
    generator: { kind, model, logprobs, entropies },
    settings: structuredClone({ ...settings, tools: tools ?? null, maxCompletionLength }),
    prompt: storedPrompt(asked),
    promptIds: Array.from(prompt),
  };
}

function treesOf({ settings, judging }: Search, root: SearchRoot, nodes: SearchNode[]) {
  const leaves = nodes.map(({ score, correct }) => (score === null ? null : { score, correct: correct === 1 }));
  const scored = leaves.filter((leaf) => leaf !== null);
  const correct = scored.filter((leaf) => leaf.correct);
  return {
    nodes,
    ...evaluateForest(nodes, leaves, settings, deriveSeed(root.seed)),
    passAtK: isChecked(judging, settings, root.row) ? passAtK(scored.length, correct.length) : [],
    truncatedFraction: truncatedFraction(nodes),
    generatedTokens: sum(nodes.map(({ tokenIds }) => tokenIds.length)),
  };
}

function storedPrompt(prompt: CheckedPrompt): SearchResult["prompt"] {
  if (typeof prompt === "string") return prompt;
  if (isObject(prompt[0])) return (prompt as ChatMessage[]).map(storedMessage);
  return Array.from(prompt as Int32Array);
}

/** JSON has no -0, which adding 0 removes. */
function storedNumbers(values: ArrayLike<number>): number[] {
  const numbers = new Array<number>(values.length);
  for (let index = 0; index < values.length; index++) numbers[index] = (values[index] as number) + 0;
  return numbers;
}

function storedNode(node: Node, { completion }: Scorable, verdict: Verdict): SearchNode {
  const logprobs = storedNumbers(node.logprobs);
  return {
    parent: node.parent,
    split: node.split,
    share: node.share,
    tokenIds: storedNumbers(node.tokenIds),
    logprobs: logprobs.every(Number.isFinite)
      ? logprobs
      : logprobs.map((value) => (Number.isFinite(value) ? value : null)),
    entropies: node.entropies && storedNumbers(node.entropies),
    mask: storedNumbers(node.mask),
    finishReason: node.finishReason,
    text: completion,
    ...verdict,
  };
}
