import type { Command } from "commander";
import { refuse } from "../../../core/errors.js";
import {
  deviceFlag,
  graderList,
  seedFlag,
  threadsFlag,
  urlFlag,
  WhorlCommand,
  wholeNumber,
  withRowFlags,
} from "../../flags/common.js";
import { addSetting } from "../../flags/config.js";
import { vectorizeFlag, workersFlag } from "../../flags/env.js";
import type { ModelFlags } from "./model.js";
import type { PolicyFlags } from "./policy.js";

const [forPolicies, forModels] = ["For a small policy:", "For a language model:"];

export function evalCommand(): WhorlCommand {
  const command = new WhorlCommand("eval")
    .description("Score a policy on new episodes, or a tuned language model on held-out prompts")
    .argument("<checkpoint>", "a checkpoint, or a run's folder, on disk or at an s3:// URL")
    .option("--env <env>", "what it was trained on, unless that is built in: a module, gym:<id> or OpenEnv URLs")
    .option(
      "--set <key=value>",
      "a parameter of the environment, as in env.size=9, or an option of GRPO; may be repeated (default: the run's)",
      addSetting,
    )
    .option("--episodes <n>", "how many to play, or prompts to score (default: 100, or a GRPO run's)", wholeNumber(1))
    .addOption(seedFlag("decides the episodes (default: the run's seed)"))
    .addOption(threadsFlag())
    .optionsGroup(forPolicies)
    .addOption(vectorizeFlag())
    .addOption(workersFlag())
    .optionsGroup(forModels)
    .option("--data <file>", "other rows to score, all of them (default: those that the run held out)");
  return withRowFlags(command)
    .option("--rewards <name>", `a module that exports \`rewards\`, or ${graderList} (default: the run's)`)
    .option("--rollout <module>", "a module that exports your agent as `rollout` (default: the run's)")
    .option("--task <name>", "a built-in task (default: the run's)")
    .addOption(urlFlag("--judge", "an OpenAI-compatible server that scores the replies"))
    .option("--judge-model <name>", "the model that --judge asks (default: the run's)")
    .option("--model <name>", "the folder or hub id of the model that was tuned (default: the run's)")
    .option("--base", "score that model without the adapter")
    .addOption(deviceFlag())
    .optionsGroup("Options:")
    .examples(
      "whorl eval runs/CartPole-v1-1 --episodes 1000",
      "whorl eval runs/maze/best.safetensors --env maze.ts",
      "whorl eval runs/tutor --data exam.jsonl",
    )
    .action(evaluate);
}

async function evaluate(path: string, flags: PolicyFlags & ModelFlags, command: Command): Promise<void> {
  const { isGrpoRun } = await import("../../../runs/kind.js");
  const isModel = await isGrpoRun(path);
  const [others, kind] = isModel ? [forPolicies, "holds a language model"] : [forModels, "holds no run of whorl grpo"];
  for (const option of command.options.filter(({ helpGroupHeading }) => helpGroupHeading === others)) {
    const value = command.getOptionValue(option.attributeName());
    if (value !== undefined) throw refuse(option.long as string, `left out, since ${path} ${kind}`, value);
  }
  if (isModel) await (await import("./model.js")).evaluateModel(path, flags);
  else await (await import("./policy.js")).evaluatePolicy(path, flags);
}
