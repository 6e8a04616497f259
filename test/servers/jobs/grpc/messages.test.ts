import fc from "fast-check";
import { expect, test } from "vitest";
import { decodeJob, decodeProgress, encodeJob, encodeProgress } from "../../../../src/servers/jobs/grpc/messages.js";
import { loadService } from "../../../../src/servers/jobs/grpc/proto.js";
import { decodeSpec, encodeSpec, withProtoNames } from "../../../../src/servers/jobs/grpc/spec-messages.js";
import { kinds } from "../../../../src/servers/jobs/kinds/table.js";
import { checkJobSpec, plainSpec } from "../../../../src/servers/jobs/spec.js";
import { jobOf } from "./support.js";

const { StartJob, WatchJob } = (await loadService()).service;
const sent = (spec) => StartJob.requestDeserialize(StartJob.requestSerialize({ spec, requestId: "" })).spec;

function optionsOf(layout) {
  const anything = fc.oneof(
    fc.integer(),
    fc.maxSafeInteger(),
    fc.constantFrom(0, 0.5, "cpu"),
    fc.jsonValue({ maxDepth: 1 }),
  );
  const fields = Object.entries({ ...layout, other: "double" }).map(([name, type]) => [
    name,
    typeof type === "string" ? anything : fc.oneof(optionsOf(type), anything),
  ]);
  return fc.record(Object.fromEntries(fields), { requiredKeys: [] });
}

test("any spec, valid or not, arrives as it was sent", () => {
  const [name, kind] = [fc.string({ minLength: 1, unit: "grapheme" }), fc.constant];
  const grpo = {
    model: name,
    task: name,
    data: name,
    evalData: name,
    rewards: name,
    env: name,
    rollout: name,
    demonstrations: name,
  };
  const specs = fc.oneof(
    fc.record({ kind: kind("ppo"), env: name, options: optionsOf(kinds.ppo.parameters) }),
    fc.record({ kind: kind("trading"), file: name, reading: optionsOf({}), options: optionsOf(kinds.ppo.parameters) }),
    fc.record(
      { kind: kind("grpo"), ...grpo, options: optionsOf(kinds.grpo.parameters) },
      { requiredKeys: ["kind", "model"] },
    ),
  );
  const arrives = (spec) => void expect(decodeSpec(sent(encodeSpec(spec)))).toStrictEqual(spec);
  fc.assert(fc.property(specs.map(plainSpec), arrives), { seed: 1, numRuns: 300 });
});

test("an unset field is the default, an explicit 0 is 0, and an empty tree is a tree", () => {
  expect(decodeSpec(sent({ ppo: { env: "a" } }))).toStrictEqual({ kind: "ppo", env: "a" });
  const parameters = { gamma: 0, seed: 0, device: "DEVICE_UNSPECIFIED" };
  expect(decodeSpec(sent({ ppo: { env: "a", parameters } })).options).toStrictEqual({ gamma: 0, seed: 0 });
  expect(decodeSpec(sent({ grpo: { model: "a", parameters: { tree: {} } } })).options).toStrictEqual({ tree: {} });
});

const cartPole = (parameters, optionsJson = "") => ({ ppo: { env: "CartPole-v1", parameters, optionsJson } });
const tiny = (parameters, others = {}) => ({ grpo: { model: "tiny", parameters, ...others } });

