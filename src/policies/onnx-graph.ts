// As much of onnx.proto as a small network needs. The numbers are its fields' tags.
import { describe, WhorlError } from "../core/errors.js";
import { encodeMessage, type Field, field } from "../io/protobuf.js";

/** From 2020, so that old and small runtimes can run the file. */
const opset = 13;
const irVersion = 7;

const opening = [field.integer(1, irVersion), field.text(2, "whorl")];
/** What a model of whorl's begins with. */
export const signature: Uint8Array = encodeMessage(opening);

const elementTypes = { float32: 1, int64: 7, bool: 9 };
const attributeTypes = { integer: 2, integers: 7 };

/** An input or an output of the graph. */
export interface Port {
  /** The name that a runtime knows it by. */
  name: string;
  /** Of its elements. */
  type: keyof typeof elementTypes;
  /** "batch" stands for any number of rows. */
  shape: ["batch", ...number[]];
}

type Attributes = Record<string, number | readonly number[]>;

/** The `to` of a Cast. */
export const toFloat32 = elementTypes.float32;

function valueInfo(tag: number, { name, type, shape }: Port): Field {
  const dimensions = shape.map((size) =>
    field.message(1, size === "batch" ? field.text(2, size) : field.integer(1, size)),
  );
  const tensorType = field.message(1, field.integer(1, elementTypes[type]), field.message(2, dimensions));
  return field.message(tag, field.text(1, name), field.message(2, tensorType));
}

function attribute([name, value]: [string, Attributes[string]]): Field {
  const [type, fields] =
    typeof value === "number"
      ? [attributeTypes.integer, field.integer(3, value)]
      : [attributeTypes.integers, value.map((entry) => field.integer(8, entry))];
  return field.message(5, field.text(1, name), fields, field.integer(20, type));
}

/** Builds a graph in the order that it runs. Each method returns the name of the value that it adds. */
export class OnnxGraph {
  readonly inputs: Port[] = [];
  readonly outputs: Port[] = [];
  readonly #portNames = new Set<string>();
  readonly #nodes: Field[] = [];
  readonly #constants: Field[] = [];

  input(port: Port): string {
    this.inputs.push(this.#claim(port));
    return port.name;
  }

  output(port: Port, value: string): void {
    this.outputs.push(this.#claim(port));
    this.#addNode("Identity", [value], [port.name], {});
  }

  /** Only weights need a name of their own. Any other could be a dict's key too. */
  floats(shape: readonly number[], values: ArrayLike<number>, name = `floats.${this.#constants.length}`): string {
    return this.#addConstant(name, "float32", shape, Float32Array.from(values));
  }

  /** A list of int64. */
  integers(values: readonly number[]): string {
    const name = `integers.${this.#constants.length}`;
    return this.#addConstant(name, "int64", [values.length], BigInt64Array.from(values, BigInt));
  }

  apply(operator: string, inputs: readonly string[], attributes: Attributes = {}): string {
    const name = `${operator}.${this.#nodes.length}`;
    this.#addNode(operator, inputs, [name], attributes);
    return name;
  }

  /** Cuts the columns into runs of these widths. */
  split(value: string, widths: readonly number[]): string[] {
    if (widths.length === 1) return [value];
    const parts = widths.map((_, part) => `Split.${this.#nodes.length}.${part}`);
    this.#addNode("Split", [value, this.integers(widths)], parts, { axis: 1 });
    return parts;
  }

  /** The columns from `start` up to `end`. */
  slice(value: string, start: number, end: number): string {
    return this.apply("Slice", [value, ...[start, end, 1].map((bound) => this.integers([bound]))]);
  }

  /** Lays the columns of the values side by side. */
  join(values: readonly string[]): string {
    return values.length === 1 ? (values[0] as string) : this.apply("Concat", values, { axis: 1 });
  }

  /** The bytes of a model that holds this graph. */
  encode(producerVersion: string, metadata: Record<string, string>): Uint8Array {
    return encodeMessage(
      opening,
      field.text(3, producerVersion),
      field.message(
        7,
        this.#nodes,
        field.text(2, "policy"),
        this.#constants,
        this.inputs.map((port) => valueInfo(11, port)),
        this.outputs.map((port) => valueInfo(12, port)),
      ),
      field.message(8, field.text(1, ""), field.integer(2, opset)),
      Object.entries(metadata).map(([key, value]) => field.message(14, field.text(1, key), field.text(2, value))),
    );
  }

  #claim(port: Port): Port {
    if (this.#portNames.has(port.name)) {
      const message = `Two parts of a dict would both be the ONNX port ${describe(port.name)}. Rename the key with a dot in it, or export to .safetensors`;
      throw new WhorlError("INVALID_ARGUMENT", message);
    }
    this.#portNames.add(port.name);
    return port;
  }

  #addNode(operator: string, inputs: readonly string[], outputs: readonly string[], attributes: Attributes): void {
    this.#nodes.push(
      field.message(
        1,
        inputs.map((input) => field.text(1, input)),
        outputs.map((output) => field.text(2, output)),
        field.text(3, `${operator}.${this.#nodes.length}`),
        field.text(4, operator),
        Object.entries(attributes).map(attribute),
      ),
    );
  }

  #addConstant(name: string, type: Port["type"], shape: readonly number[], data: Float32Array | BigInt64Array): string {
    this.#constants.push(
      field.message(
        5,
        shape.map((size) => field.integer(1, size)),
        field.integer(2, elementTypes[type]),
        field.text(8, name),
        field.bytes(9, new Uint8Array(data.buffer)),
      ),
    );
    return name;
  }
}
