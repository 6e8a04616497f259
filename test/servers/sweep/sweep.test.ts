import { expect, onTestFinished, test } from "vitest";
import { WhorlError } from "../../../src/core/errors.js";
import { statisticsOf } from "../../../src/core/statistics.js";
import { openEmbeddedJobs } from "../../../src/servers/jobs/embedded/jobs.js";
import { planSweep } from "../../../src/servers/sweep/plan.js";
import { drawTrials } from "../../../src/servers/sweep/ranges.js";
import { sweep } from "../../../src/servers/sweep/sweep.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
import { expectUndisturbed, smallJob } from "../../support/jobs.js";

const spec = { kind: "ppo", env: "CartPole-v1" };

/** A service whose jobs end, when asked about, with what `scoreOf` makes of their options. Undefined leaves them queued. */
function scripted(scoreOf) {
  const [all, calls] = [[], []];
  const change = (call, id, state) => {
    calls.push(`${call} ${id}`);
    return { ...Object.assign(all[id], { state, error: null }) };
  };
  const jobs = {
    async start(spec, { requestId }) {
      const job = { id: String(all.length), requestId, spec, state: "queued", result: null, error: null };
      if (!all.some((earlier) => earlier.requestId === requestId)) all.push(job);
      return { ...all.find((earlier) => earlier.requestId === requestId) };
    },
    async get(id) {
      const job = all[id];
      const score = job.state === "queued" ? scoreOf(job.spec.options) : undefined;
      if (typeof score === "number") Object.assign(job, { state: "succeeded", result: { score, files: {} } });
      if (typeof score === "string")
        Object.assign(job, { state: "failed", error: { code: "ENV_FAILED", message: score } });
      if (score === null) job.state = "cancelled";
      return { ...job };
    },
    cancel: async (id) => change("cancel", id, "cancelled"),
    resume: async (id) => change("resume", id, "queued"),
  };
  return { jobs, all, calls };
}

/** Each row is a configuration's outcomes, by seed. */
function sweepOf(rows) {
  const { jobs } = scripted(({ epochs, seed }) => rows[epochs - 1][seed]);
  return sweep({ jobs, spec, grid: { epochs: rows.map((_, index) => index + 1) }, seeds: rows[0].length });
}

test("a grid is every combination with the same seeds, and a dotted name changes one field", async () => {
  const planned = await planSweep({
    spec: { ...spec, options: { seed: 7, learningRate: { from: 1, to: 0 } } },
    grid: { "learningRate.from": [0.1, 0.2, 0.1], hidden: [[8, 8], [16]] },
    seeds: 2,
  });
  expect(planned.flatMap(({ specs }) => specs.map(({ options }) => options))).toEqual(
    [0.1, 0.2].flatMap((from) =>
      [[8, 8], [16]].flatMap((hidden) => [7, 8].map((seed) => ({ seed, hidden, learningRate: { from, to: 0 } }))),
    ),
  );
});

test("a sweep may vary the networks, and a cell keeps its kind when its size is varied", async () => {
  const conv = [[], [{ channels: 8, kernel: 3 }]];
  const planned = await planSweep({
    spec: { ...spec, options: { recurrent: "lstm" } },
    grid: { "recurrent.size": [8], conv },
    seeds: 1,
  });
  expect(planned.map(({ specs }) => specs[0].options)).toEqual(
    conv.map((layers) => ({ seed: 0, conv: layers, recurrent: { cell: "lstm", size: 8 } })),
  );
});

test("each kind of range draws evenly, within its bounds, and apart from the others", () => {
  const ranges = {
    a: { uniform: [-1, 3] },
    b: { logUniform: [1e-6, 1e-2] },
    c: { integer: [-1, 2] },
    d: { choice: ["x", null] },
  };
  const draws = drawTrials({ ...ranges, narrow: { uniform: [0.9999, 0.99999] } }, 4000, 1);
  const share = (holds) => draws.filter(holds).length / draws.length;
  const quarters = [
    ({ a }) => a < 0,
    ({ b }) => b < 1e-5,
    ({ c }) => c === -1,
    ({ c }) => c === 2,
    ({ a, d }) => a < 1 && d === null,
    ({ a, b }) => a < 1 && b < 1e-4,
  ];
  for (const holds of quarters) expect(share(holds), String(holds)).toBeCloseTo(0.25, 1);
  expect(share(({ a, b, narrow }) => a >= -1 && a <= 3 && b >= 1e-6 && b <= 1e-2 && narrow <= 0.99999)).toBe(1);
  expect(new Set(draws.map(({ narrow }) => narrow)).size).toBeGreaterThan(100);
});

