// The guard, the limits, and how a request ends.
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { WhorlError } from "../../../src/core/errors.js";
import { call } from "../../servers/openenv/support.js";
import { type Line, serveScript } from "../../support/scripted-responder.js";
import { ask, chat, eventsIn, messages, post } from "./support.js";

/** A reply that says `words` and then goes on until it is stopped. */
function endless(words = "") {
  const signals: AbortSignal[] = [];
  const line: Line = (say, { signal }) => {
    signals.push(signal);
    say(words);
    return once(signal, "abort").then(() => Promise.reject(new WhorlError("ABORTED", "Stopped")));
  };
  return { line, signals, started: (count = 1) => expect.poll(() => signals.length, { interval: 2 }).toBe(count) };
}

test("a token, the Host and the Origin are checked, in OpenAI's shape", async () => {
  const { url } = await serveScript([], { token: "dummy", allowedOrigins: ["http://page.example"] });
  const get = (path: string, headers = {}, at = url) => call(new URL(at).origin, path, undefined, { headers });
  const authorization = "Bearer dummy";
  expect(await get("/v1/models")).toMatchObject({ status: 401, body: { error: { code: "invalid_api_key" } } });
  expect((await get("/v1/models", { authorization })).status).toBe(200);
  expect((await get("/health")).status).toBe(200);
  expect((await get("/v1/models", { authorization, origin: "http://other.example" })).status).toBe(403);
  expect((await get("/v1/models", { host: "rebound.example" }, (await serveScript([])).url)).status).toBe(403);

  const headers = { origin: "http://page.example", "access-control-request-headers": "authorization,x-stainless-os" };
  const preflight = await fetch(`${url}/responses`, { method: "OPTIONS", headers });
  expect([preflight.status, Object.fromEntries(preflight.headers)]).toMatchObject([
    204,
    { "access-control-allow-origin": headers.origin, "access-control-allow-headers": "authorization,x-stainless-os" },
  ]);
});

test("a key that has no responder is refused", async () => {
  const { url } = await serveScript([], { responderFor: () => undefined });
  expect(await chat(url)).toMatchObject({ http: 401, error: { code: "invalid_api_key" } });
});

test("a wrong path, method or body is explained, and the responder hears of each", async () => {
  const { url, responder } = await serveScript(["a"], { maxBodyBytes: 2000 });
  const heard: number[] = [];
  responder.onError = ({ status }) => heard.push(status);
  expect((await chat(url.replace("/v1", ""))).error.message).toContain("/v1/chat/completions");
  expect((await fetch(`${url}/responses`)).headers.get("allow")).toBe("POST");
  for (const body of ["", "{", Buffer.from('{"input":"\xff"}', "latin1"), `${"[".repeat(900)}${"]".repeat(900)}`])
    expect((await ask(url, "responses", body)).error.code).toBe("invalid_json");
  expect((await ask(url, "responses", [])).error.message).toMatch(/^The body must be an object/);
  expect((await ask(url, "responses", { input: "a".repeat(2000) })).error.message).toContain("at most 2000 bytes");
  expect(heard).toEqual([404, 405, 400, 400, 400, 400, 400, 413]);
  expect((await ask(`${url}/`, "responses/?a=b", '\uFEFF{"input":"Hi"}')).http).toBe(200);
});

test("a failure's words go to onError and not to the client, before a stream begins and after", async () => {
  const failure = new WhorlError("OUT_OF_MEMORY", "/home/someone/model does not fit");
  const failAfter =
    (words: string): Line =>
    (say) => {
      say(words);
      throw failure;
    };
  const onError = vi.fn(() => Promise.reject(new Error("The listener's own")));
  const { url } = await serveScript([failAfter(""), failAfter("a")], { onError });
  const message = "The server could not write a reply (OUT_OF_MEMORY)";
  const error = { message, type: "server_error", code: "out_of_memory", param: null };
  expect(await chat(url, { stream: true })).toEqual({ http: 500, error });
  const streamed = async (path, body) => eventsIn(await (await post(url, path, { ...body, stream: true })).text());
  expect((await streamed("chat/completions", { messages })).slice(2)).toEqual([{ error }]);
  expect((await streamed("responses", { input: "Hi" })).slice(-2)).toMatchObject([
    { type: "error", message, error },
    { type: "response.failed", response: { status: "failed", error: { message } } },
  ]);
  expect(onError.mock.calls).toEqual([[failure], [failure], [failure]]);
});

test("when one choice fails, the others stop", async () => {
  const { line, signals } = endless();
  const { url } = await serveScript([line, () => Promise.reject(new Error("Broken"))]);
  expect((await chat(url, { n: 2 })).http).toBe(500);
  expect(signals[0].aborted).toBe(true);
});

