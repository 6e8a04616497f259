// Where the user's messages come from: a terminal, or whatever else standard input is.
import { fstatSync } from "node:fs";
import { createInterface } from "node:readline";
import { addAbortSignal } from "node:stream";
import { abortError, throwIfAborted } from "../../../core/abort.js";
import { WhorlError } from "../../../core/errors.js";
import { decodeText } from "../../../io/text.js";

/** Resolves to undefined at the end of the input. */
export type ReadMessage = (label: string) => Promise<string | undefined>;

/** Lines that follow one another this closely were pasted together. */
const pasteMs = 20;

const continues = (line: string) => line.endsWith("\\");
const joined = (lines: readonly string[]) => lines.join("\n").replaceAll("\\\n", "\n");

/** The terminal is left as it was between messages, so that Ctrl-C during a reply is a signal. */
export function typedMessages(): ReadMessage {
  let history: string[] = [];
  return (prompt) =>
    new Promise((resolve, reject) => {
      const terminal = createInterface({
        input: process.stdin,
        output: process.stderr,
        prompt,
        history,
        historySize: 500,
      });
      const lines: string[] = [];
      let timer: NodeJS.Timeout | undefined;
      let isDiscarded = false;
      terminal.on("history", (entries) => {
        history = entries;
      });
      terminal.on("line", (line) => {
        lines.push(line);
        terminal.setPrompt("");
        clearTimeout(timer);
        timer = setTimeout(() => {
          if (!continues(line) && terminal.line === "") terminal.close();
        }, pasteMs);
      });
      terminal.on("SIGINT", () => {
        if (terminal.line === "" && lines.length === 0) reject(abortError(undefined));
        isDiscarded = true;
        terminal.close();
      });
      terminal.on("close", () => {
        clearTimeout(timer);
        if (isDiscarded || lines.length === 0) process.stderr.write("\n");
        resolve(isDiscarded ? "" : lines.length > 0 ? joined(lines) : undefined);
      });
      terminal.prompt();
    });
}

/** Far more than any model reads. */
const mostBytes = 64 * 2 ** 20;

async function wholeInput(signal: AbortSignal): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  try {
    for await (const chunk of addAbortSignal(signal, process.stdin)) {
      bytes += chunk.length;
      if (bytes > mostBytes) throw new WhorlError("INVALID_DATA", `Standard input has more than ${mostBytes} bytes`);
      chunks.push(chunk);
    }
  } finally {
    throwIfAborted(signal);
  }
  return decodeText(Buffer.concat(chunks)).replace(/\r\n?/g, "\n");
}

async function* messagesOf(asOne: boolean, signal: AbortSignal): AsyncGenerator<string> {
  if (asOne) return yield (await wholeInput(signal)).trimEnd();
  // A file may be in any encoding, while a pipe's writer may wait for each reply.
  const isFile = process.platform !== "win32" && fstatSync(process.stdin.fd).isFile();
  const input = isFile
    ? (await wholeInput(signal)).split("\n")
    : createInterface({ input: process.stdin, signal, crlfDelay: Infinity });
  const lines: string[] = [];
  for await (const line of input) {
    lines.push(line.replace(/^\ufeff/, ""));
    if (!continues(line)) yield joined(lines.splice(0));
  }
  throwIfAborted(signal);
  yield joined(lines);
}

export function pipedMessages(asOne: boolean, signal: AbortSignal): ReadMessage {
  const messages = messagesOf(asOne, signal);
  return async () => (await messages.next()).value;
}
