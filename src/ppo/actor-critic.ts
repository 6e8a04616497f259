import { isFloat32Array } from "node:util/types";
import { checkOptions } from "../checks.js";
import { Codec } from "../envs/codec.js";
import { checkSpace, type Space } from "../envs/spaces.js";
import { refuse } from "../errors.js";
import { addon } from "../native/addon.js";
import { chooseDevice, chooseThreads, type Device } from "../native/device.js";
import type { NativeModel } from "../native/types.js";
import { modelSpec, type NetworkOptions, networkChecks } from "./model-spec.js";

export interface ActorCriticOptions extends NetworkOptions {
  observationSpace: Space;
  actionSpace: Space;
  /** Default "auto". */
  device?: Device;
  /** Default: the cores available. */
  threads?: number;
}

const checks = {
  ...networkChecks,
  observationSpace: checkSpace,
  actionSpace: checkSpace,
  device: chooseDevice,
  threads: chooseThreads,
};

// V8 keeps typed arrays up to this length on its own heap, where they are cheap to make but costly to
// hand to native code. Results this small are computed in reused arrays and copied out.
const smallLength = 16;

/** A policy network and a value network, with orthogonal initial weights. */
export class ActorCritic {
  readonly #model: NativeModel;
  readonly #codec: Codec;
  readonly #small: { policy: Float32Array; values: Float32Array }[] = [];

  constructor(options: ActorCriticOptions) {
    const checked = checkOptions(options, checks);
    this.#codec = new Codec(checked);
    this.#model = new (addon().Model)(modelSpec(checked, checked), checked.threads);
    this.#model.initialize(checked.seed, 0);
  }

  /**
   * Runs both networks on a batch of observations, laid one after another. For each it gives the
   * logits of the choices or the means of the continuous actions, and the value.
   */
  forward(observations: Float32Array): { policy: Float32Array; values: Float32Array } {
    const { observationDimensions, maskWidth: outputs } = this.#codec;
    if (!isFloat32Array(observations) || observations.length % observationDimensions !== 0) {
      throw refuse("observations", `a Float32Array of whole rows of ${observationDimensions}`, observations);
    }
    const rows = observations.length / observationDimensions;
    const reused = this.#small[rows];
    const result = reused ?? { policy: new Float32Array(rows * outputs), values: new Float32Array(rows) };
    this.#model.forward(this.#encode(observations, rows), result.policy, result.values);
    if (rows * outputs > smallLength) return result;
    this.#small[rows] = result;
    return { policy: new Float32Array(result.policy), values: new Float32Array(result.values) };
  }

  /** Frees the native memory now; any later call is an error. */
  dispose(): void {
    this.#model.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #encode(observations: Float32Array, rows: number): Float32Array {
    const codec = this.#codec;
    if (codec.observationSpace.kind === "box") return observations;
    const oneHot = new Float32Array(rows * codec.observationWidth);
    for (let row = 0; row < rows; row++)
      codec.encodeRow(observations, row * codec.observationDimensions, oneHot, row, "observations");
    return oneHot;
  }
}
