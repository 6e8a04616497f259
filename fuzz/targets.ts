import type { Caps } from "./protocol.js";
import type { Sample } from "./sample.js";

export interface Target {
  /** The cases of a default run. */
  runs: number;
  /** Whether it reaches the addon, which is then the one built with ASan and UBSan. */
  sanitized?: boolean;
  caps?: Partial<Caps>;
  open(): Promise<Sample[]>;
}

/** Each is a module of targets/ that exports `samples`. */
function target(name: string, runs: number, sanitized = false): [string, Target] {
  const open = async () => ((await import(`./targets/${name}.js`)) as { samples: Sample[] }).samples;
  return [name, { runs, sanitized, open }];
}

/** The slowest come first, so that the cores finish together. */
export const targets = Object.fromEntries([
  target("addon", 1500, true),
  target("checkpoints", 250, true),
  target("model-files", 150, true),
  target("infer", 1000),
  target("prices", 300),
  target("datasets", 400),
  target("replies", 1500),
  target("chats", 600),
  target("model-server", 400),
  target("gguf", 300),
  target("inference-servers", 200),
  target("hub", 100),
  target("wandb", 300),
  target("gym", 600),
  target("openenv", 300),
  target("reports", 400),
  target("jobs", 600),
  target("arguments", 500),
  target("outbox", 300),
]);
