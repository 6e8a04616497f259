import { addon } from "./addon.js";
import { cudaAddon, cudaAddonInUse } from "./cuda.js";
import { addonFor, type ChosenDevice } from "./device.js";
import type { HeldMemory } from "./types.js";

export function instructionSets(): { active: string; supported: string[] } {
  return addon().instructionSets();
}

export function heldMemory(): { cpu: HeldMemory; gpu: HeldMemory | undefined } {
  return { cpu: addon().heldMemory(), gpu: cudaAddonInUse()?.heldMemory() };
}

function casesFor(device: ChosenDevice, benchmark: boolean): { name: string; index: number }[] {
  return addonFor(device)
    .listCases()
    .flatMap((entry, index) => (entry.benchmark === benchmark ? [{ name: entry.name, index }] : []));
}

export interface SelfTest {
  device: ChosenDevice;
  passed: boolean;
  cases: number;
  failures: { name: string; isa: string; error: number }[];
}

/** Checks every operation against its float64 reference, on the GPU or on each instruction set that runs here. */
export function selfTest(device: ChosenDevice, threads: number): SelfTest {
  const results = (device === "cuda" ? [device] : instructionSets().supported).flatMap((isa) =>
    // An extension, which follows a "+", changes only the products with frozen weights.
    casesFor(device, false)
      .filter(({ name }) => !isa.includes("+") || name.startsWith("project"))
      .map(({ name, index }) => ({
        name,
        isa,
        ...addonFor(device).runCase(index, isa, threads, 0),
      })),
  );
  const failures = results.filter(({ passed }) => !passed).map(({ name, isa, error }) => ({ name, isa, error }));
  return { device, passed: failures.length === 0, cases: results.length, failures };
}

export interface KernelTiming {
  name: string;
  /** Whether it gave the reference's result before it was timed. */
  correct: boolean;
  seconds: number;
  /** The least that one run must compute and move, or 0 where that is not counted. */
  flops: number;
  bytes: number;
  /** Whether it runs on one thread, however many there are. */
  oneThread: boolean;
}

/** Times the benchmark cases whose names hold `filter`, for about `seconds` each. */
export function* timeKernels(
  device: ChosenDevice,
  filter: string,
  threads: number,
  seconds: number,
): Generator<KernelTiming> {
  for (const { name, index } of casesFor(device, true).filter((entry) => entry.name.includes(filter))) {
    const {
      passed,
      flops,
      bytes,
      oneThread,
      seconds: each = Number.NaN,
    } = addonFor(device).runCase(index, instructionSets().active, threads, seconds);
    yield { name, correct: passed, seconds: each, flops, bytes, oneThread };
  }
}

/** The size of read that no cache holds. */
const beyondCaches = 2 ** 28;

/** What this machine does in a second at best: fused multiply-adds, reads of so many bytes, or GAE's reads and writes. */
export function measureCeiling(
  ceiling: "flops" | "readBytes" | "gaeBytes",
  threads: number,
  seconds: number,
  bytes = beyondCaches,
): number {
  return addon().measureCeiling(ceiling, threads, seconds, Math.min(bytes, beyondCaches));
}

/** The same for the GPU: fused multiply-adds, or the bytes that a large copy reads and writes. */
export function measureGpuCeiling(ceiling: "flops" | "copyBytes", seconds: number): number {
  return cudaAddon().measureCeiling(ceiling, seconds);
}
