import { defineConfig } from "vitest/config";

// scripts/test-cuda.js sets these. Without them, the cuda project needs a GPU.
const { WHORL_TEST_EMULATOR: emulator, WHORL_TEST_PRELOAD: preload } = process.env;
const emulated = { WHORL_CUDA_ADDON: emulator, LD_PRELOAD: preload, ASAN_OPTIONS: "detect_leaks=0" };

export default defineConfig({
  test: {
    testTimeout: 60_000,
    hookTimeout: 600_000,
    projects: [
      {
        extends: true,
        test: {
          name: "unit",
          include: ["test/**/*.test.ts"],
          exclude: ["test/interop/**", "test/cuda/**"],
          env: { WHORL_CUDA_ADDON: "absent.node" },
        },
      },
      { extends: true, test: { name: "interop", include: ["test/interop/**/*.test.ts"] } },
      {
        extends: true,
        test: { name: "cuda", include: ["test/cuda/*.test.ts"], testTimeout: 600_000, env: emulator ? emulated : {} },
      },
    ],
  },
});
