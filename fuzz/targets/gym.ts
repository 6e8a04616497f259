// What comes down the Gymnasium bridge's pipe.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { WhorlError } from "../../src/core/errors.js";
import { GymBatch } from "../../src/envs/gym/batch.js";
import { FrameReader, frame, PythonPool, PythonProcess, Request } from "../../src/envs/gym/python.js";
import { BatchedVectorEnv } from "../../src/envs/vector/in-thread.js";
import { anyOf, mutateBytes } from "../mutations/bytes.js";
import { mutateJson } from "../mutations/json.js";
import { jsonBytes, type Mutation, sample } from "../sample.js";

const bytesOf = (...arrays: (Float64Array | Float32Array | Uint32Array | Uint8Array)[]) =>
  Buffer.concat(arrays.map(({ buffer }) => new Uint8Array(buffer)));

/** An image of bytes, and then the other parts. */
const rowOf = (...numbers: number[]) => [Uint8Array.of(0, 1, 2, 255, 4, 5), Float32Array.from(numbers)];

/** Of two copies: rewards, flags, observations, the first one's last observation, the second one's mask, and info. */
const report = bytesOf(
  Float64Array.of(1, -1),
  Uint8Array.of(0, 0, 1, 0, 0, 1),
  ...rowOf(0.5, 0.5, 2),
  ...rowOf(0.25, 0.25, 1),
  ...rowOf(1, 1, 0),
  Uint8Array.of(1, 0),
  Uint32Array.of(2),
  Float64Array.of(0, 3.5, 1, 4),
);
const keys = jsonBytes(["height", "lives"]);
const place = { kind: "box", shape: [2], low: [null, 0], high: 1 };
const view = { kind: "grid", channels: 3, height: 1, width: 2, low: 0, high: null, channelsLast: true };
const spaces = jsonBytes({
  observationSpace: { kind: "dict", spaces: { view, place, card: { kind: "discrete", n: 3 } } },
  actionSpace: { kind: "dict", spaces: { place, mode: { kind: "multiDiscrete", counts: [2] } } },
  areBytes: [true, false, false],
});

const streamOf = (make: Buffer, reset: Buffer, step: Buffer) =>
  Buffer.concat([make, reset, step].map((body) => frame(0, body)));
const withKeys = (json: Buffer) => Buffer.concat([report, json]);

const mutateStream: Mutation = anyOf(
  mutateBytes,
  (_, random) => streamOf(mutateJson()(spaces, random), withKeys(keys), report),
  (_, random) => streamOf(spaces, withKeys(keys), mutateBytes(report, random)),
  (_, random) => streamOf(spaces, withKeys(keys), withKeys(mutateJson()(keys, random))),
);

/** Its process answers from the stream, which arrives a few bytes at a time. */
function poolOf(stream: Buffer): PythonPool {
  const reader = new FrameReader();
  let sent = 0;
  const request = async (_kind: number, _body: Uint8Array, dataBytes: number) => {
    for (; ; sent += 97) {
      const reply = reader.take(dataBytes + 2 ** 20);
      if (reply) return reply.body;
      if (sent >= stream.length) throw new WhorlError("ENV_FAILED", "The pipe has ended");
      reader.add(stream.subarray(sent, sent + 97));
    }
  };
  return Object.assign(new PythonPool("", { id: "", kwargs: {}, images: "auto" }), {
    acquire: () => ({ alive: true, request }),
  });
}

async function play(stream: Buffer): Promise<void> {
  const inspector = poolOf(stream);
  const found = await inspector.make(inspector.acquire(), 1);
  const batch = new GymBatch(poolOf(stream), found, 1, { numEnvs: 2, evaluation: false });
  const envs = new BatchedVectorEnv(batch, 2, 0);
  await envs.reset();
  await envs.step(new Float32Array(2 * envs.codec.actionDimensions));
  const numbers = [...envs.observations, ...envs.finalObservations, ...envs.rewards];
  assert(numbers.every(Number.isFinite), "A step holds a number that is not finite");
}

// In Python's place, a process that answers its first request with a file.
writeFileSync("failing", "#!/bin/sh\nhead -c 8 <&3 >/dev/null\ncat reply >&4\nexec cat <&3\n", { mode: 0o755 });

async function hearFailure(body: Buffer): Promise<boolean> {
  writeFileSync("reply", frame(1, body));
  const python = new PythonProcess(resolve("failing"));
  await assert.rejects(python.request(Request.close, new Uint8Array()), WhorlError);
  const understood = python.alive;
  await python.end(0);
  return understood;
}

const stream = sample("the stream", streamOf(spaces, withKeys(keys), report), mutateStream, play);

/** Starting a process is slow, so that sample is drawn less often. */
export const samples = [
  ...new Array<typeof stream>(9).fill(stream),
  sample("a failure", jsonBytes({ code: "INVALID_ENV", message: "Traceback" }), mutateJson(), hearFailure),
];
