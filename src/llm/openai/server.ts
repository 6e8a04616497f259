// An HTTP server for OpenAI's protocol: its routes and its limits.
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { callable, checkOptions, integer, listOf, optional, withDefault } from "../../core/checks.js";
import { describe } from "../../core/errors.js";
import { admit, sendJson } from "../../io/http/requests.js";
import { accessChecks, bearerToken, checkOrigin, listen, requireProtection } from "../../io/http/serve.js";
import { type Api, unixTime } from "./api.js";
import { chatCompletions } from "./chat-completions.js";
import { completions } from "./completions.js";
import { ApiError, asApiError } from "./errors.js";
import { Exchange } from "./exchange.js";
import { type Checked, withoutAbsentSampling } from "./fields.js";
import type { Responder } from "./responder.js";
import { responses } from "./responses.js";

export const listeningChecks = {
  ...accessChecks(8000),
  allowedOrigins: withDefault<readonly string[]>([], listOf(checkOrigin, 1024)),
  maxRequests: withDefault(1024, integer(1, 2 ** 20)),
  maxBodyBytes: withDefault(2 ** 22, integer(1, 2 ** 28)),
  onError: optional(callable<(error: unknown) => void>()),
};

type ListeningOptions = Partial<Checked<typeof listeningChecks>>;

export function checkListening(options: ListeningOptions) {
  const settings = checkOptions(options, listeningChecks);
  requireProtection(settings, "WHORL_MODEL_TOKEN");
  return settings;
}

export interface OpenAiServerOptions extends ListeningOptions {
  /** Who answers a request with this bearer key. Undefined is a 401. */
  responderFor(apiKey: string): Responder | undefined;
}

export interface OpenAiServer {
  /** It ends in /v1. */
  readonly url: string;
  /** How many requests for replies are under way. */
  readonly requests: number;
  /** Requests that are under way end with an error. */
  close(): Promise<void>;
}

const apis = new Map<string, Api>([
  ["/v1/chat/completions", chatCompletions],
  ["/v1/completions", completions],
  ["/v1/responses", responses],
]);

/** Longer than clients keep an idle connection, so that none is closed just as it is used again. */
const keepAliveTimeout = 120_000;

function describeModel(exchange: Exchange, path: string, model: object): void {
  if (path !== "/v1/models" && !path.startsWith("/v1/models/")) {
    const known = ["/v1/models", ...apis.keys()].join(", ");
    throw new ApiError(404, "unknown_url", `There is nothing at ${describe(path)}. The server has ${known}`);
  }
  exchange.requireMethod("GET");
  exchange.send(path === "/v1/models" ? { object: "list", data: [model] } : model);
}

/** Listens on a free port of the loopback address, unless it is told otherwise. */
export async function serveOpenAi({ responderFor, ...options }: OpenAiServerOptions): Promise<OpenAiServer> {
  const settings = checkListening({ port: 0, ...options });
  const { host, port, maxRequests, maxBodyBytes, onError } = settings;
  const created = unixTime();
  const underWay = new Map<Exchange, number>();
  let places = 0;
  const shuttingDown = new ApiError(503, "server_closed", "The server is shutting down");
  let closing: Promise<void> | undefined;
  // A listener's own failure must not cost a client its reply.
  const report = (error: unknown) => void (async () => onError?.(error))().catch(() => {});

  /** Each reply is a sequence in memory, so each takes a place. A request that is alone may have more than there are. */
  function takePlaces(exchange: Exchange, count: number): void {
    const others = places - (underWay.get(exchange) ?? 0);
    if (others > 0 && others + count > maxRequests)
      throw new ApiError(429, "rate_limit_exceeded", `The server takes at most ${maxRequests} requests at once`);
    underWay.set(exchange, count);
    places = others + count;
  }

  async function route(exchange: Exchange, path: string, responder: Responder): Promise<void> {
    const api = apis.get(path);
    if (!api)
      return describeModel(exchange, path, { id: responder.model, object: "model", created, owned_by: "whorl" });
    exchange.requireMethod("POST");
    takePlaces(exchange, 1);
    exchange.onClose(() => {
      places -= underWay.get(exchange) ?? 0;
      underWay.delete(exchange);
    });
    const body = await exchange.readJson(maxBodyBytes);
    if (exchange.over) return;
    const asked = api(responder.overridesSampling ? withoutAbsentSampling(body) : body, responder);
    takePlaces(exchange, asked.calls.length);
    await exchange.reply(asked, responder);
  }

  async function handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const exchange = new Exchange(request, response);
    // A base URL is often written with a slash at its end.
    const path = (request.url ?? "").replace(/\?.*/s, "").replaceAll("//", "/").replace(/\/$/, "");
    const turnAway = (status: number, detail: string) =>
      exchange.fail(new ApiError(status, status === 401 ? "invalid_api_key" : "forbidden", detail));
    if (!admit(request, response, { access: settings, open: path === "/health", turnAway })) return;
    if (closing) return exchange.fail(shuttingDown);
    if (path === "/health") return sendJson(response, 200, { status: "healthy" });
    const responder = responderFor(bearerToken(request.headers.authorization));
    if (!responder) return turnAway(401, "The API key is not known, or no longer in use");
    await route(exchange, path, responder).catch((problem) => {
      if (exchange.over || request.socket.destroyed) return;
      const error = asApiError(problem);
      if (error.status === 500) report(problem);
      responder.onError?.(error);
      exchange.fail(error);
    });
  }

  const server = createServer(
    { keepAliveTimeout, keepAlive: true, keepAliveInitialDelay: 60_000 },
    (request, response) =>
      handle(request, response).catch((problem) => {
        report(problem);
        response.destroy();
      }),
  );
  const origin = await listen(server, { host, port, backlog: Math.max(maxRequests, 511) });
  server.on("error", report);

  async function shutDown(): Promise<void> {
    const stopped = new Promise((resolve) => server.close(resolve));
    for (const exchange of underWay.keys()) exchange.fail(shuttingDown);
    server.closeAllConnections();
    await stopped;
  }
  return {
    url: `${origin}/v1`,
    get requests() {
      return underWay.size;
    },
    close: () => (closing ??= shutDown()),
  };
}
