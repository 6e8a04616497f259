import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** The folder of whorl's package.json, the same from src/ as from dist/. */
export const packageRoot = resolve(fileURLToPath(new URL("..", import.meta.url)));

/** Finds files and packages from that folder. */
export const requireFromPackage = createRequire(join(packageRoot, "package.json"));

/** A packed whorl has no binding.gyp at its root. */
export function isClone(root: string): boolean {
  return existsSync(join(root, "binding.gyp"));
}

export function version(): string {
  return requireFromPackage("./package.json").version;
}
