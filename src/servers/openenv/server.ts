import { createServer, type IncomingMessage, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { WebSocketServer } from "ws";
import {
  callable,
  checkOptions,
  integer,
  listOf,
  number,
  optional,
  satisfying,
  withDefault,
} from "../../core/checks.js";
import { admit, sendJson } from "../../io/http/requests.js";
import {
  type AccessOptions,
  accessChecks,
  checkOrigin,
  listen,
  objection,
  requireProtection,
} from "../../io/http/serve.js";
import { answerHttp, routesOf } from "./http.js";
import { checkServable, prepare, type Servable } from "./served.js";
import { Sessions } from "./sessions.js";
import { serveSocket, socketRoutes } from "./websocket.js";

export interface ServeOptions extends AccessOptions {
  /** The most sessions at once. Default 1,024. */
  maxSessions?: number;
  /** A session ends after this long without a request; 0 is never. Default 1,800. */
  idleSeconds?: number;
  /** The largest message or request body. Default 4 MiB. */
  maxMessageBytes?: number;
  /** The environment's name, in `/metadata` and the task routes. Default: the environment's own, its id, or "env". */
  name?: string;
  /** Called with whatever the environment throws. Default: none. */
  onError?: (error: unknown) => void;
}

/** An OpenEnv server that is listening. */
export interface EnvServer extends AsyncDisposable {
  /** Where it listens, such as "http://127.0.0.1:8000". */
  readonly url: string;
  /** How many sessions are open. Each has its own copy of the environment. */
  readonly sessions: number;
  /** Stops listening, ends every session, and waits for their environments to close. */
  close(): Promise<void>;
}

const nonEmpty = satisfying<string>("a name", (value) => typeof value === "string" && value !== "");

const optionChecks = {
  ...accessChecks(8000),
  allowedOrigins: withDefault([], listOf(checkOrigin, 1024)),
  maxSessions: withDefault(1024, integer(1, 2 ** 20)),
  idleSeconds: withDefault(1800, number(0, 1_000_000)),
  maxMessageBytes: withDefault(2 ** 22, integer(1, 2 ** 28)),
  name: optional(nonEmpty),
  onError: optional(callable<(error: unknown) => void>()),
};

/** How long a client has to acknowledge that its socket is closing. */
const closeTimeout = 1000;

function targetOf({ url = "" }: IncomingMessage): { path: string; query: URLSearchParams } {
  const [path = "", query] = url.split("?", 2);
  return { path: path.toLowerCase(), query: new URLSearchParams(query) };
}

function refuseUpgrade(socket: Duplex, { status, detail }: { status: number; detail: string }): void {
  const body = JSON.stringify({ detail });
  const head = [`HTTP/1.1 ${status} ${STATUS_CODES[status]}`, "connection: close", `content-length: ${body.length}`];
  socket.on("error", () => {}).end(`${head.join("\r\n")}\r\n\r\n${body}`, () => socket.destroy());
}

/** Serves a built-in id, "calibration", or a factory of numeric or text environments, over the OpenEnv protocol. */
export async function serveEnv(env: Servable, options: ServeOptions = {}): Promise<EnvServer> {
  const source = checkServable(env, "env");
  const settings = checkOptions(options, optionChecks);
  const { host, port, maxSessions, idleSeconds, maxMessageBytes, onError } = settings;
  requireProtection(settings, "WHORL_ENV_TOKEN");
  // A listener's own failure must not cost a session its reply or its place.
  const report = (error: unknown) => void (async () => onError?.(error))().catch(() => {});
  const sessions = new Sessions(await prepare(source, settings.name), maxSessions, idleSeconds, report);
  const routes = routesOf(sessions);

  const socketOptions = { noServer: true, maxPayload: maxMessageBytes, autoPong: false, closeTimeout };
  const sockets = new WebSocketServer(socketOptions);
  const server = createServer({ keepAlive: true, keepAliveInitialDelay: 60_000 }, (request, response) => {
    const { path } = targetOf(request);
    const turnAway = (status: number, detail: string) => sendJson(response, status, { detail });
    if (admit(request, response, { access: settings, open: path === "/health", turnAway }))
      void answerHttp(routes.get(path), request, response, maxMessageBytes);
  });
  server.on("upgrade", (request, socket, head) => {
    const { path, query } = targetOf(request);
    const route = socketRoutes.get(path);
    const refusal = objection(request.headers, settings, false);
    if (refusal || !route) refuseUpgrade(socket, refusal ?? { status: 404, detail: "Not Found" });
    else sockets.handleUpgrade(request, socket, head, (accepted) => serveSocket(accepted, route, sessions, query));
  });

  // A trainer opens all of its sessions at once.
  const url = await listen(server, { host, port, backlog: Math.max(maxSessions, 511) });
  server.on("error", report);

  let closing: Promise<void> | undefined;
  const shutDown = async () => {
    const stopped = new Promise((resolve) => server.close(resolve));
    await sessions.closeAll();
    server.closeAllConnections();
    await stopped;
  };
  const close = () => (closing ??= shutDown());
  return {
    url,
    get sessions() {
      return sessions.size;
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}
