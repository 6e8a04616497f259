// A safetensors file that is too large to read whole: its header first, then any tensor on demand.

import { type FileHandle, open } from "node:fs/promises";
import { isObject } from "../../core/checks.js";
import { describe, ioFailure, messageOf, WhorlError } from "../../core/errors.js";
import { isMissing, readInto } from "../../io/disk.js";
import { lengthBytes, longestHeader, placeTensors, readHeader } from "../../io/safetensors.js";
import { type Dtype, dtypeBytes } from "./dtypes.js";
import { invalid, type Json, refuseLfsPointer, unsupported } from "./folder.js";

export interface StoredTensor {
  file: string;
  dtype: Dtype;
  shape: number[];
  /** From the start of the file. */
  offset: number;
  bytes: number;
}

async function reading<T>(path: string, read: (file: FileHandle) => Promise<T>): Promise<T> {
  let file: FileHandle | undefined;
  try {
    file = await open(path);
    return await read(file);
  } catch (cause) {
    if (isMissing(cause)) throw invalid(path, "there is no such file");
    throw cause instanceof WhorlError ? cause : ioFailure("read", path, cause);
  } finally {
    await file?.close();
  }
}

async function readHeaderOf(path: string, file: FileHandle, size: number) {
  const readStart = (length: number) => readInto(file, Buffer.alloc(length), 0);
  refuseLfsPointer(path, (await readStart(64)).toString("latin1"));
  const { header, dataStart } = await readHeader({ size, readStart });
  if (header) return { header, dataStart };
  if (size >= lengthBytes && dataStart - lengthBytes > longestHeader)
    throw invalid(path, "it is not a safetensors file");
  throw invalid(path, dataStart > size ? "it is truncated" : "its safetensors header cannot be read");
}

function placeFloatTensors(path: string, header: Json): ReturnType<typeof placeTensors> {
  for (const [name, entry] of Object.entries(header)) {
    const dtype = name !== "__metadata__" && isObject(entry) ? entry.dtype : undefined;
    if (typeof dtype === "string" && !Object.hasOwn(dtypeBytes, dtype))
      throw unsupported(path, `tensor ${name} is stored as ${describe(dtype)}; only BF16, F16 and F32 are supported`);
  }
  try {
    return placeTensors(header, dtypeBytes);
  } catch (problem) {
    throw invalid(path, messageOf(problem));
  }
}

export function listTensors(path: string): Promise<Map<string, StoredTensor>> {
  return reading(path, async (file) => {
    const { size } = await file.stat();
    const { header, dataStart } = await readHeaderOf(path, file, size);
    const placed = placeFloatTensors(path, header);
    const end = dataStart + placed.bytes;
    if (size < end) throw invalid(path, `it is truncated: it has ${size} of ${end} bytes`);
    if (size > end) throw invalid(path, "there are bytes after its last tensor");
    return new Map(
      placed.entries.map(({ name, dtype, shape, begin, bytes }) => [
        name,
        { file: path, dtype: dtype as Dtype, shape: [...shape], offset: dataStart + begin, bytes },
      ]),
    );
  });
}

/** The tensor's bytes, at the start of their buffer: that of `into` if it begins there and is large enough. */
export function readTensor(tensor: StoredTensor, into?: Uint8Array): Promise<Uint8Array> {
  return reading(tensor.file, async (file) => {
    const reusable = into?.byteOffset === 0 && into.buffer.byteLength >= tensor.bytes;
    const bytes = reusable ? new Uint8Array(into.buffer, 0, tensor.bytes) : new Uint8Array(tensor.bytes);
    if ((await readInto(file, bytes, tensor.offset)).length < bytes.length)
      throw invalid(tensor.file, "it is truncated");
    return bytes;
  });
}

/** Whole rows, as many at a time as fit `buffer`, which each block overwrites. `first` counts rows. */
export async function* readRows(tensor: StoredTensor, buffer: Uint8Array) {
  const rowBytes = tensor.bytes / (tensor.shape[0] ?? 1);
  const step = Math.max(1, Math.floor(buffer.length / rowBytes)) * rowBytes;
  for (let done = 0; done < tensor.bytes; done += step) {
    const block = { ...tensor, offset: tensor.offset + done, bytes: Math.min(step, tensor.bytes - done) };
    yield { first: done / rowBytes, rows: await readTensor(block, buffer) };
  }
}

export function requireShape(name: string, tensor: StoredTensor, shape: readonly number[], source: string): void {
  const [found, wanted] = [tensor.shape.join(", "), shape.join(", ")];
  if (found !== wanted)
    throw invalid(tensor.file, `tensor ${name} has shape [${found}], but ${source} needs [${wanted}]`);
}
