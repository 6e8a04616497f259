import { deviceFlag, precisionFlag, quantizeFlag, seedFlag, threadsFlag, WhorlCommand } from "../../flags/common.js";
import { configFlag, setFlag } from "../../flags/config.js";
import type { ChatFlags } from "./session.js";

export function chatCommand(): WhorlCommand {
  return new WhorlCommand("chat")
    .description("Talk to a tuned model, or to any other")
    .argument(
      "[run]",
      "a GRPO run's folder or checkpoint, an adapter, or a model's folder or hub id (default: HuggingFaceTB/SmolLM2-135M-Instruct)",
    )
    .option("--system <text>", 'the system prompt, or "" for none (default: the run\'s)')
    .option("--base", "leave the adapter off, to hear the model as it was")
    .option("--model <name>", "the folder or hub id of the model that was tuned (default: the run's)")
    .option("--show-prompt", "print the exact text that the model reads, before each reply")
    .option("--one-message", "take all of standard input as one message, and not each line")
    .addOption(configFlag("generation"))
    .addOption(setFlag("generation"))
    .addOption(seedFlag("decides the replies, at a temperature above 0 (default: 0)"))
    .addOption(precisionFlag())
    .addOption(quantizeFlag())
    .addOption(deviceFlag())
    .addOption(threadsFlag())
    .examples("whorl chat runs/tutor", "whorl chat runs/tutor --base --set temperature=0.7 --set maxTokens=200")
    .action(async (source: string | undefined, flags: ChatFlags) => (await import("./session.js")).chat(source, flags));
}
