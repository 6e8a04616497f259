import { checkOptions, withDefault } from "../../core/checks.js";
import {
  checkOutput,
  countOf,
  drawBar,
  endBar,
  formatCount,
  formatEvaluation,
  formatNumber,
  type Output,
  plainText,
  printLine,
} from "../../core/format.js";
import type { Evaluation, UpdateMetrics } from "../events.js";
import type { Logger } from "./logger.js";

export interface ConsoleLoggerOptions {
  /** Default: standard error. */
  stream?: Output;
}

const barWidth = 20;
const redrawMs = 125;
const longestSilenceMs = 30_000;

function formatPace(stepsPerSecond: number): string {
  return stepsPerSecond < 1 ? `${formatNumber(1 / stepsPerSecond)} s each` : `${formatCount(stepsPerSecond)}/s`;
}

type Headline = { label: string; value: number };

/** The figure that says most of how a run is going. PPO has none until an episode has ended. */
function headlineOf(metrics: UpdateMetrics): Headline | undefined {
  const { episodeReturn, rewardMean, loss } = metrics as UpdateMetrics & Record<string, unknown>;
  if (episodeReturn !== undefined)
    return typeof episodeReturn === "number" ? { label: "return", value: episodeReturn } : undefined;
  if (typeof rewardMean === "number") return { label: "reward", value: rewardMean };
  return typeof loss === "number" ? { label: "loss", value: loss } : undefined;
}

/** A language model has rewards on prompts, or a loss, where a policy has returns over episodes. */
function describeEvaluation(evaluation: Evaluation & { rewards?: object; loss?: number; turnsMean?: number }): string {
  const { rewards, loss, turnsMean, meanReturn, episodes } = evaluation;
  if (loss !== undefined) return `loss ${formatNumber(loss)} on ${countOf(episodes, "held-out row")}`;
  const noun = turnsMean === undefined ? "held-out prompt" : "held-out episode";
  if (rewards) return `reward ${formatNumber(meanReturn)} on ${countOf(episodes, noun)}`;
  return formatEvaluation(evaluation);
}

/** A progress bar: redrawn in place on a terminal, and elsewhere printed at each tenth of the run. */
export function consoleLogger(options: ConsoleLoggerOptions = {}): Logger {
  const { stream } = checkOptions(options, { stream: withDefault<Output>(process.stderr, checkOutput) });
  let targetSteps = 0;
  let latest: UpdateMetrics | undefined;
  let headline: Headline | undefined;
  let drawn = { metrics: latest, time: 0, tenth: 0 };

  const shareDone = ({ steps }: UpdateMetrics) => Math.min(steps / targetSteps, 1);
  const draw = (metrics: UpdateMetrics) => {
    const share = shareDone(metrics);
    const bar = "█".repeat(Math.floor(share * barWidth)).padEnd(barWidth, "░");
    const line = [
      `${bar} ${String(Math.floor(100 * share)).padStart(3)}%`,
      countOf(metrics.steps, "step"),
      formatPace(metrics.stepsPerSecond),
      ...(headline === undefined ? [] : [`${headline.label} ${formatNumber(headline.value)}`]),
    ].join("  ");
    drawBar(stream, line);
    drawn = { metrics, time: performance.now(), tenth: Math.floor(10 * share) };
  };
  const say = (line: string) => printLine(stream, line);

  return {
    start(run) {
      targetSteps = run.targetSteps;
      drawn = { metrics: undefined, time: performance.now(), tenth: -1 };
    },
    logTraining(metrics) {
      latest = metrics;
      headline = headlineOf(metrics) ?? headline;
      const quiet = performance.now() - drawn.time;
      if (quiet > (stream.isTTY ? redrawMs : longestSilenceMs) || Math.floor(10 * shareDone(metrics)) > drawn.tenth)
        draw(metrics);
    },
    logEvaluation: (evaluation) => say(`At ${countOf(evaluation.steps, "step")}: ${describeEvaluation(evaluation)}`),
    warn: (message) => say(`Warning: ${plainText(message)}`),
    finish() {
      if (latest && drawn.metrics !== latest) draw(latest);
      endBar(stream);
      latest = undefined;
    },
  };
}
