// Every static check. With --write, the formatters fix what they can instead.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { buildAddon } from "./lib/addon.js";
import { installPackages } from "./lib/install.js";
import { problemWithPrepare } from "./lib/prepare-script.js";
import { pythonEnvironment } from "./lib/python.js";
import { root, run, runPackage, stop } from "./lib/run.js";

const write = process.argv.includes("--write");
const problem = problemWithPrepare();
if (problem) stop(problem);
installPackages();
const tools = pythonEnvironment("scripts/lint-requirements.txt");
const nativeFiles = ["native", "test/native", "test/cuda"].flatMap((folder) =>
  readdirSync(join(root, folder), { recursive: true, encoding: "utf8" })
    .filter((file) => /\.(cpp|cu|cuh|h|inc)$/.test(file))
    .map((file) => join(folder, file)),
);

run(join(tools, "clang-format"), [...(write ? ["-i"] : ["--dry-run", "--Werror"]), ...nativeFiles]);
run(join(tools, "ruff"), ["format", ...(write ? [] : ["--check"]), "bench", "python", "test"]);
run(join(tools, "ruff"), ["check", ...(write ? ["--fix"] : []), "bench", "python", "test"]);
runPackage("@biomejs/biome/bin/biome", ["check", "--error-on-warnings", ...(write ? ["--write"] : [])]);
if (!write) {
  runPackage("typescript/bin/tsc", ["--project", "tsconfig.tools.json"]);
  for (const page of ["src/servers/dashboard/page", "examples/browser/page", "examples/snake/page"])
    runPackage("typescript/bin/tsc", ["--project", page, "--noEmit"]);
  run(join(tools, "mypy"), ["bench/peers", "bench/learning", "python"]);
  for (const check of ["check-layers.js", "api.js", "lint-workflows.js"]) run(process.execPath, [`scripts/${check}`]);
  buildAddon({ strict: true });
}
