// The load on a server of the tally environment. It writes ready-made frames to bare sockets, since a
// WebSocket library would take as much of the machine as the server does.
import { randomBytes } from "node:crypto";
import { connect, type Socket } from "node:net";

/** A short text frame, masked with zeros. */
function frame(message: object): Buffer {
  const text = Buffer.from(JSON.stringify(message));
  return Buffer.concat([Buffer.of(0x81, 0x80 | text.length, 0, 0, 0, 0), text]);
}

const stepFrames = [0, 1].map((action) => frame({ type: "step", data: { action } }));

/** Every socket reads into this in turn. */
const readBuffer = Buffer.alloc(2 ** 16);
const totals = /"observation": ?\[([\d.]+), ?([\d.]+), ?([\d.]+)\]/;

/** One session, with one request in flight. It checks every reply against its own count. */
class Player {
  steps = 0;
  #total = 0;
  #received = "";
  #run: { until: number; resolve(): void; reject(error: Error): void } | undefined;
  #upgraded = false;
  readonly #socket: Socket;
  readonly #seed: number;

  constructor(url: string, seed: number) {
    const { host, hostname, port } = new URL(url);
    const callback = (length: number) => {
      this.#received += readBuffer.toString("latin1", 0, length);
      if (this.#upgraded) this.#checkReply();
      else this.#checkHandshake();
      return true;
    };
    const lost = () => this.#run?.reject(new Error(`Session ${seed} was closed`));
    this.#seed = seed;
    this.#socket = connect({
      host: hostname,
      port: Number(port),
      noDelay: true,
      onread: { buffer: readBuffer, callback },
    });
    this.#socket.on("error", lost).on("close", lost);
    const key = `Sec-WebSocket-Key: ${randomBytes(16).toString("base64")}`;
    const upgrade = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", key];
    this.#socket.write(["GET /ws HTTP/1.1", `Host: ${host}`, ...upgrade, "", ""].join("\r\n"));
  }

  /** Steps until this time. The first call only waits for the reset. */
  play(until: number): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#run = { until, resolve, reject };
      if (this.#upgraded) this.#step();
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

  #checkHandshake(): void {
    if (!this.#received.includes("\r\n\r\n")) return;
    if (!/^HTTP\/1.1 101.*\r\n\r\n$/s.test(this.#received)) this.#fail();
    this.#received = "";
    this.#upgraded = true;
    this.#socket.write(frame({ type: "reset", data: { seed: this.#seed } }));
  }

  #checkReply(): void {
    const text = this.#received;
    const short = text.charCodeAt(1);
    const length = short === 126 ? 4 + 256 * text.charCodeAt(2) + text.charCodeAt(3) : 2 + short;
    if (!(text.length >= length) || !this.#run) return;
    const [, seed, steps, total] = totals.exec(text) ?? [];
    const right = Number(seed) === this.#seed && Number(steps) === this.steps && Number(total) === this.#total;
    if (!right || text.length > length) this.#fail();
    else if (performance.now() < this.#run.until) this.#step();
    else this.#run.resolve();
    this.#received = "";
  }

  #fail(): void {
    this.#run?.reject(new Error(`Session ${this.#seed}, at step ${this.steps}, was sent ${this.#received}`));
  }
}

/** Opens sessions, spread over the servers. `rate` is their steps a second, and fails at any wrong reply. */
export async function openSessions(urls: readonly string[], count: number) {
  const players = Array.from({ length: count }, (_, seed) => new Player(urls[seed % urls.length] as string, seed));
  await Promise.all(players.map((player) => player.play(0)));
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
