// The job service under 500 progress streams, and what a job costs it.
// Usage: tsx bench/jobs.ts [streams | costs] [seconds]
import { fork } from "node:child_process";
import { setTimeout } from "node:timers/promises";
import { type JobSpec, JobsClient, type ProgressEvent } from "../dist/service.js";
import { table } from "../src/cli/output.js";
import { formatNumber } from "../src/core/format.js";
import { encodeJob, encodeProgress } from "../src/servers/jobs/grpc/messages.js";
import { loadService } from "../src/servers/jobs/grpc/proto.js";
import { ask, type Service, startService, type Usage } from "./jobs/service.js";
import type { Order, Tally } from "./jobs/watchers.js";

type Row = [what: string, figure: number, unit: string, below?: number];

const [part, seconds = "120"] = process.argv.slice(2);
/** The preset, whose updates come far faster than most jobs'. */
const spec: JobSpec = { kind: "ppo", env: "CartPole-v1", options: { totalSteps: 1e12 } };

async function firstUpdate(client: JobsClient, id: string): Promise<ProgressEvent> {
  for await (const event of client.watch(id)) if (event.type === "update") return event;
  throw new Error(`Job ${id} ended: ${(await client.get(id)).error?.message}`);
}

async function startTraining(client: JobsClient): Promise<string> {
  const { id } = await client.start(spec);
  await firstUpdate(client, id);
  return id;
}

/** A call every 10 ms, whether or not the last has been answered, so that a stall counts for all that it delays. */
async function timeStatusCalls(client: JobsClient, id: string, ms: number): Promise<number[]> {
  const calls: Promise<number>[] = [];
  for (const end = performance.now() + ms; performance.now() < end; await setTimeout(10)) {
    const sent = performance.now();
    calls.push(client.get(id).then(() => performance.now() - sent));
  }
  return Promise.all(calls);
}

async function totalsOf(client: JobsClient, ids: string[]) {
  const jobs = await Promise.all(ids.map((id) => client.get(id)));
  const sum = (field: "steps" | "sequence") => jobs.reduce((total, job) => total + job[field], 0);
  return { steps: sum("steps"), events: sum("sequence"), seconds: performance.now() / 1000 };
}

async function underStreams(service: Service, client: JobsClient): Promise<Row[]> {
  const ids = await Promise.all([startTraining(client), startTraining(client)]);
  const order: Order = { address: service.address, ids, streams: 500, connections: 50, stallEvery: 10 };
  const calm = await totalsOf(client, ids);
  await setTimeout(3000);
  const [unwatched, alone] = [await totalsOf(client, ids), await service.usage()];

  const watchers = fork(new URL("jobs/watchers.ts", import.meta.url));
  const lost = new Promise<never>((_, reject) => watchers.on("exit", () => reject(new Error("The watchers failed"))));
  const tell = <Answer>(question: object) => Promise.race([ask<Answer>(watchers, question), lost]);
  await tell(order);
  while ((await tell<Tally>({})).open < order.streams) await setTimeout(100);

  const [begun, before, tallyBefore] = [await totalsOf(client, ids), await service.usage(), await tell<Tally>({})];
  const [waits, samples]: [number[], Usage[]] = [[], []];
  for (let quarter = 0; quarter < 4; quarter++) {
    waits.push(...(await timeStatusCalls(client, ids[0] as string, 250 * Number(seconds))));
    samples.push(await service.usage());
  }
  const [ended, tally] = [await totalsOf(client, ids), await tell<Tally>({})];
  watchers.kill();
  await lost.catch(() => {});

  const [, middle, , last] = samples as [Usage, Usage, Usage, Usage];
  const [elapsed, delivered] = [ended.seconds - begun.seconds, tally.events - tallyBefore.events];
  const percentile = (share: number) => waits.toSorted((a, b) => a - b)[Math.ceil(share * waits.length) - 1] as number;
  return [
    ["Streams open, a tenth of them never read", tally.open, ""],
    ["Status call, median", percentile(0.5), "ms"],
    ["Status call, 99th percentile", percentile(0.99), "ms", 50],
    ["Status call, longest", percentile(1), "ms"],
    ...samples.flatMap(({ liveBytes, residentBytes }, quarter): Row[] => [
      [`Live memory after quarter ${quarter + 1}`, liveBytes / 1e6, "MB"],
      ["  resident", residentBytes / 1e6, "MB"],
    ]),
    ["Live memory, at the end over the middle", last.liveBytes / middle.liveBytes, "", 1.1],
    ["Resident memory, at the end over the middle", last.residentBytes / middle.residentBytes, "", 1.1],
    ["Live memory of a stream", (last.liveBytes - alone.liveBytes) / order.streams / 1e3, "kB"],
    ["Events of each job", (ended.events - begun.events) / ids.length / elapsed, "/s"],
    ["Events delivered", delivered / elapsed, "/s"],
    ["  to the slowest stream that reads", (tally.fewest - tallyBefore.fewest) / elapsed, "/s"],
    ["The service's CPU for each", (1000 * (last.cpuMs - before.cpuMs)) / delivered, "us"],
    ["Training, with no streams", (unwatched.steps - calm.steps) / (unwatched.seconds - calm.seconds), "steps/s"],
    ["  sharing the cores with the streams and their readers", (ended.steps - begun.steps) / elapsed, "steps/s"],
  ];
}

