// From the leaves' scores to each segment's value, and each trace's advantages.
import { deriveSeed, shuffled } from "../../core/seeds.js";
import { ForestWeights } from "./distinct.js";
import type { GrowSettings, ValueSettings } from "./options.js";
import { cutSegments, type NodeShape, type Span } from "./segments.js";

type Valuing = ValueSettings & Pick<GrowSettings, "distinctBranches">;

interface LeafScore {
  score: number;
  correct: boolean;
}

/** A run of tokens between forks, and what the leaves below it say of it. */
export interface Segment extends Span {
  /** At or below it. */
  leaves: number;
  /** The share of those leaves that are correct. */
  correctFraction: number;
  /** Backed up from the leaves' scores, as `valueBackup` says. */
  value: number;
  /** The value after `valueWeighting`. Null where no trace passes. */
  weightedValue: number | null;
}

/** The path to a chosen leaf. */
export interface Trace {
  /** The node whose response this is. */
  node: number;
  /** From the top. */
  segments: number[];
  /** For each of those segments, the advantage of all its tokens. With `distinctBranches`, times the leaf's weight. */
  advantages: number[];
}

export interface ForestValues {
  /** The responses, cut at their forks. */
  segments: Segment[];
  /** The paths that have advantages. */
  traces: Trace[];
  /** The virtual root's. Both are null when there is no leaf. */
  root: {
    /** As a segment's, over all the leaves. */
    value: number | null;
    /** The value after `valueWeighting`. */
    weightedValue: number | null;
  };
  /** With `distinctBranches`, it is weighted as the values are. Null if no leaf was scored. */
  meanScore: number | null;
}

/** A segment or the virtual root, as its figures are worked out. */
class SegmentStats {
  readonly parent: SegmentStats | null;
  readonly tokens: number;
  /** Its weight among its parent's children. */
  readonly share: number;
  readonly children: SegmentStats[] = [];
  leaves = 0;
  /** Of those leaves. It is their number, unless branches are distinct. */
  weight = 0;
  correct = 0;
  traces = 0;
  /** By the leaves' weights, and less the first leaf's score, so that equal scores leave no rounding residue. */
  scoreSum = 0;
  value = 0;
  weighted = 0;
  local = 0;
  ancestors = 0;
  ancestorSum = 0;

  constructor(parent: SegmentStats | null, tokens: number, share: number) {
    this.parent = parent;
    this.tokens = tokens;
    this.share = share;
    parent?.children.push(this);
  }
}

function sumOf<T>(items: readonly T[], term: (item: T) => number): number {
  return items.reduce((sum, item) => sum + term(item), 0);
}

/** The nodes whose leaves get traces, in a random order. */
export function chooseLeaves(scores: readonly (LeafScore | null)[], settings: ValueSettings, seed: number): number[] {
  const { numTraces, balanceRatio } = settings;
  const leaves = [...scores.keys()].filter((node) => scores[node] !== null);
  const wanted = numTraces === "all" ? leaves.length : numTraces;
  const draw = (stream: number, count: number, fits: (node: number) => boolean) =>
    shuffled(leaves.filter(fits), deriveSeed(seed, stream)).slice(0, count);

  const quota = Math.floor(wanted * balanceRatio);
  const first = new Set([
    ...draw(0, balanceRatio === 0 ? 1 : quota, (node) => scores[node]?.correct === true),
    ...draw(1, quota, (node) => scores[node]?.correct === false),
  ]);
  return shuffled([...first, ...draw(2, wanted - first.size, (node) => !first.has(node))], deriveSeed(seed, 3));
}

/** `scores` has an entry for each node; null drops its leaf. */
export function evaluateForest(
  nodes: readonly NodeShape[],
  scores: readonly (LeafScore | null)[],
  settings: Valuing,
  seed: number,
): ForestValues {
  return evaluateChosen(nodes, scores, settings, chooseLeaves(scores, settings, seed));
}

