// Each block is compiled as a module of its own, in a project that has the package in its node_modules.
// A block that imports nothing from whorl may use any export. In the manual, a block may also use the variables in
// given.d.ts; in the README it must run as it stands.
import { spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { root } from "../lib/run.js";

/** @typedef {{ path: string, line: number, code: string, extension: string }} Example */

/** @type {Record<string, string>} */
const extensions = { ts: "ts", typescript: "ts", js: "js", javascript: "js" };
const compilerOptions = {
  target: "es2022",
  lib: ["es2023", "esnext.disposable"],
  module: "nodenext",
  moduleDetection: "force",
  types: ["node"],
  typeRoots: [join(root, "node_modules/@types")],
  strict: true,
  noUncheckedIndexedAccess: true,
  verbatimModuleSyntax: true,
  checkJs: true,
  noEmit: true,
};

/** Other people's packages that the examples use. */
const clients = ["openai", "ai", "@ai-sdk", "zod"];

/** @param {Example} example */
const usesClient = ({ code }) => clients.some((name) => new RegExp(` from "${name}["/]`).test(code));

/** The entry point of each value that the package exports. */
const entryPoints = new Map();
for (const path of Object.keys(JSON.parse(readFileSync(join(root, "package.json"), "utf8")).exports)) {
  const entryPoint = `whorl${path.slice(1)}`;
  if (!path.endsWith(".json")) for (const name in { ...(await import(entryPoint)) }) entryPoints.set(name, entryPoint);
}

/**
 * Adds imports after a fragment, where they move none of its lines.
 * @param {string} code
 */
function withImports(code) {
  if (/ from "whorl/.test(code)) return code;
  const used = [...new Set(code.match(/\w+/g))].filter((name) => entryPoints.has(name));
  return code + used.map((name) => `import { ${name} } from "${entryPoints.get(name)}";\n`).join("");
}

/**
 * @param {Example[]} examples
 * @param {string[]} declarations Files beside this one to compile them with.
 * @returns {import("./page.js").Fault[]}
 */
function compile(examples, declarations) {
  if (examples.length === 0) return [];
  const project = mkdtempSync(join(tmpdir(), "whorl-docs-"));
  try {
    mkdirSync(join(project, "node_modules"));
    symlinkSync(root, join(project, "node_modules/whorl"), "junction");
    for (const name of clients)
      symlinkSync(join(root, "node_modules", name), join(project, "node_modules", name), "junction");
    writeFileSync(join(project, "package.json"), JSON.stringify({ type: "module" }));
    // The clients' declarations need a browser's types. whorl's own are checked with the other examples.
    const skipLibCheck = examples.some(usesClient);
    writeFileSync(
      join(project, "tsconfig.json"),
      JSON.stringify({ compilerOptions: { ...compilerOptions, skipLibCheck } }),
    );
    for (const name of declarations) copyFileSync(join(root, "scripts/docs", name), join(project, name));
    for (const [index, { code, extension }] of examples.entries())
      writeFileSync(join(project, `${index}.${extension}`), code);

    const tsc = [join(root, "node_modules/typescript/bin/tsc"), "--pretty", "false"];
    const { status, stdout, stderr } = spawnSync(process.execPath, tsc, { cwd: project, encoding: "utf8" });
    if (status === 0) return [];
    return stdout.split(/\n(?=\S)/).map((report) => {
      const [, index, line, message = ""] = /^(\d+)\.[jt]s\((\d+),\d+\): error (.*)/s.exec(report.trim()) ?? [];
      const example = examples[Number(index)];
      if (!example) throw new Error(`tsc failed outside the examples:\n${stdout}${stderr}`);
      return { path: example.path, line: example.line + Number(line) - 1, message };
    });
  } finally {
    rmSync(project, { recursive: true });
  }
}

/**
 * Finds what the compiler refuses in the pages' TypeScript and JavaScript.
 * @param {import("./page.js").Page[]} pages
 */
export function codeFaults(pages) {
  /** @type {{ whole: Example[], partial: Example[] }} */
  const { whole, partial } = { whole: [], partial: [] };
  for (const { path, blocks } of pages) {
    for (const { line, text, language } of blocks) {
      const extension = extensions[language];
      if (!extension) continue;
      if (basename(path) === "README.md") whole.push({ path, line, extension, code: text });
      else partial.push({ path, line, extension, code: withImports(text) });
    }
  }
  return [usesClient, (/** @type {Example} */ example) => !usesClient(example)].flatMap((isKept) => [
    ...compile(whole.filter(isKept), []),
    ...compile(partial.filter(isKept), ["given.d.ts"]),
  ]);
}
