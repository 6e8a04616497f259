// OpenEnv's messages: those of a server to whorl's client, and those of a client to whorl's server.
import assert from "node:assert/strict";
import { once } from "node:events";
import { WebSocket, WebSocketServer } from "ws";
import { WhorlError } from "../../src/core/errors.js";
import { ListVectorEnv } from "../../src/envs/vector/in-thread.js";
import { remoteEnv, remoteTextEnv, serveEnv } from "../../src/openenv.js";
import { mixedEnv, ownEnv } from "../fixtures.js";
import { mockServer, Replies } from "../mock-server.js";
import { mutateJson } from "../mutations/json.js";
import { jsonBytes, type Sample, sample } from "../sample.js";

const mutate = mutateJson(
  `error state mcp close reset step CAPACITY_REACHED EXECUTION_ERROR max_sessions metadata curriculum session_id task_easy
  tools/list openenv/session/create openenv/session/close start_episode`.split(/\s+/),
);

const replies = new Replies();
const { url, server } = await mockServer(() => ({ body: replies.get("schema") ?? jsonBytes({}) }));
new WebSocketServer({ server }).on("connection", (socket) =>
  socket.on("message", (request) => {
    const reply = replies.get(JSON.parse(String(request)).type);
    if (reply) socket.send(reply);
    else socket.close();
  }),
);
const context = { index: 0, evaluation: false };
const patience = { timeoutSeconds: 600 };

async function playNumbers(): Promise<void> {
  const envs = new ListVectorEnv([(await remoteEnv(url, patience))(context)], 0, 0);
  try {
    await envs.reset();
    await envs.step(new Float32Array(envs.codec.actionDimensions));
    assert([...envs.observations, ...envs.rewards].every(Number.isFinite), "A step holds a number that is not finite");
  } finally {
    await envs.close();
  }
}

async function playText(): Promise<void> {
  const env = (await remoteTextEnv(url, patience))(context);
  try {
    assert.notEqual((await env.reset({})).observation.prompt, undefined);
    assert.equal(typeof (await env.step("a")).terminated, "boolean");
  } finally {
    await env.close?.();
  }
}

function observed(observation: object, done: boolean) {
  return { type: "observation", data: { observation, reward: 1, done, metadata: { truncated: done, info: { a: 1 } } } };
}
const numbers = { observation: [0.5, 1], action_mask: [true, false] };
const numeric = {
  schema: {
    observation: { "x-whorl-space": { kind: "box", shape: [2], low: null, high: [1, 1] } },
    action: { "x-whorl-space": { kind: "discrete", n: 2 } },
  },
  reset: observed(numbers, false),
  step: observed(numbers, true),
};
const board = { kind: "grid", channels: 1, height: 1, width: 2, low: 0, high: null, channelsLast: true };
const stackedBoards = { observation: [0, 1, 2, 3], action_mask: { mode: [1, 0] } };
const mixed = {
  schema: {
    observation: { "x-whorl-space": { ...board, channels: 2, stack: { frames: 2, of: board } } },
    action: {
      "x-whorl-space": {
        kind: "dict",
        spaces: { amount: { kind: "box", shape: [1], low: 0, high: 9 }, mode: { kind: "discrete", n: 2 } },
      },
    },
  },
  reset: observed(stackedBoards, false),
  step: observed(stackedBoards, true),
};
const text = { reset: observed({ prompt: [{ role: "user", content: "?" }] }, false), step: observed({}, true) };
const full = { reset: { type: "error", data: { code: "CAPACITY_REACHED", message: "Full", max_sessions: 1 } } };
const hearRefusal = () => playText().catch((error) => assert(error instanceof WhorlError, error));

/** Whatever a client sends, it gets an answer, and the environment behind the server sees nothing that breaks it. */
async function serverSamples(env: Parameters<typeof serveEnv>[0], action: object): Promise<Sample[]> {
  const thrown: unknown[] = [];
  const served = await serveEnv(env, { port: 0, maxSessions: 2 ** 20, onError: (error) => thrown.push(error) });
  const checkThrown = () => assert.ifError(thrown.splice(0).find((error) => !(error instanceof WhorlError)));

  const send = async (message: Buffer) => {
    const socket = new WebSocket(`${served.url.replace("http", "ws")}/ws`);
    await once(socket, "open");
    const ask = (request: Buffer) =>
      new Promise<unknown>((resolve) =>
        socket
          .once("message", resolve)
          .once("close", () => resolve("{}"))
          .send(request),
      );
    await ask(jsonBytes({ type: "reset", data: { seed: 1 } }));
    const { type, data } = JSON.parse(String(await ask(message)));
    socket.terminate();
    checkThrown();
    return type !== "error" && data?.error === undefined;
  };
  const post = (path: string) => async (body: Buffer) => {
    const response = await fetch(served.url + path, { method: "POST", body: new Uint8Array(body) });
    const answer = await response.text();
    checkThrown();
    assert(response.status < 500 || response.status === 501, `${path} answered ${response.status}: ${answer}`);
    return response.ok && JSON.parse(answer).error === undefined;
  };

  const start = { seed: 1, episode_id: "e", task_id: null, curriculum: { phase: 1 } };
  const call = { jsonrpc: "2.0", id: 1, method: "tools/call" };
  const messages = { reset: start, step: action, mcp: { ...call, params: { name: "act", arguments: action } } };
  const bodies = {
    "/reset": start,
    "/step": { action, seed: 1, timeout_s: 1 },
    "/mcp": { ...call, params: { name: "start_episode", arguments: start } },
  };
  return [
    ...Object.entries(messages).map(([type, data]) =>
      sample(`a client's ${type}`, jsonBytes({ type, data }), mutate, send),
    ),
    ...Object.entries(bodies).map(([path, body]) => sample(`POST ${path}`, jsonBytes(body), mutate, post(path))),
  ];
}

export const samples = [
  ...replies.samples("a numeric server's", numeric, mutate, playNumbers),
  ...replies.samples("a mixed server's", mixed, mutate, playNumbers),
  ...replies.samples("a text server's", text, mutate, playText),
  ...replies.samples("a full server's", full, mutate, hearRefusal),
  ...(await serverSamples(ownEnv, { action: [1, 2] })),
  ...(await serverSamples(mixedEnv, { action: { amount: [0.5], hand: { mode: 1, keys: [1, 2] } } })),
  ...(await serverSamples("calibration", { response: "<confidence>70</confidence><answer>4</answer>" })),
];
