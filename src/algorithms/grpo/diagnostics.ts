// What a run shows of itself beside its metrics: debug output, warnings, and a table of what the model wrote.
import { debug } from "../../core/debug.js";
import { formatCount, formatNumber } from "../../core/format.js";
import type { Engine } from "../../llm/engine.js";
import type { TextFacts } from "../../llm/generator.js";
import { type AdapterShape, parameterCount } from "../../llm/lora.js";
import { lastUserText } from "../../llm/rewards/reply.js";
import { debugMetrics } from "../../training/diagnostics/debug-output.js";
import type { HealthCheck } from "../../training/diagnostics/health-checks.js";
import type { Table } from "../../training/events.js";
import type { GrpoMetrics, PolicyStep } from "./metrics.js";
import type { SampleTableSettings } from "./options.js";
import { type Group, type Sample, transcriptOf, writtenTokens } from "./sampler.js";

export function debugSetUp({ adapter, facts, precision }: Engine, origin: string): void {
  const { rank, alpha, targets } = adapter as AdapterShape;
  const count = formatCount(parameterCount(adapter as AdapterShape, facts.architecture));
  const shape = `rank ${rank}, alpha ${alpha}, ${targets.length} linear maps, ${count} parameters`;
  debug("policy", "info")?.(`${facts.source} with ${origin}: ${shape}`);
  debug("policy", "info")?.(`It computes in ${precision}${facts.quantize ? `, with ${facts.quantize} weights` : ""}`);
  debug("value", "info")?.("There is no value network: a completion is compared with the others of its prompt");
}

const describeLength = (sample: Sample) => `${writtenTokens(sample)} (${sample.finishReason})`;

export function debugStep(metrics: GrpoMetrics, groups: readonly Group[]): void {
  debugMetrics(metrics, {
    training: ["loss", "entropy", "rewardMean", "learningRate"],
    gradients: ["gradientNorm", "kl", "clipFraction"],
  });
  if (metrics.phase === "supervised") return;
  debugMetrics(metrics, {
    baseline: ["rewardMean", "rewardStd", "tiedFraction"],
    environment: ["completionLengthMean", "completionLengthMax", "truncatedFraction"],
  });
  for (const [group, { samples }] of groups.entries()) {
    debug("baseline", "trace")?.(`group ${group}: ${samples.map(({ total }) => total ?? "unscored").join(", ")}`);
    debug("environment", "trace")?.(`group ${group}: ${samples.map(describeLength).join(", ")}`);
  }
}

/** In nats a token. At this, fewer than 1 token in 300 is other than the likeliest. */
const collapsedEntropy = 0.02;
/** In nats a token. Learning an answer's format alone can take a model 2 or 3 from where it began. */
const explodedKl = 10;

