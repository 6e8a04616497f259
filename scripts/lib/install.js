import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { root, run } from "./run.js";

/** Installs the locked packages, unless this lock file's are already there. */
export function installPackages() {
  const digest = createHash("sha256")
    .update(readFileSync(join(root, "package-lock.json")))
    .digest("hex");
  const stamp = join(root, "node_modules", ".whorl-lock");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === digest) return;
  // An npm that runs this script hands its own flags down, such as --global.
  const here = ["--no-global", "--no-dry-run"];
  run("npm", ["install", ...here, "--no-save", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"], {
    shell: process.platform === "win32",
  });
  writeFileSync(stamp, digest);
}
