// Grows each prompt's trees: whole responses first, then branches from the tokens that rank highest.
import { throwIfAborted } from "../../core/abort.js";
import { at } from "../../core/arrays.js";
import { WhorlError } from "../../core/errors.js";
import { selectTokens } from "../../core/kernels/select.js";
import { deriveSeed } from "../../core/seeds.js";
import type { Complete, Generated, GeneratorInfo, Sampling, TextFacts, TokenGenerator } from "../../llm/generator.js";
import { joinTokens } from "../../llm/prompts.js";
import { DistinctFork } from "./distinct.js";
import { type GrowSettings, mostLeaves } from "./options.js";

export interface Root {
  prompt: Int32Array;
  seed: number;
  /** Of a whole response. With the prompt, it is within the model's positions. */
  maxCompletionLength: number;
}

/** One generation. A forest lists them by round, repetition, tree and pick, so parents come first. */
export interface Node extends Generated {
  /** Null for a tree's root. */
  parent: number | null;
  /** How many of the parent's own tokens come before this node's. */
  split: number | null;
  /** With `distinctBranches`, the part of its fork's probability that a branch stands for. */
  share: number | null;
  /** How many tokens of the response come before this node's. */
  prefixLength: number;
  /** One where it may fork. */
  mask: Uint8Array;
}

type Place = [round: number, repetition: number, tree: number, pick: number];

/** A tree's nodes, whose parents are numbered within it. */
type Tree = (Node & { place: Place })[];

const sequencesInFlight = 200;

/** Enough to keep a generator's batch full, and few enough that a prefix is still cached when it forks. */
export function promptsInFlight({ numTrees, forksPerTree, rounds, branchesPerFork }: GrowSettings): number {
  return Math.ceil(sequencesInFlight / (numTrees * (rounds > 0 ? forksPerTree * branchesPerFork : 1)));
}

/** Refuses the ways of forking that a server cannot follow. */
export function requireForking({ ranking, distinctBranches }: GrowSettings, { kind, entropies }: GeneratorInfo): void {
  if (ranking === "entropy" && !entropies) {
    const problem = `ranking is "entropy", but a ${kind} server does not give the entropy of a token's whole distribution`;
    throw new WhorlError("INVALID_ARGUMENT", `${problem}. Use "surprisal"`);
  }
  // Their logit_bias comes before top-k and top-p, which then let other tokens in.
  if (distinctBranches && kind !== "native") {
    const problem = `distinctBranches is true, but a ${kind} server cannot leave a token out after top-k and top-p`;
    throw new WhorlError("INVALID_ARGUMENT", `${problem}, or say how likely the others were. Use false`);
  }
}

