// The flags that say what a job trains, for `whorl jobs submit` and `whorl sweep`.

import { type Command, Option } from "commander";
import { defined } from "../../core/checks.js";
import { wholeOptions } from "../../core/dotted-names.js";
import { refuse, WhorlError } from "../../core/errors.js";
import type { JobSpec } from "../../servers/jobs/kinds/table.js";
import { priceFields } from "../../tasks/trading/prices/options.js";
import { deviceFlag, fieldsFlag, flagOf, graderList, seedFlag, wholeNumber } from "./common.js";
import { configFlag, setFlag } from "./config.js";
import { fieldsMeaning, type PriceFlags, readingOf, withPriceFlags } from "./prices.js";
import { evalEpisodesFlag, type RunFlags, requestedOptions } from "./run.js";

export interface SpecFlags extends Pick<RunFlags, "seed" | "steps" | "device" | "config" | "set">, PriceFlags {
  evalEpisodes?: number;
  prices?: string;
  model?: string;
  task?: string;
  data?: string;
  evalData?: string;
  rewards?: string;
  rollout?: string;
  demonstrations?: string;
  supervised?: boolean;
  tree?: boolean;
}

/** The command declares the argument `[env]` itself. */
export function withSpecFlags<T extends Command>(command: T): T {
  command
    .addOption(seedFlag())
    .option("--steps <n>", "the job's total steps (default: as for train, trade or grpo)", wholeNumber(1))
    .addOption(evalEpisodesFlag().conflicts(["prices", "model"]))
    .addOption(deviceFlag())
    .addOption(configFlag())
    .addOption(setFlag())
    .addOption(new Option("--prices <file>", "trade on these bars, under the service's data root").conflicts("model"));
  return withPriceFlags(command, fieldsFlag(`only for --prices, and not for --data: which column ${fieldsMeaning}`))
    .option("--model <name>", "fine-tune this model with GRPO: a registered name, or a folder under the data root")
    .option("--task <name>", "GRPO's built-in task: largest, sum, last-word or calibration (default: largest)")
    .option("--data <file>", "GRPO's prompts, under the data root")
    .option("--eval-data <file>", "GRPO's held-out prompts (default: a tenth of --data)")
    .option("--rewards <name>", `GRPO's rewards: a registered name, or ${graderList} (default: as for grpo)`)
    .option("--rollout <module>", "the agent that GRPO trains, by its registered name")
    .option("--demonstrations <file>", "rows to imitate before GRPO begins, under the data root")
    .option("--supervised", "only imitate the replies in --data, with no rewards")
    .option("--tree", "grow GRPO's completions by tree search; --set tree.numTrees=4 shapes it");
}

function refuseStrays(flags: object, needed: string): void {
  const [stray] = Object.keys(flags);
  if (stray === undefined) return;
  throw refuse(needed, `given with ${stray === "adjust" ? "--no-adjust" : flagOf(stray)}`, undefined);
}

/** Not by the flag's parser, which cannot tell that `whorl grpo`'s flag of the same name was meant. */
function checkFields({ fields, prices }: SpecFlags): void {
  if (fields === undefined) return;
  if (prices === undefined)
    throw new WhorlError(
      "INVALID_ARGUMENT",
      "In a job or a sweep, --fields applies only to --prices. For --data, rename the file's columns to prompt, answer and so on",
    );
  const stray = Object.keys(fields).find((field) => !priceFields.some((known) => known === field));
  if (stray !== undefined)
    throw refuse("--fields", `of the form close=Last, with any of ${priceFields.join(", ")}`, stray);
}

/** Trading with --prices, GRPO with --model, and otherwise PPO on `env`. */
export async function specOf(env: string | undefined, flags: SpecFlags): Promise<JobSpec> {
  const {
    prices: file,
    features,
    model,
    task,
    data,
    evalData,
    rewards,
    rollout,
    demonstrations,
    supervised,
    tree,
  } = flags;
  const { seed, steps, device, config, set } = flags;
  checkFields(flags);
  const options = await requestedOptions(
    { seed, steps, device, config, set },
    { evalEpisodes: flags.evalEpisodes, supervisedOnly: supervised },
  );
  const reading = readingOf(flags);
  const problem = defined({ task, data, evalData, rewards, rollout, demonstrations });
  if (file === undefined) refuseStrays({ ...reading, ...defined({ features }) }, "--prices");
  if (model !== undefined) {
    const trees = tree && !wholeOptions(options).tree ? { tree: true } : {};
    return { kind: "grpo", model, ...problem, ...defined({ env }), options: { ...options, ...trees } };
  }
  refuseStrays({ ...problem, ...defined({ supervised, tree }) }, "--model");
  if (file === undefined) {
    if (env === undefined) throw refuse("env", "given, unless there is --prices or --model", env);
    return { kind: "ppo", env, options };
  }
  if (env !== undefined) throw refuse("env", "left out beside --prices", env);
  return { kind: "trading", file, reading, options: { ...options, ...defined({ columns: features }) } };
}
