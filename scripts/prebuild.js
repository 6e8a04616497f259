// Builds the release binary for this platform with node-gyp, into prebuilds/.
import { gypEnvironment } from "./lib/addon.js";
import { installPackages } from "./lib/install.js";
import { runPackage } from "./lib/run.js";

installPackages();
// With this Node's version as the target, node-gyp uses the headers that came with it.
const target = ["--napi", "--target", process.versions.node];
runPackage("prebuildify/bin.js", [...target, "--strip", "--tag-libc"], { env: gypEnvironment() });
