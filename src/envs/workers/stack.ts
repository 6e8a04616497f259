import type { Worker } from "node:worker_threads";

const patienceMs = 2000;

/** The frames of a stack's text, after the first `skip`, without Node's own. */
export function framesOf(stack: string | undefined, skip: number): string[] {
  const frames = (stack ?? "").split("\n").filter((line) => /^\s+at /.test(line));
  return frames.slice(skip).filter((line) => !/[( ]node:/.test(line));
}

/** Where a busy worker is now. The inspector can interrupt JavaScript, but not native code, and Node may lack it. */
export async function stackOfWorker(worker: Worker): Promise<string[]> {
  let timer: NodeJS.Timeout | undefined;
  let disconnect: (() => void) | undefined;
  try {
    const session = new (await import("node:inspector")).Session();
    session.connect();
    disconnect = () => session.disconnect();
    const stack = await new Promise<string | undefined>((resolve) => {
      timer = setTimeout(() => resolve(undefined), patienceMs);
      session.on("NodeWorker.attachedToWorker", ({ params: { sessionId, workerInfo } }) => {
        if (!workerInfo.title.startsWith(`[worker ${worker.threadId}]`)) return;
        const request = { id: 1, method: "Runtime.evaluate", params: { expression: "new Error().stack" } };
        session.post("NodeWorker.sendMessageToWorker", { sessionId, message: JSON.stringify(request) });
      });
      session.on("NodeWorker.receivedMessageFromWorker", ({ params }) => {
        resolve(JSON.parse(params.message).result?.result?.value);
      });
      session.post("NodeWorker.enable", { waitForDebuggerOnStart: false });
    });
    return framesOf(stack, 1);
  } catch {
    return [];
  } finally {
    clearTimeout(timer);
    disconnect?.();
  }
}
