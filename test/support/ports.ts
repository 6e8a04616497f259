import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";

async function listenAt(port: number) {
  const server = createServer().listen(port, "127.0.0.1").unref();
  return once(server, "listening").then(
    () => server,
    (error) => (error.code === "EADDRINUSE" ? undefined : Promise.reject(error)),
  );
}

/**
 * A port for a server that starts later, or stops and starts again. It stays free meanwhile: the system hands out none
 * so low, and this process holds the next one up, which warns off other test processes.
 */
export async function reservePort(): Promise<number> {
  for (;;) {
    const port = 2 * randomInt(10_000, 16_000);
    const trial = (await listenAt(port + 1)) && (await listenAt(port));
    if (!trial) continue;
    await once(trial.close(), "close");
    return port;
  }
}