test.each([false, true])("a client that leaves stops its work and frees its place (stream: %s)", async (stream) => {
  const { line, signals, started } = endless();
  const onError = vi.fn();
  const { url, server, responder } = await serveScript([line, "a"], { maxRequests: 1, onError });
  const leaving = new AbortController();
  const left = chat(url, { stream }, { signal: leaving.signal }).catch(() => {});
  await started();
  const full = await post(url, "chat/completions", { messages });
  expect([full.status, full.headers.get("retry-after"), server.requests]).toEqual([429, "1", 1]);
  responder.onError = onError;
  leaving.abort();
  await Promise.all([left, once(signals[0], "abort")]);
  expect((await chat(url)).http).toBe(200);
  expect(onError).not.toHaveBeenCalled();
});

test("each of a request's replies takes a place, and alone it may have more than there are", async () => {
  const { line, started } = endless();
  const { url, server } = await serveScript([line, line, "a"], { maxRequests: 3 });
  const leaving = new AbortController();
  const left = chat(url, { n: 2 }, { signal: leaving.signal }).catch(() => {});
  await started(2);
  expect([(await chat(url, { n: 2 })).http, (await chat(url)).http]).toEqual([429, 200]);
  leaving.abort();
  await left;
  await expect.poll(() => server.requests, { interval: 2 }).toBe(0);
  expect((await chat(url, { n: 4 })).choices).toHaveLength(4);
});

test("requests that were sent one behind another on a connection all stop when it closes", async () => {
  const { line, signals, started } = endless();
  const { url, server } = await serveScript([line]);
  const { hostname, port } = new URL(url);
  const socket = connect(Number(port), hostname);
  socket.write('POST /v1/responses HTTP/1.1\r\nhost: localhost\r\ncontent-length: 14\r\n\r\n{"input":"Hi"}'.repeat(2));
  await started(2);
  socket.destroy();
  await once(signals[0], "abort");
  await setImmediate();
  expect([signals[1].aborted, server.requests]).toEqual([true, 0]);
});

test("a client that leaves halfway through its body is no failure", async () => {
  const onError = vi.fn();
  const { url, server } = await serveScript([], { onError });
  const sending = request(`${url}/responses`, { method: "POST" }).on("error", () => {});
  sending.write("{");
  await expect.poll(() => server.requests, { interval: 2 }).toBe(1);
  sending.destroy();
  await expect.poll(() => server.requests, { interval: 2 }).toBe(0);
  expect(onError).not.toHaveBeenCalled();
});

test("close ends open streams and waiting requests with an error, even if the responder never ends", async () => {
  const { line, signals, started } = endless("a");
  const { url, server } = await serveScript([line, line, () => new Promise(() => {})]);
  const stream = await post(url, "chat/completions", { messages, stream: true });
  const plain = chat(url);
  await started(2);
  const stuck = chat(url);
  await expect.poll(() => server.requests, { interval: 2 }).toBe(3);
  await server.close();
  expect(eventsIn(await stream.text()).at(-1).error.code).toBe("server_closed");
  expect([(await plain).http, (await stuck).http]).toEqual([503, 503]);
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
  await expect(fetch(`${url}/models`)).rejects.toThrow();
});

test("a reader that is behind holds up no generation, and gets the whole text in fewer events", async () => {
  const long = "0123456789".repeat(2000);
  const { url, replies } = await serveScript([long]);
  const sent = request(`${url}/completions`, { method: "POST" }).end(JSON.stringify({ prompt: "Hi", stream: true }));
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  expect(replies).toHaveLength(1);
  const events = eventsIn(await text(response)).slice(0, -1);
  expect(events.map(({ choices }) => choices[0].text).join("")).toBe(long);
  expect(events.length).toBeLessThan(long.length / 10);
});

test("a request that waits is kept alive in a way that fetch passes over", async () => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const { url } = await serveScript([
    async (say) => {
      vi.advanceTimersByTime(15_000);
      await setImmediate();
      say("a");
    },
  ]);
  expect(await (await post(url, "chat/completions", { messages, stream: true })).text()).toMatch(/^: waiting\n\ndata:/);
  expect((await chat(url)).choices[0].message.content).toBe("a");
  const interim = async (headers: Record<string, string>) => {
    const statuses: number[] = [];
    const sent = request(`${url}/responses`, { method: "POST", headers }).end('{"input":"Hi"}');
    await text(
      (
        await once(
          sent.on("information", ({ statusCode }) => statuses.push(statusCode)),
          "response",
        )
      )[0],
    );
    return statuses;
  };
  expect([await interim({ "sec-fetch-mode": "cors" }), await interim({})]).toEqual([[102], []]);
});
