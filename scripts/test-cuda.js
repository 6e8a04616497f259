// Tests the CUDA backend on the emulator, and on the GPU if there is one.
import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { buildCudaAddon, buildWithCmake } from "./lib/addon.js";
import { root, run, runPackage } from "./lib/run.js";

/** @param {string} title */
const announce = (title) => console.error(`\n-- ${title}`);

/** @param {Record<string, string>} env */
function testApi(env) {
  runPackage("vitest/vitest.mjs", ["run", "--project", "cuda"], { env: { ...process.env, ...env } });
}

announce("Compiling with nvcc");
buildCudaAddon();

announce("The kernels and their launch code, emulated under ASan and UBSan");
const settings = {
  WHORL_CUDA: "emulated",
  WHORL_WERROR: true,
  WHORL_SANITIZE: "address,undefined",
  CMAKE_CXX_COMPILER: "g++",
};
const folder = buildWithCmake("emulated-cuda", settings);
run(join(folder, "cuda_tests"), []);

announce("The same tests on faulty kernels, which must fail");
for (const { program, cases, symptom } of [
  { program: "without_barrier", cases: "case: gae", symptom: /FAILED case: gae/ },
  { program: "off_by_one", cases: "case: scale rewards", symptom: /heap-buffer-overflow.*scaleRewardsKernel/s },
]) {
  const { status, stdout, stderr } = spawnSync(join(folder, program), [cases], { encoding: "utf8" });
  if (status === 0 || !symptom.test(stdout + stderr)) throw new Error(`${program} was not caught:\n${stdout}${stderr}`);
  console.error(`${program} was caught`);
}

announce("The TypeScript API on the emulator");
// Node was not built with ASan, which must be loaded first and must find the C++ library there.
const libraries = ["libasan.so", "libstdc++.so"].map((name) =>
  execFileSync("g++", [`-print-file-name=${name}`], { encoding: "utf8" }).trim(),
);
testApi({ WHORL_TEST_EMULATOR: join(folder, "Release/whorl-cuda.node"), WHORL_TEST_PRELOAD: libraries.join(":") });

const doctor = execFileSync(process.execPath, [join(root, "dist/cli/main.js"), "doctor", "--json"], {
  encoding: "utf8",
});
const { gpu, reason } = JSON.parse(doctor).cuda;
announce(gpu ? `The TypeScript API and the self-test on the ${gpu.name}` : `Nothing ran on a GPU, since ${reason}`);
if (gpu) testApi({});
