import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { messageOf, WhorlError } from "../errors.js";
import { memoryLimit } from "./machine.js";
import type { Addon } from "./types.js";

let loaded: Addon | undefined;

function load(): Addon {
  try {
    const findAndLoad: (folder: string) => Addon = createRequire(import.meta.url)("node-gyp-build");
    return findAndLoad(fileURLToPath(new URL("../..", import.meta.url)));
  } catch (cause) {
    throw new WhorlError(
      "ADDON_UNAVAILABLE",
      `whorl's native addon did not load on ${process.platform}-${process.arch}. In a clone, run "npm run build".\n${messageOf(cause)}`,
      { cause },
    );
  }
}

/** The addon, loaded on first use. */
export function addon(): Addon {
  if (!loaded) {
    const fresh = load();
    fresh.configure(WhorlError, process.env.WHORL_ISA ?? "", memoryLimit());
    loaded = fresh;
  }
  return loaded;
}
