// Runs after packing, and before it too, in case the last pack was cut short.
import { restorePrepare } from "./lib/prepare-script.js";

restorePrepare();
