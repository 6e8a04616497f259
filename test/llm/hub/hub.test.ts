import { existsSync, readdirSync, readFileSync, readlinkSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { writeMergedModel } from "../../../src/llm/files/merge.js";
import { writeAdapter } from "../../../src/llm/files/peft.js";
import { Tokenizer } from "../../../src/llm/files/tokenizer.js";
import { findModelFolder, findOnnxFolder, findTokenizerFolder } from "../../../src/llm/hub/find-model.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { behindProxy, faraway } from "../../support/proxy.js";
import type { TinyModelOptions } from "../../support/tiny-model.js";
import { editJson, randomAdapter, tinyModel } from "../files/fixtures.js";
import { type MockHub, useHub } from "./mock-hub.js";

/** The pauses before retries are noted, and not waited out. */
const waits = vi.hoisted((): number[] => []);
vi.mock("node:timers/promises", async (original) => ({
  ...(await original()),
  setTimeout: async (ms) => waits.push(ms),
}));

async function setUp(options?: TinyModelOptions) {
  const model = await tinyModel(options);
  const served = await useHub(model.folder);
  vi.stubEnv("HF_ENDPOINT", `${served.hub.endpoint}/`);
  waits.length = 0;
  return { ...model, ...served };
}

/** Hands the response to each download of the weights to `respond`, `times` times. */
function interfere(hub: MockHub, respond: (response: ServerResponse, weights: Buffer) => unknown, times = 99) {
  let left = times;
  hub.intercept = ({ server }, response) => {
    if (server !== "storage" || left-- <= 0) return false;
    respond(response, hub.files.get("model.safetensors") as Buffer);
    return true;
  };
}

function expectNoWeights(repository: string, hub: MockHub) {
  expect(readdirSync(join(repository, "blobs")).map((name) => name.length)).toEqual([40, 40, 40, 40]);
  expect(existsSync(join(repository, "snapshots", hub.commit, "model.safetensors"))).toBe(false);
  expect(existsSync(join(repository, "refs/main"))).toBe(false);
}

const expectWeights = (folder: string, hub: MockHub) =>
  expect(readFileSync(join(folder, "model.safetensors")).equals(hub.files.get("model.safetensors"))).toBe(true);

test("a folder is returned as it is, and what is neither folder nor id is refused without a request", async () => {
  const { folder, hub } = await setUp();
  expect(await findModelFolder(folder, {})).toBe(folder);
  await expectError(() => findModelFolder(join(folder, "config.json"), {}), "INVALID_ARGUMENT", /is a file/);
  for (const id of ["./absent", "a/b/c", "../up", "a--b/c", "a/b?c", join(folder, "absent")])
    await expectError(() => findModelFolder(id, {}), "INVALID_ARGUMENT", /neither a folder nor a hub id/);
  for (const revision of ["", "../main", "a//b", "a\\b"])
    await expectError(() => findModelFolder(hub.id, { revision }), "INVALID_ARGUMENT", /^revision must/);
  expect(hub.requests).toEqual([]);
});

test("only the files needed are downloaded, once, into the standard layout, with progress", async () => {
  const { hub, repository } = await setUp({ shards: 2 });
  const needed = new Map(hub.files);
  for (const name of ["README.md", "pytorch_model.bin", "consolidated.safetensors"])
    hub.files.set(name, Buffer.from(name));
  const last = new Map();
  const onProgress = ({ file, loadedBytes, totalBytes }) => last.set(file, [loadedBytes, totalBytes]);
  const snapshot = await findModelFolder(hub.id, { onProgress });

  expect(snapshot).toBe(join(repository, "snapshots", hub.commit));
  expect(readFileSync(join(repository, "refs/main"), "utf8")).toBe(hub.commit);
  expect(readdirSync(snapshot).sort()).toEqual([...needed.keys()].sort());
  for (const [name, bytes] of needed) {
    expect(readlinkSync(join(snapshot, name))).toMatch(/^\.\.\/\.\.\/blobs\/([0-9a-f]{40}|[0-9a-f]{64})$/);
    expect(readFileSync(join(snapshot, name)).equals(bytes)).toBe(true);
    expect(last.get(name)).toEqual([bytes.length, bytes.length]);
  }
  await findModelFolder(hub.id, {});
  expect(hub.downloads.sort()).toEqual([...needed.keys()].sort());
});

test("a new commit costs only its changed files, and a cached commit no request at all", async () => {
  const { hub, folder, repository } = await setUp();
  const [first, firstCommit] = [await findModelFolder(hub.id, {}), hub.commit];
  editJson(folder, "generation_config.json", { eos_token_id: 7 });
  hub.publish(folder);
  hub.requests.length = 0;
  expect(await findModelFolder(hub.id, { revision: firstCommit })).toBe(first);
  expect(hub.requests).toEqual([]);
  expect(await findModelFolder(hub.id, { revision: "refs/pr/1" })).toBe(join(repository, "snapshots", hub.commit));
  expect(hub.downloads).toEqual(["generation_config.json"]);
  expect(readFileSync(join(repository, "refs/refs/pr/1"), "utf8")).toBe(hub.commit);
});

test("HF_HUB_CACHE wins over HF_HOME, which wins over XDG_CACHE_HOME", async () => {
  const { hub, home } = await setUp();
  vi.stubEnv("XDG_CACHE_HOME", join(home, "xdg"));
  expect(await findModelFolder(hub.id, {})).toContain(join(home, "hub/models--"));
  vi.stubEnv("HF_HUB_CACHE", join(home, "own"));
  expect(await findModelFolder(hub.id, {})).toContain(join(home, "own/models--"));
  vi.stubEnv("HF_HUB_CACHE", "");
  vi.stubEnv("HF_HOME", "");
  expect(await findModelFolder(hub.id, {})).toContain(join(home, "xdg/huggingface/hub/models--"));
});

test.each([
  [{}, "Bearer dummy-from-file"],
  [{ HF_TOKEN: "dummy-from-variable" }, "Bearer dummy-from-variable"],
  [{ HF_HUB_DISABLE_IMPLICIT_TOKEN: "1" }, undefined],
])("with %o the hub gets %s, and the storage behind it no token", async (variables, expected) => {
  const { hub, home } = await setUp();
  writeFileSync(join(home, "token"), "dummy-from-file\r\n");
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  await findModelFolder(hub.id, {});
  const sentTo = (wanted: string) =>
    new Set(hub.requests.filter(({ server }) => server === wanted).map(({ authorization }) => authorization));
  expect(sentTo("hub")).toEqual(new Set([expected]));
  expect(sentTo("storage")).toEqual(new Set([undefined]));
});

test("a malformed variable is named, and a secret in it is not quoted", async () => {
  const { hub } = await setUp();
  for (const [name, value] of [
    ["HF_HUB_ETAG_TIMEOUT", "soon"],
    ["HF_TOKEN", "dummy-secret\nmore"],
    ["HF_ENDPOINT", hub.endpoint.replace("//", "//me:dummy-secret@")],
  ]) {
    vi.stubEnv(name, value);
    const error = await expectError(() => findModelFolder(hub.id, {}), "INVALID_ARGUMENT", new RegExp(`^${name}`));
    expect(error.message).not.toContain("dummy-secret");
  }
});

test("unknown and gated models, unknown revisions and servers of other kinds each get their message", async () => {
  const { hub } = await setUp();
  await expectError(() => findModelFolder("owner/other", {}), "INVALID_ARGUMENT", /Check the spelling.*set HF_TOKEN/);
  await expectError(() => findModelFolder(hub.id, { revision: "v9" }), "INVALID_ARGUMENT", /has no revision "v9"/);
  hub.refuse(403, { "x-error-code": "GatedRepo" });
  vi.stubEnv("HF_TOKEN", "dummy-secret");
  const error = await expectError(() => findModelFolder(hub.id, {}), "IO_FAILED", /gated: accept its terms at http/);
  expect(error.message).not.toContain("dummy-secret");
  hub.refuse(200);
  await expectError(() => findModelFolder(hub.id, {}), "IO_FAILED", /not a Hugging Face hub's/);
  hub.refuse(302, { location: "/again" });
  await expectError(() => findModelFolder(hub.id, {}), "IO_FAILED", /too many redirects/);
});

test("a commit or an etag that is a path is not used as one", async () => {
  const { hub, home } = await setUp();
  hub.intercept = ({ method }, response) =>
    method === "HEAD" && Boolean(response.writeHead(200, { etag: '"../up"', "content-length": 1 }).end());
  await expectError(() => findModelFolder(hub.id, {}), "IO_FAILED", /config.json .*not a Hugging Face hub's/);
  hub.commit = "../up";
  await expectError(() => findModelFolder(hub.id, {}), "IO_FAILED", /revision .*not a Hugging Face hub's/);
  expect(readdirSync(home)).toEqual([]);
});

test("a model that cannot load is refused before its weights are downloaded", async () => {
  const { hub, folder } = await setUp();
  editJson(folder, "config.json", { model_type: "gemma" });
  hub.publish(folder);
  await expectError(() => findModelFolder(hub.id, {}), "UNSUPPORTED_MODEL", /gemma/);
  expect(hub.downloads).not.toContain("model.safetensors");
  hub.files = new Map([["tiny-q4.gguf", Buffer.from("GGUF")]]);
  await expectError(() => findModelFolder(hub.id, {}), "UNSUPPORTED_MODEL", /tiny-q4.gguf/);
});

test("a model with a vision tower comes with its processor's settings, and merging keeps them", async () => {
  const { hub, architecture } = await setUp({ family: "gemma3_text", multimodal: true });
  hub.files.set("preprocessor_config.json", Buffer.from("{}"));
  const merged = scratchFolder();
  await writeMergedModel(await findModelFolder(hub.id, {}), merged, undefined, architecture);
  expect(readdirSync(merged).sort()).toEqual([...hub.files.keys()].sort());
});

test("an adapter's repository gives the adapter's folder, offline too", async () => {
  const { hub, architecture } = await setUp();
  const adapter = scratchFolder();
  await writeAdapter(adapter, randomAdapter(architecture), architecture, "base");
  hub.publish(adapter);
  const snapshot = await findModelFolder(hub.id, {});
  expect(readdirSync(snapshot)).toEqual(["adapter_config.json", "adapter_model.safetensors"]);
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await findModelFolder(hub.id, {})).toBe(snapshot);
});

test("offline, a complete snapshot is used and a partial one is not", async () => {
  const { hub } = await setUp({ shards: 2 });
  const snapshot = await findModelFolder(hub.id, {});
  hub.requests.length = 0;
  vi.stubEnv("HF_HUB_OFFLINE", "TRUE");
  expect(await findModelFolder(hub.id, {})).toBe(snapshot);
  rmSync(join(snapshot, "model-00002-of-00002.safetensors"));
  await expectError(() => findModelFolder(hub.id, {}), "IO_FAILED", /no complete copy.*HF_HUB_OFFLINE/);
  expect(hub.requests).toEqual([]);
});

test("the cache stands in for a hub that fails, is silent or drops the connection", async () => {
  const { hub } = await setUp();
  const snapshot = await findModelFolder(hub.id, {});
  const expectFallback = async (reason: RegExp) => {
    expect(await findModelFolder(hub.id, {})).toBe(snapshot);
    expect(waits).toEqual([]);
    await expectError(() => findModelFolder("owner/uncached", {}), "IO_FAILED", reason);
    expect(waits.splice(0)).toEqual([250, 500, 1000, 2000, 4000]);
  };
  hub.refuse(503);
  await expectFallback(/HTTP 503/);
  hub.intercept = (_, response) => Boolean(response.destroy());
  await expectFallback(/socket hang up|ECONNRESET/);
  hub.intercept = () => true;
  vi.stubEnv("HF_HUB_ETAG_TIMEOUT", "0.05");
  await expectFallback(/no answer in 0.05 s/);
});

test("a time-out beyond the range of Node's timers does not fire at once", async () => {
  const { hub } = await setUp();
  vi.stubEnv("HF_HUB_DOWNLOAD_TIMEOUT", "1500000000");
  interfere(hub, (response, weights) => setTimeout(() => response.end(weights), 50));
  expectWeights(await findModelFolder(hub.id, {}), hub);
});

test("a download that stalls goes on from where it stopped", async () => {
  const { hub } = await setUp();
  vi.stubEnv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5");
  interfere(hub, (response, weights) => response.write(weights.subarray(0, 1000)), 1);
  expectWeights(await findModelFolder(hub.id, {}), hub);
  expect(hub.requests.at(-1)).toMatchObject({ server: "storage", range: "bytes=1000-" });
});

test("also when the server ignores the range", async () => {
  const { hub } = await setUp();
  let sent = 0;
  interfere(hub, (response, weights) => {
    sent += 20_000;
    response.end(weights.subarray(0, sent));
  });
  expectWeights(await findModelFolder(hub.id, {}), hub);
});

test.each([
  ["short", (weights: Buffer) => weights.subarray(0, 500), "IO_FAILED", /ended after 500 of/],
  ["long", (weights: Buffer) => Buffer.concat([weights, weights]), "INVALID_MODEL", /longer than/],
  ["altered", (weights: Buffer) => Buffer.from(weights).fill(1, 5000, 5010), "INVALID_MODEL", /checksum/],
])("%s weights leave nothing in the cache", async (_, damage, code, message) => {
  const { hub, repository } = await setUp();
  interfere(hub, (response, weights) => response.end(damage(weights)));
  await expectError(() => findModelFolder(hub.id, {}), code, message);
  expectNoWeights(repository, hub);
});

test("a small file is checked against its git hash", async () => {
  const { hub } = await setUp();
  const altered = Buffer.from(String(hub.files.get("config.json")).replace("1000", "2000"));
  hub.intercept = ({ method, path }, response) =>
    method === "GET" && path === "/content/config.json" && Boolean(response.end(altered));
  await expectError(() => findModelFolder(hub.id, {}), "INVALID_MODEL", /config.json.*checksum/);
});

test("an abort leaves nothing either, and a later download clears what a killed one left", async () => {
  const { hub, repository } = await setUp();
  interfere(hub, (response, weights) => response.write(weights.subarray(0, 1000)), 1);
  const controller = new AbortController();
  const onProgress = ({ loadedBytes }) => loadedBytes === 1000 && controller.abort();
  await expectError(() => findModelFolder(hub.id, { signal: controller.signal, onProgress }), "ABORTED");
  expectNoWeights(repository, hub);

  const [abandoned, running] = ["old", "new"].map((name) => join(repository, "blobs", `${name}.whorl.incomplete`));
  for (const path of [abandoned, running]) writeFileSync(path, "part");
  utimesSync(abandoned, 0, 0);
  expectWeights(await findModelFolder(hub.id, {}), hub);
  expect([abandoned, running].map(existsSync)).toEqual([false, true]);
});

test("downloads of one model at the same time all succeed", async () => {
  const { hub } = await setUp();
  for (const folder of await Promise.all([1, 2, 3].map(() => findModelFolder(hub.id, {})))) expectWeights(folder, hub);
});

test("a tokenizer comes without weights, for any architecture, and is then found offline", async () => {
  const { folder, hub } = await setUp();
  editJson(folder, "config.json", { model_type: "mamba" });
  hub.publish(folder);
  const snapshot = await findTokenizerFolder(hub.id);
  const wanted = ["config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json"];
  expect(hub.downloads).toEqual(wanted);
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await findTokenizerFolder(hub.id)).toBe(snapshot);
  await expectError(() => findModelFolder(hub.id), "IO_FAILED", /no complete copy/);
});

test("a newer revision's tokenizer leaves the whole model that was cached usable offline", async () => {
  const { folder, hub } = await setUp();
  const whole = await findModelFolder(hub.id);
  editJson(folder, "config.json", { use_cache: false });
  hub.publish(folder);
  expect(await findTokenizerFolder(hub.id)).not.toBe(whole);
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await findModelFolder(hub.id)).toBe(whole);
});

describe.each([
  ["the listing", ({ path }) => path.startsWith("/api/")],
  ["a file's metadata", ({ method }) => method === "HEAD"],
  ["a download", ({ server }) => server === "storage"],
])("%s is asked for again", (_, picks) => {
  test.each([
    [503, {}, [250, 500]],
    [408, {}, [250, 500]],
    [429, { "retry-after": "3" }, [3000, 3000]],
    [429, { ratelimit: '"resolvers";r=9;t=200, "api";r=0;t=2' }, [3000, 3000]],
  ])("after HTTP %i with %j", async (status, headers, expected) => {
    const { hub } = await setUp();
    hub.refuse(status, headers, 2, picks);
    expectWeights(await findModelFolder(hub.id), hub);
    expect(waits).toEqual(expected);
  });
});

test("a long wait is announced, and one of hours is an error that says how long", async () => {
  const { hub } = await setUp();
  const printed = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => printed.mockRestore());
  hub.refuse(429, { "retry-after": "7200" });
  await expectError(() => findModelFolder(hub.id), "IO_FAILED", /HTTP 429.*HF_TOKEN.*again in 7200 s/);
  hub.refuse(429, { ratelimit: '"api";r=0;t=299' }, 1);
  await findModelFolder(hub.id);
  expect(waits).toEqual([300_000]);
  expect(printed.mock.calls.map(([line]) => line)).toEqual([expect.stringMatching(/429.*in 300 s. Waiting/)]);
});

