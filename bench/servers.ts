import { spawn } from "node:child_process";

/** Starts a server, which says `listening` with its origin once it is ready. */
export async function startServer([program = "", ...args]: string[], listening: RegExp) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"] });
  const close = () => void child.kill();
  process.once("exit", close);
  const origin = await new Promise<string>((resolve, reject) => {
    let printed = "";
    for (const output of [child.stdout, child.stderr]) {
      output.on("data", (chunk) => {
        printed = printed.slice(-2000) + chunk;
        const found = listening.exec(printed)?.[1];
        if (found) resolve(found);
      });
    }
    child.once("exit", () => reject(new Error(`${program} ended early: ${printed}`)));
  });
  return { origin, close };
}
