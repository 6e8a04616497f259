import { once } from "node:events";
import { createServer, type IncomingMessage, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { jsonBytes, type Mutation, type Sample, sample } from "./sample.js";

interface Reply {
  status?: number;
  headers?: Record<string, string>;
  body?: Buffer | undefined;
}

/** A server on the loopback address. It never redirects, so no client is sent anywhere else. */
export async function mockServer(
  answer: (request: IncomingMessage, body: string) => Reply,
): Promise<{ url: string; server: Server }> {
  // A connection that timed out just as it was used again would make a case's outcome a matter of timing.
  const server = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    const { status = 200, headers = {}, body } = answer(request, await text(request).catch(() => ""));
    response.writeHead(status, headers).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, server };
}

/** A server's replies by name, of which each sample damages one. */
export class Replies {
  readonly #current = new Map<string, Buffer>();

  get(name: string): Buffer | undefined {
    return this.#current.get(name);
  }

  /** Makes these the replies while `converse` runs. */
  samples(prefix: string, valid: Record<string, unknown>, mutate: Mutation, converse: () => unknown): Sample[] {
    return Object.entries(valid).map(([damaged, reply]) =>
      sample(`${prefix} ${damaged}`, jsonBytes(reply), mutate, (input) => {
        this.#current.clear();
        for (const [name, other] of Object.entries(valid)) this.#current.set(name, jsonBytes(other));
        this.#current.set(damaged, input);
        return converse();
      }),
    );
  }
}
