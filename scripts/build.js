// Takes a fresh clone to a built addon and dist/, and does little when they are up to date.
import { buildAddon } from "./lib/addon.js";
import { buildDist } from "./lib/dist.js";
import { installPackages } from "./lib/install.js";

installPackages();
buildAddon();
await buildDist();
