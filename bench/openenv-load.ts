// The load on a server of the tally environment. It writes ready-made frames to bare sockets, since a
// WebSocket library would take as much of the machine as the server does.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { get } from "node:http";
import type { Socket } from "node:net";

/** A short text frame, masked with zeros. */
function frame(message: object): Buffer {
  const text = Buffer.from(JSON.stringify(message));
  return Buffer.concat([Buffer.of(0x81, 0x80 | text.length, 0, 0, 0, 0), text]);
}

const stepFrames = [0, 1].map((action) => frame({ type: "step", data: { action } }));

/** The text of the one frame that these bytes hold, once all of it has come. */
function textOf(bytes: Buffer): string | undefined {
  if (bytes.length < 4) return undefined;
  const [start, length] = bytes[1] === 126 ? [4, bytes.readUInt16BE(2)] : [2, bytes[1] as number];
  return bytes.length < start + length ? undefined : bytes.toString("utf8", start);
}

/** One session, with one request in flight. It checks every reply against its own count. */
class Player {
  steps = 0;
  #total = 0;
  #partial: Buffer | undefined;
  #run: { until: number; resolve(): void; reject(error: Error): void } | undefined;
  readonly #socket: Socket;
  readonly #seed: number;

  constructor(socket: Socket, seed: number) {
    this.#socket = socket;
    this.#seed = seed;
    const lost = () => this.#run?.reject(new Error(`Session ${seed} was closed`));
    socket.setNoDelay().on("error", lost).on("close", lost);
    socket.on("data", (bytes: Buffer) => this.#receive(bytes));
  }

  /** Steps until this time; the first call only resets. */
  play(until: number): Promise<void> {
    const started = this.#run !== undefined;
    return new Promise((resolve, reject) => {
      this.#run = { until, resolve, reject };
      if (started) this.#step();
      else this.#socket.write(frame({ type: "reset", data: { seed: this.#seed } }));
    });
  }

  close(): void {
    this.#socket.destroy();
  }

  #step(): void {
    const action = (this.#seed >> (this.steps++ % 10)) & 1;
    this.#total += action;
    this.#socket.write(stepFrames[action] as Buffer);
  }

  #receive(chunk: Buffer): void {
    const bytes = this.#partial ? Buffer.concat([this.#partial, chunk]) : chunk;
    const text = textOf(bytes);
    this.#partial = text === undefined ? bytes : undefined;
    if (text === undefined || !this.#run) return;
    const [seed, steps, total] = (text.startsWith("{") && JSON.parse(text).data.observation?.observation) || [];
    if (seed !== this.#seed || steps !== this.steps || total !== this.#total)
      this.#run.reject(new Error(`Session ${this.#seed}, at step ${this.steps}, was sent ${text}`));
    else if (performance.now() < this.#run.until) this.#step();
    else this.#run.resolve();
  }
}

async function join(url: string, seed: number): Promise<Player> {
  const key = randomBytes(16).toString("base64");
  const headers = {
    connection: "Upgrade",
    upgrade: "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": key,
  };
  const [, socket] = await once(get(`${url}/ws`, { headers, agent: false }), "upgrade");
  const player = new Player(socket, seed);
  await player.play(0);
  return player;
}

/** Opens sessions, spread over the servers. `rate` is their steps a second, and fails at any wrong reply. */
export async function openSessions(urls: readonly string[], count: number) {
  const players = await Promise.all(
    Array.from({ length: count }, (_, seed) => join(urls[seed % urls.length] as string, seed)),
  );
  const steps = () => players.reduce((sum, player) => sum + player.steps, 0);
  return {
    steps,
    async rate(seconds: number) {
      const [start, before] = [performance.now(), steps()];
      await Promise.all(players.map((player) => player.play(start + 1000 * seconds)));
      return (1000 * (steps() - before)) / (performance.now() - start);
    },
    close() {
      for (const player of players) player.close();
    },
  };
}
