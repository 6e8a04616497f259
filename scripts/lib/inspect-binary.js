// What a prebuilt binary asks of the system, and what it shows to it, read with LLVM's tools.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { oldestGlibc, oldestMacos } from "./platforms.js";

/** @typedef {import("./platforms.js").Platform} Platform */

/** @type {Record<string, string[]>} */
const version8 = createRequire(import.meta.url)("node-api-headers").symbols.v8;
const nodeApi = Object.values(version8).flat();
const entryPoints = ["napi_register_module_v1", "node_api_module_get_api_version_v1"];

/**
 * @param {string} tool
 * @param {string[]} args
 */
const llvm = (tool, ...args) => execFileSync(`llvm-${tool}`, args, { encoding: "utf8" });

/**
 * @param {string} text
 * @param {RegExp} pattern
 */
const captures = (text, pattern) => [...text.matchAll(pattern)].map(([, captured = ""]) => captured);

/**
 * @param {string} what
 * @param {string[]} found
 * @param {(name: string) => boolean} isAllowed
 */
function requireOnly(what, found, isAllowed) {
  assert(found.length > 0, `Found no ${what}`);
  const others = found.filter((name) => !isAllowed(name));
  assert(others.length === 0, `Unexpected ${what}: ${others.join(", ")}`);
}

/**
 * @param {string} a
 * @param {string} b
 */
const byVersion = (a, b) => a.localeCompare(b, "en", { numeric: true });

/** @param {Platform} platform */
function inspectElf({ binary, system, arch }) {
  const headers = llvm("readobj", "--file-headers", "--dynamic-table", binary);
  assert.match(headers, arch === "x64" ? /EM_X86_64/ : /EM_AARCH64/);
  const libraries = captures(headers, /Shared library: \[(.+)\]/g);
  const ofLibc = system === "musl" ? /^libc\.so$/ : /^(lib(c|m|dl|pthread)|ld-linux[\w-]*)\.so\.\d$/;
  requireOnly("libraries", libraries, (name) => ofLibc.test(name));
  assert.deepEqual(captures(llvm("nm", "--dynamic", "--defined-only", binary), / \w (\w+)/g), entryPoints);

  // glibc gives each of its symbols a version. musl does not, so there only loading shows that none is missing.
  const imports = captures(llvm("nm", "--dynamic", "--undefined-only", binary), / U (\S+)/g);
  const isOfLibc = (/** @type {string} */ name) =>
    system === "musl" ? !/^(_Z|_Unwind_|napi_|node_api_)/.test(name) : name.includes("@GLIBC_");
  requireOnly("imports", imports, (name) => nodeApi.includes(name) || isOfLibc(name));
  if (system === "musl") return "needs musl only";
  const newest =
    captures(imports.join(), /@GLIBC_([\d.]+)/g)
      .sort(byVersion)
      .at(-1) ?? "";
  assert(byVersion(newest, oldestGlibc) <= 0, `It needs glibc ${newest}`);
  return `needs glibc ${newest}: ${libraries.join(", ")}`;
}

/** @param {Platform} platform */
function inspectPe({ binary }) {
  const report = llvm("readobj", "--file-headers", "--coff-imports", "--coff-exports", binary);
  assert.match(report, /IMAGE_FILE_MACHINE_AMD64/);
  const libraries = captures(report, /Import \{\s+Name: (\S+)/g);
  requireOnly("libraries", libraries, (name) => /^(node\.exe|kernel32\.dll|api-ms-win-crt-.*)$/i.test(name));
  const fromNode = captures(report.match(/Name: node\.exe[^}]+/)?.[0] ?? "", /Symbol: (\S+)/g);
  requireOnly("imports", fromNode, (name) => nodeApi.includes(name));
  assert.deepEqual(captures(report, /Export \{[^}]+Name: (\S+)/g), entryPoints);
  return "needs node.exe, kernel32 and the Universal C Runtime";
}

/**
 * macOS on arm64 kills a process that maps a page whose hash differs from the signature's.
 * @param {Buffer} file
 * @param {number} start Of the signature: a table of blobs, the first of which lists the hashes.
 */
function requireSigned(file, start) {
  const directory = file.subarray(start + file.readUInt32BE(start + 16));
  assert.equal(directory.readUInt32BE(0), 0xfade0c02, "The signature has no code directory");
  const [hashes, signedBytes] = [directory.readUInt32BE(16), directory.readUInt32BE(32)];
  const pageBytes = 2 ** directory.readUInt8(39);
  assert.equal(signedBytes, start, "The signature does not cover the file");
  for (let page = 0; page * pageBytes < signedBytes; page++) {
    const contents = file.subarray(page * pageBytes, Math.min((page + 1) * pageBytes, signedBytes));
    const signed = directory.subarray(hashes + 32 * page, hashes + 32 * (page + 1));
    assert(createHash("sha256").update(contents).digest().equals(signed), `Page ${page} differs from its signature`);
  }
}

/** @param {Platform} platform */
function inspectMachO({ binary, arch }) {
  const headers = llvm("objdump", "--macho", "--private-headers", binary);
  assert.match(headers, arch === "x64" ? /MH_MAGIC_64\s+X86_64\s.*DYLIB/ : /MH_MAGIC_64\s+ARM64\s.*DYLIB/);
  assert.deepEqual(captures(headers, /minos (\S+)/g), [oldestMacos]);
  assert.deepEqual(captures(headers, /LC_LOAD_\w*DYLIB\s+cmdsize \d+\s+name (\S+)/g), ["/usr/lib/libSystem.B.dylib"]);
  assert.match(headers, /sectname __unwind_info/, "Exceptions need an unwind table");
  const exported = captures(llvm("objdump", "--macho", "--exports-trie", binary), /^0x\w+\s+_(\w+)/gm);
  const linkersOwn = ["__dso_handle", "_mh_dylib_header"];
  assert.deepEqual(exported.filter((name) => !linkersOwn.includes(name)).sort(), entryPoints);
  const weak = captures(llvm("objdump", "--macho", "--weak-bind", binary), / (__Z\w+)$/gm);
  const shared = weak.filter((name) => !/whorl|Napi/.test(name));
  assert.deepEqual(shared, [], "The system's libc++ would replace these symbols");

  // The linker leaves whatever it cannot find to be looked up at run time, so only this shows a missing symbol.
  const imports = llvm("nm", "--format=darwin", "--undefined-only", binary).trim().split("\n");
  const fromHost = imports.filter((line) => !line.endsWith("(from libSystem)"));
  requireOnly("imports", captures(fromHost.join("\n"), /external _?(\S+)/g), (name) => nodeApi.includes(name));
  if (arch === "arm64") {
    const [start] = captures(headers, /LC_CODE_SIGNATURE\s+cmdsize \d+\s+dataoff (\d+)/g);
    assert(start, "It is not signed");
    requireSigned(readFileSync(binary), Number(start));
  }
  return `needs libSystem of macOS ${oldestMacos}${arch === "arm64" ? ", and is signed" : ""}`;
}

/**
 * Throws unless the binary is for its platform, needs only Node-API 8 and the system's C library, and exports
 * only the entry points.
 * @param {Platform} platform
 * @returns {string} What it needs.
 */
export function inspectBinary(platform) {
  return { glibc: inspectElf, musl: inspectElf, win32: inspectPe, darwin: inspectMachO }[platform.system](platform);
}
