// A stand-in for W&B on loopback: it records requests, and keeps what they would leave on the service.
import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { respond } from "./http.js";

export const dummyKey = "0123456789abcdef0123456789abcdef01234567";
export const authorization = `Basic ${btoa(`api:${dummyKey}`)}`;

type Json = ReturnType<typeof JSON.parse>;

export interface Recorded {
  /** A GraphQL operation's name, "stream", "put", or else the path. */
  kind: string;
  path: string;
  headers: IncomingHttpHeaders;
  bytes: Buffer;
  body: Json;
  time: number;
}

/** "drop" applies the request and then cuts the connection; "hang" never answers. */
export type Fault = { status: number; headers?: object; body?: unknown } | "drop" | "hang" | undefined;

/** W&B's JSON may hold NaN and the infinities. */
export function parseExtended(text: string): Json {
  const marked = text.replace(/"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)/g, (all, word) => (word ? `{"$":"${word}"}` : all));
  return JSON.parse(marked, (_, value) => (typeof value?.$ === "string" ? Number(value.$) : value));
}

class Run {
  settings: Json = {};
  lines: string[] = [];
  summary: Json = {};
  uploaded: string[] = [];
  exitCode: number | undefined;
  /** Offsets that were sent again with another row, which the service would have lost. */
  conflicts: number[] = [];

  get config(): Json {
    return parseExtended(this.settings.config);
  }

  get history(): Json[] {
    return Array.from(this.lines, parseExtended);
  }

  stream({ files = {}, uploaded = [], complete, exitcode }: Json): void {
    const { offset, content = [] } = files["wandb-history.jsonl"] ?? {};
    for (const [index, line] of content.entries()) {
      const earlier = this.lines[offset + index];
      const [before, now] = [earlier ?? line, line].map(parseExtended);
      if (before._step !== now._step || before._timestamp !== now._timestamp) this.conflicts.push(offset + index);
      this.lines[offset + index] = line;
    }
    if (files["wandb-summary.json"]) this.summary = parseExtended(files["wandb-summary.json"].content.at(-1));
    this.uploaded.push(...uploaded);
    if (complete) this.exitCode = exitcode;
  }
}

export class Recorder {
  url = "";
  /** Upload URLs are on another port, as the service's are on another host. */
  storageUrl = "";
  fault: (request: Recorded) => Fault = () => undefined;
  readonly requests: Recorded[] = [];
  readonly runs = new Map<string, Run>();
  /** By "<run or artifact id>/<name>". */
  readonly files = new Map<string, Buffer>();
  readonly artifacts: Json[] = [];

  /** The only run. */
  get run(): Run {
    if (this.runs.size !== 1) throw new Error(`There are ${this.runs.size} runs`);
    return [...this.runs.values()][0] as Run;
  }

  of(kind: string): Recorded[] {
    return this.requests.filter((request) => request.kind === kind);
  }

  answer(request: Recorded, response: ServerResponse): undefined {
    this.requests.push(request);
    const fault = this.fault(request);
    if (fault === "hang") return;
    if (typeof fault === "object") return respond(response, fault.status, fault.body, fault.headers);
    if (request.kind !== "put" && request.headers.authorization !== authorization) return respond(response, 401);
    const reply = this.#apply(request);
    if (fault === "drop") response.destroy();
    else respond(response, reply ? 200 : 404, reply, { "content-type": "application/json" });
  }

  #apply({ kind, path, body, bytes }: Recorded): object | undefined {
    const parts = path.replace(/\?.*/, "").split("/").map(decodeURIComponent);
    if (kind === "put") this.files.set(parts[1] as string, bytes);
    else if (kind === "stream") this.runs.get(parts.at(-2) as string)?.stream(body);
    else return body?.query && { data: this.#operations[kind]?.(body.variables) ?? {} };
    return {};
  }

  #upload(owner: string, name: string) {
    const uploadUrl = `${this.storageUrl}/${encodeURIComponent(`${owner}/${name}`)}?signature=signed`;
    return { name, uploadUrl, uploadHeaders: ["X-Storage:a:b"] };
  }

  readonly #operations: Record<string, (variables: Json) => object> = {
    Viewer: () => ({ viewer: { id: "user", entity: "team", username: "user", flags: "{}", teams: { edges: [] } } }),
    ArtifactType: () => ({ project: { artifact: null } }),
    ServerFeaturesQuery: () => ({ serverInfo: { features: [] } }),
    RunResumeStatus: ({ name }) => {
      const run = this.runs.get(name);
      const bucket = run && {
        ...run.settings,
        id: `id-${name}`,
        summaryMetrics: JSON.stringify(run.summary),
        historyLineCount: run.lines.length,
        logLineCount: 0,
        eventsLineCount: 0,
        historyTail: JSON.stringify(run.lines.slice(-1)),
        eventsTail: "[]",
        wandbConfig: JSON.stringify(run.config._wandb?.value ?? {}),
      };
      return { model: { bucket: bucket ?? null } };
    },
    UpsertBucket: (variables) => {
      const name = variables.name ?? variables.id.slice("id-".length);
      const run = this.runs.get(name) ?? new Run();
      this.runs.set(name, run);
      for (const [key, value] of Object.entries(variables)) if (value !== null) run.settings[key] = value;
      const { project, entity, displayName } = run.settings;
      const owner = { id: "project", name: project || "uncategorized", entity: { id: "e", name: entity || "team" } };
      const bucket = { id: `id-${name}`, name, displayName, project: owner, historyLineCount: run.lines.length };
      return { upsertBucket: { bucket } };
    },
    CreateRunFiles: ({ run, files }) => {
      const uploads = files.map((name: string) => this.#upload(run, name));
      return { createRunFiles: { runID: run, uploadHeaders: uploads[0].uploadHeaders, files: uploads } };
    },
    CreateArtifact: ({ input }) => {
      const versions = this.artifacts.filter((other) => other.artifactCollectionName === input.artifactCollectionName);
      const known = versions.find(({ digest }) => digest === input.digest);
      const artifact = known ?? { ...input, id: `artifact${this.artifacts.length}`, state: "PENDING" };
      if (!known) this.artifacts.push(artifact);
      const latestArtifact = versions.findLast(({ state }) => state === "COMMITTED") ?? null;
      return { createArtifact: { artifact: { ...artifact, artifactSequence: { latestArtifact } } } };
    },
    CreateArtifactManifest: ({ artifactID, name, includeUpload }) => {
      const file = { id: "file", ...(includeUpload && this.#upload(artifactID, name)) };
      return { createArtifactManifest: { artifactManifest: { id: `manifest-${artifactID}`, file } } };
    },
    CreateArtifactFiles: ({ input }) => {
      const edges = input.artifactFiles.map(({ artifactID, name }: Json) => ({
        node: { ...this.#upload(artifactID, name), artifact: { id: artifactID } },
      }));
      return { createArtifactFiles: { files: { edges } } };
    },
    CommitArtifact: ({ artifactID }) => {
      const artifact = this.artifacts.find(({ id }) => id === artifactID);
      artifact.state = "COMMITTED";
      return { commitArtifact: { artifact } };
    },
  };
}

async function listen(recorder: Recorder): Promise<string> {
  const server = createServer(async (request, response) => {
    const bytes = await buffer(request).catch(() => undefined);
    if (bytes === undefined) return;
    const { url: path = "", headers, method } = request;
    const body = method === "POST" && /json/.test(headers["content-type"] ?? "") ? JSON.parse(`${bytes}`) : undefined;
    const operation = /(?:query|mutation)\s+(\w+)/.exec(body?.query ?? "")?.[1];
    const kind = method === "PUT" ? "put" : path.endsWith("/file_stream") ? "stream" : (operation ?? path);
    recorder.answer({ kind, path, headers, bytes, body, time: performance.now() }, response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export async function startRecorder(): Promise<Recorder> {
  const recorder = new Recorder();
  recorder.url = await listen(recorder);
  recorder.storageUrl = await listen(recorder);
  return recorder;
}
