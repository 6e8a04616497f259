// Jobs' records and events as they are stored, and specs as they arrive. What is read must also be fit to send and show.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { deflateRawSync } from "node:zlib";
import { checkpointTable, describeEvent, describeJob } from "../../src/cli/commands/jobs/format.js";
import { EventLog } from "../../src/servers/jobs/embedded/event-log.js";
import { decodeJob, decodeProgress, encodeJob, encodeProgress } from "../../src/servers/jobs/grpc/messages.js";
import { decodeSpec, encodeSpec } from "../../src/servers/jobs/grpc/spec-messages.js";
import type { JobSpec } from "../../src/servers/jobs/kinds/table.js";
import { beginAttempt, createJob, endAttempt } from "../../src/servers/jobs/record.js";
import { decodeRecord, encodeEvent, encodeRecord } from "../../src/servers/jobs/record-json.js";
import { unpackEvents } from "../../src/servers/jobs/redis/store.js";
import { checkJobSpec } from "../../src/servers/jobs/spec.js";
import type { ProgressEvent } from "../../src/servers/jobs/types.js";
import { anyOf, mutateBytes } from "../mutations/bytes.js";
import { mutateJson, mutateJsonLines, parsed } from "../mutations/json.js";
import { fileSample, jsonBytes, type Mutation, sample } from "../sample.js";
import { tinyModel } from "../tiny-model.js";

const words = `ppo grpo trading queued running failed state update checkpoint warning calibration tree lora hidden
  learningRate totalSteps numEnvs rewardWeights columns ../prices.csv`.split(/\s+/);

const specs: JobSpec[] = [
  { kind: "ppo", env: "CartPole-v1", options: { hidden: [4], learningRate: { from: 1e-3, to: 0 }, seed: 1 } },
  { kind: "trading", file: "prices.csv", reading: { dateOrder: "dmy" }, options: { fee: 0.01, window: 2 } },
  { kind: "grpo", model: "model", task: "largest", options: { lora: { rank: 2 }, tree: { numTrees: 2 } } },
];
writeFileSync("prices.csv", "");
tinyModel("model");
const catalog = { envs: {}, rewards: {}, rollouts: {}, models: {}, dataRoot: "." };

const stamp = { time: 1_700_000_000_000, attempt: 1 };
const checkpoint = { location: "a.safetensors", steps: 8, bytes: 100, createdAt: stamp.time };
const result = { score: 1, metrics: { loss: Number.NaN }, files: { checkpoint: checkpoint.location } };
const begun = beginAttempt(createJob("000000001-01234567", specs[0] as JobSpec, "r", stamp.time).record, stamp.time);
const ended = endAttempt(begun.record, 1, { type: "succeeded", result }, stamp.time).record;

function readRecord(input: Buffer): void {
  const record = decodeRecord(input.toString(), "job.json");
  assert.equal(encodeRecord(decodeRecord(encodeRecord(record), "again")), encodeRecord(record));
  describeJob(decodeJob(encodeJob(beginAttempt(record, stamp.time).record.job)));
  checkpointTable(record.checkpoints);
}

const events: ProgressEvent[] = [
  { type: "state", state: "running", sequence: 1, ...stamp },
  { type: "update", steps: 8, metrics: { "train/entropy": 0.5, loss: Number.NaN }, sequence: 2, ...stamp },
  { type: "checkpoint", checkpoint, sequence: 3, ...stamp },
  { type: "warning", message: "Mind this", sequence: 4, ...stamp },
];
const log = events.map(encodeEvent).join("\n");

/** Whether none was lost. */
function showEvents(found: ProgressEvent[]): boolean {
  for (const event of found) describeEvent(decodeProgress(encodeProgress(event)));
  return found.length >= events.length;
}

const mutateChunk: Mutation = (_, random) =>
  deflateRawSync(mutateJsonLines(words)(Buffer.from(log), random).toString().trimEnd());

function specSamples(spec: JobSpec) {
  const message = encodeSpec(spec);
  const withOptions = (optionsJson: string) => ({
    [spec.kind]: { ...message[spec.kind], parameters: null, optionsJson },
  });
  return [
    sample(`a ${spec.kind} spec`, jsonBytes(spec), mutateJson(words), async (input) => {
      const checked = await checkJobSpec(parsed(input), catalog);
      assert.deepEqual(decodeSpec(encodeSpec(checked)), checked);
    }),
    sample(`${spec.kind}'s options_json`, jsonBytes(spec.options), mutateJson(words), (input) =>
      checkJobSpec(decodeSpec(withOptions(input.toString())), catalog),
    ),
  ];
}

export const samples = [
  ...[begun.record, { ...ended, checkpoints: [checkpoint] }].map((record) =>
    sample(`the record of a job that is ${record.job.state}`, encodeRecord(record), mutateJson(words), readRecord),
  ),
  fileSample("events.jsonl", `${log}\n`, mutateJsonLines(words), async (path) =>
    showEvents((await new EventLog(path).read({ after: 0, last: 4, most: 10 })).events),
  ),
  sample("events in Redis", deflateRawSync(log), anyOf(mutateBytes, mutateChunk), (chunk) =>
    showEvents(unpackEvents([chunk], 0, { ...ended.job, sequence: 4 })),
  ),
  ...specs.flatMap(specSamples),
];
