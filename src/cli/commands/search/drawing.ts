// Draws a prompt's trees for a terminal: a line for each segment, with the leaves' scores in the margin.

import type { SearchNode, SearchResult } from "../../../algorithms/search/result.js";
import { cutSegments, type Span } from "../../../algorithms/search/segments.js";
import { countOf, formatCount, formatNumber } from "../../../core/format.js";
import type { Tokenizer } from "../../../llm/files/tokenizer.js";
import { quoted } from "../../output.js";

interface Canvas {
  tokenizer: Tokenizer;
  columns: number;
  colour: boolean;
}

const colours = { dim: 2, red: 31, green: 32, yellow: 33 };
const leastText = 24;

function markOf({ correct, score, judgeError, finishReason }: SearchNode): [string, keyof typeof colours] {
  const cut = finishReason === "length" ? " cut" : "";
  if (score === null) return judgeError === null ? [`·${cut}`, "dim"] : [`! dropped`, "yellow"];
  const figure = `${Number(score.toFixed(2))}${cut}`;
  if (correct === 1) return [`✓ ${figure}`, "green"];
  return correct === 0 ? [`✗ ${figure}`, "red"] : [`· ${figure}`, "yellow"];
}

function percent(logprob: number | null | undefined): string {
  if (typeof logprob !== "number") return "?";
  const chance = 100 * Math.exp(logprob);
  return chance < 1 ? "<1%" : `${Math.round(chance)}%`;
}

export function describePrompt({ prompt, promptIds }: SearchResult, { tokenizer }: Canvas, width: number): string {
  const last = prompt.at(-1);
  const text = typeof prompt === "string" ? prompt : typeof last === "object" ? last.content : undefined;
  return quoted(text ?? tokenizer.decode(promptIds), Math.max(leastText, width));
}

export function describeFindings({ nodes, passAtK, meanScore, generatedTokens }: SearchResult): string {
  const counted = (holds: (node: SearchNode) => boolean) => formatCount(nodes.filter(holds).length);
  const parts = [
    nodes.length === 1 ? "1 leaf" : `${formatCount(nodes.length)} leaves`,
    `${formatCount(new Set(nodes.map(({ text }) => text)).size)} distinct`,
    passAtK.length > 0 && `${counted(({ correct }) => correct === 1)} correct`,
    nodes.some(({ judgeError }) => judgeError) && `${counted(({ judgeError }) => judgeError !== null)} dropped`,
    meanScore !== null && `mean score ${formatNumber(meanScore)}`,
    countOf(generatedTokens, "token"),
  ];
  return parts.filter(Boolean).join(", ");
}

export function drawForest(result: SearchResult, canvas: Canvas): string[] {
  const { tokenizer, columns, colour } = canvas;
  const paint = (text: string, name: keyof typeof colours) =>
    colour ? `\u001b[${colours[name]}m${text}\u001b[0m` : text;
  const { spans, leafSpans } = cutSegments(result.nodes, () => true);
  const marks = result.nodes.map(markOf);
  const margin = marks.reduce((widest, [mark]) => Math.max(widest, mark.length), 0) + 2;

  function drawSegment(segment: number, lines: string): string {
    const { node, start, end, parent } = spans[segment] as Span;
    const { tokenIds, logprobs } = result.nodes[node] as SearchNode;
    const [mark, markColour] = (leafSpans[node] === segment && marks[node]) || ["", "dim"];
    const forkToken = tokenizer.decode(tokenIds.slice(start, start + 1), { special: true });
    const fork = parent === null ? "" : `[${quoted(forkToken, leastText)} ${percent(logprobs[start])}]`;
    const text = tokenizer.decode(tokenIds.slice(fork ? start + 1 : start, end));
    const room = Math.max(leastText, columns - margin - lines.length - fork.length - 1);
    const body = [fork && paint(fork, "yellow"), (text || !fork) && quoted(text, room)].filter(Boolean).join(" ");
    return `${mark && paint(mark, markColour)}${" ".repeat(margin - mark.length)}${paint(lines, "dim")}${body}`;
  }

  const children = spans.map((): number[] => []);
  for (const [segment, { parent }] of spans.entries()) if (parent !== null) children[parent]?.push(segment);
  const tops = [...spans.keys()].filter((segment) => spans[segment]?.parent === null);
  const waiting = tops.reverse().map((segment) => ({ segment, lines: "● ", below: "" }));
  const drawn = [describePrompt(result, canvas, columns)];
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    const { segment, lines, below } = next;
    drawn.push(drawSegment(segment, lines));
    for (const [fromLast, child] of (children[segment] as number[]).toReversed().entries()) {
      const [joint, stem] = fromLast === 0 ? ["└─ ", "   "] : ["├─ ", "│  "];
      waiting.push({ segment: child, lines: below + joint, below: below + stem });
    }
  }
  return [...drawn, describeFindings(result)];
}
