// Runs a trained policy in any JavaScript runtime. With all that it imports, this is bundled into one file of under
// 20,000 bytes that needs nothing of Node's.

import { refuse, WhorlError } from "./core/errors.js";
import type { Space } from "./envs/spaces.js";
import { readPolicyFile } from "./policies/infer/file.js";
import { plainPolicy } from "./policies/infer/plain-policy.js";
import type { PolicyMethods } from "./policies/policy-types.js";

export type { Distribution, Episode } from "./policies/policy-types.js";

/** Chooses actions as `trainer.policy` does, with its observation normaliser built in. It draws with `Math.random`. */
export interface Policy<O extends Space = Space, A extends Space = Space> extends PolicyMethods<O, A> {}

/** Reads a PPO checkpoint, or the smaller .safetensors file that `whorl export` makes of one. */
export async function loadPolicy<O extends Space = Space, A extends Space = Space>(
  bytes: ArrayBufferLike | ArrayBufferView,
): Promise<Policy<O, A>> {
  if (!(bytes?.byteLength >= 0)) throw refuse("bytes", "an ArrayBuffer or a view of one", bytes);
  const { buffer = bytes as ArrayBuffer, byteOffset, byteLength } = bytes as Partial<ArrayBufferView>;
  try {
    return plainPolicy(await readPolicyFile(new Uint8Array(buffer, byteOffset, byteLength))) as never;
  } catch (error) {
    if (/^CHECKPOINT/.test((error as WhorlError).code)) throw error;
    throw new WhorlError("CHECKPOINT_CORRUPT", `The file is corrupt: ${(error as Error).message}`);
  }
}
