// A reader with a fault of each kind, which the harness must report as that kind.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { FaultKind } from "./protocol.js";
import { sample } from "./sample.js";
import type { Target } from "./targets.js";

/** Its valid input does no harm, and any other does. */
function planted(kind: FaultKind, misbehave: () => unknown, more: Partial<Target> = {}) {
  const read = (input: Buffer) => input.toString() === "valid" || misbehave();
  return { kind, runs: 1, open: async () => [sample("planted", "valid", () => Buffer.from("damaged"), read)], ...more };
}

function loadFaultyModule(...flags: string[]): void {
  const source = fileURLToPath(new URL("planted.cpp", import.meta.url));
  const sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"];
  execFileSync("g++", [source, "-shared", "-fPIC", "-o", "planted.node", ...sanitizers, ...flags], {
    env: { PATH: process.env.PATH },
  });
  process.dlopen({ exports: {} }, resolve("planted.node"));
}

function hoard(): void {
  const kept: Buffer[] = [];
  for (;;) kept.push(Buffer.alloc(1e7, 1));
}

export const plantedTargets: Record<string, Target & { kind: FaultKind }> = {
  "a signal": planted("crash", () => process.kill(process.pid, "SIGKILL")),
  "an uncaught error": planted("crash", () => new Promise(() => setImmediate(() => JSON.parse("{")))),
  "an overrun": planted("sanitizer", () => loadFaultyModule("-DOVERRUN"), { sanitized: true }),
  "an overflow": planted("sanitizer", () => loadFaultyModule(), { sanitized: true }),
  "a quadratic pattern": planted("hang", () => /\s+x/.test(" ".repeat(1e6)), { caps: { cpuSeconds: 0.2 } }),
  "an endless wait": planted("hang", () => sleep(1e9), { caps: { idleSeconds: 0.2 } }),
  "an untouched buffer": planted("memory", () => Object.assign(globalThis, { planted: new ArrayBuffer(1e9) })),
  "a hoard": planted("memory", hoard, { caps: { residentBytes: 300e6, cpuSeconds: 60 } }),
  "a SyntaxError": planted("wrong error", () => JSON.parse("{")),
  "a wrong result": planted("invariant", () => assert.equal(Number("1,5"), 1.5)),
};
