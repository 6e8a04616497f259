// Cross-builds the release binaries of the platforms named as arguments, or of all, into prebuilds/.
// zig keeps the objects in its cache, and compiles again only what a change reaches.
import { execFile } from "node:child_process";
import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { basename, join, relative, resolve } from "node:path";
import { promisify } from "node:util";
import { place } from "./lib/compiling.js";
import { condaPackage } from "./lib/conda.js";
import { installPackages } from "./lib/install.js";
import { licensesOf } from "./lib/licenses.js";
import { platformsNamed } from "./lib/platforms.js";
import { cacheFolder, root } from "./lib/run.js";

/** @typedef {import("./lib/platforms.js").Platform} Platform */
/** @typedef {{ source: string, flags: string[] }} Unit */

const platforms = platformsNamed(process.argv.slice(2));
installPackages();
const zigVersion = "0.15.2";
const zigProgram = process.env.ZIG ?? join(condaPackage(`zig=${zigVersion}`), "zig");
const zigCache = join(cacheFolder, "zig");
const zigSources = await findZigSources();
const nodeApi = "node_modules/node-api-headers";
const folder = ".build/prebuilt";
const jobs = Number(process.env.JOBS) || availableParallelism();

/** @param {Platform} platform */
function platformFlags({ system, triple }) {
  // macOS wants the frame pointers that zig keeps by default. It would also join our libc++'s weak symbols
  // with those of its own, if they had the same names.
  const own =
    system === "darwin" ? ["-U_LIBCPP_ABI_NAMESPACE", "-D_LIBCPP_ABI_NAMESPACE=__whorl"] : ["-fomit-frame-pointer"];
  return ["-target", triple, "-O3", "-g0", "-fPIC", ...own, "-ffunction-sections", "-fdata-sections"];
}