test("what the hub says is shown as text, without the token", async () => {
  const { hub } = await setUp();
  vi.stubEnv("HF_TOKEN", "dummy-secret");
  hub.refuse(403, { "x-error-message": "Disabled for dummy-secret\x9b2J" });
  await expectError(() => findModelFolder(hub.id), "IO_FAILED", /HTTP 403, "Disabled for \[token\]\\u009b2J"/);
  hub.refuse(403, { "x-error-code": "GatedRepo", "x-error-message": "Your request awaits review" });
  await expectError(() => findModelFolder(hub.id), "IO_FAILED", /gated.*awaits review/);
  hub.intercept = (_, response) => Boolean(response.writeHead(400).end('{"error": "Not on this mirror"}'));
  await expectError(() => findModelFolder(hub.id), "IO_FAILED", /Not on this mirror/);
  hub.refuse(401, {}, 1, ({ server }) => server === "storage");
  await expectError(() => findModelFolder(hub.id), "IO_FAILED", /model.safetensors .*HTTP 401 from 127.0.0.1:\d+$/);
});

test.each([
  {},
  { "x-error-message": "Invalid credentials in Authorization header" },
  { "x-error-message": 'User Access Token "mine" is expired', "x-error-code": "RepoNotFound" },
])("a token that is refused with %j is named by where it is from", async (headers) => {
  const { hub, home } = await setUp();
  hub.refuse(401, headers);
  writeFileSync(join(home, "token"), "\ufeffdummy");
  const error = await expectError(() => findModelFolder(hub.id), "IO_FAILED", /token in .*token has expired/);
  expect(error.message).not.toMatch(/spelling|dummy/);
  vi.stubEnv("HF_TOKEN", "dummy");
  await expectError(() => findModelFolder(hub.id), "IO_FAILED", /token in HF_TOKEN has expired/);
});

