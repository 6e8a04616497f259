// A real Redis on loopback, which can be stopped, frozen and started again.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Redis } from "ioredis";
import { reservePort } from "./ports.js";

/** `settings` are redis.conf's, over an append-only file. The caller must `close` it, as in `afterAll`. */
export async function startRedis(settings: Record<string, string | number> = {}) {
  const [dir, port] = [mkdtempSync(join(tmpdir(), "whorl-redis-")), await reservePort()];
  const all = { bind: "127.0.0.1", port, dir, appendonly: "yes", save: "", ...settings };
  const args = Object.entries(all).flatMap(([name, value]) => [`--${name}`, String(value)]);
  let child: ChildProcess | undefined;
  const killAtExit = () => child?.kill("SIGKILL");
  process.on("exit", killAtExit);

  /** On the same port and with the same data. */
  function start(): Promise<void> {
    if (child) return Promise.resolve();
    const started = spawn("redis-server", args, { stdio: ["ignore", "pipe", "inherit"] });
    child = started;
    let log = "";
    return new Promise((resolve, reject) => {
      started.stdout.on("data", (text) => {
        log = (log + text).slice(-4000);
        if (log.includes("Ready to accept connections")) resolve();
      });
      started.on("error", (cause) => reject(new Error("These tests need redis-server on the PATH", { cause })));
      started.on("exit", () => reject(new Error(`Redis did not start:\n${log}`)));
    });
  }

  /** As a crash would. */
  async function stop(): Promise<void> {
    const stopping = child;
    child = undefined;
    if (stopping?.kill("SIGKILL")) await once(stopping, "exit");
  }

  await start();
  const password = settings.requirepass?.toString();
  const client = new Redis({ host: "127.0.0.1", port, password, retryStrategy: () => 50, maxRetriesPerRequest: null });
  client.on("error", () => {});
  return {
    port,
    url: `redis://${password ? `:${encodeURIComponent(password)}@` : ""}127.0.0.1:${port}`,
    client,
    /** A number in the answer to INFO. */
    info: async (name: string) => Number(new RegExp(`^${name}:(.*)$`, "m").exec(await client.info())?.[1]),
    start,
    stop,
    /** It goes on accepting connections, and answers none. */
    freeze: () => void child?.kill("SIGSTOP"),
    thaw: () => void child?.kill("SIGCONT"),
    async close(): Promise<void> {
      client.disconnect();
      await stop();
      process.off("exit", killAtExit);
      rmSync(dir, { recursive: true, force: true });
    },
  };
}

export type RedisServer = Awaited<ReturnType<typeof startRedis>>;
