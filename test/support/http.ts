// A JSON server on loopback, which the test's end closes.
import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { reservePort } from "./ports.js";

export interface Seen {
  path: string;
  headers: IncomingHttpHeaders;
  body: ReturnType<typeof JSON.parse>;
}

/** What it returns is sent as JSON. With undefined, the response is its own to end or to hold. */
export type Handler = (request: Seen, response: ServerResponse) => unknown;

export function respond(response: ServerResponse, status: number, body: unknown = "", headers = {}): undefined {
  response.writeHead(status, headers).end(typeof body === "string" ? body : JSON.stringify(body));
}

export async function serve(handler: Handler) {
  const requests: Seen[] = [];
  const server = createServer(async (request, response) => {
    const sent = await text(request).catch(() => undefined);
    if (sent === undefined) return;
    const seen = { path: request.url as string, headers: request.headers, body: sent ? JSON.parse(sent) : undefined };
    requests.push(seen);
    const reply = await handler(seen, response);
    if (reply !== undefined) respond(response, 200, JSON.stringify(reply));
  });
  const port = await reservePort();
  const start = async () => void (await once(server.listen(port, "127.0.0.1"), "listening"));
  await start();
  const stop = () => void server.close().closeAllConnections();
  onTestFinished(stop);
  return {
    url: `http://127.0.0.1:${port}`,
    requests,
    stop,
    /** On the same port. */
    start,
  };
}