/** Each root's nodes. They depend on that root alone, and not on the order in which generations finish. */
export async function growForests(
  generator: TokenGenerator,
  roots: readonly Root[],
  settings: GrowSettings,
  sampling: Sampling,
  signal: AbortSignal | undefined,
): Promise<Node[][]> {
  requireForking(settings, generator.info);
  const requests = roots.length * mostLeaves(settings);
  if (requests === 0) return [];
  const longest = roots.reduce((most, root) => Math.max(most, root.prompt.length + root.maxCompletionLength), 0);
  const picker = new ForkPicker(settings, generator.facts);

  async function growTree(complete: Complete, root: Root, treeIndex: number): Promise<Tree> {
    const tree: Tree = [];
    const distinctForks = new Map<string, DistinctFork>();
    const distinctFork = (node: number, position: number) => {
      const key = `${node} ${position}`;
      const fork = distinctForks.get(key) ?? new DistinctFork(complete, at(at(tree, node).tokenIds, position));
      distinctForks.set(key, fork);
      return fork;
    };
    /** Null where a fork has no other token to draw. */
    const sample = async (place: Place, prompt: Int32Array, parent: number | null, split: number | null) => {
      throwIfAborted(signal);
      const prefixLength = prompt.length - root.prompt.length;
      const seed = deriveSeed(root.seed, ...place);
      const request = { prompt, prefixLength, seed, maxTokens: root.maxCompletionLength - prefixLength };
      const isDistinct = settings.distinctBranches && parent !== null;
      const generated = await (isDistinct ? distinctFork(parent, split as number).branch(request) : complete(request));
      if (generated === null) return null;
      const { tokenIds, logprobs, entropies, finishReason } = generated;
      const placed = { tokenIds, logprobs, entropies, finishReason, prefixLength, isBranch: parent !== null };
      const mask = picker.mask(placed, root.maxCompletionLength);
      return { ...placed, parent, split, share: null, mask, place };
    };

    tree.push((await sample([0, 0, treeIndex, 0], root.prompt, null, null)) as Tree[number]);
    const shortlists: Candidate[][] = [];
    for (let round = 1; round <= settings.rounds; round++) {
      for (const node of tree.slice(shortlists.length))
        shortlists.push(picker.shortlist(node, node.mask, deriveSeed(root.seed, ...node.place, 1)));
      const forks = picker.pick(shortlists).map(({ node, position }) => {
        const prefix = leadingValues(tree, node, position, "tokenIds", Int32Array);
        return { node, position, prompt: joinTokens(root.prompt, prefix) };
      });
      if (forks.length === 0) break;
      const branches = Array.from({ length: settings.branchesPerFork }, (_, repetition) =>
        forks.map((fork, pick) => sample([round, repetition, treeIndex, pick], fork.prompt, fork.node, fork.position)),
      );
      for (const branch of await Promise.all(branches.flat())) if (branch) tree.push(branch);
    }
    // Only now, since a later round may add to a fork.
    for (const branch of settings.distinctBranches ? tree.slice(1) : [])
      branch.share = distinctFork(branch.parent as number, branch.split as number).shareOf(at(branch.tokenIds, 0));
    return tree;
  }

  return generator.generating({ sampling, longest, requests, signal }, async (complete) => {
    const forests: Node[][] = [];
    const waiting = roots.entries();
    const growWaiting = async () => {
      for (const [index, root] of waiting) {
        const trees = Array.from({ length: settings.numTrees }, (_, tree) => growTree(complete, root, tree));
        forests[index] = numbered(await Promise.all(trees));
      }
    };
    await Promise.all(Array.from({ length: promptsInFlight(settings) }, growWaiting));
    return forests;
  });
}

function numbered(trees: Tree[]): Node[] {
  const nodes = trees
    .flat()
    .sort(({ place: a }, { place: b }) => a[0] - b[0] || a[1] - b[1] || a[2] - b[2] || a[3] - b[3]);
  const ids = new Map(nodes.map((node, id) => [node, id]));
  return nodes.map(({ parent, place: [, , tree], split, share, prefixLength, mask, ...generated }) => {
    const { tokenIds, logprobs, entropies, finishReason } = generated;
    const parentId = parent === null ? null : (ids.get(trees[tree]?.[parent] as Tree[number]) as number);
    return { parent: parentId, split, share, prefixLength, tokenIds, logprobs, entropies, finishReason, mask };
  });
}

/** One of the arrays of a node's response, up to its own token `end`. */
function leadingValues<Values extends Int32Array | Float32Array>(
  nodes: readonly Node[],
  id: number,
  end: number,
  key: "tokenIds" | "logprobs" | "entropies",
  ValueArray: new (length: number) => Values,
): Values {
  let node = nodes[id] as Node;
  const values = new ValueArray(node.prefixLength + end);
  values.set((node[key] as Values).subarray(0, end), node.prefixLength);
  while (node.parent !== null) {
    const split = node.split as number;
    node = nodes[node.parent] as Node;
    values.set((node[key] as Values).subarray(0, split), node.prefixLength);
  }
  return values;
}

