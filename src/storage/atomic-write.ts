import { randomBytes } from "node:crypto";
import { mkdir, open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { ioFailure } from "../errors.js";

async function withFile(path: string, flags: string, bytes?: Uint8Array): Promise<void> {
  const file = await open(path, flags);
  try {
    if (bytes) await file.writeFile(bytes);
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Whatever interrupts this, the path holds either all of its old contents or all of the new. */
export async function writeAtomically(path: string, bytes: Uint8Array): Promise<void> {
  const temporary = `${path}.${randomBytes(4).toString("hex")}.tmp`;
  try {
    await mkdir(dirname(path), { recursive: true });
    await withFile(temporary, "wx", bytes);
    await rename(temporary, path);
  } catch (cause) {
    await Promise.allSettled([rm(temporary, { force: true })]);
    throw ioFailure("write", path, cause);
  }
  // Makes the rename itself last. Windows and some file systems cannot sync a folder.
  await Promise.allSettled([withFile(dirname(path), "r")]);
}
