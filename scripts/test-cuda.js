// Tests the CUDA backend on the emulator, and on the GPU if there is one.
import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { buildCudaAddon } from "./lib/addon.js";
import { root, run, runPackage } from "./lib/run.js";
import { buildSanitized, sanitizerPreload } from "./lib/sanitized.js";

/** @param {string} title */
const announce = (title) => console.error(`\n-- ${title}`);

/** @param {Record<string, string>} env */
function testApi(env) {
  runPackage("vitest/vitest.mjs", ["run", "--project", "cuda"], { env: { ...process.env, ...env } });
}

announce("Compiling with nvcc");
buildCudaAddon();

announce("The kernels and their launch code, emulated under ASan and UBSan");
const folder = buildSanitized("emulated");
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
testApi({ WHORL_TEST_EMULATOR: join(folder, "Release/whorl-cuda.node"), WHORL_TEST_PRELOAD: sanitizerPreload() });

const doctor = execFileSync(process.execPath, [join(root, "dist/cli/main.js"), "doctor", "--json"], {
  encoding: "utf8",
});
const { gpu, reason } = JSON.parse(doctor).cuda;
announce(gpu ? `The TypeScript API and the self-test on the ${gpu.name}` : `Nothing ran on a GPU, since ${reason}`);
if (gpu) testApi({});
