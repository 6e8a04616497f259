import { InvalidArgumentError, Option } from "commander";
import { graderList, WhorlCommand, wholeNumber } from "../../flags/common.js";
import { settingValue } from "../../flags/config.js";
import { withClientFlags, withRedisFlags } from "../../flags/job-service.js";
import { withSpecFlags } from "../../flags/job-spec.js";
import type { SweepFlags } from "./sweep.js";

type Lists = Record<string, unknown[]>;

/** Splits at the commas outside brackets and quotes, and reads each part as `--set` does. */
function valuesOf(list: string): unknown[] {
  const texts = [""];
  let depth = 0;
  for (const [token] of list.matchAll(/"(?:[^"\\]|\\.)*"|./gs)) {
    if ("[{".includes(token)) depth++;
    if ("]}".includes(token)) depth--;
    texts.push(...(token === "," && depth === 0 ? [""] : [texts.pop() + token]));
  }
  if (depth !== 0) throw new InvalidArgumentError("Its brackets must match.");
  if (texts.some((text) => text.trim() === "")) throw new InvalidArgumentError("None of its values may be empty.");
  return texts.map((text) => settingValue(text.trim()));
}

function addGrid(assignment: string, earlier: Lists = {}): Lists {
  const [, key, list] = /^([^=]+)=(.*)$/s.exec(assignment) ?? [];
  if (key === undefined || list === undefined) throw new InvalidArgumentError("It must have the form key=a,b,c.");
  return { ...earlier, [key]: [...((Object.hasOwn(earlier, key) && earlier[key]) || []), ...valuesOf(list)] };
}

function addRange(assignment: string, earlier: Record<string, Lists> = {}): Record<string, Lists> {
  const [, key, kind, list] = /^([^=]+)=([a-z][\w-]*):(.*)$/is.exec(assignment) ?? [];
  if (key === undefined || kind === undefined || list === undefined) {
    const forms = "key=uniform:low,high, key=logUniform:low,high, key=integer:low,high or key=choice:a,b,c";
    throw new InvalidArgumentError(`It must have the form ${forms}.`);
  }
  if (Object.hasOwn(earlier, key)) throw new InvalidArgumentError(`${key} already has a range.`);
  return { ...earlier, [key]: { [kind]: valuesOf(list) } };
}

/** Of the flags that `whorl jobs` shares, where they mean more here. */
const meanings: Record<string, string> = {
  "--seed": "the first of the seeds (default: 0)",
  "--prices": "trade on these bars, and rank by the validation return",
  "--model": "fine-tune this folder or hub id with GRPO",
  "--data": "GRPO's prompts",
  "--rewards": `GRPO's rewards: a module, or ${graderList} (default: as for grpo)`,
  "--rollout": "a module that exports the agent that GRPO trains",
  "--demonstrations": "rows to imitate before GRPO begins",
  "--address": "train on this job service, and not here; its token goes in WHORL_JOBS_TOKEN",
};

export function sweepCommand(): WhorlCommand {
  const onlyHere = (flag: string, meaning: string) =>
    new Option(flag, meaning).argParser(wholeNumber(1)).conflicts(["address", "redis"]);
  const command = new WhorlCommand("sweep")
    .description("Train a grid or a random search of options with several seeds, and rank the results")
    .argument("[env]", "a built-in id, a module, gym:<id> or OpenEnv URLs; on a service, a name that it knows")
    .option("--grid <key=a,b,c>", "an option's values, tried in every combination; may be repeated", addGrid)
    .option(
      "--random <key=kind:a,b>",
      "an option to draw, where kind is uniform, logUniform, integer or choice; may be repeated",
      addRange,
    )
    .option("--trials <n>", "draws of --random (default: 10)", wholeNumber(1))
    .option("--search-seed <n>", "decides the draws (default: 0)", wholeNumber(0))
    .option("--seeds <n>", "how many seeds train each configuration (default: 3)", wholeNumber(1))
    .option("--out <folder>", "the sweep's folder (default: a new one under runs/)")
    .option("--resume", "run what remains of the sweep in --out, or of the latest like this one")
    .addOption(onlyHere("--concurrency <n>", "jobs that run at once (default: the cores, or 1 for GRPO and CUDA)"))
    .addOption(onlyHere("--threads <n>", "CPU threads of each job (default: the cores, shared out)"));
  withRedisFlags(withClientFlags(withSpecFlags(command)), "train on the workers of this Redis");
  for (const option of command.options) {
    option.description = meanings[option.long ?? ""] ?? option.description;
    if (option.long === "--redis") option.conflicts("address");
  }
  return command
    .option("--data-root <folder>", "with --redis, this machine's copy of the workers' data root")
    .examples(
      "whorl sweep my-env.ts --grid learningRate=1e-4,3e-4,1e-3 --grid 'hidden=[64,64],[128]' --seeds 3",
      "whorl sweep Pendulum-v1 --random learningRate=logUniform:1e-4,1e-2 --random epochs=integer:2,10 --trials 20",
    )
    .action(async (env: string | undefined, flags: SweepFlags) => {
      const { sweep } = await import("./sweep.js");
      await sweep(env, flags);
    });
}
