import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import fc from "fast-check";
import { beforeEach, expect, test } from "vitest";
import { ppoFormat } from "../../src/algorithms/ppo/checkpoint.js";
import { PpoTrainer } from "../../src/index.js";
import { readCheckpoint, writeCheckpoint } from "../../src/io/checkpoint.js";
import { encodeSafetensors } from "../../src/io/safetensors.js";
import { tiny } from "../support/envs.js";
import { builtPackage, expectError, scratchFolder, startProcess, startScript } from "../support/helpers.js";

let [folder, path, whole] = [];

beforeEach(async () => {
  folder = scratchFolder();
  path = join(folder, "run.safetensors");
  const trainer = new PpoTrainer({ ...tiny, env: "CartPole-v1" });
  await trainer.train({ steps: 1 });
  await trainer.save(path);
  whole = readFileSync(path);
});

function loading(bytes) {
  writeFileSync(path, bytes);
  return () => PpoTrainer.load(path);
}

test("a file cut anywhere is called truncated", async () => {
  const lengths = [
    0,
    1,
    7,
    8,
    9,
    41,
    whole.length - 1,
    ...fc.sample(fc.nat(whole.length - 1), { seed: 5, numRuns: 60 }),
  ];
  for (const length of lengths)
    await expectError(loading(whole.subarray(0, length)), "CHECKPOINT_TRUNCATED", /is truncated/);
});

test("no flipped bit goes unnoticed, and one in the tensors is called corrupt", async () => {
  const dataStart = 8 + Number(whole.readBigUInt64LE());
  const property = fc.asyncProperty(fc.nat(whole.length - 1), fc.nat(7), async (index, bit) => {
    const damaged = Buffer.from(whole);
    damaged[index] ^= 1 << bit;
    const code = index < dataStart ? expect.stringMatching(/^CHECKPOINT_/) : "CHECKPOINT_CORRUPT";
    await expect(loading(damaged)()).rejects.toMatchObject({ code });
  });
  await fc.assert(property, { seed: 6, numRuns: 400 });
  await expectError(loading(Buffer.concat([whole, Buffer.of(0)])), "CHECKPOINT_CORRUPT", /after its last tensor/);
});

test.each([
  ["text", "not a checkpoint at all"],
  ["short text", "hello\n"],
  ["JSON", '{"a":1}'],
  ["a zip archive", Buffer.from("504b03040000080800000000", "hex")],
  ["another model", encodeSafetensors({ format: "pt" }, new Map([["w", { shape: [1], data: Float32Array.of(1) }]]))],
])("%s is called foreign", (_, bytes) =>
  expectError(loading(bytes), "CHECKPOINT_FOREIGN", /is not a whorl checkpoint/),
);

test("whorl's own file of another kind is not disowned", async () => {
  await writeCheckpoint(path, { name: "whorl-grpo", version: 1 }, await readCheckpoint(path, ppoFormat));
  await expectError(() => PpoTrainer.load(path), "CHECKPOINT_FOREIGN", /another kind of whorl file.*"whorl-grpo"/);
});

test("a newer format is called newer", async () => {
  await writeCheckpoint(path, { ...ppoFormat, version: ppoFormat.version + 1 }, await readCheckpoint(path, ppoFormat));
  await expectError(
    () => PpoTrainer.load(path),
    "CHECKPOINT_TOO_NEW",
    new RegExp(`version ${ppoFormat.version + 1}.*Upgrade`),
  );
});

test.each([
  ["a missing tensor", ({ tensors }) => tensors.delete("actor.0.bias")],
  ["missing environments", ({ tensors }) => tensors.delete("env.states")],
  ["a weight of NaN", ({ tensors }) => tensors.get("value_heads.weight").data.fill(Number.NaN)],
  ["a path for an environment", ({ run }) => Object.assign(run, { env: "./code.js" })],
  ["impossible settings", ({ run }) => Object.assign(run.settings, { hidden: [1e9] })],
])("%s is called corrupt, though the checksum holds", async (_, alter) => {
  const checkpoint = await readCheckpoint(path, ppoFormat);
  alter(checkpoint);
  await writeCheckpoint(path, ppoFormat, checkpoint);
  await expectError(() => PpoTrainer.load(path), "CHECKPOINT_CORRUPT");
});

test("a path that cannot be read or written says so", async () => {
  await expectError(() => PpoTrainer.load(join(folder, "absent")), "IO_FAILED", /Could not read .*absent/);
  await expectError(() => PpoTrainer.load(folder), "IO_FAILED");
  await expectError(
    async () => (await PpoTrainer.load(path)).save(join(path, "below")),
    "IO_FAILED",
    /Could not write/,
  );
});

test.skipIf(process.platform === "win32")(
  "a save that runs out of room leaves the last checkpoint, and no litter",
  async () => {
    const script = `import { PpoTrainer } from "${builtPackage}";
    await new PpoTrainer({ env: "CartPole-v1" }).save(${JSON.stringify(path)}).catch((error) => console.log(error.code));`;
    const limited = [
      "-c",
      'ulimit -f 20 && exec "$@"',
      "sh",
      process.execPath,
      "--input-type=module",
      "--eval",
      script,
    ];
    expect((await startProcess("sh", limited).ended).stdout).toBe("IO_FAILED\n");
    expect(readFileSync(path).equals(whole)).toBe(true);
    expect(readdirSync(folder)).toEqual(["run.safetensors"]);
  },
);

test("a kill during a save leaves a whole checkpoint", async () => {
  for (const delay of [0, 7, 13, 22, 31]) {
    const saver = startScript(`
      const trainer = new whorl.PpoTrainer({ env: "CartPole-v1", hidden: [256, 256] });
      for (;;) console.log(await trainer.save(${JSON.stringify(path)}));`);
    await saver.printed(/exactResume/);
    await setTimeout(delay);
    saver.child.kill("SIGKILL");
    await saver.ended;
    expect((await PpoTrainer.load(path)).options.hidden).toEqual([256, 256]);
  }
});
