// A checkpoint is a safetensors file whose metadata names its format and version and holds a checksum.

import { createHash } from "node:crypto";
import { isObject } from "../checks.js";
import { describe, messageOf, WhorlError } from "../errors.js";
import { asText, parseJson, tryParseJson } from "../json.js";
import { catchUp, readPlace, type Source, writePlace } from "./files.js";
import { encodeSafetensors, layOutTensors, lengthBytes, longestHeader, type Tensor } from "./safetensors.js";

export interface Format {
  name: string;
  /** The one that is written, and the newest that can be read. */
  version: number;
}

export interface Checkpoint {
  /** JSON. */
  run: unknown;
  tensors: Map<string, Tensor>;
  /** How the run scored at this point, if it was saved for that. */
  score?: number | undefined;
  /** The file's own name, in a numbered copy, which `autosave` may delete for as long as it has that name. */
  autosave?: string;
}

/** How our headers begin, which tells a damaged checkpoint from a file of another kind. */
const signature = '{"__metadata__":{"format":"whorl-';
const blankChecksum = "0".repeat(64);

export function corrupt(path: string, problem: string): WhorlError {
  return new WhorlError("CHECKPOINT_CORRUPT", `${path} is corrupt: ${problem}`);
}

/** Runs a step of loading whose failure can only mean that the file's contents are wrong. */
export function blamingFile<T>(path: string, step: () => T): T {
  try {
    return step();
  } catch (problem) {
    if (problem instanceof WhorlError && ["OUT_OF_MEMORY", "DEVICE_FAILED"].includes(problem.code)) throw problem;
    throw corrupt(path, messageOf(problem));
  }
}

function truncated(path: string, size: number): WhorlError {
  return new WhorlError("CHECKPOINT_TRUNCATED", `${path} is truncated: it ends early, after ${size} bytes`);
}

function foreign(path: string, problem: string): WhorlError {
  return new WhorlError("CHECKPOINT_FOREIGN", `${path} is not a whorl checkpoint: ${problem}`);
}

/** The checksum covers the whole file, with zeros in the checksum's own place. */
function replaceChecksum(file: Buffer, found: string, replacement: string): void {
  const key = '"sha256":"';
  const place = file.indexOf(key + found);
  if (place >= 0) file.write(replacement, place + key.length);
}

function sha256(file: Buffer): string {
  return createHash("sha256").update(file).digest("hex");
}

export function encodeCheckpoint(format: Format, { run, tensors, score, autosave }: Checkpoint): Buffer {
  const metadata = {
    format: format.name,
    version: String(format.version),
    sha256: blankChecksum,
    run: JSON.stringify(run),
    ...(score !== undefined && { score: String(score) }),
    ...(autosave !== undefined && { autosave }),
  };
  const file = encodeSafetensors(metadata, tensors);
  replaceChecksum(file, blankChecksum, sha256(file));
  return file;
}

export type WriteCheckpoint = (path: string, format: Format, checkpoint: Checkpoint) => Promise<void>;

export const writeCheckpoint: WriteCheckpoint = async (path, format, checkpoint) =>
  writePlace(path, encodeCheckpoint(format, checkpoint), checkpoint.score);

/** Reads no more than the header, since a file of another kind may be huge. */
async function readHeader(path: string, { size, readStart }: Source) {
  const start = await readStart(lengthBytes + signature.length);
  const length = Number(Buffer.concat([start], lengthBytes).readBigUInt64LE());
  const opening = start.toString("latin1", lengthBytes);
  const ours = signature.startsWith(opening) && (opening === signature || length <= longestHeader);
  const unreadable = () =>
    ours ? corrupt(path, "its header cannot be read") : foreign(path, "it is not a safetensors file");
  if (length > longestHeader) throw unreadable();
  if (lengthBytes + length > size) throw ours ? truncated(path, size) : unreadable();

  const json = await readStart(lengthBytes + length);
  const header = tryParseJson(json.toString("utf8", lengthBytes));
  if (!isObject(header)) throw unreadable();
  return {
    header,
    metadata: isObject(header.__metadata__) ? header.__metadata__ : {},
    size,
    dataStart: lengthBytes + length,
  };
}

function requireFormat(path: string, metadata: Record<string, unknown>, format: Format): void {
  const { format: found } = metadata;
  if (found !== format.name) {
    const problem = `its format is ${found === undefined ? "not named" : describe(found)}, not "${format.name}"`;
    if (typeof found !== "string" || !found.startsWith("whorl-")) throw foreign(path, problem);
    throw new WhorlError("CHECKPOINT_FOREIGN", `${path} is another kind of whorl file: ${problem}`);
  }
  const version = Number(asText(metadata.version));
  if (version > format.version) {
    const message = `${path} is from a newer whorl: it has format version ${version}, and this whorl reads up to ${format.version}. Upgrade whorl to open it`;
    throw new WhorlError("CHECKPOINT_TOO_NEW", message);
  }
}

export async function readCheckpoint(path: string, format: Format): Promise<Checkpoint> {
  await catchUp(path);
  return readPlace(path, async (file) => {
    const { header, metadata, size, dataStart } = await readHeader(path, file);
    requireFormat(path, metadata, format);
    const parsing = <T>(step: () => T): T => {
      try {
        return step();
      } catch (problem) {
        throw corrupt(path, messageOf(problem));
      }
    };
    const layout = parsing(() => layOutTensors(header));
    if (size < dataStart + layout.bytes) throw truncated(path, size);
    if (size > dataStart + layout.bytes) throw corrupt(path, "there are bytes after its last tensor");

    const bytes = await file.readStart(size);
    if (typeof metadata.sha256 === "string") replaceChecksum(bytes, metadata.sha256, blankChecksum);
    if (sha256(bytes) !== metadata.sha256) throw corrupt(path, "its checksum does not match its contents");
    return { run: parsing(() => parseJson(String(metadata.run))), tensors: layout.read(bytes.subarray(dataStart)) };
  });
}

/** Reads the header alone, and so checks nothing of the rest. */
export function readMetadata(path: string): Promise<Record<string, unknown>> {
  return readPlace(path, async (file) => (await readHeader(path, file)).metadata);
}

export async function readScore(path: string): Promise<number | undefined> {
  const { score } = await readMetadata(path);
  return typeof score === "string" && Number.isFinite(Number(score)) ? Number(score) : undefined;
}
