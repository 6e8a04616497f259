// The shipping guide's program, as it stands there, on node-llama-cpp's prebuilt binary.
import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { npmEnvironment } from "../../scripts/lib/npm.js";
import { project } from "../runs/support.js";
import { root, startProcess } from "../support/helpers.js";
import { openModel, recitingFolder } from "../support/language.js";
import { tinyTokens } from "../support/tiny-model.js";

const version = "3.22.3";

test("the guide's program answers, and learns whorl's format of calls from the file", async () => {
  // Its optional packages are the binaries for GPUs.
  vi.stubEnv("npm_config_omit", "optional");
  onTestFinished(() => void vi.unstubAllEnvs());
  const installed = npmEnvironment("node-llama-cpp", version, { [`@node-llama-cpp/linux-${process.arch}`]: version });
  const [, program] = /```mjs\n(.*?)```/s.exec(readFileSync(join(root, "docs/guides/shipping-a-model.md"), "utf8"));
  const { at, cwd } = project({
    "app.mjs": `${program}console.log(JSON.stringify(session.chatWrapper.settings.functions));`,
  });
  symlinkSync(join(installed, "node_modules"), at("node_modules"));
  const model = await openModel(await recitingFolder([...Buffer.from("Hamburg"), tinyTokens.eos]));
  await model.saveGguf(at("runs/agent/model.gguf"));

  const { status, stdout, stderr } = await startProcess(process.execPath, ["app.mjs"], { cwd }).ended;
  expect(status, stderr).toBe(0);
  const [answer, format] = stdout.trimEnd().split("\n");
  expect(answer).toBe("Hamburg");
  expect(format).toMatch(/<tool_call>.*<\/tool_call>.*<tool_response>/);
});
