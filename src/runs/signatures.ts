// A run's folder may come from anyone, and its record names modules. So a run signs those that its user named, with a key
// that stays in the user's home folder, and no other module is run on a record's word.
import { createHmac, randomBytes } from "node:crypto";
import { link, mkdir, readFile, realpath, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isFile, stateFolder } from "../io/disk.js";
import { type ByRole, type Input, isCodeRole } from "./inputs.js";

const keyFile = () => join(stateFolder(), "signing-key");

/** It appears whole, and of runs that start together the first one's stays. */
async function makeKey(): Promise<void> {
  const draft = `${keyFile()}.${process.pid}.tmp`;
  await mkdir(stateFolder(), { recursive: true, mode: 0o700 });
  await writeFile(draft, randomBytes(32), { mode: 0o600, flush: true });
  await link(draft, keyFile()).finally(() => rm(draft));
}

/** Undefined without a key. */
async function signatureOf(role: string, path: string, { digest }: Input): Promise<string | undefined> {
  const key = await readFile(keyFile()).catch(() => undefined);
  if (!key?.length) return undefined;
  return createHmac("sha256", key)
    .update(JSON.stringify([role, await realpath(path), digest]))
    .digest("hex");
}

/** Where no key can be kept, as in a home folder that is read-only, they stay unsigned. */
export async function withSignatures(inputs: ByRole<Input>): Promise<ByRole<Input>> {
  const signed = { ...inputs };
  for (const [role, input] of Object.entries(inputs)) {
    const [path] = input.paths ?? [];
    if (!isCodeRole(role) || path === undefined) continue;
    if (!isFile(keyFile())) await Promise.allSettled([makeKey()]);
    signed[role] = { ...input, signature: await signatureOf(role, path, input) };
  }
  return signed;
}

/** Whether this user trained the run with the module at `path`, which may since have been edited. */
export async function isSigned(role: string, path: string, input: Input): Promise<boolean> {
  return input.signature !== undefined && input.signature === (await signatureOf(role, path, input));
}
