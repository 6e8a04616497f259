import { availableParallelism } from "node:os";
import { resolve } from "node:path";
import { defineConfig } from "vitest/config";
import { LongestFirst } from "./test/support/longest-first.js";
import { newestClients, newestOpenAi } from "./test/support/newest-clients.js";

// scripts/test-cuda.js sets these. Without them, the cuda project needs a GPU.
const { WHORL_TEST_EMULATOR: emulator, WHORL_TEST_PRELOAD: preload } = process.env;
const emulated = { WHORL_CUDA_ADDON: emulator, LD_PRELOAD: preload, ASAN_OPTIONS: "detect_leaks=0" };

export default defineConfig({
  test: {
    // One more than the cores, since many files spend their time waiting for a server or a timer.
    maxWorkers: availableParallelism() + 1,
    sequence: { sequencer: LongestFirst },
    // These only end what has hung, and must leave room for a machine that is busy with something else.
    expect: { poll: { timeout: 120_000 } },
    testTimeout: 300_000,
    hookTimeout: 600_000,
    // What runs keep for their user stays out of the real home folder.
    env: { XDG_STATE_HOME: resolve(".build/state") },
    projects: [
      {
        extends: true,
        test: {
          name: "unit",
          include: ["test/**/*.test.ts"],
          exclude: ["test/interop/**", "test/cuda/**"],
          // Reading extra certificates more than doubles Node's start-up, and these tests stay on loopback.
          env: { WHORL_CUDA_ADDON: "absent.node", NODE_EXTRA_CA_CERTS: "" },
        },
      },
      {
        extends: true,
        test: {
          name: "interop",
          include: ["test/interop/**/*.test.ts"],
          // Python's threads spin while they wait for one that has lost its core to another test.
          env: { WHORL_CUDA_ADDON: "absent.node", OMP_NUM_THREADS: "1" },
        },
      },
      {
        extends: true,
        plugins: [newestClients],
        test: {
          name: "interop-newest",
          include: ["test/interop/{openai-clients,rollouts}.test.ts"],
          env: { WHORL_CUDA_ADDON: "absent.node", WHORL_TEST_OPENAI: newestOpenAi },
        },
      },
      {
        extends: true,
        test: { name: "cuda", include: ["test/cuda/*.test.ts"], testTimeout: 600_000, env: emulator ? emulated : {} },
      },
    ],
  },
});
