// A trained agent in a web page, through whorl/infer. Run with:
//   npx whorl train Pendulum-v1 --steps 300000 --out runs/swing
//   npx whorl export runs/swing --out runs/swing/policy.safetensors
//   npx tsx examples/browser/serve.ts runs/swing/policy.safetensors
// Any static host will do as well: give it page/, with infer.js and policy.safetensors in it.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

const [policy = "", port = "0"] = process.argv.slice(2);
if (!existsSync(policy)) {
  console.error("Usage: serve.ts <policy of Pendulum-v1> [port]. The top of serve.ts says how to train one.");
  process.exit(2);
}

const inPage = (name: string) => new URL(`page/${name}`, import.meta.url);
const script = "text/javascript";
const files = new Map<string | undefined, [path: string | URL, type: string]>([
  ["/", [inPage("index.html"), "text/html"]],
  ["/main.js", [inPage("main.js"), script]],
  ["/pendulum.js", [inPage("pendulum.js"), script]],
  ["/draw.js", [inPage("draw.js"), script]],
  ["/infer.js", [new URL(import.meta.resolve("whorl/infer")), script]],
  ["/policy.safetensors", [policy, "application/octet-stream"]],
]);

const server = createServer(async (request, response) => {
  const [path, type] = files.get(request.url) ?? [];
  const bytes = path && (await readFile(path).catch(() => undefined));
  if (bytes) response.writeHead(200, { "content-type": type }).end(bytes);
  else response.writeHead(404).end();
});
server.listen(Number(port), "127.0.0.1", () => {
  console.log(`Open http://127.0.0.1:${(server.address() as AddressInfo).port}/`);
});
