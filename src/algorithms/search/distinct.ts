// Forks that draw their first tokens without replacement, and the weights that make up for it.
import { at, concatenate } from "../../core/arrays.js";
import { sum } from "../../core/statistics.js";
import type { Complete, Generated, Request } from "../../llm/generator.js";
import { joinTokens } from "../../llm/prompts.js";
import type { NodeShape } from "./segments.js";

/** Rounding may leave a share at zero, and values divide by shares. */
const leastShare = 1e-30;

/** One token of one node, and all the branches that any round draws there. */
export class DistinctFork {
  readonly #complete: Complete;
  /** The parent's token, and then each branch's first. */
  readonly #taken: number[];
  /** For each draw, the probability of the tokens that were not yet taken. */
  readonly #remaining: number[] = [];
  #lastDraw: Promise<unknown> = Promise.resolve();

  constructor(complete: Complete, parentsToken: number) {
    this.#complete = complete;
    this.#taken = [parentsToken];
  }

  /** Null if no token is left. A branch waits for the first tokens of those before it, and not for their endings. */
  async branch(request: Request): Promise<Generated | null> {
    const draw = this.#lastDraw.then(() => this.#drawFirst(request));
    this.#lastDraw = draw;
    const first = await draw;
    if (first === null || first.finishReason === "stop" || request.maxTokens === 1) return first;
    const rest = await this.#complete({
      prompt: joinTokens(request.prompt, first.tokenIds),
      prefixLength: (request.prefixLength ?? 0) + 1,
      seed: request.seed,
      maxTokens: request.maxTokens - 1,
    });
    return {
      tokenIds: joinTokens(first.tokenIds, rest.tokenIds),
      logprobs: concatenate(Float32Array, [first.logprobs, rest.logprobs]),
      entropies: first.entropies && rest.entropies && concatenate(Float32Array, [first.entropies, rest.entropies]),
      finishReason: rest.finishReason,
    };
  }

  /**
   * The part of the fork's probability that the branch which begins with this token stands for. The parent's token
   * keeps just its own, since it may have been picked for being unlikely.
   *
   * Each draw gives an unbiased estimate (Des Raj's), in which the tokens before it count by their probabilities and
   * it counts for all the rest. Shares are the mean of those, or the probabilities themselves if the tokens ran out.
   */
  shareOf(token: number): number {
    const [draw, draws] = [this.#taken.indexOf(token) - 1, this.#remaining.length];
    const remaining = at(this.#remaining, draw);
    const probability = remaining - (this.#remaining[draw + 1] ?? 0);
    const share = this.#ranOut ? probability : (remaining + (draws - 1 - draw) * probability) / draws;
    return Math.max(leastShare, share);
  }

  get #ranOut(): boolean {
    return this.#remaining.at(-1) === 0;
  }

  async #drawFirst(request: Request): Promise<Generated | null> {
    if (this.#ranOut) return null;
    const first = await this.#complete({ ...request, maxTokens: 1, excluded: Int32Array.from(this.#taken) });
    this.#remaining.push(first.remaining as number);
    if (this.#ranOut) return null;
    this.#taken.push(at(first.tokenIds, 0));
    return first;
  }
}

/** What the branches' shares make of a forest. Where they have none, every weight is 1. */
export class ForestWeights {
  readonly #nodes: readonly NodeShape[];
  /** For each node, its branches' shares by their split. */
  readonly #forks: Map<number, number[]>[];
  /** For each node, how many independent draws its first token stands for. */
  readonly #draws: number[] = [];

  constructor(nodes: readonly NodeShape[]) {
    this.#nodes = nodes;
    this.#forks = nodes.map(() => new Map());
    for (const { parent, split, share } of nodes) {
      if (!share) continue;
      const forks = at(this.#forks, parent as number);
      if (!forks.get(split as number)?.push(share)) forks.set(split as number, [share]);
    }
    for (const { parent, split, share } of nodes) {
      const siblings = share ? at(this.#forks, parent as number).get(split as number) : undefined;
      this.#draws.push(share && siblings ? at(this.#draws, parent as number) * siblings.length * share : 1);
    }
  }

  /** Of the node's own token at this place, among all those drawn there. */
  share(node: number, position: number): number {
    const shares = at(this.#forks, node).get(position);
    if (shares) return Math.max(leastShare, 1 - sum(shares));
    return at(this.#nodes, node).share ?? 1;
  }

  /** How many of TreeRL's leaves it stands for: its own, and those that would have drawn its token again at a fork. */
  leaf(node: number): number {
    const redraws = Array.from(at(this.#forks, node), ([split, { length }]) => length * this.share(node, split));
    return at(this.#draws, node) * (1 + sum(redraws));
  }
}
