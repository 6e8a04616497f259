import { Command } from "commander";
import { jsonFlag, wholeNumber } from "./flags.js";

export interface ServeEnvFlags {
  port?: number;
  host?: string;
  insecure?: boolean;
  allowOrigin?: string[];
  allowHost?: string[];
  capacity?: number;
  idleSeconds?: number;
  maxMessageBytes?: number;
  json?: boolean;
}

const collect = (value: string, earlier: string[] = []) => [...earlier, value];

function envCommand(): Command {
  return new Command("env")
    .description("Serve an environment over the OpenEnv protocol, until interrupted")
    .argument("<env>", "a built-in id, calibration, or a module that exports a numeric or text `env`")
    .option("--port <n>", "0 takes any free one (default: 8000)", wholeNumber(0))
    .option("--host <address>", "any but loopback needs a token in WHORL_ENV_TOKEN, or --insecure (default: 127.0.0.1)")
    .option("--insecure", "let anyone who can reach --host use the server")
    .option("--allow-origin <origin>", "a web page that may call the server; may be repeated", collect)
    .option("--allow-host <name>", "a name that a server without a token may be called by; may be repeated", collect)
    .option("--capacity <n>", "the most sessions at once (default: 1024)", wholeNumber(1))
    .option(
      "--idle-seconds <n>",
      "end a session after this long without a request; 0 is never (default: 1800)",
      wholeNumber(0),
    )
    .option("--max-message-bytes <n>", "the largest message (default: 4194304)", wholeNumber(1))
    .addOption(jsonFlag())
    .addHelpText("after", "\nExample:\n  whorl serve env CartPole-v1 --port 8000")
    .action(async (source: string, flags: ServeEnvFlags) => {
      // Only now, so that other commands load no server.
      const { serve } = await import("./serve-env.js");
      await serve(source, flags);
    });
}

export function serveCommand(): Command {
  return new Command("serve")
    .description("Run a server")
    .addCommand(envCommand())
    .addHelpText("after", "\nExample:\n  whorl serve env calibration --port 8000");
}
