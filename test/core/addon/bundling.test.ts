import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { describe, expect, test } from "vitest";
import { root, scratchFolder, startProcess } from "../../support/helpers.js";

const { exports, dependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const entryPoints = Object.keys(exports).flatMap((path) => (path.endsWith(".json") ? [] : `whorl${path.slice(1)}`));

/** Bundles and runs a program, in a project that has whorl and none of its optional packages. */
async function runBundled(contents: string, format: "cjs" | "esm", external: string[] = []) {
  const project = scratchFolder();
  const installed = join(project, "node_modules", "whorl");
  for (const name of ["dist", "package.json"]) cpSync(join(root, name), join(installed, name), { recursive: true });
  for (const path of ["build", ...Object.keys(dependencies).map((name) => join("node_modules", name))]) {
    mkdirSync(join(installed, path, ".."), { recursive: true });
    symlinkSync(join(root, path), join(installed, path), "junction");
  }
  const outfile = join(project, "out", format === "cjs" ? "main.cjs" : "main.mjs");
  const stdin = { contents, resolveDir: project };
  await build({ stdin, outfile, format, external, bundle: true, platform: "node", logLevel: "silent" });
  return startProcess(process.execPath, [outfile]).ended;
}

describe.each(["cjs", "esm"] as const)("in a bundle of the format %s", (format) => {
  test.each(entryPoints)("%s works, or says to leave whorl external", async (name) => {
    const { status, stderr } = await runBundled(`import * as all from "${name}"; console.log(all);`, format);
    if (name === "whorl/infer" || name === "whorl/env") expect([status, stderr]).toEqual([0, ""]);
    else expect(stderr).toMatch(/^WhorlError: whorl cannot be bundled.*--external:whorl/m);
  });
});

test("that advice works, for every entry point", async () => {
  const program = `${entryPoints.map((name) => `import "${name}";`).join("")}
    import { PpoTrainer } from "whorl";
    console.log((await new PpoTrainer({ env: "CartPole-v1", rolloutSteps: 8 }).train({ steps: 8 })).outcome);`;
  expect(await runBundled(program, "esm", ["whorl"])).toMatchObject({ stdout: "completed\n", stderr: "" });
});
