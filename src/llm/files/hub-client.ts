// The three requests that a download needs: a revision's files, one file's identity, and its bytes.

import { throwIfAborted, whenAborted } from "../../abort.js";
import { isObject } from "../../checks.js";
import { describe, messageOf, WhorlError } from "../../errors.js";
import { asText, tryParseJson } from "../../json.js";
import type { HubSettings } from "./hub-settings.js";

export interface RemoteFile {
  name: string;
  url: string;
  /** The content's SHA-256 for a large file, and git's SHA-1 for a small one. It names the file in the cache. */
  etag: string;
  bytes: number;
}

/** A failure of the connection or the server, which another try may not meet. */
export class TransientFailure extends WhorlError {
  constructor(message: string, options?: ErrorOptions) {
    super("IO_FAILED", message, options);
  }
}

export const isCommit = (text: string) => /^[0-9a-f]{40}$/.test(text);

const mostRedirects = 10;
const longestListing = 64 * 2 ** 20;

/** Aborts a request when the caller does, or when the server has kept us waiting too long. */
class Watchdog {
  readonly #controller = new AbortController();
  readonly #timeoutMs: number;
  readonly #stopListening: () => void;
  readonly signal = this.#controller.signal;

  constructor(timeoutMs: number, signal: AbortSignal | undefined) {
    this.#timeoutMs = timeoutMs;
    this.#stopListening = whenAborted(signal, () => this.#controller.abort());
  }

  async wait<T>(work: Promise<T>): Promise<T> {
    const giveUp = () => this.#controller.abort(new Error(`no answer in ${this.#timeoutMs / 1000} s`));
    const timer = setTimeout(giveUp, this.#timeoutMs);
    return work.finally(() => clearTimeout(timer));
  }

  /** Also drops a response that was not read to its end. */
  close(): void {
    this.#stopListening();
    this.#controller.abort();
  }
}

export class HubClient {
  readonly #settings: HubSettings;
  readonly #id: string;
  readonly #signal: AbortSignal | undefined;

  constructor(settings: HubSettings, id: string, signal: AbortSignal | undefined) {
    this.#settings = settings;
    this.#id = id;
    this.#signal = signal;
  }

  async listFiles(revision: string): Promise<{ commit: string; files: string[] }> {
    const { endpoint, metadataTimeoutMs } = this.#settings;
    const url = `${endpoint}/api/models/${this.#id}/revision/${encodeURIComponent(revision)}`;
    const subject = `revision ${describe(revision)}`;
    const chunks: Uint8Array[] = [];
    let length = 0;
    for await (const chunk of this.#get(url, subject, metadataTimeoutMs, 0)) {
      length += chunk.length;
      if (length > longestListing) throw this.#strangeAnswer(subject);
      chunks.push(chunk);
    }
    const listing = tryParseJson(new TextDecoder().decode(Buffer.concat(chunks)));
    if (!isObject(listing) || !isCommit(asText(listing.sha)) || !Array.isArray(listing.siblings))
      throw this.#strangeAnswer(subject);
    const files = listing.siblings.filter(isObject).map(({ rfilename }) => asText(rfilename));
    return { commit: asText(listing.sha), files };
  }