/** The complete response that ends with this node: its prefix, and its own tokens. */
export function responseOf(nodes: readonly Node[], id: number): Generated {
  const { tokenIds, entropies, finishReason } = nodes[id] as Node;
  const end = tokenIds.length;
  return {
    tokenIds: leadingValues(nodes, id, end, "tokenIds", Int32Array),
    logprobs: leadingValues(nodes, id, end, "logprobs", Float32Array),
    entropies: entropies && leadingValues(nodes, id, end, "entropies", Float32Array),
    finishReason,
  };
}

/** A generation, with its place in a response. */
interface Placed extends Generated {
  isBranch: boolean;
  prefixLength: number;
}

/** A token that may be picked. */
interface Candidate {
  /** Among its node's own tokens. */
  position: number;
  /** In the whole response. */
  depth: number;
  score: number;
}

/** Where a tree forks: which tokens may be picked, how they rank, and the picks. */
export class ForkPicker {
  readonly #settings: GrowSettings;
  readonly #facts: TextFacts;
  readonly #stopWords: string[];
  readonly #holdsStopWord = new Map<number, boolean>();

  constructor(settings: GrowSettings, facts: TextFacts) {
    this.#settings = settings;
    this.#facts = facts;
    this.#stopWords = settings.forkStopWords.map((word) => word.toLowerCase());
  }

  /** One where the node may fork. */
  mask({ tokenIds, logprobs, isBranch, prefixLength }: Placed, maxCompletionLength: number): Uint8Array {
    const mask = new Uint8Array(tokenIds.length);
    const end = Math.min(tokenIds.length, maxCompletionLength - prefixLength);
    for (let position = 0; position < end; position++) {
      if (Number.isFinite(logprobs[position])) mask[position] = 1;
      if (this.#endsForking(tokenIds[position] as number)) break;
    }
    if (isBranch) mask[0] = 0;
    return mask;
  }

  /** All of a node's tokens that any round could pick, best first, so that no round reads the node again. */
  shortlist(node: Omit<Placed, "isBranch">, mask: Uint8Array, seed: number): Candidate[] {
    const { forksPerTree, diverse, diverseUpsampling } = this.#settings;
    const scores = this.#scores(node, seed);
    const count = Math.min(scores.length, forksPerTree * (diverse ? diverseUpsampling : 1));
    return Array.from(selectTokens({ scores, mask, count }), (position) => ({
      position,
      depth: node.prefixLength + position,
      score: scores[position] as number,
    }));
  }

  /** One round's forks, from the shortlists of a tree's nodes, oldest first. `node` is an index among those. */
  pick(shortlists: readonly (readonly Candidate[])[]): { node: number; position: number }[] {
    const { forksPerTree: count, diverse, diverseUpsampling: upsampling } = this.#settings;
    const pool = shortlists.flat();
    if (pool.length === 0) return [];
    const groups = Int32Array.from(shortlists.flatMap((shortlist, node) => shortlist.map(() => node)));
    const scores = Float32Array.from(pool, ({ score }) => score);
    const spread = diverse && {
      diverse: { positions: Int32Array.from(pool, ({ depth }) => depth), groups, upsampling },
    };
    return Array.from(selectTokens({ scores, count, ...spread }), (index) => ({
      node: groups[index] as number,
      position: (pool[index] as Candidate).position,
    }));
  }

  #scores({ logprobs, entropies }: Generated, seed: number): Float32Array {
    const { ranking } = this.#settings;
    if (ranking === "entropy") return entropies as Float32Array;
    if (ranking === "random") return logprobs.map((_, position) => deriveSeed(seed, position));
    return logprobs.map((logprob) => 0 - logprob);
  }

  #endsForking(tokenId: number): boolean {
    if (this.#stopWords.length === 0) return false;
    let holds = this.#holdsStopWord.get(tokenId);
    if (holds === undefined) {
      const text = this.#facts.tokenizer.decode([tokenId], { special: true }).toLowerCase();
      holds = this.#stopWords.some((word) => text.includes(word));
      this.#holdsStopWord.set(tokenId, holds);
    }
    return holds;
  }
}
