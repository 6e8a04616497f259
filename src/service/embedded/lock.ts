// A service holds its folder by listening on a socket in it. The system closes that socket however the service ends, so
// a lock is never stale, whatever became of process ids, and containers that share the folder see each other's.
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdir, readdir, realpath, rm, symlink } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ioFailure, WhorlError } from "../../errors.js";

type Release = () => Promise<void>;

/** Below every system's limit. */
const longestSocketPath = 100;

const inUse = (dir: string) =>
  new WhorlError("BUSY", `Another service is using ${dir}. Stop it, or choose another folder`);

async function listen(address: string): Promise<Release> {
  const server = createServer((socket) => socket.destroy());
  await once(server.listen(address).unref(), "listening");
  return () => new Promise((closed) => server.close(() => closed()));
}

async function answers(address: string): Promise<boolean> {
  const socket = connect(address);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    return !["ECONNREFUSED", "ENOENT"].includes((error as NodeJS.ErrnoException).code ?? "");
  } finally {
    socket.destroy();
  }
}

/** Each listens first and looks for others second, so of two that start together at most one goes on. */
async function lockWithSocket(dir: string): Promise<Release> {
  const [folder, own] = [join(dir, "lock"), randomBytes(6).toString("hex")];
  await mkdir(folder, { recursive: true });
  const shortcut =
    Buffer.byteLength(join(folder, own)) > longestSocketPath ? join(tmpdir(), `whorl-${own}`) : undefined;
  if (shortcut) await symlink(folder, shortcut);
  try {
    const close = await listen(join(shortcut ?? folder, own));
    const release = () => close().then(() => rm(join(folder, own), { force: true }));
    for (const other of (await readdir(folder)).filter((name) => name !== own)) {
      if (await answers(join(shortcut ?? folder, other))) {
        await release();
        throw inUse(dir);
      }
      await rm(join(folder, other), { force: true });
    }
    return release;
  } finally {
    if (shortcut) await rm(shortcut);
  }
}

async function lockWithPipe(dir: string): Promise<Release> {
  await mkdir(dir, { recursive: true });
  const name = createHash("sha256").update(await realpath(dir));
  return listen(`\\\\.\\pipe\\whorl-${name.digest("hex")}`);
}

export function lockFolder(dir: string): Promise<Release> {
  return (process.platform === "win32" ? lockWithPipe(dir) : lockWithSocket(dir)).catch((cause) => {
    if (cause instanceof WhorlError) throw cause;
    throw cause?.code === "EADDRINUSE" ? inUse(dir) : ioFailure("lock", dir, cause);
  });
}
