// One request and its response: as JSON, or as server-sent events.
import type { IncomingMessage, ServerResponse } from "node:http";
import { messageOf } from "../../core/errors.js";
import { parseJson } from "../../core/json.js";
import { readBody, sendJson } from "../../io/http/requests.js";
import type { ApiRequest, Send, StreamWriter } from "./api.js";
import { ApiError } from "./errors.js";
import { writeReplies } from "./replies.js";
import type { Responder } from "./responder.js";

/** Node's fetch gives up after five silent minutes, and proxies sooner. */
const heartbeatMs = 15_000;
/** A client that stops reading a finished reply loses its place after this long. */
const stalledMs = 60_000;
/** Text looks smooth at this pace, and a write for each token of a fast model would take a core from it. */
const leastBetweenDeltasMs = 50;

const streamHeaders = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache",
  "x-content-type-options": "nosniff",
  // Or nginx holds the events back.
  "x-accel-buffering": "no",
};

export class Exchange {
  readonly #request: IncomingMessage;
  readonly #response: ServerResponse;
  readonly #stop = new AbortController();
  #writer: StreamWriter | undefined;
  #lastWrite = -Infinity;

  constructor(request: IncomingMessage, response: ServerResponse) {
    this.#request = request;
    this.#response = response;
    this.onClose(() => this.#stop.abort());
  }

  /** Whether it has failed, or its client has left. */
  get over(): boolean {
    return this.#stop.signal.aborted;
  }

  /** When the response has been sent, or the client has left. */
  onClose(listener: () => void): void {
    // A response that waits behind another on its connection never hears that the connection has closed.
    const { socket } = this.#request;
    if (!this.#response.socket) socket.setMaxListeners(0).once("close", listener);
    this.#response.once("close", () => {
      socket.off("close", listener);
      listener();
    });
  }

  requireMethod(wanted: string): void {
    if (this.#request.method === wanted) return;
    this.#response.setHeader("allow", wanted);
    throw new ApiError(405, "method_not_allowed", `This path takes only ${wanted}`);
  }

  async readJson(mostBytes: number): Promise<unknown> {
    const bytes = await readBody(this.#request, mostBytes);
    try {
      // TextDecoder drops the byte order mark that some editors begin a file with.
      return parseJson(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
    } catch (problem) {
      throw new ApiError(400, "invalid_json", `The body must be JSON in UTF-8: ${messageOf(problem)}`);
    }
  }

  send(value: object): void {
    sendJson(this.#response, 200, value);
  }

  async reply(asked: ApiRequest, responder: Responder): Promise<void> {
    const response = this.#response;
    const writer = asked.stream ? asked.streamTo(this.#sendEvent) : undefined;
    this.#writer = writer;
    const heartbeat = setInterval(() => this.#beat(), heartbeatMs).unref();
    const isReady = () => !response.writableNeedDrain && performance.now() - this.#lastWrite >= leastBetweenDeltasMs;
    const live = writer && { writer, isReady };
    const { replies, usage } = await writeReplies(asked, responder, this.#stop.signal, live).finally(() =>
      clearInterval(heartbeat),
    );
    if (this.over) return;
    if (writer) writer.end(usage);
    else this.send(asked.whole(replies, usage));
    this.#end();
  }

  /** Stops whatever work it still has. */
  fail(error: ApiError): void {
    const response = this.#response;
    this.#stop.abort();
    if (response.writableEnded) return;
    if (response.headersSent) this.#writer?.fail(error);
    else {
      if (error.status === 429) response.setHeader("retry-after", "1");
      if (error.status === 500) response.setHeader("x-should-retry", "false");
      sendJson(response, error.status, { error });
    }
    this.#end();
  }

  #end(): void {
    const response = this.#response;
    if (!response.writableEnded) response.end();
    if (!response.writableFinished) response.setTimeout(stalledMs);
  }

  readonly #sendEvent: Send = (data, event) => {
    const text = typeof data === "string" ? data : JSON.stringify(data);
    this.#write(event ? `event: ${event}\ndata: ${text}\n\n` : `data: ${text}\n\n`);
  };

  /** The status goes with the first event, so that a failure until then is an ordinary error reply. */
  #write(text: string): void {
    const response = this.#response;
    if (response.writableEnded) return;
    if (!response.headersSent) response.writeHead(200, streamHeaders);
    response.write(text);
    this.#lastWrite = performance.now();
  }

  #beat(): void {
    if (this.over || this.#response.writableNeedDrain) return;
    if (this.#writer) this.#write(": waiting\n\n");
    // Only fetch sends this header. Some other clients would take a 102 for the reply.
    else if (this.#request.headers["sec-fetch-mode"]) this.#response.writeProcessing();
  }
}
