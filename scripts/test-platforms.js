// Checks the binaries in prebuilds/ of the platforms named as arguments, or of all: what each needs of its
// system, and that it passes the self-test and trains, on this machine or under an emulator.
import assert from "node:assert/strict";
import { closeSync, cpSync, existsSync, mkdirSync, openSync, readFileSync, rmSync } from "node:fs";
import { join, relative } from "node:path";
import { buildDist } from "./lib/dist.js";
import { foreignNode } from "./lib/foreign-node.js";
import { inspectBinary } from "./lib/inspect-binary.js";
import { platformsNamed } from "./lib/platforms.js";
import { root, run } from "./lib/run.js";

/** @typedef {import("./lib/platforms.js").Platform} Platform */
/** @typedef {import("./lib/foreign-node.js").Runner} Runner */

const whorl = "../dist/cli/main.js";

/** Of test/platforms/exercise.js. */
const allParts = ["learnsAndResumes", "trainsInWorkers", "runsJobs", "locksAFolder"];
/** @type {Record<string, string[]>} */
const beyond = {
  // These depend on the system and not on the processor, and a job's process would start without the emulator.
  qemu: ["trainsInWorkers", "runsJobs", "locksAFolder"],
  // Node takes the loader that started it for its own program.
  "Debian 13's musl": ["runsJobs"],
  // Wine 8 lets a second server take the name of a pipe, which is the lock.
  Wine: ["locksAFolder"],
};

/**
 * A copy of the package with no other binary, so that the loader cannot choose a development build.
 * @param {Platform} platform
 * @returns {string} An empty folder in it.
 */
function stage({ name, binary }) {
  const copy = join(root, ".build/platforms", name);
  rmSync(copy, { recursive: true, force: true });
  cpSync(join(root, "dist"), join(copy, "dist"), { recursive: true, filter: (path) => !/\.(node|ts|map)$/.test(path) });
  for (const file of ["package.json", relative(root, binary)]) cpSync(join(root, file), join(copy, file));
  cpSync(join(root, "test/platforms/exercise.js"), join(copy, "exercise.js"));
  mkdirSync(join(copy, "work"));
  return join(copy, "work");
}

/**
 * @param {Runner} runner
 * @param {string} cwd
 * @param {string[]} args Node's.
 * @param {{ env?: Record<string, string>, fails?: boolean }} [options]
 * @returns {string} What it printed, by way of files, since Node under Wine cannot use a Unix pipe.
 */
function runNode({ command: [program = "", ...launch], env: own }, cwd, args, { env, fails = false } = {}) {
  const paths = [join(cwd, "../stdout"), join(cwd, "../stderr")];
  const files = paths.map((path) => openSync(path, "w"));
  const printed = () => paths.map((path) => readFileSync(path, "utf8"));
  try {
    const options = { cwd, env: { ...process.env, WHORL_ISA: "", ...own, ...env }, timeout: 20 * 60_000 };
    run(program, [...launch, ...args], { ...options, stdio: ["ignore", ...files] });
  } catch (cause) {
    if (!fails) throw new Error(printed().join(""), { cause });
  } finally {
    for (const file of files) closeSync(file);
  }
  return (fails ? printed().join("") : printed()[0]) ?? "";
}

/**
 * @param {Runner} runner
 * @param {string} folder
 * @returns {string} The instruction set that passed.
 */
function selfTest(runner, folder) {
  return JSON.parse(runNode(runner, folder, [whorl, "doctor", "--self-test", "--json"])).cpu.isa;
}

/** @param {Platform} platform */
function isThisMachine({ system, arch }) {
  const report = /** @type {{ header: { glibcVersionRuntime?: string } }} */ (process.report.getReport());
  const libc = report.header.glibcVersionRuntime ? "glibc" : "musl";
  return arch === process.arch && system === (process.platform === "linux" ? libc : process.platform);
}

/** @param {Platform} platform */
function check(platform) {
  const tell = (/** @type {string} */ finding) => console.log(`${platform.name}: ${finding}`);
  if (!existsSync(platform.binary)) throw new Error(`First run: npm run prebuild:all -- ${platform.name}`);
  tell(process.platform === "linux" ? inspectBinary(platform) : "not inspected, which is done on Linux");

  const runner = isThisMachine(platform) ? { name: "this Node", command: [process.execPath] } : foreignNode(platform);
  if (!runner) return tell("not run, since this machine has no emulator for it");
  const folder = stage(platform);
  tell(`passes the self-test with ${selfTest(runner, folder)} under ${runner.name}`);

  // The message is made in C++ and thrown there, so this needs the binary's own unwinder.
  const refusal = runNode(runner, folder, [whorl, "doctor"], { env: { WHORL_ISA: "none" }, fails: true });
  assert.match(refusal, /WHORL_ISA must be an instruction set of this processor \(.+\); got "none"/);

  const parts = allParts.filter((part) => !beyond[runner.name]?.includes(part));
  runNode(runner, folder, ["../exercise.js", ...parts]);
  tell(`passes ${parts.join(", ")}`);

  if (runner.name === "qemu") {
    const newest = {
      ...runner,
      command: runner.command.map((word) => (word === "cortex-a53" ? "max,sve=off,pauth=off" : word)),
    };
    assert.equal(selfTest(newest, folder), "neon+i8mm");
    tell("passes the self-test with dotprod, i8mm and BFMMLA");
  }

  if (platform.name !== "linux-x64" || !isThisMachine(platform)) return;
  const withoutAvx = { name: "qemu", command: ["qemu-x86_64", "-cpu", "Nehalem", process.execPath] };
  assert.equal(selfTest(withoutAvx, folder), "baseline");
  runNode(withoutAvx, folder, ["../exercise.js", "learnsAndResumes"]);
  tell("passes the self-test and learnsAndResumes on a processor without AVX");
}

const platforms = platformsNamed(process.argv.slice(2));
if (!existsSync(join(root, "dist/cli/main.js"))) await buildDist();
for (const platform of platforms) check(platform);
