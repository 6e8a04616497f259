// The newest openai package and AI SDK. They ask for Node 22, so the development dependencies are a major version behind.
import { join } from "node:path";
import type { Plugin } from "vitest/config";
import { npmEnvironment } from "../../scripts/lib/npm.js";

export const newestOpenAi = "7.83.0";
const companions = { ai: "7.1.5", "@ai-sdk/openai": "4.0.133", zod: "4.6.7" };

/** Gives these to the tests that import them, in place of the development dependencies. */
export const newestClients: Plugin = {
  name: "newest-clients",
  enforce: "pre",
  resolveId(id) {
    if (!["openai", ...Object.keys(companions)].some((name) => `${id}/`.startsWith(`${name}/`))) return undefined;
    return this.resolve(id, join(npmEnvironment("openai", newestOpenAi, companions), "package.json"));
  },
};
