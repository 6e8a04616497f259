// Damage to safetensors files, and to checkpoints behind their checksums.
import { createHash } from "node:crypto";
import { lengthBytes } from "../../src/io/safetensors.js";
import type { Random } from "../random.js";
import { jsonBytes, type Mutation } from "../sample.js";
import { anyOf, mutateBytes, nearOrOdd, spliced } from "./bytes.js";
import { mutateJson } from "./json.js";

interface Entry {
  dtype: string;
  shape: number[];
  data_offsets: [number, number];
}

const words = [
  ...["F64", "F32", "F16", "BF16", "U8", "I64", "box", "discrete", "multiDiscrete", "dict", "Acrobot-v1"],
  ...["dense", "categorical", "gaussian", "unitFree", "none", "actor.0.bias"],
  ...["grid", "grids", "conv", "residual", "gru", "lstm", "mixed", "norm", "shared", "ranges", "stack"],
];

function split(file: Buffer) {
  const start = lengthBytes + Number(file.readBigUInt64LE());
  const json = file.subarray(lengthBytes, start);
  const { __metadata__: metadata, ...entries } = JSON.parse(json.toString());
  const tensors = Object.entries<Entry>(entries).map(([name, { dtype, shape, data_offsets: offsets }]) => ({
    name,
    dtype,
    shape,
    data: file.subarray(start + offsets[0], start + offsets[1]),
  }));
  return { json, data: file.subarray(start), metadata: metadata as Record<string, string>, tensors };
}

type Parts = ReturnType<typeof split>;

function withHeader(json: Buffer, ...data: Buffer[]): Buffer {
  const length = Buffer.alloc(lengthBytes);
  length.writeBigUInt64LE(BigInt(json.length));
  return Buffer.concat([length, json, ...data]);
}

function joined({ metadata, tensors }: Parts): Buffer {
  let end = 0;
  const entries = tensors.map(({ name, dtype, shape, data }) => {
    end += data.length;
    return [name, { dtype, shape, data_offsets: [end - data.length, end] }];
  });
  const header = { __metadata__: metadata, ...Object.fromEntries(entries) };
  return withHeader(jsonBytes(header), ...tensors.map(({ data }) => data));
}

const changeHeader: Mutation = (file, random) => {
  const { json, data } = split(file);
  return withHeader(mutateJson(words)(json, random), data);
};

/** The file stays well-formed. A tensor of bytes holds JSON. */
function changeTensor(parts: Parts, random: Random): void {
  const tensor = random.pick(parts.tensors);
  const { dtype, data } = tensor;
  const size = { F64: 8, F32: 4, U8: 1 }[dtype] ?? 2;
  const replace = (bytes: Buffer, width = size) =>
    Object.assign(tensor, { data: bytes, shape: [Math.floor(bytes.length / width)] });
  if (random.chance(0.2)) {
    random.pick([
      () => parts.tensors.splice(parts.tensors.indexOf(tensor), 1),
      () => replace(data.subarray(size)),
      () => replace(Buffer.concat([data, data])),
      () => Object.assign(replace(data, size === 4 ? 8 : 4), { dtype: size === 4 ? "F64" : "F32" }),
    ])();
  } else if (dtype === "U8") {
    replace(mutateJson(words)(data, random));
  } else if (data.length > 0) {
    const place = size * random.below(data.length / size);
    const number = nearOrOdd(1, random);
    const bytes = Buffer.from((size === 8 ? Float64Array : Float32Array).of(number).buffer).subarray(-size);
    tensor.data = spliced(data, place, size, bytes);
  }
}

function changing(change: (parts: Parts, random: Random) => void): Mutation {
  return (file, random) => {
    const parts = split(file);
    change(parts, random);
    return joined(parts);
  };
}

const changeRun = changing(({ metadata }, random) => {
  metadata.run = mutateJson(words)(Buffer.from(metadata.run ?? ""), random).toString();
});

/** Gives the file the checksum of what it now holds, if the place for one is still there. */
function resealed(mutate: Mutation): Mutation {
  return (valid, random) => {
    const file = Buffer.from(mutate(valid, random));
    const place = file.indexOf(split(valid).metadata.sha256 ?? "");
    if (place >= 0)
      file.write(
        createHash("sha256")
          .update(file.fill("0", place, place + 64))
          .digest("hex"),
        place,
      );
    return file;
  };
}

const changeTensors = changing(changeTensor);

export const mutateSafetensors = anyOf(mutateBytes, changeHeader, changeHeader, changeTensors);

export const mutateCheckpoint = anyOf(
  mutateBytes,
  ...[mutateBytes, changeHeader, changeRun, changeRun, changeRun, changeTensors, changeTensors, changeTensors].map(
    resealed,
  ),
);