test.each(["generation_config.json", "tokenizer_config.json", "chat_template.jinja"])(
  "a snapshot without %s is not whole, unless the hub is known to have none",
  async (name) => {
    const { hub, folder, repository } = await setUp();
    writeFileSync(join(folder, "chat_template.jinja"), "{{ messages[0].content }}");
    hub.publish(folder);
    const snapshot = await findModelFolder(hub.id);
    rmSync(join(snapshot, name));
    hub.refuse(503);
    for (const find of [findModelFolder, findTokenizerFolder])
      for (const offline of ["1", "0"]) {
        vi.stubEnv("HF_HUB_OFFLINE", offline);
        await expectError(() => find(hub.id), "IO_FAILED", new RegExp(`The cached copy lacks ${name}\\. `));
      }
    hub.intercept = () => false;
    await findModelFolder(hub.id, { revision: hub.commit });
    expect(existsSync(join(snapshot, name))).toBe(true);

    rmSync(join(snapshot, name));
    writeFileSync(join(repository, ".no_exist", hub.commit, name), "");
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    expect(await findModelFolder(hub.id)).toBe(snapshot);
  },
);

test.each([findModelFolder, findTokenizerFolder])("a template for tools comes too: %o", async (find) => {
  const { hub, folder, repository } = await setUp();
  writeFileSync(join(folder, "chat_template.jinja"), "Plain");
  hub.publish(folder);
  const name = "additional_chat_templates/tool_use.jinja";
  hub.files.set(name, Buffer.from("Tools"));
  const snapshot = await find(hub.id);
  expect((await Tokenizer.load(snapshot)).data.template).toMatchObject({ source: "Plain", toolSource: "Tools" });

  // A copy without it does offline. Otherwise the hub is asked, even about a commit, but only once.
  rmSync(join(snapshot, name));
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await find(hub.id)).toBe(snapshot);
  vi.stubEnv("HF_HUB_OFFLINE", "0");
  await find(hub.id, { revision: hub.commit });
  rmSync(join(snapshot, name));
  hub.files.delete(name);
  await find(hub.id, { revision: hub.commit });
  expect(existsSync(join(repository, ".no_exist", hub.commit, name))).toBe(true);
  hub.requests.length = 0;
  await find(hub.id, { revision: hub.commit });
  expect(hub.requests).toEqual([]);
});

