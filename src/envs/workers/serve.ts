// A worker's side of an EnvThread.
import { Console } from "node:console";
import { Writable } from "node:stream";
import { parentPort, workerData } from "node:worker_threads";
import { CallLog } from "../call-log.js";
import { errorToData, type Message, type Request, type WorkerData } from "./messages.js";

export const callLog = new CallLog((workerData as WorkerData).whorlCallLog);

export function post(message: Message): void {
  parentPort?.postMessage(message);
}

function consoleStream(method: "log" | "error"): Writable {
  return new Writable({
    write(chunk: Buffer, _encoding, done) {
      post({ kind: "console", method, text: chunk.toString().replace(/\n$/, "") });
      done();
    },
  });
}

/** Answers each request with the handler of its name. */
export function serve(handlers: Record<string, (argument: never) => unknown>): void {
  // Node's own forwarding loses what is printed just before a hang, and passes by a console that was redirected.
  globalThis.console = new Console(consoleStream("log"), consoleStream("error"));
  // process.exit calls its listeners itself, so its caller is still on the stack.
  process.on("exit", () => post({ kind: "exit", stack: new Error().stack }));
  parentPort?.on("message", async ({ id, name, argument }: Request) => {
    try {
      post({ kind: "reply", id, value: await handlers[name]?.(argument as never) });
    } catch (error) {
      post({ kind: "reply", id, error: errorToData(error) });
    }
  });
}
