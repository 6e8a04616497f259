// What needs no Gymnasium. test/interop/gymnasium.test.ts has the rest.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { gymEnv } from "../../../src/envs/gym/gym-env.js";
import { FrameReader, frame } from "../../../src/envs/gym/python.js";
import { openEnv } from "../../../src/index.js";
import { expectError, scratchFolder } from "../../support/helpers.js";

test("frames come out whole however the pipe cuts them", () => {
  const messages = fc.array(fc.record({ kind: fc.nat(3), body: fc.uint8Array().map((bytes) => Buffer.from(bytes)) }));
  const property = fc.property(messages, fc.integer({ min: 1, max: 40 }), (sent, chunkSize) => {
    const bytes = Buffer.concat(sent.map(({ kind, body }) => frame(kind, body)));
    const [reader, received] = [new FrameReader(), []];
    for (let start = 0; start < bytes.length; start += chunkSize) {
      reader.add(bytes.subarray(start, start + chunkSize));
      for (let next = reader.take(100); next; next = reader.take(100)) received.push(next);
    }
    expect(received).toEqual(sent);
  });
  fc.assert(property, { seed: 1 });
});

/** A program that stands in for Python, runs this and then waits. */
function impostor(source) {
  const path = join(scratchFolder(), "python");
  const reply =
    "const reply = (kind, length, text = '') => fs.writeSync(4, Buffer.concat([Buffer.from(Uint32Array.of(kind, length).buffer), Buffer.from(text)]));";
  const wait = "new (require('node:net').Socket)({ fd: 5 }).resume();";
  writeFileSync(path, `#!${process.execPath}\nconst fs = require("node:fs");${reply}${source};${wait}`, {
    mode: 0o755,
  });
  return path;
}

test.skipIf(process.platform === "win32").each([
  ["reply(0, 2 ** 32 - 1)", "ENV_FAILED", /damaged: A reply's length must be at most \d+ bytes; got 4294967295/],
  ["reply(1, 3, 'abc')", "ENV_FAILED", /reply is damaged/],
  ["reply(0, 2, '{}')", "INVALID_ENV", /observationSpace must be made by/],
  ["reply(0, 9, '{}'); process.exit(0)", "ENV_FAILED", /exited with status 0/],
])("a child that does %s is an error", (source, code, message) =>
  expectError(() => gymEnv("Any-v0", { python: impostor(source) }), code, message),
);

test
  .skipIf(process.platform === "win32")
  .each([`const text = '{"code":"ENV_FAILED","message":"Traceback"}'; reply(1, text.length, text)`, "process.exit(3)"])(
  "a failure in Python is not blamed on JavaScript: %s",
  async (source) => {
    const { cause } = await gymEnv("Any-v0", { python: impostor(source) }).catch((error) => error);
    expect(cause).toMatchObject({ code: "ENV_FAILED", stack: "" });
  },
);

test.skipIf(process.platform === "win32")("the wait for a silent child can be stopped", () =>
  expectError(() => gymEnv("Any-v0", { python: impostor(""), signal: AbortSignal.timeout(20) }), "ABORTED"),
);

test("a missing Python says what to install", async ({ onTestFinished }) => {
  vi.stubEnv("WHORL_PYTHON", join(scratchFolder(), "absent"));
  onTestFinished(() => void vi.unstubAllEnvs());
  await expectError(() => openEnv("gym:Taxi-v3"), "PACKAGE_UNAVAILABLE", /absent did not start.*pip install gymnasium/);
});

test.each([
  ["", {}, "INVALID_ARGUMENT", /id must be a Gymnasium id/],
  ["Taxi-v3", { processes: 0 }, "INVALID_ARGUMENT", /processes must be an integer from 1 to 256/],
  ["Taxi-v3", { images: "last" }, "INVALID_ARGUMENT", /images must be one of auto, channelsFirst/],
  ["Taxi-v3", { kwarg: {} }, "UNKNOWN_OPTION", /Did you mean "kwargs"/],
  ["Taxi-v3", { kwargs: { range: [0, 1 / 0] } }, "INVALID_ARGUMENT", /kwargs\.range must be made of/],
  ["Taxi-v3", { kwargs: { seed: 1n } }, "INVALID_ARGUMENT", /kwargs\.seed must be made of/],
])("refuses %j with %o", (id, options, code, message) => expectError(() => gymEnv(id, options), code, message));
