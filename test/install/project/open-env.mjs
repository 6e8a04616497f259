import { openEnv, WhorlError } from "whorl";

console.log(await openEnv("env.ts"), globalThis.theirs === WhorlError);