test("the seed decides the draws, more trials begin with the same, and none comes twice", () => {
  const [a, b] = [{ uniform: [0, 1] }, { integer: [1, 3] }];
  expect(drawTrials({ b, a }, 9, 5).slice(0, 4)).toEqual(drawTrials({ a, b }, 4, 5));
  expect(drawTrials({ a }, 4, 6)).not.toEqual(drawTrials({ a }, 4, 5));
  expect(
    drawTrials({ b }, 10, 0)
      .map(({ b }) => b)
      .sort(),
  ).toEqual([1, 2, 3]);
  // A stored sweep is resumed by drawing again.
  expect(drawTrials({ a, b }, 2, 0)).toMatchInlineSnapshot(`
    [
      {
        "a": 0.879,
        "b": 2,
      },
      {
        "a": 0.45,
        "b": 2,
      },
    ]
  `);
});

const many = Array.from({ length: 100 }, (_, index) => index + 1);

test.each([
  [{ grid: { gamma: [0.9, 2] } }, /With gamma=2: options.gamma must be a number from 0 to 1/],
  [{ grid: { numEnvs: [1, 4096], rolloutSteps: [8, 65_536] } }, /With numEnvs=4096 rolloutSteps=65536/],
  [{ grid: { learningRat: [1] } }, /Did you mean "learningRate"/, "UNKNOWN_OPTION"],
  [{ grid: { "__proto__.polluted": [1] } }, /__proto__/, "UNKNOWN_OPTION"],
  [{ grid: { gamma: [] } }, /grid.gamma must be an array of 1 to/],
  [{ grid: { gamma: [Number.NaN] } }, /options.gamma must be a finite number/],
  [{ grid: { seed: [1, 2] } }, /cannot vary "seed"/],
  [{ grid: { gamma: [1] }, random: { gamma: { uniform: [0, 1] } } }, /already varies "gamma"/],
  [{ grid: { learningRate: [1], "learningRate.to": [0] } }, /already varies "learningRate"/],
  [{ spec: { kind: "trading", file: "a.csv" }, grid: { test: [0.1, 0.2] } }, /different bars/],
  [
    { grid: { epochs: many, numEnvs: many, minibatchSize: many, rolloutSteps: many } },
    /grid 100,000,000 x trials 1 x seeds 3/,
  ],
  [{ random: { gamma: { logUniform: [0, 1] } } }, /random.gamma.logUniform must be two finite numbers above 0/],
  [{ random: { gamma: { uniform: [1, 0] } } }, /the lower first; got 1 and 0/],
  [{ random: { epochs: { integer: [1, 2.5] } } }, /two integers/],
  [{ random: { gamma: { loguniform: [0.1, 1] } } }, /Did you mean "logUniform"/],
  [{ trials: 5 }, /no option is drawn at random/],
  [{ seeds: 0 }, /seeds must be an integer from 1/],
  [{ jobs: undefined }, /jobs must be a job service/],
  [{ trails: 5 }, /Did you mean "trials"/, "UNKNOWN_OPTION"],
])("refuses before any job starts: %#", async (options, message, code = "INVALID_ARGUMENT") => {
  const { jobs, all } = scripted(() => 1);
  await expectError(() => sweep({ jobs, spec, ...options }), code, message);
  expect(all).toEqual([]);
  expect({}.polluted).toBeUndefined();
});

test("ranks by the mean, and a configuration that lost a seed gets no figures", async () => {
  const { best, configurations } = await sweepOf([
    [900, "fell over", 900],
    [-3, -2, -1],
    [0.1, 0.2, 0.7],
    [0.7, 0.1, 0.2],
    [900, Number.NaN, null],
  ]);
  expect(configurations.map(({ options, rank }) => [options.epochs, rank])).toEqual([
    [3, 1],
    [4, 1],
    [2, 3],
    [1, null],
    [5, null],
  ]);
  expect(best).toBe(configurations[0]);
  expect(configurations[2]).toMatchObject({ mean: -2, std: 1, min: -3, max: -1 });
  expect(configurations[3]).toMatchObject({ mean: null, std: null, min: null, max: null, withinNoise: null });
  expect(configurations[3].runs[1]).toMatchObject({ seed: 1, score: null, error: { message: "fell over" } });
  expect(configurations[4].runs.map(({ score, error }) => score ?? error.code)).toEqual([900, "NON_FINITE", "ABORTED"]);
  expect((await sweepOf([[1, "no"]])).best).toBeNull();
});

