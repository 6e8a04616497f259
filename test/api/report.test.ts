import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command, Option } from "commander";
import { expect, test } from "vitest";
import { missingComments } from "../../scripts/api/comments.js";
import { commandsReport, declarationsReport } from "../../scripts/api/reports.js";
import { withSurface } from "../../scripts/api/surface.js";
import { scratchFolder } from "../support/helpers.js";

function inspect(index: string, parts = "export {};") {
  const folder = scratchFolder();
  writeFileSync(join(folder, "index.d.ts"), index);
  writeFileSync(join(folder, "parts.d.ts"), parts);
  return withSurface(folder, { main: "index.d.ts" }, (surface) => ({
    exported: declarationsReport(surface.exported.get("main")),
    reached: declarationsReport(surface.reached),
    lacks: missingComments(surface).map(({ lack }) => lack.replace(/, and its comment.*/, "")),
  }));
}

test("the report follows exports into the types that they reach, and keeps only the defaults of comments", () => {
  const parts = `
/** Runs. */
export declare function run(options?: Options): Promise<void>;
interface Options {
  /**
   * How fast. Default 0.5. More is risky.
   */
  rate?: Rate;
}
type Rate = number;
export interface Unused {}`;
  expect(inspect('export { run } from "./parts.js";', parts)).toEqual({
    exported: "function run(options?: Options): Promise<void>;\n",
    reached: "interface Options {\n  // Default 0.5.\n  rate?: Rate;\n}\n\ntype Rate = number;\n",
    lacks: [],
  });
});

test("every missing comment and default is named", () => {
  const index = `
export * as library from "./parts.js";
interface Base {
  /** Stops. */
  stop(): void;
  /** Hears. */
  onStop?(): void;
}
/** A thing. */
export declare class Thing implements Base {
  #private;
  constructor(options: {
    /** How big. */
    size?: number;
    name: string;
  });
  stop(): void;
  /** Reads. */
  read(target?: string): void;
  [Symbol.dispose](): void;
}`;
  expect(inspect(index, "export declare const bare: number;").lacks).toEqual([
    "library.bare has no doc comment",
    "Thing.constructor has no doc comment",
    "Thing.size is optional",
    "Thing.name has no doc comment",
    "Thing.read(target) is optional",
  ]);
});

test("a declaration that was stripped while something public needs it is an error", () => {
  expect(() => inspect('export { gone } from "./parts.js";')).toThrow(/gone is exported/);
  expect(() => inspect('import type { Gone } from "./parts.js"; export type Kept = Gone;')).toThrow(
    /Kept mentions Gone/,
  );
});

test("commands are listed with their arguments, flags, choices and defaults", () => {
  const program = new Command("tool");
  program
    .command("go")
    .argument("[place]", "where to", "home")
    .requiredOption("--by <vehicle>", "how")
    .addOption(new Option("--at <pace>", "how fast (default: slow)").choices(["slow", "fast"]));
  expect(commandsReport(program)).toBe(
    'tool\n\ntool go\n  [place]; default: "home"\n  --at <pace>; one of slow, fast; default: slow\n  --by <vehicle>; required\n',
  );
});
