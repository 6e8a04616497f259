import { compute, loaded } from "./load.js";

/** bench/workers.ts sets it to what takes 2 ms. */
const rounds = Number(process.env.WHORL_BENCH_ROUNDS ?? 250_000);

export const env = () => loaded(() => compute(rounds));