  async describeFile(commit: string, name: string): Promise<RemoteFile> {
    const url = `${this.#settings.endpoint}/${this.#id}/resolve/${commit}/${encodeURIComponent(name)}`;
    const watchdog = new Watchdog(this.#settings.metadataTimeoutMs, this.#signal);
    try {
      const { headers } = await this.#request("HEAD", url, name, watchdog, 0);
      const etag = (headers.get("x-linked-etag") ?? headers.get("etag") ?? "").replace(/^W\/|"/g, "");
      const size = headers.get("x-linked-size") ?? headers.get("content-length") ?? "";
      if (!/^[\w-]{1,128}$/.test(etag) || !/^\d{1,15}$/.test(size)) throw this.#strangeAnswer(name);
      return { name, url, etag, bytes: Number(size) };
    } catch (cause) {
      throw this.#failure(name, cause);
    } finally {
      watchdog.close();
    }
  }

  /** The file's bytes from `start` on. */
  read(file: RemoteFile, start: number): AsyncGenerator<Uint8Array> {
    return this.#get(file.url, file.name, this.#settings.downloadTimeoutMs, start);
  }

  async *#get(url: string, subject: string, timeoutMs: number, start: number): AsyncGenerator<Uint8Array> {
    const watchdog = new Watchdog(timeoutMs, this.#signal);
    try {
      const response = await this.#request("GET", url, subject, watchdog, start);
      const reader = response.body?.getReader();
      // A server may ignore the range and start over.
      let surplus = response.status === 206 ? 0 : start;
      while (reader) {
        const { done, value } = await watchdog.wait(reader.read());
        if (done) return;
        if (value.length > surplus) yield value.subarray(surplus);
        surplus = Math.max(0, surplus - value.length);
      }
    } catch (cause) {
      throw this.#failure(subject, cause);
    } finally {
      watchdog.close();
    }
  }

  /** Follows redirects itself, so that the token goes to the endpoint's origin and nowhere else. */
  async #request(method: string, first: string, subject: string, watchdog: Watchdog, start: number): Promise<Response> {
    const { endpoint, token } = this.#settings;
    let url = new URL(first);
    for (let redirects = 0; redirects <= mostRedirects; redirects++) {
      const headers = new Headers({ "user-agent": "whorl" });
      // Compression would hide the file's size. fetch itself turns it off for a range.
      if (start > 0) headers.set("range", `bytes=${start}-`);
      else headers.set("accept-encoding", "identity");
      if (token && url.origin === new URL(endpoint).origin) headers.set("authorization", `Bearer ${token}`);
      const response = await watchdog.wait(
        fetch(url, { method, headers, redirect: "manual", signal: watchdog.signal }),
      );
      if (response.ok) return response;
      const location = response.headers.get("location");
      if (response.status >= 400 || !location) throw this.#refusal(subject, response);
      // The redirect to a large file describes it better than the storage behind it does.
      if (method === "HEAD" && response.headers.has("x-linked-size")) return response;
      await response.body?.cancel();
      url = new URL(location, url);
    }
    throw new WhorlError("IO_FAILED", `${this.#couldNotGet(subject)}: too many redirects`);
  }

  #couldNotGet(subject: string): string {
    return `Could not get ${subject} of ${this.#id} from ${this.#settings.endpoint}`;
  }

  #strangeAnswer(subject: string): WhorlError {
    return new WhorlError("IO_FAILED", `${this.#couldNotGet(subject)}: the answer is not a Hugging Face hub's`);
  }

  #failure(subject: string, cause: unknown): WhorlError {
    throwIfAborted(this.#signal);
    if (cause instanceof WhorlError) return cause;
    // fetch says only "fetch failed", and keeps the reason in its cause.
    const reason = cause instanceof Error && cause.cause instanceof Error ? cause.cause : cause;
    return new TransientFailure(`${this.#couldNotGet(subject)}: ${messageOf(reason) || messageOf(cause)}`, { cause });
  }

  #refusal(subject: string, { status, headers }: Response): WhorlError {
    const { endpoint, token } = this.#settings;
    const reason = headers.get("x-error-code");
    const login = token ? "check that your token may read it" : "set HF_TOKEN to a token that may read it";
    if (reason === "GatedRepo")
      return new WhorlError(
        "IO_FAILED",
        `${this.#id} is gated: accept its terms at ${endpoint}/${this.#id}, and ${login}`,
      );
    if (reason === "RevisionNotFound") return new WhorlError("INVALID_ARGUMENT", `${this.#id} has no ${subject}`);
    // The hub does not tell a stranger whether a private model exists.
    if (reason === "RepoNotFound" || (!reason && (status === 401 || status === 404))) {
      const message = `${describe(this.#id)} is neither a folder nor a model that ${endpoint} offers (HTTP ${status} for ${subject}). Check the spelling; if the model is private, ${login}`;
      return new WhorlError("INVALID_ARGUMENT", message);
    }
    const message = `${this.#couldNotGet(subject)}: HTTP ${status}`;
    return status >= 500 || status === 429 ? new TransientFailure(message) : new WhorlError("IO_FAILED", message);
  }
}
