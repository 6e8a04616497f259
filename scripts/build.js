// Takes a fresh clone to a built addon and dist/, and does little when they are up to date.
import { chmodSync, cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { buildAddon } from "./lib/addon.js";
import { installPackages } from "./lib/install.js";
import { root, runPackage } from "./lib/run.js";

installPackages();
buildAddon();
rmSync(join(root, "dist"), { recursive: true, force: true });
runPackage("typescript/bin/tsc", ["--project", "tsconfig.json"]);
runPackage("typescript/bin/tsc", ["--project", "src/dashboard/page"]);
cpSync(join(root, "src/dashboard/static"), join(root, "dist/dashboard/static"), { recursive: true });
chmodSync(join(root, "dist/cli/main.js"), 0o755);
