// Cuts a forest at its forks.
import type { FinishReason } from "../../llm/types.js";

/** All that values need of a node. */
export interface NodeShape {
  parent: number | null;
  split: number | null;
  share?: number | null;
  tokenIds: { length: number };
  finishReason: FinishReason;
}

/** A run of one node's tokens, between forks. */
export interface Span {
  /** Its index in `nodes`. */
  node: number;
  /** Among the node's own tokens. */
  start: number;
  /** Exclusive. */
  end: number;
  /** The segment before this one, or null under the virtual root. */
  parent: number | null;
}

/**
 * The segments by node and then by start, so parents come first, and the segment that is each node's leaf.
 * A node that is not `kept` has no leaf, and only those of its tokens that a kept node continues.
 */
export function cutSegments(
  nodes: readonly NodeShape[],
  kept: (node: number) => boolean,
): { spans: Span[]; leafSpans: (number | null)[] } {
  const splits = nodes.map(() => new Set<number>());
  for (let id = nodes.length - 1; id >= 0; id--) {
    const { parent, split } = nodes[id] as NodeShape;
    if (parent !== null && (kept(id) || splits[id]?.size)) splits[parent]?.add(split as number);
  }

  const spans: Span[] = [];
  const endingAt = nodes.map(() => new Map<number, number>());
  const leafSpans = nodes.map(({ parent, split, tokenIds }, node) => {
    const ends = [...(splits[node] as Set<number>)].sort((a, b) => a - b);
    if (kept(node)) ends.push(tokenIds.length);
    let previous = parent === null ? null : (endingAt[parent]?.get(split as number) ?? null);
    for (const [index, end] of ends.entries()) {
      previous = spans.push({ node, start: ends[index - 1] ?? 0, end, parent: previous }) - 1;
      endingAt[node]?.set(end, previous);
    }
    return kept(node) ? previous : null;
  });
  return { spans, leafSpans };
}
