// The HTTP routes, and the protocol's statuses.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { Json, ProtocolError } from "../../envs/openenv/protocol.js";
import { HttpError, readBody, sendJson } from "../../io/http/requests.js";
import { resetSchema } from "./adapters.js";
import { answerRpc, rpcFailure, rpcSchema } from "./mcp.js";
import type { ServedEnv } from "./served.js";
import type { Sessions } from "./sessions.js";
import { invalid, parseMessage, record, type Schema, validate } from "./validation.js";

interface Call {
  /** The body, as the route's schema allows it. */
  body<T>(): T;
  bytes: Buffer;
  /** Settles when the reply is sent, or the client has left. */
  gone: Promise<void>;
}

interface Route {
  summary: string;
  /** Of the body. A route that has one is a POST, and any other a GET. */
  schema?: Schema;
  answer(call: Call): unknown;
}

function parseBody(bytes: Buffer): unknown {
  try {
    return bytes.length === 0 ? {} : parseMessage(bytes);
  } catch {
    throw invalid(["body"], "JSON decode error", {}, "json_invalid");
  }
}

function sendRefusal(response: ServerResponse, error: unknown): void {
  const { code, details, message } = error as ProtocolError;
  if (error instanceof HttpError) sendJson(response, error.status, { detail: message });
  else if (code === "VALIDATION_ERROR") sendJson(response, 422, { detail: details.errors });
  else if (code === "CAPACITY_REACHED") sendJson(response, 503, { detail: message });
  else throw error;
}

export async function answerHttp(
  route: Route | undefined,
  request: IncomingMessage,
  response: ServerResponse,
  mostBytes: number,
): Promise<void> {
  const gone = new Promise<void>((resolve) => response.once("close", resolve));
  const answer = async () => {
    if (!route) throw new HttpError(404, "Not Found");
    const { schema } = route;
    if (request.method !== (schema ? "POST" : "GET")) throw new HttpError(405, "Method Not Allowed");
    const bytes = await readBody(request, mostBytes);
    const body = <T>() => validate<T>(schema ?? {}, parseBody(bytes), ["body"]);
    sendJson(response, 200, await route.answer({ body, bytes, gone }));
  };
  await answer()
    .catch((error) => sendRefusal(response, error))
    .catch(() => response.writeHead(500, { "content-type": "text/plain" }).end("Internal Server Error"));
}

const stepSchema = {
  type: "object",
  properties: {
    action: { type: "object" },
    timeout_s: { type: ["number", "null"], exclusiveMinimum: 0 },
    request_id: { type: ["string", "null"], maxLength: 255 },
    ...resetSchema.properties,
  },
  required: ["action"],
};

/** Each call has an environment of its own. */
function episodeRoutes(sessions: Sessions): Record<string, Route> {
  return {
    "/reset": {
      summary: "Begin an episode in a new environment",
      schema: resetSchema,
      answer({ body, gone }) {
        const options = body();
        return sessions.withTemporary(gone, (session) => session.reset(options));
      },
    },
    "/step": {
      summary: "Begin an episode in a new environment, and take one step",
      schema: stepSchema,
      answer({ body, gone }) {
        const { action, ...options } = body<Json>();
        validate(sessions.served.schemas.action, action);
        return sessions.withTemporary(gone, (session) => session.reset(options).then(() => session.step(action)));
      },
    },
    "/state": {
      summary: "The state of a new environment",
      answer: ({ gone }) => sessions.withTemporary(gone, (session) => session.state()),
    },
    "/mcp": {
      summary: "JSON-RPC for tools and lasting sessions",
      schema: rpcSchema,
      async answer({ bytes, gone }) {
        try {
          return await answerRpc(sessions, { gone }, parseMessage(bytes));
        } catch (error) {
          return rpcFailure(error);
        }
      },
    },
  };
}

/** The protocol's tasks come in splits. An environment's own are all in one. */
function taskRoutes({ metadata: { name }, tasks }: ServedEnv): Record<string, Route> {
  const onlySplit = "train";
  const split = { type: "string" };
  const end = { type: ["integer", "null"] };
  const all = () => {
    if (!tasks) throw new HttpError(501, "This environment has no tasks");
    return tasks;
  };
  const read = ({ body }: Call) => {
    const request = body<{ split: string; index: number; start?: number | null; stop?: number | null }>();
    const listed = all();
    if (request.split !== onlySplit) throw new HttpError(400, `The only split is "${onlySplit}"`);
    return { ...request, listed };
  };
  const ofSplit = record({ split }, ["split"]);
  return {
    "/tasks": { summary: "Every task", answer: () => ({ tasks: tasks ?? [] }) },
    "/list_environments": { summary: "The environment's name", answer: () => [name] },
    [`/${name}/splits`]: { summary: "The splits", answer: () => all() && [{ name: onlySplit, type: onlySplit }] },
    [`/${name}/tasks`]: {
      summary: "A split's tasks",
      schema: ofSplit,
      answer: (call) => ({ tasks: read(call).listed, env_name: name }),
    },
    [`/${name}/num_tasks`]: {
      summary: "How many tasks a split has",
      schema: ofSplit,
      answer: (call) => ({ num_tasks: read(call).listed.length }),
    },
    [`/${name}/task`]: {
      summary: "One task",
      schema: record({ split, index: { type: "integer" } }, ["split", "index"]),
      answer(call) {
        const { listed, index } = read(call);
        if (!listed[index]) throw new HttpError(400, "Invalid task index");
        return { task: listed[index] };
      },
    },
    [`/${name}/task_range`]: {
      summary: "The tasks from start up to stop",
      schema: record({ split, start: end, stop: end }, ["split"]),
      answer(call) {
        const { listed, start, stop } = read(call);
        return { tasks: listed.slice(start ?? 0, stop ?? undefined) };
      },
    },
  };
}

function openApi(routes: Record<string, Route>, title: string): Json {
  const operation = ({ summary, schema }: Route) => ({
    [schema ? "post" : "get"]: {
      summary,
      requestBody: schema && { content: { "application/json": { schema } } },
      responses: { 200: { description: "Success", content: { "application/json": {} } } },
    },
  });
  const paths = Object.fromEntries(Object.entries(routes).map(([path, route]) => [encodeURI(path), operation(route)]));
  // The version is the protocol's.
  return { openapi: "3.1.0", info: { title, version: "1.0.0" }, paths };
}

/** By path, in lower case, since the protocol ignores the case of an environment's name. */
export function routesOf(sessions: Sessions): Map<string, Route> {
  const { metadata, schemas } = sessions.served;
  const unstated = { readme_content: null, version: null, author: null, documentation_url: null };
  const routes: Record<string, Route> = {
    ...episodeRoutes(sessions),
    ...taskRoutes(sessions.served),
    "/health": { summary: "Whether the server is up", answer: () => ({ status: "healthy" }) },
    "/metadata": { summary: "What the environment is", answer: () => ({ ...unstated, ...metadata }) },
    "/schema": {
      summary: "JSON Schemas of actions, observations and state",
      answer: () => ({ ...schemas, reset_observation: schemas.observation }),
    },
    "/openapi.json": { summary: "This document", answer: () => openApi(routes, metadata.name) },
  };
  return new Map(Object.entries(routes).map(([path, route]) => [encodeURI(path).toLowerCase(), route]));
}
