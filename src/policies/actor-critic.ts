import { isFloat32Array } from "node:util/types";
import { addon } from "../core/addon/addon.js";
import { cudaAddon } from "../core/addon/cuda.js";
import { type ChosenDevice, checkDeviceName, chooseThreads, type Device } from "../core/addon/device.js";
import type { NativeArray, NativeModel } from "../core/addon/types.js";
import { checkOptions, satisfying } from "../core/checks.js";
import { refuse } from "../core/errors.js";
import { DeviceArray, type Floats, type Like, onGpu, onHost } from "../core/kernels/device-array.js";
import { Codec } from "../envs/codec.js";
import { checkSpace, type Space, widthOf } from "../envs/spaces.js";
import { modelSpec } from "./build-spec.js";
import type { ModelSpec } from "./model-spec.js";
import { chooseDeviceFor, missingOnGpu } from "./native-model.js";
import { type NetworkOptions, networkChecks } from "./networks.js";

export interface ActorCriticOptions extends Omit<NetworkOptions, "recurrent"> {
  /** Decides the networks' inputs. */
  observationSpace: Space;
  /** Decides the policy network's outputs. */
  actionSpace: Space;
  /** Default "auto": wherever each batch of observations is. */
  device?: Device;
  /** Default: the cores available. */
  threads?: number;
}

interface Outputs<Results> {
  /** For each observation, the logits of all the choices, and then the means of all the continuous numbers. */
  policy: Results;
  /** One for each observation. */
  values: Results;
}

const checks = {
  ...networkChecks,
  recurrent: satisfying<undefined>(
    "left out, since forward keeps no state between calls. Use a PpoTrainer's policy.startEpisode()",
    (value) => value === undefined || value === null,
  ),
  observationSpace: checkSpace,
  actionSpace: checkSpace,
  device: checkDeviceName,
  threads: chooseThreads,
};

// V8 keeps typed arrays up to this length on its own heap, where they are cheap to make but costly to
// hand to native code. Results this small are computed in reused arrays and copied out.
const smallLength = 16;

/** A policy network and a value network, with orthogonal initial weights. */
export class ActorCritic {
  /** Where typed arrays are computed. A DeviceArray is always computed on the GPU. */
  readonly device: ChosenDevice;
  /** Why, for people to read. */
  readonly deviceReason: string;
  readonly #requested: Device;
  readonly #spec: ModelSpec;
  readonly #outputs: number;
  readonly #model: NativeModel;
  #gpuModel: NativeModel<NativeArray> | undefined;
  readonly #codec: Codec;
  readonly #small: Outputs<Float32Array>[] = [];

  /** The same `seed` gives the same weights. */
  constructor(options: ActorCriticOptions) {
    const checked = checkOptions(options, checks);
    this.#codec = new Codec(checked);
    this.#spec = modelSpec(checked, checked);
    this.#outputs = widthOf(checked.actionSpace);
    this.#requested = checked.device;
    const onHostAlready = "each batch is computed where it is, and typed arrays are on the host";
    const choice = chooseDeviceFor(this.#spec, checked.device, onHostAlready);
    this.device = choice.device;
    this.deviceReason = choice.reason;
    this.#model = new (addon().Model)(this.#spec, checked.threads);
    this.#model.initialize(checked.seed, 0);
    if (this.device === "cuda") this.#gpuModel = this.#copyToGpu();
  }

  /**
   * Runs both networks on a batch of observations, laid one after another, as a dict's parts are. For
   * each it gives the logits of the choices and then the means of the continuous actions, and the value. The
   * results are where the observations were.
   */
  forward<Observations extends Floats>(observations: Observations): Outputs<Like<Observations>>;
  forward(observations: Floats): Outputs<Floats> {
    const { observationDimensions } = this.#codec;
    const outputs = this.#outputs;
    const onDevice = observations instanceof DeviceArray;
    if (!(onDevice || isFloat32Array(observations)) || observations.length % observationDimensions !== 0) {
      throw refuse("observations", `a Float32Array of whole rows of ${observationDimensions}`, observations);
    }
    const rows = observations.length / observationDimensions;
    if (onDevice) return this.#forwardOnGpu(observations, rows);
    if (this.device === "cuda") {
      const result = this.#forwardOnGpu(observations, rows);
      using policy = result.policy;
      using values = result.values;
      return { policy: policy.read(), values: values.read() };
    }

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
    this.#gpuModel?.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #copyToGpu(): NativeModel<NativeArray> {
    const { parameters } = this.#model.read();
    const model = new (cudaAddon().Model)(this.#spec, 1);
    model.write(parameters, undefined);
    return model;
  }

  #forwardOnGpu(observations: Floats, rows: number): Outputs<DeviceArray> {
    if (this.#requested === "cpu") throw refuse("observations", 'a Float32Array, since device is "cpu"', observations);
    const missing = this.#gpuModel ? undefined : missingOnGpu(this.#spec);
    if (missing)
      throw refuse("observations", `a Float32Array, since the GPU has no kernels for ${missing}`, observations);
    this.#gpuModel ??= this.#copyToGpu();
    const model = this.#gpuModel;
    return onGpu(({ input, output }) => {
      const result = { policy: output(rows * this.#outputs), values: output(rows) };
      model.forward(input(this.#encode(observations, rows)), result.policy.native, result.values.native);
      return result;
    });
  }

  #encode<Given extends Floats>(observations: Given, rows: number): Given | Float32Array {
    const codec = this.#codec;
    if (codec.observationSpace.kind === "box" || codec.observationSpace.kind === "grid") return observations;
    const indices = onHost<Float32Array>(observations);
    const oneHot = new Float32Array(rows * codec.observationWidth);
    codec.encodeRows(indices, oneHot, "observations");
    return oneHot;
  }
}
