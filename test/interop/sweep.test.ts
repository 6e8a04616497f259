import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { openEmbeddedJobs, serveJobs } from "../../src/service.js";
import { root, scratchFolder, startProcess } from "../support/helpers.js";
import { startRedis } from "../support/redis.js";
import { spawnWorker } from "../support/workers.js";

const search = "--random learningRate=logUniform:1e-4,1e-2 --trials 2 --seeds 2 --steps 2048 --json";

function project() {
  const cwd = scratchFolder();
  const module = join(cwd, "pole.mjs");
  writeFileSync(module, 'export const env = "CartPole-v1";');
  const start = (line, env = {}) =>
    startProcess(process.execPath, [join(root, "dist/cli/main.js"), ...line.split(" ")], {
      cwd,
      env: { ...process.env, ...env },
    });
  return { cwd, module, start };
}

async function resultOf({ ended }) {
  const { status, stdout, stderr } = await ended;
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

const scoresOf = ({ configurations }) =>
  configurations.map(({ options, runs }) => [options, runs.map(({ score }) => score)]);

test("a sweep on a gRPC service scores as one here does, and resuming it starts no job", async () => {
  const { cwd, module, start } = project();
  const jobs = await openEmbeddedJobs({
    dir: join(cwd, "service"),
    catalog: { envs: { pole: module } },
    concurrency: 2,
  });
  const server = await serveJobs(jobs, { port: 0 });
  onTestFinished(() => server.close().then(() => jobs.close()));
  const there = `--address ${server.address} --out there`;

  const refused = await start(`sweep poll ${search} ${there}`).ended;
  expect([refused.status, refused.stderr]).toEqual([2, expect.stringMatching(/Did you mean "pole"/)]);
  expect(existsSync(join(cwd, "there/sweep.json"))).toBe(false);

  const result = await resultOf(start(`sweep pole ${search} ${there}`));
  expect(scoresOf(result)).toEqual(scoresOf(await resultOf(start(`sweep pole.mjs ${search}`))));
  expect(await resultOf(start(`sweep pole --resume --json ${there}`))).toEqual(result);
  expect((await jobs.list()).jobs).toHaveLength(4);

  const { id } = await resultOf(start(`${result.command.replace("whorl ", "")} --json`));
  expect({ seed: 0, ...(await jobs.get(id)).spec.options }).toEqual(result.best.spec.options);
});

test("a sweep on workers is interrupted, resumed, and outlasts a restart of Redis", async () => {
  const { cwd, module, start } = project();
  const redis = await startRedis({ appendfsync: "always" });
  onTestFinished(() => redis.close());
  const variables = { WHORL_REDIS_URL: redis.url };

  const first = start(`sweep pole ${search} --redis`, variables);
  await first.printed(/on the workers/);
  first.child.kill("SIGINT");
  expect((await first.ended).status).toBe(130);

  const second = start("sweep pole --resume --json --redis", variables);
  const folders = { dir: join(cwd, "worker"), storage: join(cwd, "storage") };
  const worker = spawnWorker({ redis: redis.url, env: `pole=${module}`, concurrency: 1, ...folders });
  onTestFinished(() => worker.kill());
  await second.printed(/\[1\/4\]/);
  await redis.stop();
  await redis.start();
  expect(scoresOf(await resultOf(second))).toEqual(scoresOf(await resultOf(start(`sweep pole.mjs ${search}`))));
});
