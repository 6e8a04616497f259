import { join } from "node:path";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { root } from "../support/helpers.js";

/** The files of src/ that load with this one, before any lazy import. */
async function loadedWith(entry: string): Promise<string[]> {
  const { metafile } = await build({
    entryPoints: [entry],
    absWorkingDir: join(root, "src"),
    bundle: true,
    format: "esm",
    platform: "node",
    packages: "external",
    metafile: true,
    write: false,
  });
  const loaded = new Set([entry]);
  for (const file of loaded)
    for (const { path, kind, external } of metafile.inputs[file]?.imports ?? [])
      if (kind === "import-statement" && !external) loaded.add(path);
  return [...loaded];
}

test("declaring the commands loads no language model, server or recipe", async () => {
  const loaded = await loadedWith("cli/main.ts");
  expect(loaded).toContain("cli/commands/grpo/command.ts");
  const heavy = /^(llm|algorithms\/(grpo|search)|runs\/(recipes|problems)|servers(?!\/jobs\/types))\//;
  expect(loaded.filter((file) => heavy.test(file))).toEqual([]);
});

test.each(["runs/run.ts", "runs/recipes/ppo.ts"])("%s loads no language model", async (entry) => {
  expect((await loadedWith(entry)).filter((file) => /^(llm|algorithms\/grpo)\//.test(file))).toEqual([]);
});