// CMakeLists.txt and binding.gyp have the same. Without -Xclang, zig would turn -O3 into -O2.
const addonFlags = [
  ...["-std=c++20", "-Xclang", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"],
  ...["-Wall", "-Wextra", "-Werror", "-Inative"],
  ...["-isystem", "node_modules/node-addon-api", "-isystem", `${nodeApi}/include`],
  ...["-DBUILDING_NODE_EXTENSION", "-DNAPI_VERSION=8", "-DNAPI_CPP_EXCEPTIONS", "-DNODE_ADDON_API_CPP_EXCEPTIONS_ALL"],
  "-DNODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS",
  // musl gives a thread only 128 kB of stack.
  "-Wframe-larger-than=40000",
];

// Those with which zig builds the same files.
const runtimeFlags = [
  ...["-std=c++23", "-fvisibility=hidden", "-fvisibility-inlines-hidden", "-faligned-allocation", "-w"],
  ...["-D_LIBCPP_BUILDING_LIBRARY", "-DLIBCXX_BUILDING_LIBCXXABI", `-I${zigSources}`, `-I${zigSources}/libcxx/src`],
];

const abiFlags = [
  ...["-D_LIBCXXABI_BUILDING_LIBRARY", "-DLIBCXXABI_NON_DEMANGLING_TERMINATE"],
  // Or macOS would give the addon the host's `new`, whose exceptions are another runtime's.
  "-fvisibility-global-new-delete=force-hidden",
];

/** @param {string[]} args */
async function zig(args) {
  const env = { ...process.env, ZIG_GLOBAL_CACHE_DIR: zigCache, ZIG_LOCAL_CACHE_DIR: zigCache };
  const { stdout } = await promisify(execFile)(zigProgram, args, { cwd: root, env }).catch((error) => {
    throw new Error(`zig ${args.slice(0, 3).join(" ")} failed\n${error.stderr || error.message}`);
  });
  return stdout;
}

/** The folder of zig's libraries. scripts/runtime names the files of one version. */
async function findZigSources() {
  const settings = await zig(["env"]);
  const folder = settings.match(/\.lib_dir = (".*"),/)?.[1];
  if (!folder || !settings.includes(`.version = "${zigVersion}"`)) throw new Error(`ZIG must be zig ${zigVersion}`);
  return resolve(root, JSON.parse(folder));
}

/**
 * Joins each list of sources into one unit, so that the standard headers are compiled once for it.
 * The kernels of an instruction set stay alone: see native/backends/cpu/simd/prelude.h.
 * @returns {Unit[]}
 */
function compilationUnits() {
  /** @type {Record<string, string[]>} */
  const sources = JSON.parse(readFileSync(join(root, "native/sources.json"), "utf8"));
  const { library = [], cpu = [], bindings = [], cpuBindings = [] } = sources;
  const isKernels = (/** @type {string} */ source) => basename(source).startsWith("isa_");
  const isCheck = (/** @type {string} */ source) => source.startsWith("native/checks/");
  const joined = (/** @type {string} */ name, /** @type {string[]} */ list, flags = addonFlags) => {
    const lines = list.map((each) => `#include "${each.replace("native/", "")}"\n`);
    writeFileSync(join(root, folder, `${name}.cpp`), lines.join(""));
    return { source: `${folder}/${name}.cpp`, flags };
  };
  return [
    joined(
      "library",
      library.filter((each) => !isCheck(each)),
    ),
    joined(
      "cpu",
      cpu.filter((each) => !isKernels(each)),
    ),
    joined("bindings", [...bindings, ...cpuBindings]),
    ...cpu.filter(isKernels).map((source) => ({ source, flags: addonFlags })),
    // Built for size, since every install holds six copies. Linked last, so that inline functions keep their fast copies.
    joined("checks", library.filter(isCheck), [...addonFlags, "-Xclang", "-Os"]),
    { source: "scripts/runtime/libcxx.cpp", flags: runtimeFlags },
    { source: "scripts/runtime/streams.cpp", flags: [...runtimeFlags, "-Xclang", "-Os"] },
    { source: "scripts/runtime/libcxxabi.cpp", flags: [...runtimeFlags, ...abiFlags] },
  ];
}

/**
 * @param {Platform} platform
 * @param {Unit[]} units
 * @returns {Promise<string[]>} The object files.
 */
async function compile(platform, units) {
  const objectOf = (/** @type {Unit} */ { source }) => `${folder}/${platform.name}/${basename(source, ".cpp")}.o`;
  const waiting = units.values();
  const work = async () => {
    for (const unit of waiting) {
      await zig(["c++", ...platformFlags(platform), ...unit.flags, "-c", unit.source, "-o", objectOf(unit)]);
    }
  };
  // Lets the other compilers finish, so that none outlives a failure.
  const outcomes = await Promise.allSettled(Array.from({ length: jobs }, work));
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  return units.map(objectOf);
}

/**
 * How the system's linker leaves Node-API to the host, drops what is unused, and exports only the entry points.
 * @param {Platform} platform
 */
async function linkFlags({ name, system }) {
  if (system === "darwin") return ["-Wl,-undefined,dynamic_lookup", "-Wl,-dead_strip"];
  if (system !== "win32") return ["-lunwind", "-Wl,--gc-sections", "-Wl,--version-script=scripts/runtime/exports.map"];
  const imports = `${folder}/${name}/node.lib`;
  await zig(["dlltool", "-m", "i386:x86-64", "-D", "node.exe", "-d", `${nodeApi}/def/node_api.def`, "-l", imports]);
  return [imports, "-lunwind", "-Wl,--gc-sections"];
}

mkdirSync(join(root, folder), { recursive: true });
const units = compilationUnits();
for (const platform of platforms) {
  const { name, triple, binary } = platform;
  const linked = `${folder}/${name}/whorl.node`;
  mkdirSync(join(root, folder, name), { recursive: true });
  const objects = await compile(platform, units);
  await zig([
    "cc",
    "-target",
    triple,
    "-O3",
    "-s",
    "-shared",
    ...objects,
    ...(await linkFlags(platform)),
    "-o",
    linked,
  ]);
  place(join(root, linked), binary);
  writeFileSync(platform.licenses, licensesOf(platform, zigSources));
  console.log(`${relative(root, binary)}: ${Math.round(statSync(binary).size / 1000)} kB`);
}
