// Builds test/native and runs it in the configurations named as arguments, or in both sanitizers'.
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { installPackages } from "./lib/install.js";
import { root, run } from "./lib/run.js";
import { buildSanitized } from "./lib/sanitized.js";

/**
 * @param {string} name
 * @param {string[]} settings
 */
function build(name, settings) {
  const folder = join(root, ".build", name);
  const quietly = ["--log-level=WARNING", "-DCMAKE_RULE_MESSAGES=OFF"];
  run("cmake", ["-S", root, "-B", folder, ...quietly, "-DWHORL_WERROR=ON", ...settings]);
  run("cmake", ["--build", folder, "--target", "native_tests", "--parallel", String(availableParallelism())]);
  return folder;
}

const release = "-DCMAKE_BUILD_TYPE=Release";

/** @type {Record<string, { build(): string, launcher?: string[], only?: string[] }>} */
const configurations = {
  address: { build: () => buildSanitized("native_tests") },
  thread: {
    build: () => build("thread", ["-DWHORL_SANITIZE=thread"]),
    // ThreadSanitizer cannot start under the address randomisation of recent Linux kernels.
    launcher: process.platform === "linux" ? ["setarch", "--addr-no-randomize"] : [],
    only: ["thread pool:", "ppo:", "transformer:"],
  },
  clang: { build: () => build("clang", ["-DCMAKE_CXX_COMPILER=clang++", release]) },
  // NEON, with Debian's g++-aarch64-linux-gnu and qemu-user.
  arm64: {
    build: () => build("arm64", ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++", release]),
    launcher: ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
    only: ["operations:", "ppo:", "transformer:", "numbers:"],
  },
};

installPackages();
for (const name of process.argv.length > 2 ? process.argv.slice(2) : ["address", "thread"]) {
  const configuration = configurations[name];
  if (!configuration) throw new Error(`The configurations are ${Object.keys(configurations).join(", ")}; got ${name}`);
  const { launcher = [], only = [] } = configuration;
  const [command = "", ...args] = [...launcher, join(configuration.build(), "native_tests"), ...only];
  run(command, args);
}
