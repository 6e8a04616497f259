// A language model's held-out scores and replies, in words. `whorl grpo` and `whorl eval` both end with them.
import { countOf, formatCount, formatNumber } from "../../../core/format.js";
import type { ChatMessage } from "../../../llm/types.js";
import type { Report } from "../../../runs/problems/problem.js";
import type { Comparison, Example } from "../../../runs/replies.js";
import { quoted } from "../../output.js";

type Noun = "prompt" | "episode";

function figuresOf({ rewards, info, calibration }: Report): Record<string, number | null> {
  if (!calibration) return { ...rewards, ...info };
  const { accuracy, ece, brier, constantBrier } = calibration;
  return { accuracy, ECE: ece, Brier: brier, "best constant's Brier": constantBrier };
}

const percent = (share: number) => `${formatNumber(100 * share)}%`;

export function describeScores(report: Report, noun: Noun): string {
  const { meanReturn, loss, likelyFraction, episodes, steps, skipped } = report;
  const { truncatedFraction = 0, limitedFraction = 0, unfinishedFraction = 0 } = report;
  const place = (what: string) => `on ${countOf(episodes, `held-out ${what}`)} at step ${steps}`;
  const left = skipped ? `; ${formatCount(skipped)} more were skipped` : "";
  if (loss !== undefined) {
    const likely = `${percent(likelyFraction ?? 0)} of tokens were the model's likeliest`;
    return `loss ${formatNumber(loss)} ${place("row")} (${likely})${left}`;
  }
  const figures = Object.entries(figuresOf(report));
  const parts = figures.map(([name, mean]) => `${name} ${mean === null ? "unscored" : formatNumber(mean)}`);
  // A rollout's bare number is the reward itself.
  const details = parts.join() === `rollout ${formatNumber(meanReturn)}` ? "" : ` (${parts.join(", ")})`;
  const shares = {
    "of replies were cut off at the length limit": truncatedFraction - limitedFraction,
    "of episodes ran out of turns or tokens": limitedFraction,
    "were unfinished": unfinishedFraction,
  };
  const cut = Object.entries(shares)
    .map(([what, share]) => (share > 0 ? `; ${percent(share)} ${what}` : ""))
    .join("");
  return `reward ${formatNumber(meanReturn)} ${place(noun)}${details}${cut}${left}`;
}

/** Nothing for a loss, whose two figures say it all, nor for two scores of the same weights. */
export function describeChange(
  { before, warmedUp, after }: { before: Report; warmedUp?: Report; after: Report },
  { improved, worsened, unchanged }: Comparison,
  noun: Noun,
): string[] {
  if (after.loss !== undefined || before.steps === after.steps) return [];
  const gain = (from: Report, to: Report) =>
    `${to.meanReturn < from.meanReturn ? "" : "+"}${formatNumber(to.meanReturn - from.meanReturn)}`;
  const shares = warmedUp ? ` (the warm-up ${gain(before, warmedUp)}, GRPO ${gain(warmedUp, after)})` : "";
  const compared = improved + worsened + unchanged;
  const counts = `. Of ${countOf(compared, noun)}, ${improved} scored higher, ${worsened} lower and ${unchanged} the same`;
  return [`Change: ${gain(before, after)}${shares}${compared > 0 ? counts : ""}`];
}

const [width, mostLines] = [160, 8];

/** A line for each thing that was said or called. A model's text cannot begin one, and so pass for ours. */
function linesOf(messages: readonly ChatMessage[]): string[] {
  const lines = messages.flatMap(({ role, content, tool_calls: calls = [], reasoning_content: thought }) => [
    ...(thought ? [`thinks ${inQuotes(thought, width / 2)}`] : []),
    ...(content !== "" || calls.length === 0 ? [speaker(role) + inQuotes(content)] : []),
    ...calls.map(({ function: call }) => `calls ${unquoted(`${call.name} ${call.arguments}`)}`),
  ]);
  if (lines.length <= mostLines) return lines;
  const left = `(${lines.length - mostLines + 1} more lines)`;
  return [...lines.slice(0, mostLines - 3), left, ...lines.slice(-2)];
}

const speaker = (role: string) => (role === "assistant" ? "" : role === "tool" ? "  gets " : `${unquoted(role)}: `);

/** On one line. JSON and LaTeX are easier to read without more backslashes. */
const inQuotes = (text: string, most = width) => quoted(text, most).replace(/\\(["\\])/g, "$1");
const unquoted = (text: string) => inQuotes(text).slice(1, -1);

const headings = {
  typical: "A typical change",
  "most improved": "The most improved",
  "most worsened": "The most worsened",
  first: "An example",
};

function describeExample({ chosenAs, prompt, before, after }: Example, afterName: string): string[] {
  const asked = prompt.findLast(({ role }) => role === "user") ?? prompt.at(-1);
  const replies = [["before", before] as const, [afterName, after] as const].flatMap(([when, reply]) => {
    if (!reply) return [];
    const label = reply.reward === null ? `${when}:` : `${when} (${formatNumber(reply.reward)}):`;
    return [{ label, lines: reply.messages.length > 0 ? linesOf(reply.messages) : ["(no reply)"] }];
  });
  const margin = Math.max(...replies.map(({ label }) => label.length));
  return [
    `${headings[chosenAs]}: ${inQuotes(asked?.content ?? "")}`,
    ...replies.flatMap(({ label, lines }) =>
      lines.map((line, index) => `  ${(index === 0 ? label : "").padEnd(margin)} ${line}`),
    ),
  ];
}

/** With a blank line around each example. */
export function describeReplies({ examples }: Comparison): string[] {
  const lines = examples.flatMap((example) => ["", ...describeExample(example, example.before ? "after" : "reply")]);
  return lines.length > 0 ? [...lines, ""] : [];
}
