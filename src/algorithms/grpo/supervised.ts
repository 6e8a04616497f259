// Supervised tuning: cross-entropy on the assistant's tokens of each demonstration, and its measure on held-out rows.
import { at } from "../../core/arrays.js";
import { statisticsOf, sum } from "../../core/statistics.js";
import { checkMessages } from "../../llm/chat/messages.js";
import { parseReply, replyMessage } from "../../llm/chat/reply.js";
import { transcriptOf } from "../../llm/datasets/transcripts.js";
import type { Engine } from "../../llm/engine.js";
import { completeAll, type TokenGenerator } from "../../llm/generator.js";
import { backpropagate, type Scores, scoreSequences } from "../../llm/passes.js";
import type { Demonstration } from "./demonstrations.js";
import type { GrpoEvaluation, HeldOutSample } from "./metrics.js";
import type { GrpoSettings, PromptRow } from "./options.js";
import type { HeldOutPlan } from "./sampler.js";

export const isSupervisedAt = (steps: number, { supervisedOnly, supervisedSteps }: GrpoSettings) =>
  supervisedOnly || steps < supervisedSteps;

/** Adds the gradient of the mean loss over all the batch's learned tokens. Call it within `engine.exclusive`. */
export async function addSupervisedGradient(engine: Engine, batch: readonly Demonstration[], signal: AbortSignal) {
  const turns = batch.flatMap((demonstration) => demonstration.turns);
  const scoredTokens = sum(turns.map(({ tokens, firstScored }) => tokens.length - firstScored));
  const means = { loss: 0, entropy: 0 };
  const gradientOf = (_: number, { logprobs, entropies }: Scores) => {
    means.loss -= sum([...logprobs]) / scoredTokens;
    means.entropy += sum([...entropies]) / scoredTokens;
    return logprobs.map(() => -1 / scoredTokens);
  };
  await backpropagate(engine, turns, gradientOf, { temperature: 1, signal });
  return means;
}

/** A row's return is the mean log probability of its learned tokens. Call it within `engine.exclusive`. */
export async function heldOutLoss(
  engine: Engine,
  rows: readonly Demonstration[],
  signal: AbortSignal,
): Promise<Omit<GrpoEvaluation, "steps" | "skipped">> {
  const allTurns = rows.flatMap(({ turns }) => turns);
  const scores = await scoreSequences(engine, allTurns, { temperature: 1, adapted: true, signal });
  let next = 0;
  const byRow = rows.map(({ turns }) => turns.flatMap(() => [...at(scores, next++).logprobs]));
  const [logprobs, returns] = [byRow.flat(), byRow.map((own) => sum(own) / own.length)];
  const loss = -sum(logprobs) / logprobs.length;
  const { min, max } = statisticsOf(returns);
  return {
    episodes: rows.length,
    loss,
    likelyFraction: logprobs.filter((logprob) => logprob > -Math.LN2).length / logprobs.length,
    // So that the lowest loss is the best.
    meanReturn: -loss,
    stdReturn: Math.sqrt(sum(returns.map((value) => (value + loss) ** 2)) / returns.length),
    minReturn: min as number,
    maxReturn: max as number,
    meanLength: logprobs.length / rows.length,
    truncatedFraction: 0,
    rewards: {},
    info: {},
  };
}

/** What the model writes in place of each row's first learned turn. */
export async function heldOutReplies(
  rows: readonly Demonstration[],
  { sampling, seedOf }: HeldOutPlan,
  generator: TokenGenerator,
  settings: GrpoSettings,
  signal: AbortSignal,
): Promise<HeldOutSample[]> {
  const { facts } = generator;
  const requests = rows.map(({ turns }, nth) => {
    const { tokens, firstScored } = at(turns, 0);
    const maxTokens = Math.min(settings.maxCompletionLength, facts.architecture.positions - firstScored);
    return { prompt: tokens.slice(0, firstScored), maxTokens, seed: seedOf(nth) };
  });
  const completions = requests.length === 0 ? [] : await completeAll(generator, requests, sampling, signal);
  return rows.map(({ row, name, index }, nth) => {
    const [{ prompt, seed }, transcript] = [at(requests, nth), transcriptOf(row, name, settings)];
    const plain = (row as PromptRow).prompt;
    const asked = transcript
      ? checkMessages(transcript.prompt.slice(0, transcript.firstLearned), name)
      : [{ role: "user", content: typeof plain === "string" ? plain : facts.tokenizer.decode(prompt) }];
    const reply = parseReply(at(completions, nth).tokenIds, {
      ...sampling,
      facts,
      prompt,
      tools: transcript?.tools,
      seed,
    });
    return { index, messages: [...asked, replyMessage(reply)], promptLength: asked.length, reward: null };
  });
}
