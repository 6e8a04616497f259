// What config.json says of RoPE, turned into frequencies. They round to float32 at every step where torch does, since
// positions multiply any difference.
import { isDeepStrictEqual } from "node:util";
import { boolean, number } from "../../core/checks.js";
import type { RopeSettings } from "../architecture.js";
import { type Fields, invalid } from "./folder.js";

export interface Rope {
  ropeFrequencies: Float32Array;
  ropeSettings: RopeSettings;
  ropeScale?: number;
  /** The length that YaRN stretches the model to. */
  positions?: number;
}

/** What the rest of the config says. */
interface RopeContext {
  headSize: number;
  positions: number;
  defaultTheta: number;
}

/** `frequency` is given the positions that a pair takes to turn by one radian, before any scaling. */
type Scaling = Pick<Rope, "ropeScale" | "positions"> &
  Pick<RopeSettings, "scaling"> & { frequency(period: number, pair: number): number };

const { fround } = Math;
const positive = number(1e-6, 1e30);

/** torch divides a number by a tensor through the tensor's reciprocal. */
const over = (numerator: number, element: number) => fround(fround(1 / element) * fround(numerator));

/** Slows every wave by `factor`. */
function linear(rope: Fields): Scaling {
  const factor = fround(rope.required("factor", positive));
  return { scaling: { type: "linear", factor }, frequency: (period) => over(1, period) / factor };
}

/** Slows the long waves by `factor`, keeps the short ones, and blends those between. */
function llama3(rope: Fields): Scaling {
  const factor = fround(rope.required("factor", positive));
  const low = rope.required("low_freq_factor", positive);
  const high = rope.required("high_freq_factor", positive);
  const trainedPositions = rope.required("original_max_position_embeddings", positive);
  if (high <= low) throw invalid(rope.path, `high_freq_factor (${high}) must exceed low_freq_factor (${low})`);
  return {
    scaling: { type: "other" },
    frequency(period) {
      const frequency = over(1, period);
      const wavelength = over(2 * Math.PI, frequency);
      if (wavelength < fround(trainedPositions / high)) return frequency;
      if (wavelength > fround(trainedPositions / low)) return frequency / factor;
      const kept = fround(fround(over(trainedPositions, wavelength) - fround(low)) / fround(high - low));
      return fround(fround(fround(1 - kept) * frequency) / factor) + fround(kept * frequency);
    },
  };
}

/** How much YaRN lengthens queries and keys, to keep attention as sharp over more positions. */
function yarnScale(rope: Fields, factor: number): number {
  const setting = (key: string) => rope.optional(key, number(0, 1000));
  // Older versions of vLLM multiply the scale by this. Newer ones ignore it, and so does transformers.
  setting("attn_factor");
  const [given, mscale, mscaleAllDim] = ["attention_factor", "mscale", "mscale_all_dim"].map(setting);
  const suggested = (weight: number) => 0.1 * weight * Math.log(Math.max(factor, 1)) + 1;
  return given ?? (mscale && mscaleAllDim ? suggested(mscale) / suggested(mscaleAllDim) : suggested(1));
}

/** Keeps the waves that turned beta_fast times in training, slows those that turned under beta_slow, and blends the rest. */
function yarn(rope: Fields, theta: number, { headSize, positions }: RopeContext): Scaling {
  if (theta <= 1) throw invalid(rope.path, `YaRN needs a rope_theta above 1; got ${theta}`);
  const trainedPositions = rope.withDefault("original_max_position_embeddings", positions, positive);
  const factor = rope.isNull("factor") ? positions / trainedPositions : rope.required("factor", positive);
  const fastTurns = rope.optional("beta_fast", number(0, 1e30)) || 32;
  const slowTurns = rope.optional("beta_slow", number(0, 1e30)) || 1;
  const pairThatTurns = (turns: number) =>
    (headSize * Math.log(trainedPositions / (turns * 2 * Math.PI))) / (2 * Math.log(theta));
  const [fast, slow] = [pairThatTurns(fastTurns), pairThatTurns(slowTurns)];
  const truncated = rope.withDefault("truncate", true, boolean);
  const low = Math.max(truncated ? Math.floor(fast) : fast, 0);
  const high = Math.min(truncated ? Math.ceil(slow) : slow, headSize - 1);
  const hasUsualRamp = fastTurns === 32 && slowTurns === 1 && truncated;
  return {
    scaling: hasUsualRamp ? { type: "yarn", factor, trainedPositions } : { type: "other" },
    ropeScale: yarnScale(rope, factor),
    positions: Math.floor(trainedPositions * factor),
    frequency(period, pair) {
      const ramp = fround(fround(pair - fround(low)) / fround(high - low || 0.001));
      const kept = fround(1 - Math.min(Math.max(ramp, 0), 1));
      const slowed = over(1, fround(fround(factor) * period));
      return fround(slowed * fround(1 - kept)) + fround(over(1, period) * kept);
    },
  };
}

const scalings = { default: (): Scaling => ({ frequency: (period) => over(1, period) }), linear, llama3, yarn };

function ropeOf(config: Fields, rope: Fields, thetaKey: string, context: RopeContext): Rope {
  const { headSize, defaultTheta } = context;
  const outerTheta = config.optional(thetaKey, positive);
  const theta = rope.optional("rope_theta", positive) ?? config.withDefault(thetaKey, defaultTheta, positive);
  if (outerTheta !== undefined && outerTheta !== theta)
    throw invalid(config.path, `${thetaKey} (${outerTheta}) and ${rope.nameOf("rope_theta")} (${theta}) disagree`);

  // "type" is the older name.
  const [type = "default"] = ["rope_type", "type"].flatMap((name) => {
    rope.allowOnly(name, ...Object.keys(scalings));
    return rope.optional(name, String) ?? [];
  });
  const { frequency, scaling, ...others } = scalings[type as keyof typeof scalings](rope, theta, context);
  rope.allowOnly("partial_rotary_factor", 1);
  rope.refuseOthers();
  const ropeFrequencies = Float32Array.from({ length: headSize / 2 }, (_, pair) =>
    frequency(fround(fround(theta) ** fround((2 * pair) / headSize)), pair),
  );
  return { ropeFrequencies, ropeSettings: { theta, ...(scaling && { scaling }) }, ...others };
}

/** From rope_theta and rope_scaling (transformers 4), or from `parameters` (transformers 5). */
export function readRope(config: Fields, context: RopeContext, parameters = config.nested("rope_parameters")): Rope {
  config.allowOnly("partial_rotary_factor", 1);
  config.allowOnly("rope_interleaved", false);
  const [first, second] = [parameters, config.nested("rope_scaling")].flatMap((rope) =>
    rope.isGiven ? ropeOf(config, rope, "rope_theta", context) : [],
  );
  const computed = (rope?: Rope) => ({ ...rope, ropeSettings: undefined });
  if (second && !isDeepStrictEqual(computed(first), computed(second)))
    throw invalid(config.path, "rope_parameters and rope_scaling disagree");
  return first ?? ropeOf(config, parameters, "rope_theta", context);
}

/** Gemma 3 has one RoPE for its layers with a sliding window, and another for the rest. */
export function readGemmaRopes(config: Fields, context: RopeContext): { full: Rope; sliding: Rope } {
  const parameters = config.nested("rope_parameters");
  const [full, sliding] = [parameters.nested("full_attention"), parameters.nested("sliding_attention")];
  parameters.refuseOthers();
  return {
    full: readRope(config, context, full),
    sliding: ropeOf(config, sliding, "rope_local_base_freq", { ...context, defaultTheta: 10_000 }),
  };
}