/** The ways in which GRPO fails quietly. docs/reference/diagnostics.md lists them. */
const policyChecks: HealthCheck<PolicyStep>[] = [
  {
    patience: 10,
    detect: ({ tiedFraction, turnsMean }) =>
      tiedFraction === 1 &&
      (turnsMean === undefined
        ? "all completions of each prompt have had the same reward, so nothing is being learned. The task may be too easy or too hard, or the rewards too coarse"
        : "all rollouts of each row have had the same reward, so nothing is being learned. If the agent never succeeds, give it demonstrations, or a reward for each part of the task"),
  },
  {
    patience: 10,
    detect: ({ tiedFraction, gradientNorm, unfinishedFraction }) =>
      tiedFraction < 1 &&
      gradientNorm === 0 &&
      `the gradient has been 0, so nothing is being learned. ${
        unfinishedFraction === 1
          ? "Every rollout is unfinished, so raise its limits, or give it demonstrations"
          : "The rewards may be null, or every completion may be masked for reaching maxCompletionLength"
      }`,
  },
  {
    patience: 10,
    // It is 0 only when the loss counted no token.
    detect: ({ entropy }) =>
      entropy > 0 &&
      entropy < collapsedEntropy &&
      `the entropy has collapsed (now ${formatNumber(entropy)} nats a token): the model writes nearly the same completion every time, and has stopped exploring. Unless the reward is already what you want, lower learningRate, or raise temperature or beta`,
  },
  {
    patience: 5,
    detect: ({ limitedFraction = 0 }) =>
      limitedFraction > 0.5 &&
      `most rollouts have reached a limit (now ${Math.round(100 * limitedFraction)}%), so the rewards judge unfinished episodes. Unless the model is looping, raise maxTurns or maxCompletionLength`,
  },
  {
    patience: 5,
    detect({ truncatedFraction, limitedFraction }) {
      const share = truncatedFraction - (limitedFraction ?? 0);
      const [subject, limits] =
        limitedFraction === undefined
          ? ["completions", "maxCompletionLength (or an environment's maxReplyLength)"]
          : ["rollouts' last replies", "maxReplyLength, maxCompletionLength or the agent's own max_tokens"];
      return (
        share > 0.5 &&
        `most ${subject} have been cut off (now ${Math.round(100 * share)}%), so the rewards judge unfinished text. Raise ${limits}, set stopStrings, or ask for shorter answers`
      );
    },
  },
  {
    patience: 3,
    detect: ({ kl }) =>
      kl !== null &&
      kl > explodedKl &&
      `the KL divergence from the reference model has exploded (now ${formatNumber(kl)} nats a token), which often ends in gibberish. Lower learningRate, or raise beta`,
  },
];

export const grpoHealthChecks = policyChecks.map(
  ({ patience, detect }): HealthCheck<GrpoMetrics> => ({
    patience,
    detect: (metrics) => metrics.phase === "policy" && detect(metrics),
  }),
);

const usualReferences = ["answer", "reference", "solution", "completion"];
const ownColumns = ["step", "question", "response", "reference"];
const longest = { question: 500, response: 500, reference: 300 };

/** Keeps both ends: a question comes after its instructions, and an answer after its reasoning. */
function shorten(text: string, most: number): string {
  const characters = [...text];
  if (characters.length <= most) return text;
  const head = Math.floor(most / 2);
  return `${characters.slice(0, head).join("")}…${characters.slice(head + 1 - most).join("")}`;
}

function referenceOf({ row = {} }: Sample, column: string | undefined): string | null {
  const candidates = (column === undefined ? usualReferences : [column]).map((name): unknown => Reflect.get(row, name));
  const shown = [candidates.find((value) => value !== undefined && value !== null)]
    .flat()
    .filter((value) => ["string", "number", "boolean", "bigint"].includes(typeof value));
  return shown.length === 0 ? null : shorten(shown.join(" | "), longest.reference);
}

/** The first of each group, then the second of each, so that the rows show as many prompts as they can. */
function spread(groups: readonly Group[], count: number): Sample[] {
  return groups
    .flatMap(({ samples }) => samples.slice(0, count).map((sample, place) => ({ sample, place })))
    .sort((a, b) => a.place - b.place)
    .slice(0, count)
    .map(({ sample }) => sample);
}

/** What the model wrote and what it earned. It costs no generation and no reward call. */
export function sampleTable(
  steps: number,
  groups: readonly Group[],
  rewardNames: readonly string[],
  { rows, referenceColumn }: SampleTableSettings,
  facts: TextFacts,
): Table {
  const rewardColumns = rewardNames.map((name) => (ownColumns.includes(name) ? `${name} (reward)` : name));
  const samples = spread(groups, rows);
  return {
    name: "samples",
    steps,
    columns: [...ownColumns, ...rewardColumns, "total"],
    rows: samples.map((sample) => [
      steps,
      shorten(lastUserText(sample.asked) ?? facts.tokenizer.decode(sample.prompt), longest.question),
      shorten(sample.text ?? facts.tokenizer.decode(sample.tokenIds), longest.response),
      referenceOf(sample, referenceColumn),
      ...sample.scores,
      sample.total,
    ]),
    ...(samples.some(({ transcript }) => transcript) && {
      transcripts: samples.map((sample) => transcriptOf(sample, facts).messages),
    }),
  };
}
