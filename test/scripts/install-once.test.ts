import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { installOnce } from "../../scripts/lib/install-once.js";
import { scratchFolder, startProcess } from "../support/helpers.js";

/** Another process that asks for "tool". If it is the one to install, it does not finish until "go" exists. */
function ask(cwd: string) {
  const script = `
    import fs from "node:fs";
    import { installOnce } from "${new URL("../../scripts/lib/install-once.js", import.meta.url)}";
    fs.writeSync(1, "asking ");
    installOnce("tool", () => {
      fs.mkdirSync("tool");
      fs.writeFileSync("tool/" + process.pid, "");
      fs.writeSync(1, "installing ");
      while (!fs.existsSync("go")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
    });
    fs.writeSync(1, fs.readdirSync("tool").sort().join());`;
  return startProcess(process.execPath, ["--input-type=module", "--eval", script], { cwd });
}

async function oneInstallsAndTwoWait() {
  const cwd = scratchFolder();
  const first = ask(cwd);
  await first.printed(/installing/);
  const others = [ask(cwd), ask(cwd)];
  for (const other of others) await other.printed(/asking/);
  const finish = () => {
    writeFileSync(join(cwd, "go"), "");
    return Promise.all(others.map(async ({ ended }) => (await ended).stdout));
  };
  return { first, finish };
}

test("of processes that ask at once, one installs and the rest wait for it", async () => {
  const { first, finish } = await oneInstallsAndTwoWait();
  expect(await finish()).toEqual(Array(2).fill(`asking ${first.child.pid},installed`));
});

test("when the installer is killed, one other starts afresh", async () => {
  const { first, finish } = await oneInstallsAndTwoWait();
  first.child.kill("SIGKILL");
  await first.ended;
  const printed = await finish();
  expect(printed.filter((text) => text.includes("installing"))).toHaveLength(1);
  for (const text of printed) expect(text).toMatch(new RegExp(` (?!${first.child.pid},)\\d+,installed$`));
});

test("a failed install is not taken for a finished one, and holds nobody up", async () => {
  const cwd = scratchFolder();
  const fail = () => {
    throw new Error("No network");
  };
  expect(() => installOnce(join(cwd, "tool"), fail)).toThrow("No network");
  writeFileSync(join(cwd, "go"), "");
  expect((await ask(cwd).ended).stdout).toMatch(/installing/);
  expect(() => installOnce(join(cwd, "tool"), fail)).not.toThrow();
});
