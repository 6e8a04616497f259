// The safetensors format: a little-endian uint64, that many bytes of JSON, and then the tensors' bytes.
import { isObject } from "../checks.js";

export interface Tensor {
  shape: readonly number[];
  data: Float64Array | Float32Array | Uint8Array;
}

const arrayTypes = { F64: Float64Array, F32: Float32Array, U8: Uint8Array };
type Dtype = keyof typeof arrayTypes;

export const lengthBytes = 8;
/** The official reader's limit. */
export const longestHeader = 100_000_000;

interface Entry {
  dtype: Dtype;
  shape: readonly number[];
  data_offsets: [number, number];
}

export function encodeSafetensors(metadata: Record<string, string>, tensors: ReadonlyMap<string, Tensor>): Buffer {
  // The widest elements first, so that every tensor is aligned.
  const ordered = [...tensors].sort(([, a], [, b]) => b.data.BYTES_PER_ELEMENT - a.data.BYTES_PER_ELEMENT);
  const header: Record<string, Entry | Record<string, string>> = { __metadata__: metadata };
  let offset = 0;
  for (const [name, { shape, data }] of ordered) {
    const dtype = data instanceof Float64Array ? "F64" : data instanceof Float32Array ? "F32" : "U8";
    header[name] = { dtype, shape, data_offsets: [offset, offset + data.byteLength] };
    offset += data.byteLength;
  }
  const json = Buffer.from(JSON.stringify(header));
  const head = Buffer.alloc(lengthBytes + Math.ceil(json.length / 8) * 8, " ");
  head.writeBigUInt64LE(BigInt(head.length - lengthBytes));
  json.copy(head, lengthBytes);
  return Buffer.concat([
    head,
    ...ordered.map(([, { data }]) => new Uint8Array(data.buffer, data.byteOffset, data.byteLength)),
  ]);
}

function isCounts(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((count) => Number.isSafeInteger(count) && count >= 0);
}

function checkEntry(name: string, value: unknown): Entry {
  const { dtype, shape, data_offsets: offsets } = isObject(value) ? value : ({} as Record<string, unknown>);
  if (typeof dtype === "string" && Object.hasOwn(arrayTypes, dtype) && isCounts(shape) && isCounts(offsets)) {
    const [begin = 0, end] = offsets;
    const bytes = shape.reduce((product, length) => product * length, arrayTypes[dtype as Dtype].BYTES_PER_ELEMENT);
    if (end === begin + bytes) return { dtype: dtype as Dtype, shape, data_offsets: [begin, end] };
  }
  throw new Error(`the entry of tensor ${JSON.stringify(name)} is malformed`);
}

/** Checks a header's tensors, which must lie end to end. Throws a plain Error that says what is wrong. */
export function layOutTensors(header: Record<string, unknown>): {
  bytes: number;
  read(data: Uint8Array): Map<string, Tensor>;
} {
  const entries = Object.entries(header)
    .filter(([name]) => name !== "__metadata__")
    .map(([name, value]) => ({ name, ...checkEntry(name, value) }))
    .sort((a, b) => a.data_offsets[0] - b.data_offsets[0] || a.data_offsets[1] - b.data_offsets[1]);
  let bytes = 0;
  for (const { name, data_offsets: offsets } of entries) {
    if (offsets[0] !== bytes)
      throw new Error(`tensor ${JSON.stringify(name)} does not begin where the one before ends`);
    bytes = offsets[1];
  }
  const tensorOf = (data: Uint8Array, { dtype, shape, data_offsets: offsets }: Entry): Tensor => ({
    shape,
    data: new arrayTypes[dtype](new Uint8Array(data.subarray(...offsets)).buffer),
  });
  return { bytes, read: (data) => new Map(entries.map((entry) => [entry.name, tensorOf(data, entry)])) };
}
