import { join } from "node:path";
import { expect, test } from "vitest";
import { root, startProcess } from "./support/helpers.js";

test("the published types infer observations and actions from spaces", async () => {
  const flags = "--ignoreConfig --noEmit --strict --module nodenext --target es2022 --types node".split(" ");
  const tsc = join(root, "node_modules/typescript/bin/tsc");
  expect(
    await startProcess(process.execPath, [tsc, ...flags, "test/support/inference.ts"], { cwd: root }).ended,
  ).toMatchObject({ stdout: "", status: 0 });
});