test("a whole repository that an older Python client downloaded, with no notes, is used offline", async () => {
  const { hub, repository } = await setUp();
  const snapshot = await findModelFolder(hub.id);
  rmSync(join(repository, ".no_exist"), { recursive: true });
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  await expectError(() => findModelFolder(hub.id), "IO_FAILED", /lacks special_tokens_map.json/);
  writeFileSync(join(snapshot, ".gitattributes"), "");
  expect(await findModelFolder(hub.id)).toBe(snapshot);
});

test("an ONNX export comes with the weights beside it, and without its other forms", async () => {
  const { hub } = await setUp();
  for (const name of ["model.onnx", "model.onnx_data", "model_q4.onnx"])
    hub.files.set(`onnx/${name}`, Buffer.from(name));
  const snapshot = await findOnnxFolder(hub.id);
  expect(readdirSync(join(snapshot, "onnx"))).toEqual(["model.onnx", "model.onnx_data"]);
  expect(readFileSync(join(snapshot, "onnx/model.onnx"), "utf8")).toBe("model.onnx");
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  expect(await findOnnxFolder(hub.id)).toBe(snapshot);
});

test("the hub is reached through a proxy, whose refusal is not taken for the hub's", async () => {
  const [{ hub }, proxy] = [await setUp(), await behindProxy("HTTP_PROXY")];
  vi.stubEnv("HF_ENDPOINT", faraway(hub.endpoint));
  expectWeights(await findModelFolder(hub.id), hub);
  expect(proxy.seen).toHaveLength(hub.requests.filter(({ server }) => server === "hub").length);
  proxy.status = 407;
  await expectError(() => findModelFolder("owner/other"), "IO_FAILED", /Check the user and password in HTTP_PROXY/);
  expect(waits).toEqual([]);
});
