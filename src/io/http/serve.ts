// What whorl's servers share: who may reach them, and listening on a port.
import { createHash, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import type { IncomingHttpHeaders } from "node:http";
import { type AddressInfo, BlockList, isIP, type Server } from "node:net";
import { boolean, type Check, integer, listOf, nonEmpty, optional, withDefault } from "../../core/checks.js";
import { messageOf, refuse, WhorlError } from "../../core/errors.js";

/** Where a server listens, and who may call it. */
export interface AccessOptions {
  /** The port to listen on; 0 takes any free one. Default 8000. */
  port?: number;
  /** The address to listen on. Any but a loopback address needs `token` or `insecure`. Default "127.0.0.1". */
  host?: string;
  /** What clients must send as `Authorization: Bearer <token>`, as they send an API key. Default: none is needed. */
  token?: string;
  /** Lets anyone who can reach `host` use the server. Default false. */
  insecure?: boolean;
  /** The origins of web pages that may call the server. Default: none. */
  allowedOrigins?: readonly string[];
  /**
   * The names that a server without a token may be called by, beside `host`, localhost and addresses. Default: none.
   */
  allowedHosts?: readonly string[];
}

export interface Access {
  host: string;
  token: string | undefined;
  insecure: boolean;
  /** Absent where the server has no such option. */
  allowedOrigins?: readonly string[];
  allowedHosts: readonly string[];
}

/** Its error does not show the value. */
export const checkToken: Check<string> = (value, name) => {
  if (typeof value === "string" && /^[!-~]+$/.test(value)) return value;
  throw new WhorlError("INVALID_ARGUMENT", `${name} must be printable ASCII, without spaces, and not empty`);
};

export const checkOrigin: Check<string> = (value, name) => {
  const origin = typeof value === "string" && URL.canParse(value) ? new URL(value).origin : "null";
  if (origin === "null") throw refuse(name, 'an origin, such as "https://example.com"', value);
  return origin;
};

const hostName = nonEmpty("a host's name or address");

/** Of the options that every HTTP server has. */
export const accessChecks = (defaultPort: number) => ({
  port: withDefault(defaultPort, integer(0, 65_535)),
  host: withDefault("127.0.0.1", hostName),
  token: optional(checkToken),
  insecure: withDefault(false, boolean),
  allowedHosts: withDefault([], listOf(hostName, 1024)),
});

const loopback = new BlockList();
loopback.addSubnet("127.0.0.0", 8);
loopback.addAddress("::1", "ipv6");

export function isLoopback(host: string): boolean {
  return isIP(host) === 0 ? host === "localhost" : loopback.check(host, isIP(host) === 6 ? "ipv6" : "ipv4");
}

export function requireProtection({ host, token, insecure }: Access, tokenVariable: string): void {
  if (isLoopback(host) || token !== undefined || insecure) return;
  const expected = `a loopback address, unless there is a token (${tokenVariable}) or insecure (--insecure) is set`;
  throw refuse("host", expected, host);
}

export const bearerToken = (authorization = "") => /^Bearer +(.*)$/i.exec(authorization)?.[1] ?? "";

const digest = (text: string) => createHash("sha256").update(text).digest();

// A page whose name is rebound to this machine sends that name. It cannot send an address, nor know the token.
function isOurName(header: string, { host, token, allowedHosts }: Access): boolean {
  const name = header
    .toLowerCase()
    .replace(/:\d*$/, "")
    .replace(/^\[(.*)\]$/, "$1");
  if (token !== undefined || isIP(name) !== 0) return true;
  return ["localhost", host, ...allowedHosts].some((allowed) => allowed.toLowerCase() === name);
}

/** Why a request is turned away, if it is. One that is `open` needs no token. */
export function objection(
  { host = "", origin, authorization }: IncomingHttpHeaders,
  access: Access,
  open: boolean,
): { status: number; detail: string } | undefined {
  if (!isOurName(host, access))
    return { status: 403, detail: "This Host is not among the server's allowedHosts (--allow-host)" };
  // Some programs send the server's own origin, at which no stranger's page is served.
  if (origin !== undefined && origin !== `http://${host}` && !access.allowedOrigins?.includes(origin)) {
    const allowed = access.allowedOrigins ? "among the server's allowedOrigins (--allow-origin)" : "the server's own";
    return { status: 403, detail: `This Origin is not ${allowed}` };
  }
  if (open || access.token === undefined) return undefined;
  if (timingSafeEqual(digest(bearerToken(authorization)), digest(access.token))) return undefined;
  return { status: 401, detail: "The server's token is needed, as Authorization: Bearer <token>" };
}

/** Returns the server's URL, such as "http://127.0.0.1:8000". */
export async function listen(server: Server, place: { host: string; port: number; backlog?: number }): Promise<string> {
  await once(server.listen(place), "listening").catch((cause) => {
    const advice = cause?.code === "EADDRINUSE" ? ". Choose another port, or 0 for any free one" : "";
    const message = `Could not listen on port ${place.port} of ${place.host}: ${messageOf(cause)}${advice}`;
    throw new WhorlError("SERVER_FAILED", message, { cause });
  });
  const { family, address, port } = server.address() as AddressInfo;
  return `http://${family === "IPv6" ? `[${address}]` : address}:${port}`;
}
