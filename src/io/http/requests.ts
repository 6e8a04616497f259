// What whorl's JSON servers do with each request: let it in, read its body, and reply.
import type { IncomingMessage, ServerResponse } from "node:http";
import { type Access, objection } from "./serve.js";

/** A reply other than 200. Its message is for the client. */
export class HttpError extends Error {
  readonly status: number;

  constructor(status: number, detail: string) {
    super(detail);
    this.status = status;
  }
}

export function sendJson(response: ServerResponse, status: number, value: unknown): void {
  const text = JSON.stringify(value);
  response.writeHead(status, { "content-type": "application/json", "x-content-type-options": "nosniff" }).end(text);
}

// What comes after the limit is read and dropped, since a client that is cut off while writing never sees the 413.
export function readBody(request: IncomingMessage, mostBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    request.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= mostBytes) chunks.push(chunk);
      else reject(new HttpError(413, `A request may have at most ${mostBytes} bytes`));
    });
    request.on("end", () => resolve(Buffer.concat(chunks))).on("error", reject);
  });
}

/**
 * Answers a page's preflight, and has `turnAway` answer what the guard refuses. Returns whether the request goes on to
 * its route. One that is `open` needs no token.
 */
export function admit(
  { method, headers }: IncomingMessage,
  response: ServerResponse,
  { access, open, turnAway }: { access: Access; open: boolean; turnAway(status: number, detail: string): void },
): boolean {
  const preflight = method === "OPTIONS";
  if (headers.origin !== undefined && access.allowedOrigins?.includes(headers.origin)) {
    response.setHeader("access-control-allow-origin", headers.origin).setHeader("vary", "origin");
    // OpenAI's client adds a dozen headers of its own.
    const asked = headers["access-control-request-headers"];
    response.setHeader("access-control-allow-headers", asked ?? "authorization, content-type");
  }
  const refusal = objection(headers, access, preflight || open);
  if (refusal) turnAway(refusal.status, refusal.detail);
  else if (preflight) response.writeHead(204).end();
  return !refusal && !preflight;
}
