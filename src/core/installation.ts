import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { extname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { WhorlError } from "./errors.js";

/** In a bundle, `import.meta.url` is the bundle's own, or nothing. */
function isBundled(): boolean {
  const url: string | undefined = import.meta.url;
  return !url || !["js", "ts"].some((extension) => existsSync(new URL(`installation.${extension}`, url)));
}

// At once, since each feature would fail in a way of its own, and only when it was first used.
if (isBundled()) {
  const message =
    'whorl cannot be bundled, since it loads its addon and workers from its own folder. Leave it external, with esbuild\'s --external:whorl or your bundler\'s list of externals, and install it beside the bundle. Only "whorl/infer" and "whorl/env" may be bundled';
  throw new WhorlError("ADDON_UNAVAILABLE", message);
}

/** The folder of whorl's package.json, the same from src/ as from dist/. */
export const packageRoot = resolve(fileURLToPath(new URL("../..", import.meta.url)));

/** Finds files and packages from that folder. */
export const requireFromPackage = createRequire(join(packageRoot, "package.json"));

/**
 * What a worker evaluates to run a module, which is named from src/ and without its extension. It is a script since Node
 * refuses a file to a worker whose parent had `--input-type`.
 */
export function workerScript(entry: string): string {
  const extension = extname(fileURLToPath(import.meta.url));
  const load = (url: URL) => `import(${JSON.stringify(url.href)})`;
  const loadEntry = load(new URL(`../${entry}${extension}`, import.meta.url));
  if (extension === ".js") return loadEntry;
  // whorl is running from its sources, and a worker does not inherit their compiler.
  const manifest = pathToFileURL(requireFromPackage.resolve("tsx/package.json"));
  return `${load(new URL("dist/esm/api/index.mjs", manifest))}.then((tsx) => tsx.register()).then(() => ${loadEntry})`;
}

/** A packed whorl has no binding.gyp at its root. */
export function isClone(root: string): boolean {
  return existsSync(join(root, "binding.gyp"));
}

export function version(): string {
  return requireFromPackage("./package.json").version;
}
