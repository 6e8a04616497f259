import { pathToFileURL } from "node:url";
import { messageOf } from "./errors.js";

type Exports = Record<string, unknown>;

/** The errors of a Node that cannot run this TypeScript by itself. */
const needsCompiler = ["ERR_UNKNOWN_FILE_EXTENSION", "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX", "ERR_MODULE_NOT_FOUND"];

/** Loads a user's JavaScript or TypeScript module. */
export async function importModule(path: string): Promise<Exports> {
  const url = pathToFileURL(path).href;
  try {
    return await import(url);
  } catch (error) {
    if (!/\.[cm]?ts$/.test(path) || !needsCompiler.includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
    const tsx = await import("tsx/esm/api").catch(() => {
      throw new Error(`${messageOf(error)}. To load TypeScript on this Node, run: npm install tsx`);
    });
    const loaded: Exports = await tsx.tsImport(url, import.meta.url);
    // Outside an ES module package, tsx compiles to CommonJS, whose exports arrive as the default.
    const wrapped = loaded.default as Exports | undefined;
    return wrapped?.__esModule ? wrapped : loaded;
  }
}
