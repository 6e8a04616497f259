// What the client learns of its servers before it plays.
import { throwIfAborted, whenAborted } from "../abort.js";
import { type Check, isObject, listOf } from "../checks.js";
import type { Spaces } from "../envs/spaces.js";
import { messageOf, refuse, WhorlError } from "../errors.js";
import { adviceOn, type Dialling, mostReplyBytes } from "./connection.js";
import { spaceIn } from "./protocol.js";

// Its errors do not show the value, which may hold a secret.
const checkServer: Check<string> = (value, name) => {
  const text = typeof value === "string" || value instanceof URL ? String(value) : "";
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^(http|ws)s?:$/.test(url.protocol))
    throw new WhorlError("INVALID_ARGUMENT", `${name} must be a URL such as "http://127.0.0.1:8000"`);
  if (url.username || url.password || url.search)
    throw new WhorlError("INVALID_ARGUMENT", `${name} must hold no credentials and no query; give a token instead`);
  return `${url.origin.replace(/^ws/, "http")}${url.pathname.replace(/(\/ws)?\/?$/, "")}`;
};

/** Base URLs, in http or https and with no slash at the end. */
export const checkServers: Check<string[]> = (value, name) => {
  if (!Array.isArray(value)) return [checkServer(value, name)];
  if (value.length === 0) throw refuse(name, "at least one URL", value);
  return listOf(checkServer, 4096)(value, name);
};

async function readJson({ body }: Response): Promise<unknown> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body ?? []) {
    size += chunk.length;
    if (size > mostReplyBytes) throw new Error(`it sent more than ${mostReplyBytes} bytes`);
    chunks.push(chunk);
  }
  return JSON.parse(Buffer.concat(chunks).toString());
}

/** The spaces that a server publishes. Only whorl's does, and only for a numeric environment. */
export async function publishedSpaces(
  server: string,
  { headers, timeoutSeconds }: Dialling,
  signal: AbortSignal | undefined,
): Promise<Partial<Spaces>> {
  const request = new AbortController();
  const late = new Error(`it gave no reply within timeoutSeconds (${timeoutSeconds})`);
  const timer = setTimeout(() => request.abort(late), 1000 * timeoutSeconds);
  const stopListening = whenAborted(signal, () => request.abort());
  try {
    // A redirect could take the token elsewhere.
    const response = await fetch(`${server}/schema`, { headers, redirect: "manual", signal: request.signal });
    const { ok, status } = response;
    if (status === 404 || status === 426) return {};
    if (!ok) throw new Error(`it answered ${status}${adviceOn(status)}`);
    const schemas = await readJson(response);
    if (!isObject(schemas)) throw new Error("it is no JSON object");
    return { observationSpace: spaceIn(schemas.observation), actionSpace: spaceIn(schemas.action) };
  } catch (cause) {
    throwIfAborted(signal);
    const reason = messageOf((cause as Error).cause ?? cause) || "no connection";
    throw new WhorlError("SERVER_FAILED", `Could not read ${server}/schema: ${reason}`, { cause });
  } finally {
    clearTimeout(timer);
    stopListening();
    request.abort();
  }
}
