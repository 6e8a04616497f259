// What PPO reports: each update's metrics, the health checks on them, and its debug output.
import type { DeviceChoice } from "../../core/addon/device.js";
import type { UpdateReport, Weights } from "../../core/addon/types.js";
import { debug } from "../../core/debug.js";
import { formatCount, formatNumber } from "../../core/format.js";
import { sum } from "../../core/statistics.js";
import { outlineOf, type Spaces } from "../../envs/spaces.js";
import type { ActionScaling } from "../../policies/action-scaling.js";
import {
  type ActionHead,
  type GridLayer,
  type Layer,
  type ModelSpec,
  parametersOf,
} from "../../policies/model-spec.js";
import { debugMetrics } from "../../training/diagnostics/debug-output.js";
import type { HealthCheck } from "../../training/diagnostics/health-checks.js";
import type { UpdateMetrics } from "../../training/events.js";

/** What one PPO update measured. Losses are means over its minibatches, and all is in the environment's own units. */
export interface PpoMetrics extends UpdateMetrics {
  /** The clipped surrogate objective, negated. */
  readonly policyLoss: number;
  /** The mean squared error of the values. */
  readonly valueLoss: number;
  /** Of the policy, in nats. */
  readonly entropy: number;
  /** The mean of `ratio - 1 - log(ratio)`. */
  readonly approxKl: number;
  /** The share of samples whose probability ratio lay outside the clip range. */
  readonly clipFraction: number;
  /** How much of the returns' variance the values explained before the update; null if there was none. */
  readonly explainedVariance: number | null;
  /** Before clipping. */
  readonly gradientNorm: number;
  /** Fewer than usual when `targetKl` ended the update. */
  readonly gradientSteps: number;
  /** Over the rollout's steps. */
  readonly rewardMean: number;
  /** The deviation of those rewards. */
  readonly rewardStd: number;
  /** How many episodes ended in this rollout. */
  readonly episodes: number;
  /** Their mean return; null if none ended. */
  readonly episodeReturn: number | null;
  /** Their mean length in steps; null if none ended. */
  readonly episodeLength: number | null;
  /** Of this update, after any schedule. */
  readonly learningRate: number;
  /** Of this update, after any schedule. */
  readonly clipRange: number;
  /** Of this update, after any schedule. */
  readonly entropyCoef: number;
  /** The mean of each number in the environments' `info`. */
  readonly info: Readonly<Record<string, number>>;
}

/** What a Gaussian's entropy gains in the environment's units. */
const logVolume = (scaling?: ActionScaling) => sum(Array.from(scaling?.scales ?? [], Math.log));

/** The metrics that come from the addon's report. */
export function measuredIn(report: UpdateReport, scaling?: ActionScaling) {
  const { episodes, returnVariance } = report;
  return {
    episodes,
    episodeReturn: episodes > 0 ? report.episodeReturnSum / episodes : null,
    episodeLength: episodes > 0 ? report.episodeLengthSum / episodes : null,
    rewardMean: report.rewardMean,
    rewardStd: Math.sqrt(report.rewardVariance),
    policyLoss: report.policyLoss,
    valueLoss: report.valueLoss,
    entropy: report.entropy + logVolume(scaling),
    approxKl: report.approxKl,
    clipFraction: report.clipFraction,
    // An advantage is a return minus its value.
    explainedVariance: returnVariance > 0 ? 1 - report.advantageVariance / returnVariance : null,
    gradientNorm: report.gradientNorm,
    gradientSteps: report.gradientSteps,
  };
}

/** Healthy updates stay near 0.01. */
const explodedKl = 0.5;

/** That of deviations of 0.01 in the actor's units, or a hundredth of that of uniform choices. */
function collapsedEntropy(head: ActionHead): number {
  const continuous = head.kind === "categorical" ? 0 : head.size * Math.log(0.01 * Math.sqrt(2 * Math.PI * Math.E));
  return continuous + (head.kind === "gaussian" ? 0 : 0.01 * sum(head.choices.map(Math.log)));
}

