import { join } from "node:path";
import { at } from "../arrays.js";
import { filePath } from "../checks.js";
import { refuse, WhorlError } from "../errors.js";
import { countOf } from "../format.js";
import { plainSpec } from "../service/spec.js";
import { planSweep } from "../service/sweep/plan.js";
import { requestIdOf, runSweep } from "../service/sweep/sweep.js";
import type { SweepPlan, SweepResult } from "../service/sweep/types.js";
import type { Jobs } from "../service/types.js";
import { isS3 } from "../storage/places.js";
import { specOf } from "./client-flags.js";
import { runThenClose } from "./lifetime.js";
import { printResult, tell } from "./output.js";
import type { SweepFlags } from "./sweep-command.js";
import {
  continued,
  createSweepFolder,
  discardSweep,
  findSweep,
  newRecord,
  type SweepRecord,
  sweepFiles,
  writeJson,
  writeRecord,
} from "./sweep-folder.js";
import { narration, reportLines, trainingCommand } from "./sweep-report.js";
import { cancelOthers, localNames, openElsewhere, prepareHere } from "./sweep-services.js";

function placeOf({ address, tls, tlsCa, insecure, redis, redisPrefix, dataRoot }: SweepFlags): SweepRecord["place"] {
  if (address === undefined && (tls ?? tlsCa ?? insecure) !== undefined)
    throw refuse("--address", "given with --tls, --tls-ca or --insecure", address);
  if (redis === undefined && (redisPrefix ?? dataRoot) !== undefined)
    throw refuse("--redis", "given with --redis-prefix or --data-root", redis);
  return address !== undefined ? "address" : redis !== undefined ? "redis" : "local";
}

/** The sweep that the flags ask for, and its folder if it has one already. */
async function requested(
  env: string | undefined,
  flags: SweepFlags,
): Promise<{ record: SweepRecord; folder?: string }> {
  const { grid, random, trials, searchSeed, seeds, out, resume } = flags;
  if (out !== undefined && isS3(filePath(out, "--out"))) throw refuse("--out", "a folder on this machine", out);
  const place = placeOf(flags);
  const plan = { spec: plainSpec(await specOf(env, flags)), grid, random, trials, searchSeed, seeds } as SweepPlan;
  if (!resume) return { record: newRecord(place, plan) };
  const { folder, record } = await findSweep(plan.spec, out);
  return { folder, record: continued(record, place, plan) };
}

async function report(result: SweepResult, { spec }: SweepPlan, folder: string, flags: SweepFlags): Promise<void> {
  // With the user's own paths, and not the names that they had in the catalog.
  const configurations = result.configurations.map((entry) => ({
    ...entry,
    spec: { ...spec, options: entry.spec.options },
  }));
  const best = result.best && at(configurations, 0);
  const { address, tls, tlsCa, insecure } = flags;
  const service = placeOf(flags) === "local" ? undefined : { address, tls, tlsCa, insecure };
  const [command, results] = [best && trainingCommand(best.spec, service), join(folder, sweepFiles.results)];
  const whole = { ...result, best, configurations, command };
  await writeJson(results, { format: "whorl-sweep-results", version: 1, ...whole });
  printResult(flags.json, { ...whole, out: folder }, reportLines(whole, command, results));
  if (!best) process.exitCode = 1;
}

export async function sweep(env: string | undefined, flags: SweepFlags): Promise<void> {
  const { record, folder: earlier } = await requested(env, flags);
  const { id, place, plan } = record;
  const names = place === "local" ? localNames(plan.spec) : undefined;
  const planned = await planSweep({ ...plan, spec: names?.spec ?? plan.spec });
  const specs = planned.flatMap((entry) => entry.specs);
  const here = names && (await prepareHere(at(specs, 0), names.catalog, specs.length, flags));

  let jobs = here ? undefined : await openElsewhere(plan.spec, flags);
  await runThenClose({ [Symbol.asyncDispose]: async () => jobs?.close() }, async (signal) => {
    const folder = earlier ?? (await createSweepFolder(plan.spec, flags.out));
    if (here) {
      jobs = await here.open(folder);
      await cancelOthers(jobs, new Set(specs.map((spec) => requestIdOf(id, spec))));
    }
    await writeRecord(folder, record);

    const size = `${countOf(planned.length, "configuration")} x ${countOf(specs.length / planned.length, "seed")}`;
    const where = here ? `${here.concurrency} at a time` : place === "redis" ? "on the workers" : `on ${flags.address}`;
    tell(`${earlier ? "Resuming" : "Sweeping in"} ${folder}: ${size}, ${where}`);
    const result = await runSweep(planned, { jobs: jobs as Jobs, id, signal, ...narration() }).catch(async (error) => {
      if (!(error instanceof WhorlError)) throw error;
      if (["INVALID_ARGUMENT", "UNKNOWN_OPTION"].includes(error.code)) {
        if (!earlier) await discardSweep(folder, flags.out);
        throw error;
      }
      const message = `${error.message}. Add --resume to continue the sweep in ${folder}`;
      throw new WhorlError(error.code, message, { cause: error });
    });
    await report(result, plan, folder, flags);
  });
}
