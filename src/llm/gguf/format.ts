// The GGUF container, version 3: a header of typed metadata and tensors' places, and then the tensors, each aligned.
import { type Dtype, dtypeBytes } from "../files/dtypes.js";
import { narrow } from "../files/merged-rows.js";
import { q8BlockBytes, q8BlockSize, quantizeQ8 } from "./q8.js";

export type TensorType = Dtype | "Q8_0";

/** A bare number is an unsigned 32-bit integer, and a bare list is of strings. */
export type MetadataValue = string | boolean | number | { float: number } | string[] | Int32Array | Float32Array;

/** An undefined value is left out. */
export type Metadata = Record<string, MetadataValue | undefined>;

export interface GgufTensor {
  name: string;
  /** The slowest dimension first, as in safetensors. GGUF lists them the other way round. */
  shape: readonly number[];
  type: TensorType;
  /** Its values in order, whole rows at a time. */
  rows(): AsyncIterable<Float32Array> | Iterable<Float32Array>;
}

const alignment = 32;
const valueTypes = { uint32: 4, int32: 5, float32: 6, boolean: 7, string: 8, array: 9 };
const tensorTypes: Record<TensorType, number> = { F32: 0, F16: 1, Q8_0: 8, BF16: 30 };

/** The values of general.file_type, which says what most of the tensors are. */
export const fileTypes: Record<TensorType, number> = { F32: 0, F16: 1, Q8_0: 7, BF16: 32 };

const bytesOf = ({ buffer, byteOffset, byteLength }: ArrayBufferView) => new Uint8Array(buffer, byteOffset, byteLength);
const uint32 = (value: number) => bytesOf(Uint32Array.of(value));
const uint64 = (value: number) => bytesOf(BigUint64Array.of(BigInt(value)));
const paddingAfter = (bytes: number) => (alignment - (bytes % alignment)) % alignment;

/** Each string follows its length. A vocabulary has too many to give each a buffer. */
function encodeStrings(texts: readonly string[]): Buffer {
  const bytes = Buffer.alloc(texts.reduce((sum, text) => sum + 8 + Buffer.byteLength(text), 0));
  let offset = 0;
  for (const text of texts) {
    const length = bytes.write(text, offset + 8);
    bytes.writeUInt32LE(length, offset);
    offset += 8 + length;
  }
  return bytes;
}

function encodeValue(value: MetadataValue): Uint8Array[] {
  if (typeof value === "string") return [uint32(valueTypes.string), encodeStrings([value])];
  if (typeof value === "boolean") return [uint32(valueTypes.boolean), Uint8Array.of(Number(value))];
  if (typeof value === "number") return [uint32(valueTypes.uint32), uint32(value)];
  if ("float" in value) return [uint32(valueTypes.float32), bytesOf(Float32Array.of(value.float))];
  const array = (type: number, items: Uint8Array) => [
    uint32(valueTypes.array),
    uint32(type),
    uint64(value.length),
    items,
  ];
  if (Array.isArray(value)) return array(valueTypes.string, encodeStrings(value));
  return array(value instanceof Int32Array ? valueTypes.int32 : valueTypes.float32, bytesOf(value));
}

function sizeOf({ shape, type }: GgufTensor): number {
  const count = shape.reduce((product, length) => product * length, 1);
  return type === "Q8_0" ? (count / q8BlockSize) * q8BlockBytes : count * dtypeBytes[type];
}

function encodeHeader(metadata: Metadata, tensors: readonly GgufTensor[]): Buffer {
  const entries = Object.entries(metadata).flatMap(([key, value]) =>
    value === undefined ? [] : [[encodeStrings([key]), ...encodeValue(value)]],
  );
  const parts = [Buffer.from("GGUF"), uint32(3), uint64(tensors.length), uint64(entries.length), ...entries.flat()];
  let offset = 0;
  for (const tensor of tensors) {
    const { name, shape, type } = tensor;
    parts.push(encodeStrings([name]), uint32(shape.length), ...shape.toReversed().map(uint64));
    parts.push(uint32(tensorTypes[type]), uint64(offset));
    offset += sizeOf(tensor) + paddingAfter(sizeOf(tensor));
  }
  return Buffer.concat(parts);
}

/** The file's bytes, a block at a time. */
export async function* encodeGguf(metadata: Metadata, tensors: readonly GgufTensor[]): AsyncGenerator<Uint8Array> {
  const header = encodeHeader(metadata, tensors);
  yield header;
  yield new Uint8Array(paddingAfter(header.length));
  for (const tensor of tensors) {
    const { name, type } = tensor;
    for await (const values of tensor.rows())
      yield type === "Q8_0" ? quantizeQ8(values, name) : narrow(values, name, type);
    yield new Uint8Array(paddingAfter(sizeOf(tensor)));
  }
}
