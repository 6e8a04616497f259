import { buildCudaAddon } from "./lib/addon.js";

buildCudaAddon();
