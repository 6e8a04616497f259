// The layers of a model spec as ONNX operators. Grids are [batch, channels, height, width] here, as Conv wants them.
import type { Tensor } from "../io/safetensors.js";
import {
  type Activation,
  type ConvLayer,
  type DenseLayer,
  type GridEncoder,
  type GridLayer,
  type Layer,
  type LayerNorm,
  normEpsilon,
  type RecurrentLayer,
} from "./model-spec.js";
import type { OnnxGraph } from "./onnx-graph.js";

const activationOperators = { tanh: "Tanh", relu: "Relu" };

/** An observation, scaled. Without grids, it is all features. */
export interface ScaledInputs {
  grids: string[];
  features: string | undefined;
}

/** Adds networks to a graph. Their recurrent layers must come in the order of the model's state. */
export class OnnxLayers {
  /** The parts of the state after this step. */
  readonly nextState: string[] = [];
  readonly #graph: OnnxGraph;
  readonly #tensors: ReadonlyMap<string, Tensor>;
  readonly #inputs: ScaledInputs;
  readonly #state: string;
  #stateEnd = 0;

  /** `state` names the model's state, if it has one. */
  constructor(graph: OnnxGraph, tensors: ReadonlyMap<string, Tensor>, inputs: ScaledInputs, state: string) {
    this.#graph = graph;
    this.#tensors = tensors;
    this.#inputs = inputs;
    this.#state = state;
  }

  /** Without an `input`, the layers begin at the observation. */
  apply(layers: readonly Layer[], input = this.#inputs.features as string): string {
    return layers.reduce((values, layer) => {
      if (layer.kind === "grids") return this.#encoder(layer);
      if (layer.kind !== "dense") return this.#cell(values, layer);
      return this.#finish(this.#gemm(values, layer.weight, layer.bias), layer);
    }, input);
  }

  #weights(name: string, trailing: number[] = []): string {
    const { shape, data } = this.#tensors.get(name) as Tensor;
    return this.#graph.floats([...shape, ...trailing], data, name);
  }

  #gemm(input: string, weight: string, bias: string): string {
    return this.#graph.apply("Gemm", [input, this.#weights(weight), this.#weights(bias)], { transB: 1 });
  }

  #activate(values: string, activation: Activation | "none"): string {
    return activation === "none" ? values : this.#graph.apply(activationOperators[activation], [values]);
  }

  /** Spelt out, since LayerNormalization came only with opset 17. */
  #normalize(sums: string, { weight, bias }: LayerNorm, trailing: number[]): string {
    const graph = this.#graph;
    const mean = (values: string) => graph.apply("ReduceMean", [values], { axes: [1] });
    const centred = graph.apply("Sub", [sums, mean(sums)]);
    const variance = graph.apply("Add", [
      mean(graph.apply("Mul", [centred, centred])),
      graph.floats([], [normEpsilon]),
    ]);
    const standard = graph.apply("Div", [centred, graph.apply("Sqrt", [variance])]);
    const scaled = graph.apply("Mul", [standard, this.#weights(weight, trailing)]);
    return graph.apply("Add", [scaled, this.#weights(bias, trailing)]);
  }

  #finish(sums: string, { kind, norm, activation }: DenseLayer | ConvLayer): string {
    return this.#activate(norm ? this.#normalize(sums, norm, kind === "conv" ? [1, 1] : []) : sums, activation);
  }

  #stack(input: string, layers: readonly GridLayer[]): string {
    const graph = this.#graph;
    return layers.reduce((grid, layer) => {
      if (layer.kind === "residual")
        return this.#activate(graph.apply("Add", [grid, this.#stack(grid, layer.layers)]), layer.activation);
      const { kernel, stride, padding } = layer;
      const sums = graph.apply("Conv", [grid, this.#weights(layer.weight), this.#weights(layer.bias)], {
        kernel_shape: [kernel, kernel],
        strides: [stride, stride],
        pads: [padding, padding, padding, padding],
      });
      return this.#finish(sums, layer);
    }, input);
  }

  #encoder({ stacks }: GridEncoder): string {
    const graph = this.#graph;
    const { grids, features } = this.#inputs;
    const encoded = grids.map((grid, index) => {
      const channelsLast = graph.apply("Transpose", [this.#stack(grid, stacks[index] ?? [])], { perm: [0, 2, 3, 1] });
      return graph.apply("Flatten", [channelsLast]);
    });
    return graph.join(features ? [...encoded, features] : encoded);
  }

  #nextOfState(size: number): string {
    this.#stateEnd += size;
    return this.#graph.slice(this.#state, this.#stateEnd - size, this.#stateEnd);
  }

  /** One step is a few plain operators, which more runtimes have than GRU and LSTM. */
  #cell(input: string, layer: RecurrentLayer): string {
    const graph = this.#graph;
    const operator =
      (name: string) =>
      (...inputs: string[]) =>
        graph.apply(name, inputs);
    const [add, subtract, multiply] = [operator("Add"), operator("Sub"), operator("Mul")];
    const [sigmoid, tanh] = [operator("Sigmoid"), operator("Tanh")];
    const size = layer.outputs;
    const gate = (sums: string, index: number) => graph.slice(sums, index * size, (index + 1) * size);

    const before = this.#nextOfState(size);
    const ofInput = this.#gemm(input, layer.weight, layer.bias);
    const ofState = this.#gemm(before, layer.stateWeight, layer.stateBias);
    const sums = add(ofInput, ofState);
    const [first, keep] = [sigmoid(gate(sums, 0)), sigmoid(gate(sums, 1))];
    if (layer.kind === "gru") {
      const candidate = tanh(add(gate(ofInput, 2), multiply(first, gate(ofState, 2))));
      const after = add(candidate, multiply(keep, subtract(before, candidate)));
      this.nextState.push(after);
      return after;
    }
    const cell = add(multiply(keep, this.#nextOfState(size)), multiply(first, tanh(gate(sums, 2))));
    const after = multiply(sigmoid(gate(sums, 3)), tanh(cell));
    this.nextState.push(after, cell);
    return after;
  }
}
