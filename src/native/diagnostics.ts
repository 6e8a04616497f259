import { addon } from "./addon.js";

export function instructionSets(): { active: string; supported: string[] } {
  return addon().instructionSets();
}

function casesFor(benchmark: boolean): { name: string; index: number }[] {
  return addon()
    .listCases()
    .flatMap((entry, index) => (entry.benchmark === benchmark ? [{ name: entry.name, index }] : []));
}

export interface SelfTest {
  passed: boolean;
  cases: number;
  failures: { name: string; isa: string; error: number }[];
}

/** Checks every operation against its float64 reference, on each instruction set that runs here. */
export function selfTest(threads: number): SelfTest {
  const results = instructionSets().supported.flatMap((isa) =>
    casesFor(false).map(({ name, index }) => ({ name, isa, ...addon().runCase(index, isa, threads, 0) })),
  );
  const failures = results.filter(({ passed }) => !passed).map(({ name, isa, error }) => ({ name, isa, error }));
  return { passed: failures.length === 0, cases: results.length, failures };
}

export interface KernelTiming {
  name: string;
  /** Whether it gave the reference's result before it was timed. */
  correct: boolean;
  seconds: number;
  flopsPerSecond: number | null;
  bytesPerSecond: number | null;
}

/** Times the benchmark cases whose names hold `filter`, for about `seconds` each. */
export function* timeKernels(filter: string, threads: number, seconds: number): Generator<KernelTiming> {
  for (const { name, index } of casesFor(true).filter((entry) => entry.name.includes(filter))) {
    const {
      passed,
      flops,
      bytes,
      seconds: each = Number.NaN,
    } = addon().runCase(index, instructionSets().active, threads, seconds);
    yield {
      name,
      correct: passed,
      seconds: each,
      flopsPerSecond: flops ? flops / each : null,
      bytesPerSecond: bytes ? bytes / each : null,
    };
  }
}

/** What this machine does in a second at best: fused multiply-adds, reads, or GAE's reads and writes. */
export function measureCeiling(ceiling: "flops" | "readBytes" | "gaeBytes", threads: number, seconds: number): number {
  return addon().measureCeiling(ceiling, threads, seconds);
}
