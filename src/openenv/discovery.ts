// What the client learns of its servers before it plays.

import { throwIfAborted, whenAborted } from "../abort.js";
import { isObject } from "../checks.js";
import type { Spaces } from "../envs/spaces.js";
import { messageOf, WhorlError } from "../errors.js";
import { parseJson } from "../json.js";
import { adviceOn, type Dialling, mostReplyBytes } from "./connection.js";
import { spaceIn } from "./protocol.js";

async function readJson({ body }: Response): Promise<unknown> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body ?? []) {
    size += chunk.length;
    if (size > mostReplyBytes) throw new Error(`it sent more than ${mostReplyBytes} bytes`);
    chunks.push(chunk);
  }
  return parseJson(Buffer.concat(chunks).toString());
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