export function ppoHealthChecks(head: ActionHead, scaling?: ActionScaling): HealthCheck<PpoMetrics>[] {
  const leastEntropy = collapsedEntropy(head) + logVolume(scaling);
  return [
    {
      patience: 10,
      detect: ({ rewardStd, rewardMean }) =>
        rewardStd === 0 &&
        rewardMean === 0 &&
        "every reward has been 0, so nothing is being learned. The policy may never reach what is paid for: reward progress too, or start some episodes nearer the goal",
    },
    {
      patience: 10,
      detect: ({ entropy }) =>
        entropy < leastEntropy &&
        `the entropy has collapsed (now ${formatNumber(entropy)}): the policy is nearly certain of every action, and has stopped exploring. Unless the return is already what you want, raise entropyCoef or lower learningRate`,
    },
    {
      patience: 3,
      detect: ({ approxKl }) =>
        approxKl > explodedKl &&
        `the KL divergence of an update has exploded (now ${formatNumber(approxKl)}, where 0.01 is usual), so the policy jumps and does not climb. Lower learningRate or epochs, or set targetKl`,
    },
  ];
}

export function debugUpdate(metrics: PpoMetrics): void {
  debugMetrics(metrics, {
    training: ["policyLoss", "valueLoss", "entropy", "episodeReturn", "learningRate"],
    gradients: ["gradientNorm", "gradientSteps", "approxKl", "clipFraction"],
    baseline: ["explainedVariance", "valueLoss", "rewardMean", "rewardStd"],
    environment: ["episodes", "episodeReturn", "episodeLength"],
  });
}

export function debugPlacement(spaces: Spaces, { device, reason }: DeviceChoice, threads: number): void {
  const print = debug("environment", "info");
  print?.(`Observations are ${outlineOf(spaces.observationSpace)}, and actions ${outlineOf(spaces.actionSpace)}`);
  debug("performance", "info")?.(`On ${device === "cpu" ? `${threads} CPU threads` : "the GPU"}, since ${reason}`);
}

/** Such as "64", "gru(64)" or "conv(16 3x3, 32 3x3/2)". */
function outlineOfLayer(layer: Layer | GridLayer): string {
  const list = (layers: GridLayer[]) => layers.map(outlineOfLayer).join(", ");
  switch (layer.kind) {
    case "dense":
      return String(layer.outputs);
    case "grids":
      return `${layer.stacks.map((stack) => `conv(${list(stack)})`).join("+")}-${layer.outputs}`;
    case "conv":
      return `${layer.channels} ${layer.kernel}x${layer.kernel}${layer.stride > 1 ? `/${layer.stride}` : ""}`;
    case "residual":
      return `residual(${list(layer.layers)})`;
    default:
      return `${layer.kind}(${layer.outputs})`;
  }
}

/** `read` copies the weights out of the device, so it is called only for a trace. */
export function debugNetworks(spec: ModelSpec, origin: string, read: () => Weights): void {
  for (const [category, network] of [
    ["policy", "actor"],
    ["value", "critic"],
  ] as const) {
    const layers = [...(spec.shared ?? []), ...spec[network]];
    const own = parametersOf(spec).filter((parameter) => [network, "shared"].includes(parameter.network));
    const widths = [spec.inputs, ...layers.map(outlineOfLayer)].join("-");
    const parts = layers.flatMap((layer): (Layer | GridLayer)[] =>
      layer.kind === "grids" ? layer.stacks.flat() : [layer],
    );
    const [activation = "none"] = parts.flatMap((part) => ("activation" in part ? [part.activation] : []));
    const count = (list: typeof own) => formatCount(sum(list.map(({ start, end }) => end - start)));
    const shared = spec.shared ? ` (${count(own.filter((parameter) => parameter.network === "shared"))} shared)` : "";
    debug(
      category,
      "info",
    )?.(`${widths}, ${activation === "none" ? "linear" : activation}, ${count(own)} parameters${shared}, ${origin}`);
    const trace = debug(category, "trace");
    if (!trace) continue;
    const { parameters } = read();
    for (const { name, shape, start, end } of own) {
      const squares = parameters.subarray(start, end).reduce((total, value) => total + value * value, 0);
      trace(`${name} [${shape.join(", ")}]: root mean square ${formatNumber(Math.sqrt(squares / (end - start)))}`);
    }
  }
}
