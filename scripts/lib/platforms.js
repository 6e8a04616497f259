import { join } from "node:path";
import { root } from "./run.js";

/**
 * @typedef {object} Platform
 * @property {string} name
 * @property {"glibc" | "musl" | "darwin" | "win32"} system
 * @property {"x64" | "arm64"} arch
 * @property {string} triple zig's name for it, with the oldest version of the system that it runs on.
 * @property {string} binary Its path in prebuildify's layout.
 * @property {string} licenses The path of the notices that go with it. Each binary has its own, so that builds can be merged.
 */

export const oldestGlibc = "2.28";
export const oldestMacos = "11.0";

/** @type {[string, Platform["system"], Platform["arch"], string, string][]} */
const table = [
  ["linux-x64", "glibc", "x64", `x86_64-linux-gnu.${oldestGlibc}`, "linux-x64/whorl.glibc.node"],
  ["linux-x64-musl", "musl", "x64", "x86_64-linux-musl", "linux-x64/whorl.musl.node"],
  ["linux-arm64", "glibc", "arm64", `aarch64-linux-gnu.${oldestGlibc}`, "linux-arm64/whorl.glibc.node"],
  ["win32-x64", "win32", "x64", "x86_64-windows-gnu", "win32-x64/whorl.node"],
  ["darwin-arm64", "darwin", "arm64", `aarch64-macos.${oldestMacos}`, "darwin-arm64/whorl.node"],
  ["darwin-x64", "darwin", "x64", `x86_64-macos.${oldestMacos}`, "darwin-x64/whorl.node"],
];

/** @type {Platform[]} */
const platforms = table.map(([name, system, arch, triple, file]) => {
  const binary = join(root, "prebuilds", file);
  return { name, system, arch, triple, binary, licenses: binary.replace(/\.node$/, ".licenses.txt") };
});

/**
 * @param {string[]} names
 * @returns {Platform[]} Those named, or all of them for no names.
 */
export function platformsNamed(names) {
  if (names.length === 0) return platforms;
  return names.map((name) => {
    const platform = platforms.find((each) => each.name === name);
    if (!platform) throw new Error(`The platforms are ${platforms.map((each) => each.name).join(", ")}; got ${name}`);
    return platform;
  });
}