async function costs(service: Service, client: JobsClient): Promise<Row[]> {
  const usedBy = async (work: () => Promise<unknown>) => {
    const before = await service.usage();
    await work();
    const after = await service.usage();
    return (field: keyof Usage) => after[field] - before[field];
  };
  const repeat = (count: number, call: () => Promise<unknown>) => async () => {
    for (let done = 0; done < count; done++) await call();
  };
  const { GetJob, WatchJob } = (await loadService()).service;
  const idle = await service.usage();
  const id = await startTraining(client);
  const { sequence } = await client.get(id);
  const training = await usedBy(() => setTimeout(5000));
  const job = await client.get(id);
  const [elapsed, events, jobBytes] = [training("time") / 1000, job.sequence - sequence, service.jobBytes()];

  // A job whose first update takes many minutes keeps the others queued, and costs the service nothing meanwhile.
  await client.cancel(id);
  const silent = await client.start({ ...spec, options: { numEnvs: 256, rolloutSteps: 4096, epochs: 1000 } });
  while ((await client.get(silent.id)).state === "queued") await setTimeout(100);
  const queued = await usedBy(repeat(1000, () => client.start(spec)));
  const status = await usedBy(repeat(3000, () => client.get(id)));
  return [
    ["The idle service, resident", idle.residentBytes / 1e6, "MB"],
    ["A running job: its own process, resident", jobBytes / 1e6, "MB"],
    ["  events", events / elapsed, "/s"],
    ["  the service's CPU", training("cpuMs") / elapsed, "ms/s"],
    ["  the service's write calls", training("writes") / elapsed, "/s"],
    ["An event: the service's CPU", (1000 * training("cpuMs")) / events, "us"],
    ["  on disk", training("diskBytes") / events, "B"],
    ["  as a message", WatchJob.responseSerialize(encodeProgress(await firstUpdate(client, id))).length, "B"],
    ["Starting a job: the service's CPU", queued("cpuMs") / 1000, "ms"],
    ["  until it is durable and answered", queued("time") / 1000, "ms"],
    ["  write calls", queued("writes") / 1000, ""],
    ["  live memory, from then on", queued("liveBytes") / 1000, "B"],
    ["  on disk", queued("diskBytes") / 1000, "B"],
    ["A status call: the service's CPU", (1000 * status("cpuMs")) / 3000, "us"],
    ["  its answer", GetJob.responseSerialize(encodeJob(job)).length, "B"],
  ];
}

for (const [name, concurrency, measure] of [
  ["streams", 2, underStreams],
  ["costs", 1, costs],
] as const) {
  if (part !== undefined && part !== name) continue;
  await using service = await startService(concurrency);
  await using client = await JobsClient.connect({ address: service.address });
  const rows = (await measure(service, client)).map(([what, figure, unit, below]) => [
    what,
    `${formatNumber(figure)} ${unit}`.trim(),
    below === undefined ? "" : `under ${below}: ${figure < below ? "met" : "MISSED"}`,
  ]);
  console.log(`${table(rows).join("\n")}\n`);
}
