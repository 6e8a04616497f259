// One request and its reply. Not with fetch, which gives up on a server that takes 300 s to begin a long completion's reply.
import { request as requestHttp } from "node:http";
import { request as requestHttps } from "node:https";

export interface Outgoing {
  url: URL;
  headers: Record<string, string>;
  /** Without one, the method is GET. */
  body: string | undefined;
  timeoutSeconds: number;
  signal: AbortSignal | undefined;
}

export interface Reply {
  status: number;
  retryAfter: string | undefined;
  /** Undefined if it is longer than `longestReply`. */
  text: string | undefined;
}

export const longestReply = 64 * 2 ** 20;
const connectSeconds = 10;

/** Follows no redirect, so that a key goes nowhere but where it was meant for. */
export function exchange({ url, headers, body, timeoutSeconds, signal }: Outgoing): Promise<Reply> {
  const timers: NodeJS.Timeout[] = [];
  return new Promise<Reply>((resolve, reject) => {
    const start = url.protocol === "https:" ? requestHttps : requestHttp;
    const request = start(url, { method: body === undefined ? "GET" : "POST", headers, signal });
    const giveUpAfter = (seconds: number, awaited: string) => {
      const timer = setTimeout(() => {
        reject(new Error(`no ${awaited} in ${seconds} s`));
        request.destroy();
      }, 1000 * seconds);
      timers.push(timer);
      return timer;
    };
    giveUpAfter(timeoutSeconds, "reply");
    const connecting = giveUpAfter(connectSeconds, "connection");
    request.on("socket", (socket) => {
      if (socket.connecting) socket.once("connect", () => clearTimeout(connecting));
      else clearTimeout(connecting);
    });
    request.on("error", reject);
    request.on("response", (response) => {
      const head = { status: response.statusCode ?? 0, retryAfter: response.headers["retry-after"] };
      const chunks: Buffer[] = [];
      let length = 0;
      response.on("data", (chunk: Buffer) => {
        length += chunk.length;
        if (length <= longestReply) return void chunks.push(chunk);
        resolve({ ...head, text: undefined });
        request.destroy();
      });
      response.on("error", () => reject(new Error("the reply broke off")));
      response.on("end", () => resolve({ ...head, text: Buffer.concat(chunks).toString() }));
    });
    request.end(body);
  }).finally(() => timers.forEach(clearTimeout));
}
