// Compiles what `npm run fuzz` and `npm run test:cuda` will need, so that CI can do it while other tests wait on servers.
import { buildCudaAddon } from "./lib/addon.js";
import { buildSanitized } from "./lib/sanitized.js";

buildSanitized("whorl");
buildSanitized("emulated");
buildCudaAddon();
