// The progress streams, in a process of their own so that reading them does not delay the status calls.
import { once } from "node:events";
import { JobsClient } from "../../dist/service.js";

export interface Order {
  address: string;
  ids: string[];
  streams: number;
  connections: number;
  /** Every stream with a multiple of this number reads one event and no more. */
  stallEvery: number;
}

export interface Tally {
  /** Streams that have had an event. */
  open: number;
  events: number;
  /** By the stream that has had the fewest, of those that read. */
  fewest: number;
}

const [{ address, ids, streams, connections, stallEvery }] = (await once(process, "message")) as [Order];
const counts = new Array<number>(streams).fill(0);
const stalls = (stream: number) => stream % stallEvery === 0;

async function watch(client: JobsClient, stream: number): Promise<void> {
  const id = ids[Math.floor(stream / stallEvery) % ids.length] as string;
  const { sequence: after } = await client.get(id);
  let count = 0;
  for await (const { sequence } of client.watch(id, { after })) {
    if (sequence !== after + ++count) throw new Error(`Stream ${stream} got event ${sequence} for ${after + count}`);
    counts[stream] = count;
    if (stalls(stream)) await once(process, "disconnect");
  }
  throw new Error(`Stream ${stream} ended`);
}

process.on("disconnect", () => process.exit());
process.on("message", () => {
  const tally: Tally = {
    open: counts.filter((count) => count > 0).length,
    events: counts.reduce((total, count) => total + count),
    fewest: Math.min(...counts.filter((_, stream) => !stalls(stream))),
  };
  process.send?.(tally);
});
process.setMaxListeners(0);
// With no retries, a stream that breaks ends the benchmark.
const connecting = Array.from({ length: connections }, () => JobsClient.connect({ address, retrySeconds: 0 }));
const clients = await Promise.all(connecting);
process.send?.("connected");
await Promise.all(counts.map((_, stream) => watch(clients[stream % connections] as JobsClient, stream)));
