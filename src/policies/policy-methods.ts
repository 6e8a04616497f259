// All of a policy but its arithmetic: arguments, episodes, masks and distributions. It is bundled into whorl/infer.
import { boolean, refuseUnknown } from "../core/checks.js";
import { refuse, unlessFailing, WhorlError } from "../core/errors.js";
import { sum } from "../core/statistics.js";
import { actionPartsOf, decoderOf, encoderOf, maskEncoderOf } from "../envs/codec.js";
import { framePartsOf, pushFrame } from "../envs/frames.js";
import { choicesOf, dimensionsOf, mapParts, type Space, type Spaces, stackOf, widthOf } from "../envs/spaces.js";
import type { ActionScaling } from "./action-scaling.js";
import { type ModelSpec, stateSize } from "./model-spec.js";
import type { ActOptions, BatchOptions, Distribution, Episode, MaskOptions, PolicyMethods } from "./policy-types.js";

/** A model's arithmetic, on rows as the addon lays them out. Only a recurrent model is given states. */
export interface Networks {
  /** Writes an action for each row, in the actor's units, and advances the states in place. */
  act(
    observations: Float32Array,
    masks: Uint8Array | undefined,
    deterministic: boolean,
    actions: Float32Array,
    states?: Float32Array,
  ): void;
  /** Writes the actor's outputs or the value of one row. It may write over `state`. */
  forward(row: Float32Array, outputs: Float32Array | undefined, value?: Float32Array, state?: Float32Array): void;
  logStd(): ArrayLike<number>;
}

/** What an episode remembers. Before its first step, it has neither. */
interface Memory {
  state?: Float32Array;
  frames?: Float32Array;
}

/** A model's inputs and outputs for some rows. */
type Batch = [observations: Float32Array, states: Float32Array | undefined, masks: Uint8Array, actions: Float32Array];

function softmax(logits: number[]): number[] {
  const greatest = logits.reduce((a, b) => Math.max(a, b));
  const weights = logits.map((logit) => Math.exp(logit - greatest));
  const total = sum(weights);
  return weights.map((weight) => weight / total);
}

const rowOf = (values: Float32Array, row: number, size: number) => values.subarray(row * size, (row + 1) * size);

