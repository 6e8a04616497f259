// Builds test/native and runs it in the configurations named as arguments, or in both sanitizers'.
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { root, run } from "./lib/run.js";

/** @type {Record<string, { cmake: string[], launcher?: string[], only?: string[] }>} */
const configurations = {
  address: { cmake: ["-DWHORL_SANITIZE=address,undefined"] },
  thread: {
    cmake: ["-DWHORL_SANITIZE=thread"],
    // ThreadSanitizer cannot start under the address randomisation of recent Linux kernels.
    launcher: process.platform === "linux" ? ["setarch", "--addr-no-randomize"] : [],
    only: ["thread pool:", "ppo:", "transformer:"],
  },
  clang: { cmake: ["-DCMAKE_CXX_COMPILER=clang++", "-DCMAKE_BUILD_TYPE=Release"] },
  // NEON, with Debian's g++-aarch64-linux-gnu and qemu-user.
  arm64: {
    cmake: ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++", "-DCMAKE_BUILD_TYPE=Release"],
    launcher: ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
    only: ["operations:", "ppo:", "transformer:", "numbers:"],
  },
};

const names = process.argv.length > 2 ? process.argv.slice(2) : ["address", "thread"];
for (const name of names) {
  const configuration = configurations[name];
  if (!configuration) throw new Error(`The configurations are ${Object.keys(configurations).join(", ")}; got ${name}`);
  const folder = join(root, ".build", name);
  run("cmake", [
    "-S",
    root,
    "-B",
    folder,
    "--log-level=WARNING",
    "-DWHORL_WERROR=ON",
    "-DCMAKE_RULE_MESSAGES=OFF",
    ...configuration.cmake,
  ]);
  run("cmake", ["--build", folder, "--parallel", String(availableParallelism())]);
  const [command = "", ...args] = [
    ...(configuration.launcher ?? []),
    join(folder, "native_tests"),
    ...(configuration.only ?? []),
  ];
  run(command, args);
}
