// Reads a checkpoint or an exported policy from bytes. It repeats a little of io/checkpoint.ts, which needs Node.
import { refuse, WhorlError } from "../../core/errors.js";
import type { MlpSettings, ModelSpec } from "../model-spec.js";

/** A checkpoint's layout, less all that only training needs. whorl/infer reads both, up to this version. */
export const policyFormat = { name: "whorl-policy", version: 3 };

/** The tensor of this name, which must have `size` numbers. */
export type ReadTensor = (name: string, size: number) => Float32Array | Float64Array;

/** Nothing in it has been checked, but for the checksum. */
export interface Contents {
  observationSpace: unknown;
  actionSpace: unknown;
  settings: MlpSettings;
  model?: ModelSpec;
  tensor: ReadTensor;
}

const signature = '{"__metadata__":{"format":"whorl-';
const hex = (bytes: Uint8Array) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

export async function readPolicyFile(bytes: Uint8Array): Promise<Contents> {
  // The tensors are views of this copy.
  const file = new Uint8Array(bytes);
  const need = (size: number) => {
    if (size > file.length)
      throw new WhorlError("CHECKPOINT_TRUNCATED", `The file ends early, after ${file.length} bytes`);
  };
  const start = 8 + file.subarray(0, 8).reduceRight((length, byte) => length * 256 + byte, 0);
  if (start > 1e8 || !signature.startsWith(String.fromCharCode(...file.subarray(8, 8 + signature.length))))
    throw new WhorlError("CHECKPOINT_FOREIGN", "The file is not a whorl checkpoint");
  need(start);

  const text = new TextDecoder().decode(file.subarray(8, start));
  const { __metadata__: metadata, ...entries } = JSON.parse(text);
  const { version, sha256 } = metadata;
  const format = entries["trading.run"] ? "a trading run" : metadata.format;
  if (!/^whorl-(ppo|policy)$/.test(format)) throw refuse("The file", "a PPO policy", format, "CHECKPOINT_FOREIGN");
  if (version > policyFormat.version)
    throw new WhorlError("CHECKPOINT_TOO_NEW", `The file has format version ${+version}. Upgrade whorl to open it`);
  for (const name in entries) need(start + entries[name].data_offsets[1]);

  // The checksum covers the whole file, with zeros in its own place.
  const place = 8 + text.indexOf(sha256);
  const digest = await globalThis.crypto?.subtle?.digest("SHA-256", file.fill(0x30, place, place + 64));
  if (digest && hex(new Uint8Array(digest)) !== sha256) throw Error("its checksum does not match");

  let unread = file.length;
  const tensor = (name: string, size: number) => {
    const { dtype, data_offsets: [begin, end] = [0, 0] } = entries[name] ?? {};
    const Type = dtype === "F64" ? Float64Array : Float32Array;
    const values = new Type(file.buffer, start + begin, (end - begin) / Type.BYTES_PER_ELEMENT);
    if (values.length !== size) throw refuse(name, `a tensor of ${size} numbers`, values);
    // Otherwise a small file could name one tensor for any amount of work.
    unread -= values.byteLength;
    if (unread < 0) throw Error("its model has more weights than it holds");
    return values;
  };
  return { ...JSON.parse(metadata.run), tensor };
}