test.each([
  [{}, "spec must be given, with one of ppo, trading, grpo"],
  [{ ppo: {} }, "spec.ppo.env must be"],
  [cartPole({ gaeLambda: 2 }), "spec.ppo.parameters.gae_lambda must be a number from 0 to 1; got 2"],
  [cartPole({ learningRate: Number.NaN }), "spec.ppo.parameters.learning_rate must be a finite number"],
  [cartPole({ epochs: 0 }), "spec.ppo.parameters.epochs must be"],
  [cartPole({ totalSteps: 2 ** 60 }), "spec.ppo.parameters.total_steps must be"],
  [cartPole({ device: 9 }), "spec.ppo.parameters.device must be one of auto, cpu, cuda; got 9"],
  [cartPole({ numEnvs: 4096, rolloutSteps: 4096 }), "spec.ppo.parameters.num_envs x rollout_steps must be"],
  [cartPole({}, '{"gaeLambda": 2}'), "spec.ppo.options_json.gaeLambda must be"],
  [cartPole({}, '{"learningRate": {"from": -1, "to": 0}}'), "spec.ppo.options_json.learningRate.from must be"],
  [cartPole({}, '{"gama": 1}'), 'Unknown option "spec.ppo.options_json.gama". Did you mean "gamma"?'],
  [cartPole({}, '{"__proto__": 1}'), 'Unknown option "spec.ppo.options_json.__proto__"'],
  [cartPole({}, "[]"), "spec.ppo.options_json must be a JSON object"],
  [cartPole({}, "{"), "spec.ppo.options_json must be a JSON object"],
  [
    cartPole({ clipRange: 0 }, '{"clipRange": 0}'),
    "spec.ppo.parameters.clip_range must be left out, since options_json",
  ],
  [{ trading: { file: "../a.csv" } }, "spec.trading.file must be"],
  [{ trading: { file: "a.csv", readingJson: "1" } }, "spec.trading.reading_json must be a JSON object"],
  [tiny({ tree: { numTrees: 0 } }), "spec.grpo.parameters.tree.num_trees must be"],
  [tiny({ tree: {} }, { optionsJson: '{"tree": {"ranking": 1}}' }), "spec.grpo.options_json.tree.ranking must be"],
  [tiny({ tree: {} }, { optionsJson: '{"tree": false}' }), "spec.grpo.parameters.tree must be left out"],
  [
    tiny({ lora: { rank: 2 } }, { optionsJson: '{"lora": {"rank": 2}}' }),
    "spec.grpo.parameters.lora.rank must be left",
  ],
  [tiny({}, { evalData: "a.csv" }), "spec.grpo.eval_data must be"],
])("%j is refused by its name in the .proto", async (message, beginning) => {
  const [spec, catalog] = [sent(message), { envs: {}, rewards: {}, models: { tiny: "unopened" }, dataRoot: null }];
  const error = await (async () => checkJobSpec(decodeSpec(spec), catalog))().catch((thrown) => thrown);
  expect(withProtoNames(error.message, spec).slice(0, beginning.length)).toBe(beginning);
});

test("jobs and events arrive as they were sent, with measurements that are not finite", () => {
  const result = { score: -1.5, metrics: { "eval/é": Number.NaN }, files: { checkpoint: "s3://a/b" } };
  const ended = { ...jobOf(), startedAt: 0, finishedAt: 999, steps: 2 ** 40, targetSteps: 0, result };
  for (const job of [jobOf(), ended, { ...jobOf(), state: "failed", error: { code: "NON_FINITE", message: "" } }])
    expect(decodeJob(StartJob.responseDeserialize(StartJob.responseSerialize(encodeJob(job))))).toStrictEqual(job);
  for (const payload of [
    { type: "state", state: "cancelled" },
    { type: "update", steps: 0, metrics: { a: Number.NEGATIVE_INFINITY, b: 0 } },
    { type: "evaluation", steps: 3, metrics: {} },
    { type: "checkpoint", checkpoint: { location: "/a", steps: 1, bytes: 2 ** 33, createdAt: 5 } },
    { type: "warning", message: "" },
  ]) {
    const event = { ...payload, sequence: 2 ** 35, time: 1_700_000_000_001, attempt: 0 };
    const bytes = WatchJob.responseSerialize(encodeProgress(event));
    expect(decodeProgress(WatchJob.responseDeserialize(bytes))).toStrictEqual(event);
  }
});

test("a job of a kind that only a newer whorl knows is still sent, without its spec", () => {
  expect(sent(encodeSpec({ kind: "future", env: "a", options: { gamma: 1 } }))).toEqual({});
});
