import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { project } from "../runs/support.js";
import { root } from "../support/helpers.js";

test("an agent's run resumes with its scores and its replies from before, and is scored again from its record", async () => {
  const { at, json, read } = project();
  for (const folder of ["v1/model", "v4/agent"])
    cpSync(join(root, "test/fixtures/samples", folder), at(folder), { recursive: true });
  const { before, warmedUp } = JSON.parse(read("v4/agent/run/run.json"));
  const replies = { examples: [{ index: 0, before: { messages: [{ content: "TT\ufffd" }] } }] };
  expect(await json("eval v4/agent/run --rollout v4/agent/agent.mjs --threads 1")).toMatchObject({
    steps: 9,
    before,
    replies,
  });
  expect(
    await json("grpo --rollout v4/agent/agent.mjs --model v1/model --out v4/agent/run --resume --steps 10"),
  ).toMatchObject({ warmedUp: 1, evaluations: { before, warmedUp, after: { steps: 10 } }, replies });
});