// Tables give t = 2.776, 4.303 and 2.101 for 4, 2 and 18 degrees of freedom.
test.each([
  [[-1, 0, 1], [-1, 0, 1], 2.776 * Math.sqrt(2 / 3)],
  [[0, 0, 0], [-1, 0, 1], 4.303 * Math.sqrt(1 / 3)],
  [many.slice(0, 10), many.slice(0, 10), 2.101 * Math.sqrt(0.2 * (55 / 6))],
])("noise ends where Welch's test says: %#", async (one, other, gap) => {
  for (const factor of [0.99, 1.01]) {
    const { configurations } = await sweepOf([one.map((score) => score + factor * gap), other]);
    expect(configurations.map(({ withinNoise }) => withinNoise)).toEqual([null, factor < 1]);
  }
});

test("one seed says nothing of noise, and seeds that agree leave none", async () => {
  const noiseOf = async (rows) => (await sweepOf(rows)).configurations.map(({ withinNoise }) => withinNoise);
  expect(await noiseOf([[2], [1]])).toEqual([null, null]);
  expect(
    await noiseOf([
      [5, 5],
      [5, 5],
      [4, 4],
    ]),
  ).toEqual([null, true, false]);
});

test("an abort cancels what is unfinished, and the same id goes on and grows without repeating a job", async () => {
  let outcomes = [1, "flaky"];
  const { jobs, all, calls } = scripted(({ epochs }) => outcomes[epochs - 1]);
  const stop = new AbortController();
  const options = { jobs, spec, id: "mine", grid: { epochs: [1, 2, 3, 4], gamma: [0.9] }, seeds: 1 };
  await expectError(
    () => sweep({ ...options, signal: stop.signal, onRun: () => stop.abort() }),
    "ABORTED",
    /are cancelled/,
  );
  expect(calls.splice(0)).toEqual(["cancel 3", "cancel 2"]);

  outcomes = [-1, 2, 3, 4, 5];
  const { configurations } = await sweep({ ...options, grid: { gamma: [0.9], epochs: [5, 4, 3, 2, 1] } });
  expect(configurations.map(({ mean }) => mean)).toEqual([5, 4, 3, 2, 1]);
  expect(calls).toEqual(["resume 3", "resume 2", "resume 1"]);
  expect(all).toHaveLength(5);
  await sweep({ ...options, id: undefined });
  expect(all).toHaveLength(9);
});

test("a large sweep queues a hundred jobs at a time", async () => {
  const { jobs, all } = scripted(({ seed }) => seed);
  const queued = [];
  const onRun = () => queued.push(all.filter(({ state }) => state === "queued").length);
  const { best } = await sweep({ jobs, spec, seeds: 251, onRun });
  expect([best.mean, all.length]).toEqual([125, 251]);
  expect(Math.max(...queued)).toBeLessThanOrEqual(100);
});

test("waits out a full queue and an outage, but not a service that has never answered", async () => {
  const { jobs } = scripted(({ seed }) => seed);
  const failing = (name, call, code) => {
    let calls = 0;
    return (...args) => (++calls === call ? Promise.reject(new WhorlError(code, "Not now")) : jobs[name](...args));
  };
  const flaky = { ...jobs, start: failing("start", 1, "BUSY"), get: failing("get", 2, "SERVER_FAILED") };
  expect((await sweep({ jobs: flaky, spec })).best).toMatchObject(statisticsOf([0, 1, 2]));
  await expectError(
    () => sweep({ jobs: { ...jobs, start: failing("start", 1, "SERVER_FAILED") }, spec }),
    "SERVER_FAILED",
  );
});

test("trains on the embedded service as a trainer alone would", async () => {
  const jobs = await openEmbeddedJobs({ dir: scratchFolder(), concurrency: 2, threads: 1 });
  onTestFinished(() => jobs.close());
  const { best, metric } = await sweep({ jobs, spec: smallJob(4), grid: { learningRate: [0.01, 0] }, seeds: 1 });
  const [{ job, score, files }] = best.runs;
  expect(score).toBe((await jobs.get(job)).result.metrics[metric]);
  await expectUndisturbed(files.checkpoint, best.spec);
});

test("a dotted name is checked with the preset's other fields", async () => {
  const plan = (grid) => planSweep({ spec: { kind: "ppo", env: "CartPole-v1" }, grid, seeds: 1 });
  expect((await plan({ "learningRate.from": [0.1] }))[0].specs[0].options).toEqual({
    "learningRate.from": 0.1,
    seed: 0,
  });
  await expect(plan({ "learningRate.form": [0.1] })).rejects.toThrow(/options\.learningRate\.form/);
  await expect(plan({ "threads.a": [1] })).rejects.toThrow(/operator/);
});
