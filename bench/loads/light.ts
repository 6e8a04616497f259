import { compute, loaded } from "./load.js";

export const env = () => loaded(() => compute(100));
