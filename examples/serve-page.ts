// Serves an example's page, with whorl's two modules for browsers and the policy that the command line names.
// Any static host will do as well: give it the page's folder, with infer.js, env.js and policy.safetensors in it.
import { existsSync, readdirSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

export function servePage(folder: URL, task: string): void {
  const [policy = "", port = "0"] = process.argv.slice(2);
  if (!existsSync(policy)) {
    console.error(`Usage: serve.ts <policy of ${task}> [port]. The top of serve.ts says how to train one.`);
    process.exit(2);
  }

  const script = "text/javascript";
  const files = new Map<string | undefined, [path: string | URL, type: string]>([
    ["/", [new URL("index.html", folder), "text/html"]],
    ["/infer.js", [new URL(import.meta.resolve("whorl/infer")), script]],
    ["/env.js", [new URL(import.meta.resolve("whorl/env")), script]],
    ["/policy.safetensors", [policy, "application/octet-stream"]],
  ]);
  for (const name of readdirSync(folder)) {
    if (name.endsWith(".js")) files.set(`/${name}`, [new URL(name, folder), script]);
  }

  const server = createServer(async (request, response) => {
    const [path, type] = files.get(request.url) ?? [];
    const bytes = path && (await readFile(path).catch(() => undefined));
    if (bytes) response.writeHead(200, { "content-type": type }).end(bytes);
    else response.writeHead(404).end();
  });
  server.listen(Number(port), "127.0.0.1", () => {
    console.log(`Open http://127.0.0.1:${(server.address() as AddressInfo).port}/`);
  });
}
