// A Hugging Face hub on loopback. Like the real one, it sends large files to storage at another origin.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";

export interface SeenRequest {
  server: "hub" | "storage";
  method: string;
  path: string;
  authorization: string | undefined;
  range: string | undefined;
}

const digest = (algorithm: string, ...parts: (string | Buffer)[]) =>
  parts.reduce((hash, part) => hash.update(part), createHash(algorithm)).digest("hex");

export class MockHub {
  readonly id = "owner/tiny";
  readonly requests: SeenRequest[] = [];
  endpoint = "";
  commit = "";
  files = new Map<string, Buffer>();
  /** Sees each request first, and takes it over by ending, holding or breaking the response and returning true. */
  intercept: (request: SeenRequest, response: ServerResponse) => boolean = () => false;
  #storage = "";
  readonly #servers: Server[] = [];

  static async serving(folder: string): Promise<MockHub> {
    const hub = new MockHub();
    hub.publish(folder);
    hub.endpoint = await hub.#listen("hub");
    hub.#storage = await hub.#listen("storage");
    return hub;
  }

  publish(folder: string): void {
    this.files = new Map(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
    this.commit = digest("sha1", ...this.files.values());
  }

  /** The names of the files whose bytes were asked for. */
  get downloads(): string[] {
    const fetched = this.requests.filter(({ method, path }) => method === "GET" && path.startsWith("/content/"));
    return fetched.map(({ path }) => path.slice("/content/".length));
  }

  close(): void {
    for (const server of this.#servers) server.close().closeAllConnections();
  }

  async #listen(server: SeenRequest["server"]): Promise<string> {
    const listener = createServer(({ method = "", url: path = "", headers }: IncomingMessage, response) => {
      const request = { server, method, path, authorization: headers.authorization, range: headers.range };
      this.requests.push(request);
      if (!this.intercept(request, response)) this.#answer(request, response);
    });
    this.#servers.push(listener);
    await once(listener.listen(0, "127.0.0.1"), "listening");
    return `http://127.0.0.1:${(listener.address() as AddressInfo).port}`;
  }

  #answer({ path, range }: SeenRequest, response: ServerResponse): void {
    const reply = (status: number, headers: Record<string, string | number>, body?: string | Buffer) =>
      void response.writeHead(status, { "x-repo-commit": this.commit, ...headers }).end(body);
    const [, listed] = /^\/api\/models\/owner\/tiny\/revision\/([^?]+)/.exec(path) ?? [];
    if (listed) {
      if (!["main", "refs%2Fpr%2F1", this.commit].includes(listed)) reply(404, { "x-error-code": "RevisionNotFound" });
      else reply(200, {}, this.#listing());
      return;
    }
    const [, route, name = ""] = /^\/(content|owner\/tiny\/resolve\/\w+)\/(.+)/.exec(path) ?? [];
    const bytes = this.files.get(name);
    const start = Number(/\d+/.exec(range ?? "")?.[0] ?? 0);
    if (!route) reply(401, { "x-error-code": "RepoNotFound" });
    else if (!bytes) reply(404, { "x-error-code": "EntryNotFound" });
    else if (route === "content") {
      const etag = name.endsWith(".safetensors") ? "storage" : digest("sha1", `blob ${bytes.length}\0`, bytes);
      reply(range ? 206 : 200, { etag: `W/"${etag}"`, "content-length": bytes.length - start }, bytes.subarray(start));
    } else if (name.endsWith(".safetensors")) {
      const identity = { "x-linked-etag": `"${digest("sha256", bytes)}"`, "x-linked-size": bytes.length };
      reply(302, { location: `${this.#storage}/content/${name}`, ...identity });
    } else reply(307, { location: `/content/${name}` });
  }

  #listing(): string {
    const siblings = [...this.files.keys()].map((rfilename) => ({ rfilename }));
    return JSON.stringify({ id: this.id, sha: this.commit, siblings });
  }
}
