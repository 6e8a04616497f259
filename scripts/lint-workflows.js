// Checks the GitHub Actions workflows in .github/workflows.
import { join } from "node:path";
import { condaPackage } from "./lib/conda.js";
import { run } from "./lib/run.js";

// Without these, the result would depend on which other linters are on the PATH.
run(join(condaPackage("actionlint=1.7.12"), "actionlint"), ["-shellcheck=", "-pyflakes="]);
