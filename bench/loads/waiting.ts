import { setTimeout } from "node:timers/promises";
import { loaded } from "./load.js";

export const env = () => loaded(() => setTimeout(5, 0.5));
