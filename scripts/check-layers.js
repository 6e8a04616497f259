// The rule that imports point one way. Biome's own rule for this matches an import's text, not the folder that it leads
// to, and cannot read C++; Biome does refuse cycles among files. Given a folder, this checks that in place of the checkout.
import { readdirSync, readFileSync } from "node:fs";
import { join, posix, sep } from "node:path";
import { root } from "./lib/run.js";

/**
 * From the bottom up. A file may import from its own folder and from lower layers, and so not from a folder beside it.
 * Its own folder is the deepest one named here that holds it.
 */
const layers = {
  src: [
    ["core"],
    ["io"],
    ["envs"],
    ["policies", "llm"],
    ["training", "envs/profile"],
    ["algorithms/ppo", "algorithms/search"],
    ["algorithms/grpo"],
    ["tasks/trading", "tasks/calibration"],
    ["runs"],
    ["servers/jobs", "servers/openenv", "servers/dashboard", "servers/model"],
    ["servers/sweep"],
    ["cli"],
    ["(entry points)"],
  ],
  native: [
    ["core"],
    ["ops"],
    ["nn", "rl/envs"],
    ["rl", "llm"],
    ["checks"],
    ["backends/cpu", "backends/cuda"],
    ["bindings"],
  ],
};

const { exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const entryPoints = Object.keys(exports).map((path) => (path === "." ? "index" : path.slice(2)));
const imports = /(?:\bfrom |\bimport ?\(?)\s*"(\.\.?\/[^"]+)"|^#include "([^"]+)"/gm;

/**
 * @param {string} path Within src/ or native/.
 * @param {string[][]} stack
 */
function folderOf(path, stack) {
  const { dir, name } = posix.parse(path);
  if (dir === "" && entryPoints.includes(name)) return "(entry points)";
  const holders = stack.flat().filter((folder) => path.startsWith(`${folder}/`));
  return holders.sort().at(-1) ?? (dir || path);
}

/**
 * @param {string} file Within src/ or native/.
 * @param {string} text
 * @param {string[][]} stack
 * @returns {Generator<string, void, void>}
 */
function* faultsOf(file, text, stack) {
  const heightOf = (/** @type {string} */ folder) => stack.findIndex((layer) => layer.includes(folder));
  const own = folderOf(file, stack);
  if (heightOf(own) < 0) return yield `1: ${own} has no layer in scripts/check-layers.js`;
  for (const { 1: imported, 2: included = "", index } of text.matchAll(imports)) {
    const path = imported ?? included;
    const isRelative = path.startsWith(".") || !path.includes("/");
    const other = folderOf(isRelative ? posix.join(posix.dirname(file), path) : path, stack);
    if (other !== own && heightOf(other) >= heightOf(own))
      yield `${text.slice(0, index).split("\n").length}: ${own} may not import ${path}, since ${other} is not below it`;
  }
}

const checkout = process.argv[2] ?? root;
for (const [tree, stack] of Object.entries(layers)) {
  for (const name of readdirSync(join(checkout, tree), { recursive: true, encoding: "utf8" })) {
    if (!/\.(ts|cpp|cu|cuh|h|inc)$/.test(name)) continue;
    const file = name.replaceAll(sep, "/");
    for (const fault of faultsOf(file, readFileSync(join(checkout, tree, name), "utf8"), stack)) {
      console.error(`${tree}/${file}:${fault}`);
      process.exitCode = 1;
    }
  }
}
