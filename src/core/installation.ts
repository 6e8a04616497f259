import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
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

/** A packed whorl has no binding.gyp at its root. */
export function isClone(root: string): boolean {
  return existsSync(join(root, "binding.gyp"));
}

export function version(): string {
  return requireFromPackage("./package.json").version;
}
