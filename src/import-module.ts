import { pathToFileURL } from "node:url";
import { type ErrorCode, messageOf, WhorlError } from "./errors.js";

type Exports = Record<string, unknown>;

/** The errors of a Node that cannot run this TypeScript by itself. */
const needsCompiler = [
  "ERR_UNKNOWN_FILE_EXTENSION",
  "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX",
  "ERR_UNSUPPORTED_NODE_MODULES_TYPE_STRIPPING",
  "ERR_MODULE_NOT_FOUND",
];

/** Loads a user's JavaScript or TypeScript module. Errors call it `name`, and its own faults get the code `code`. */
export async function importModule(path: string, name: string, code: ErrorCode): Promise<Exports> {
  const url = pathToFileURL(path).href;
  const fail = (cause: unknown): never => {
    throw new WhorlError(code, `Could not load ${name}: ${messageOf(cause)}`, { cause });
  };
  try {
    return await import(url);
  } catch (error) {
    if (!/\.[cm]?ts$/.test(path) || !needsCompiler.includes((error as NodeJS.ErrnoException).code ?? "")) fail(error);
    const tsx = await import("tsx/esm/api").catch(() => {
      const message = `This Node cannot load ${name} by itself (${messageOf(error)}). For TypeScript, run: npm install tsx`;
      throw new WhorlError("PACKAGE_UNAVAILABLE", message, { cause: error });
    });
    const loaded: Exports = await tsx.tsImport(url, import.meta.url).catch(fail);
    // Outside an ES module package, tsx compiles to CommonJS, whose exports arrive as the default.
    const wrapped = loaded.default as Exports | undefined;
    return wrapped?.__esModule ? wrapped : loaded;
  }
}