export function evaluateChosen(
  nodes: readonly NodeShape[],
  scores: readonly (LeafScore | null)[],
  settings: Valuing,
  chosen: readonly number[],
): ForestValues {
  const { spans, leafSpans } = cutSegments(nodes, (node) => scores[node] !== null);
  if (spans.length === 0)
    return { segments: [], traces: [], root: { value: null, weightedValue: null }, meanScore: null };
  const weights = new ForestWeights(nodes);
  const root = new SegmentStats(null, 0, 1);
  const allStats: SegmentStats[] = [];
  const statsAt = (segment: number | null) => (segment === null ? root : (allStats[segment] as SegmentStats));
  const leafOf = (node: number) => statsAt(leafSpans[node] as number);
  for (const { node, parent, start, end } of spans)
    allStats.push(new SegmentStats(statsAt(parent), end - start, parent === null ? 1 : weights.share(node, start)));
  const downwards = [root, ...allStats];
  const isPenalised = (node: number, penalty: ValueSettings["truncationPenalty"]) =>
    settings.truncationPenalty === penalty && nodes[node]?.finishReason === "length";

  const scored = scores.flatMap((leaf, node) => (leaf ? [{ node, ...leaf }] : []));
  const offset = scored[0]?.score as number;
  const total = sumOf(scored, ({ score }) => score - offset);
  for (const { node, score, correct } of scored) {
    const [value, weight] = [score - offset, weights.leaf(node)];
    Object.assign(leafOf(node), { leaves: 1, weight, correct: Number(correct), scoreSum: weight * value, value });
  }
  for (const node of chosen) leafOf(node).traces = 1;

  // A leaf's value is its score less a baseline: the other leaves' mean, or else the scores backed up to the root.
  const { distinctBranches } = settings;
  if (distinctBranches) backUp(downwards, settings);
  const mean = distinctBranches ? root.value : total / scored.length;
  for (const { node, score } of scored) {
    const own = score - offset;
    const baseline = distinctBranches || scored.length === 1 ? mean : (total - own) / (scored.length - 1);
    leafOf(node).value = isPenalised(node, "leaf") ? -1 : own - baseline;
  }
  backUp(downwards, settings);
  center(downwards, settings);
  for (const stats of downwards) weigh(stats, settings);

  const chosenTotal = sumOf(chosen, (node) => leafOf(node).weight * leafOf(node).weighted);
  const chosenWeight = sumOf(chosen, (node) => leafOf(node).weight);
  const traces = chosen.map((node): Trace => {
    const segments: number[] = [];
    for (let at = leafSpans[node] ?? null; at !== null; at = (spans[at] as Span).parent) segments.push(at);
    segments.reverse();
    const { weight, weighted } = leafOf(node);
    const others = chosenWeight - weight;
    const outcome = others > 0 ? weighted - (chosenTotal - weight * weighted) / others : weighted;
    // A token that was drawn only because the likelier ones were taken must not be trained on as if it were common.
    const advantages = segments.map(
      (segment) => weight * (isPenalised(node, "trace") ? -1 : advantageOf(statsAt(segment), root, outcome, settings)),
    );
    return { node, segments, advantages };
  });

  const valuesOf = ({ value, weighted, traces }: SegmentStats) => ({
    value,
    weightedValue: traces > 0 ? weighted : null,
  });
  const segments = spans.map((span, index): Segment => {
    const stats = statsAt(index);
    return { ...span, leaves: stats.leaves, correctFraction: stats.correct / stats.leaves, ...valuesOf(stats) };
  });
  return { segments, traces, root: valuesOf(root), meanScore: offset + mean };
}

function backUp(downwards: readonly SegmentStats[], { valueBackup }: ValueSettings): void {
  const weightOf = (child: SegmentStats) => (valueBackup === "leafMean" ? child.weight : child.share);
  for (const stats of downwards.toReversed()) {
    const { children } = stats;
    if (children.length === 0) continue;
    for (const key of ["leaves", "weight", "correct", "traces", "scoreSum"] as const)
      stats[key] = sumOf(children, (child) => child[key]);
    stats.value = sumOf(children, (child) => weightOf(child) * child.value) / sumOf(children, weightOf);
  }
}

function center(allStats: readonly SegmentStats[], { valueCentering }: ValueSettings): void {
  if (valueCentering === "none") return;
  const weightOf = ({ tokens, weight }: SegmentStats) => (valueCentering === "token" ? tokens : 1) * weight;
  const mean = sumOf(allStats, (stats) => weightOf(stats) * stats.value) / sumOf(allStats, weightOf);
  for (const stats of allStats) stats.value -= mean;
}

const negligibleGain = 1e-8;

function weigh(stats: SegmentStats, { valueWeighting }: ValueSettings): void {
  const { parent, traces, value } = stats;
  if (traces === 0) return;
  stats.weighted = value / { sqrt: Math.sqrt(traces), uniform: traces, none: 1 }[valueWeighting];
  if (!parent) return;
  const gain = stats.weighted - parent.weighted;
  stats.local = parent.parent && Math.abs(gain) < negligibleGain ? parent.local : gain;
  stats.ancestors = parent.ancestors + 1;
  stats.ancestorSum = parent.ancestorSum + parent.weighted;
}

function advantageOf(
  stats: SegmentStats,
  root: SegmentStats,
  outcome: number,
  { advantageMode }: ValueSettings,
): number {
  const meanScore = ({ scoreSum, weight }: SegmentStats) => scoreSum / weight;
  switch (advantageMode) {
    case "globalLocal":
      return stats.weighted + stats.local;
    case "local":
      return stats.local;
    case "global":
      return stats.weighted;
    case "outcome":
      return outcome;
    case "localOutcome":
      return stats.local + outcome;
    case "ancestors":
      return stats.weighted - stats.ancestorSum / stats.ancestors;
    case "paper":
      return (
        (2 * meanScore(stats) - meanScore(root) - meanScore(stats.parent as SegmentStats)) / Math.sqrt(stats.leaves)
      );
  }
}

/** An advantage for each token of the trace's whole response. */
export function tokenAdvantages({ segments }: { segments: readonly Span[] }, trace: Trace): Float64Array {
  const spans = trace.segments.map((segment) => segments[segment] as Span);
  const advantages = new Float64Array(sumOf(spans, ({ start, end }) => end - start));
  let filled = 0;
  for (const [index, { start, end }] of spans.entries()) {
    advantages.fill(trace.advantages[index] as number, filled, filled + end - start);
    filled += end - start;
  }
  return advantages;
}
