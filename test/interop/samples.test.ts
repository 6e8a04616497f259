// The stored sample that needs a real Redis. The others are in test/samples/.
import { expect, test } from "vitest";
import { copySamples, expectSampleJobs } from "../samples/support.js";
import { startCluster } from "../support/cluster.js";
import { expectError } from "../support/helpers.js";
import { untilEnded } from "../support/jobs.js";

test("jobs that version 1 left in Redis are read, resumed and run, and a later version's are refused", async () => {
  const { at, rows } = copySamples();
  const { redis, front, worker } = await startCluster();
  for (const [command, ...values] of rows("redis/commands.jsonl"))
    await redis.client.call(
      command,
      ...values.map((value) => (value.base64 ? Buffer.from(value.base64, "base64") : value)),
    );

  const jobs = await front({ catalog: { envs: { slider: at("slider.mjs") } } });
  const [succeeded, failed, queued] = ["0my84ul9t-19267a21", "0my84uncq-de1d5650", "0my84upxc-75522816"];
  expect((await jobs.list()).jobs.map(({ id }) => id)).toEqual([queued, failed, succeeded]);
  expect((await jobs.list({ state: "queued" })).jobs).toMatchObject([{ id: queued }]);

  await worker({ storage: at("redis/storage"), env: `slider=${at("slider.mjs")}` });
  expect(await untilEnded(jobs, queued)).toMatchObject({ state: "succeeded", steps: 64 });
  await expectSampleJobs(jobs, succeeded, failed);

  await redis.client.set("whorl:version", 9);
  await expectError(front, "INVALID_DATA", /Upgrade whorl/);
});
