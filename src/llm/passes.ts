// Scoring and backpropagation over any number of sequences, within the model's memory budget. Sequences that begin
// alike become a token tree, in which each shared token is computed once, and each tree is one pass through the model.
import { awaitTask } from "../core/addon/background.js";
import type { TokenScores, TokenTree } from "../core/addon/transformer-types.js";
import type { Engine } from "./engine.js";
import { commonPrefix } from "./prompts.js";

export interface Sequence {
  tokens: Int32Array;
  /** The first token that is scored; at least 1, and before the end. */
  firstScored: number;
}

/** The last token is only scored, and never read. */
const inputsOf = ({ tokens }: Sequence) => tokens.subarray(0, -1);

interface Member {
  /** Among the sequences given. */
  index: number;
  sequence: Sequence;
  /** How many inputs it has in common with the member before it. */
  shared: number;
}

/** In dictionary order, each sequence has most in common with its neighbour. */
function inOrder(sequences: readonly Sequence[]): Member[] {
  const members = sequences.map((sequence, index) => ({ index, sequence, shared: 0 }));
  members.sort(({ sequence: { tokens: one } }, { sequence: { tokens: other } }) => {
    const at = commonPrefix(one, other);
    return (one[at] ?? -1) - (other[at] ?? -1);
  });
  for (const [place, member] of members.entries()) {
    const before = members[place - 1];
    if (before) member.shared = commonPrefix(inputsOf(before.sequence), inputsOf(member.sequence));
  }
  return members;
}

/** Where the pass that starts at `first` ends. A cut repeats the tokens shared across it, so it goes where they are few. */
function endOfPass(members: readonly Member[], first: number, mostRows: number): number {
  let [rows, cut] = [0, first + 1];
  for (let next = first; next < members.length; next++) {
    const { sequence, shared } = members[next] as Member;
    const cheapest = shared <= (members[cut]?.shared ?? 0);
    if (next > first && (cheapest || rows < mostRows / 2)) cut = next;
    rows += sequence.tokens.length - 1 - (next > first ? shared : 0);
    if (rows > mostRows) return cut;
  }
  return members.length;
}

export interface Pass {
  tree: TokenTree;
  /** For each sequence in it: its index, and the target of each of its scored tokens. */
  members: { index: number; targets: Int32Array }[];
}

function toPass(members: readonly Member[]): Pass {
  const [tokens, parents, path]: [number[], number[], number[]] = [[], [], []];
  // For each row, the tokens that are scored after it.
  const followers: number[][] = [];
  const places = members.map(({ sequence, shared }) => {
    path.length = Math.min(path.length, shared);
    for (const token of inputsOf(sequence).subarray(path.length)) {
      parents.push(path.at(-1) ?? -1);
      path.push(tokens.push(token) - 1);
      followers.push([]);
    }
    return Array.from(sequence.tokens.subarray(sequence.firstScored), (token, offset) => {
      const row = path[sequence.firstScored + offset - 1] as number;
      const after = followers[row] as number[];
      if (!after.includes(token)) after.push(token);
      return { row, nth: after.indexOf(token) };
    });
  });

  const targetRows: number[] = [];
  const firstTargets = followers.map((after, row) => targetRows.push(...after.map(() => row)) - after.length);
  return {
    tree: {
      tokens: Int32Array.from(tokens),
      parents: Int32Array.from(parents),
      targetRows: Int32Array.from(targetRows),
      targetTokens: Int32Array.from(followers.flat()),
    },
    members: members.map(({ index }, place) => ({
      index,
      targets: Int32Array.from(places[place] ?? [], ({ row, nth }) => (firstTargets[row] as number) + nth),
    })),
  };
}

/** Whole sequences, in trees of at most `mostRows` tokens, unless one sequence alone has more. */
export function* planPasses(sequences: readonly Sequence[], mostRows: number): Generator<Pass> {
  const members = inOrder(sequences);
  for (let first = 0; first < members.length; ) {
    const end = endOfPass(members, first, mostRows);
    yield toPass(members.slice(first, end));
    first = end;
  }
}

/** For each scored token of a sequence. */
export interface Scores {
  logprobs: Float32Array;
  entropies: Float32Array;
}

export interface PassOptions {
  temperature: number;
  signal: AbortSignal | undefined;
}

/** A larger pass is no faster. */
const mostRowsWanted = 4096;

const longestOf = (sequences: readonly Sequence[]) =>
  sequences.reduce((most, { tokens }) => Math.max(most, tokens.length - 1), 1);

/** With room for two sequences, the completions of a long prompt share one reading of it. */
const fewestTogether = 2;

function rowsIn(bytes: number, bytesEach: number, longest: number): number {
  return Math.min(Math.floor(bytes / bytesEach), Math.max(mostRowsWanted, fewestTogether * longest));
}

function scoresAt(targets: Int32Array, { logprobs, entropies }: TokenScores): Scores {
  const pick = (values: Float32Array) => Float32Array.from(targets, (target) => values[target] as number);
  return { logprobs: pick(logprobs), entropies: pick(entropies) };
}

/** Without `adapted`, it is the frozen model that scores them. Call it within `engine.exclusive`. */
export async function scoreSequences(
  engine: Engine,
  sequences: readonly Sequence[],
  { temperature, adapted, signal }: PassOptions & { adapted: boolean },
): Promise<Scores[]> {
  const results: Scores[] = new Array(sequences.length);
  const [longest, { nothing }] = [longestOf(sequences), engine.native.bytesPerToken()];
  const bytes = engine.bytesFor(fewestTogether, longest, nothing);
  for (const { tree, members } of planPasses(sequences, rowsIn(bytes, nothing, longest))) {
    const scores = await awaitTask(engine.native.score(tree, temperature, adapted, "nothing"), signal);
    for (const { index, targets } of members) results[index] = scoresAt(targets, scores);
  }
  return results;
}

/** Returns a loss's gradient by each of one sequence's log probabilities. */
export type LossGradient = (index: number, scores: Scores) => ArrayLike<number>;

/**
 * Adds a loss's gradient to the adapter's. Every sequence through a token adds to that token's.
 * Call it within `engine.exclusive`.
 */
export async function backpropagate(
  engine: Engine,
  sequences: readonly Sequence[],
  lossGradient: LossGradient,
  { temperature, signal }: PassOptions,
): Promise<void> {
  const { native } = engine;
  const [longest, costs] = [longestOf(sequences), native.bytesPerToken()];
  const bytes = engine.bytesFor(fewestTogether, longest, costs.layerInputs);
  // Gradient checkpointing costs half as much again, but so would passes with room for hardly more than the prompt.
  const planned = 1.25 * longest * costs.everything <= bytes ? "everything" : "layerInputs";
  for (const { tree, members } of planPasses(sequences, rowsIn(bytes, costs[planned], longest))) {
    // The split decides how the gradient rounds. What is kept does not, and nor does a recording of the generation.
    const keep = tree.tokens.length * costs.everything <= engine.spareBytes(0) ? "everything" : planned;
    const scores = await awaitTask(native.score(tree, temperature, true, keep), signal);
    const sums = new Float64Array(tree.targetRows.length);
    for (const { index, targets } of members) {
      const gradient = lossGradient(index, scoresAt(targets, scores));
      for (const [offset, target] of targets.entries())
        sums[target] = (sums[target] as number) + (gradient[offset] as number);
    }
    await awaitTask(native.backward(Float32Array.from(sums)), signal);
  }
}
