// CommonJS, since `npm init` makes such a project.
import { WhorlError } from "whorl";

Object.assign(globalThis, { theirs: WhorlError });
export default "CartPole-v1" as const;