export function policyMethods(
  { observationSpace, actionSpace }: Spaces,
  spec: ModelSpec,
  scaling: ActionScaling | undefined,
  networks: Networks,
): PolicyMethods {
  const { inputs } = spec;
  const logits = sum(choicesOf(actionSpace));
  const actionSize = dimensionsOf(actionSpace);
  const stateWidth = stateSize(spec);
  const frameSpace = stackOf(observationSpace)?.of;
  const frameParts = frameSpace && framePartsOf(frameSpace, true);
  const encode = encoderOf(observationSpace, "observation");
  const encodeFrame = frameSpace ? encoderOf(frameSpace, "observation") : encode;
  const encodeMask = maskEncoderOf(actionSpace, "actionMask");
  const decode = decoderOf(actionSpace, actionPartsOf(actionSpace).values());
  const memoryOf = new WeakMap<object, Memory>();
  // These are kept, since a new typed array costs more to hand to the addon than a small network takes to run.
  const estimate = new Float32Array(1);
  let single: Batch | undefined;

  const newBatch = (rows: number): Batch => [
    new Float32Array(rows * inputs),
    stateWidth ? new Float32Array(rows * stateWidth) : undefined,
    new Uint8Array(rows * logits),
    new Float32Array(rows * actionSize),
  ];

  /** Copies what an episode remembers, so that it changes only once a whole step has worked. */
  function write(batch: Batch, row: number, observation: unknown, mask: unknown, memory?: Memory): Batch {
    const [observations, states, masks] = batch;
    if (states && !memory)
      throw new WhorlError("INVALID_ARGUMENT", "A recurrent policy acts only in an episode, from startEpisode()");
    states?.set(memory?.state ?? new Float32Array(stateWidth), row * stateWidth);
    try {
      if (memory && frameParts) {
        const frame = new Float32Array(widthOf(frameSpace));
        const stack = rowOf(observations, row, inputs);
        encodeFrame(observation, frame, 0);
        stack.set(memory.frames ?? []);
        pushFrame(frameParts, frame, stack, !memory.frames);
      } else encode(observation, observations, row * inputs);
    } catch (error) {
      // A stack in place of a frame, or the reverse, is an easy mistake that a length does not explain.
      if (!unlessFailing(() => (memory ? encode : encodeFrame)(observation, observations, 0))) throw error;
      const expected = memory ? "one frame, which the episode stacks" : "a stack of frames, without startEpisode()";
      throw refuse("observation", expected, observation);
    }
    encodeMask(mask, masks, row * logits);
    return batch;
  }

  function writeOne(observation: unknown, mask: unknown, memory?: Memory): Batch {
    single ??= newBatch(1);
    return write(single, 0, observation, mask, memory);
  }

  function step(batch: Batch, masked: unknown, deterministic: unknown = false, memories?: Memory[]): Float32Array {
    const [observations, states, masks, actions] = batch;
    const greedy = boolean(deterministic, "deterministic");
    if (actions.length) networks.act(observations, masked && logits ? masks : undefined, greedy, actions, states);
    scaling?.toEnvUnits(actions);
    memories?.forEach((memory, row) => {
      memory.state = states && rowOf(states, row, stateWidth).slice();
      memory.frames = frameParts && rowOf(observations, row, inputs).slice();
    });
    return actions;
  }

  /** Without a memory, they are the policy's own. */
  const methodsOf = (memory?: Memory): Episode => ({
    act(observation, options: ActOptions<Space> = {}) {
      refuseUnknown(options, ["deterministic", "actionMask"]);
      const { deterministic, actionMask } = options;
      return decode(step(writeOne(observation, actionMask, memory), actionMask, deterministic, memory && [memory]), 0);
    },

    value(observation) {
      const [row, state] = writeOne(observation, undefined, memory);
      networks.forward(row, undefined, estimate, state);
      return estimate[0] as number;
    },

    distribution(observation, options: MaskOptions<Space> = {}) {
      refuseUnknown(options, ["actionMask"]);
      const [row, state, mask] = writeOne(observation, options.actionMask, memory);
      const outputs = new Float32Array(widthOf(actionSpace));
      networks.forward(row, outputs, undefined, state);
      const logStd = networks.logStd();
      let [logit, number] = [0, 0];
      const nextLogit = () => (mask[logit++] ? (outputs[logit - 1] as number) : -Infinity);
      const distributionOf = (space: Space): Distribution<Space> => {
        if (space.kind === "dict") return mapParts(space, distributionOf);
        if (space.kind !== "box") {
          const probabilities = choicesOf(space).flatMap((length) => softmax(Array.from({ length }, nextLogit)));
          return { probabilities: new Float32Array(probabilities) };
        }
        const mean = new Float32Array(space.low.length);
        const std = mean.slice();
        for (let i = 0; i < mean.length; i++, number++) {
          const scale = scaling?.scales[number] ?? 1;
          mean[i] = (scaling?.centers[number] ?? 0) + scale * (outputs[logits + number] as number);
          std[i] = scale * Math.exp(logStd[number] as number);
        }
        return { mean, std };
      };
      return distributionOf(actionSpace);
    },
  });

  return {
    ...methodsOf(),

    startEpisode() {
      const memory = {};
      const episode = methodsOf(memory);
      memoryOf.set(episode, memory);
      return episode;
    },

    actBatch(observations: readonly unknown[], options: BatchOptions<Space> & { episodes?: readonly Episode[] } = {}) {
      refuseUnknown(options, ["deterministic", "actionMasks", "episodes"]);
      const { deterministic, actionMasks, episodes } = options;
      if (!Array.isArray(observations)) throw refuse("observations", "an array", observations);
      const rows = observations.length;
      for (const [name, list] of Object.entries({ actionMasks, episodes })) {
        if (list !== undefined && !(Array.isArray(list) && list.length === rows))
          throw refuse(name, `an array of length ${rows}`, list);
      }
      const seen = new Set();
      const memories =
        episodes &&
        Array.from(episodes, (episode, row) => {
          const memory = memoryOf.get(episode);
          if (memory && seen.add(memory).size > row) return memory;
          throw refuse(`episodes[${row}]`, "from this policy's startEpisode, and listed once", episode);
        });
      const batch = newBatch(rows);
      for (let row = 0; row < rows; row++) {
        try {
          write(batch, row, observations[row], actionMasks?.[row], memories?.[row]);
        } catch (error) {
          if (!(error instanceof WhorlError)) throw error;
          throw new WhorlError(error.code, error.message.replace(/observation|actionMask/, `$&s[${row}]`));
        }
      }
      const actions = step(batch, actionMasks, deterministic, memories);
      return observations.map((_, row) => decode(actions, row * actionSize));
    },
  };
}
