// llama.cpp's server, from conda-forge, on a file that a test has written.
import { join } from "node:path";
import { expect } from "vitest";
import { condaPackage } from "../../scripts/lib/conda.js";
import { startProcess } from "./helpers.js";

export const llamaTool = (name: string) => join(condaPackage("llama.cpp=9222=cpu*"), name);

/** It computes in float32 throughout, so that a difference from whorl is not rounding. */
export async function startLlamaServer(file: string, ...flags: string[]) {
  const usual = `--host 127.0.0.1 --port 0 --offline --threads 1 --flash-attn off --cache-type-k f32 --cache-type-v f32
    --parallel 1 --ctx-size 512 --fit off`;
  const { child, printed } = startProcess(llamaTool("llama-server"), [
    "--model",
    file,
    ...usual.split(/\s+/),
    ...flags,
  ]);
  let log = "";
  child.stderr.on("data", (text) => {
    log += text;
  });
  const listening = /server is listening on (http:\S+)\n/;
  await printed(listening);
  const url = listening.exec(log)[1];
  async function post(path: string, body: object) {
    const response = await fetch(url + path, { method: "POST", body: JSON.stringify(body) });
    const text = await response.text();
    expect(response.status, text).toBe(200);
    return JSON.parse(text);
  }
  return { url, child, log: () => log, post };
}

export type LlamaServer = Awaited<ReturnType<typeof startLlamaServer>>;
