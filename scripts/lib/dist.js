import { chmodSync, cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, posix } from "node:path";
import { mergeModules } from "./merge-modules.js";
import { root, runPackage } from "./run.js";

/** @typedef {Record<"types" | "import" | "module-sync", string>} EntryPoint */

const dist = join(root, "dist");
const forBrowsers = ["./infer", "./env"];

/**
 * What `require` finds. tsx compiles a required .js file to CommonJS, and whorl's lazy imports would then load a second
 * copy of it. A file with no extension is left to Node, which gives `require` the same modules as `import`.
 * @param {EntryPoint} entryPoint
 */
function writeRequireEntry({ import: entry, "module-sync": path }) {
  mkdirSync(dirname(join(root, path)), { recursive: true });
  writeFileSync(join(root, path), `export * from "${posix.relative(posix.dirname(path), entry)}";\n`);
}

/**
 * TypeScript no longer loads Node's types unasked, and the declarations use Buffer and Symbol.dispose.
 * @param {EntryPoint} entryPoint
 */
function askForNodeTypes({ types }) {
  writeFileSync(join(root, types), `/// <reference types="node" />\n${readFileSync(join(root, types), "utf8")}`);
}

/**
 * No program can import a declaration that the entry points do not lead to, and those take a megabyte of an install.
 * @param {EntryPoint[]} entryPoints
 */
function dropUnreachableDeclarations(entryPoints) {
  const reached = new Set(entryPoints.map(({ types }) => join(root, types)));
  for (const path of reached) {
    for (const [, imported] of readFileSync(path, "utf8").matchAll(/(?:from |import ?\(?)"(\.[^"]+)\.js"/g))
      reached.add(join(dirname(path), `${imported}.d.ts`));
  }
  for (const name of readdirSync(dist, { recursive: true, encoding: "utf8" }))
    if (name.endsWith(".d.ts") && !reached.has(join(dist, name))) rmSync(join(dist, name));
}

function finishEntryPoints() {
  const { exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const entryPoints = Object.entries(exports).filter(([, entryPoint]) => typeof entryPoint !== "string");
  for (const [name, entryPoint] of entryPoints) {
    writeRequireEntry(entryPoint);
    if (!forBrowsers.includes(name)) askForNodeTypes(entryPoint);
  }
  dropUnreachableDeclarations(entryPoints.map(([, entryPoint]) => entryPoint));
}

/**
 * Pages load this file as it is, so it must hold all that it imports.
 * @param {string} name
 */
async function bundleForBrowsers(name) {
  // Only now, since a fresh clone has no packages when the build starts.
  const { build } = await import("esbuild");
  const outfile = join(dist, `${name}.js`);
  await build({
    entryPoints: [outfile],
    outfile,
    allowOverwrite: true,
    bundle: true,
    format: "esm",
    // Not the other, whose errors a program meets while it is written, with their line of source.
    minify: name === "./infer",
  });
}

/** Makes dist/ afresh. */
export async function buildDist() {
  rmSync(dist, { recursive: true, force: true });
  runPackage("typescript/bin/tsc", ["--project", "tsconfig.json"]);
  runPackage("typescript/bin/tsc", ["--project", "src/servers/dashboard/page"]);
  await Promise.all(forBrowsers.map(bundleForBrowsers));
  await mergeModules(dist);
  finishEntryPoints();
  cpSync(join(root, "src/servers/dashboard/static"), join(dist, "servers/dashboard/static"), { recursive: true });
  cpSync(join(root, "binding.gyp"), join(dist, "binding.gyp"));
  chmodSync(join(dist, "cli/main.js"), 0o755);
}
