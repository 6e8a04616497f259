// What `wandb login`, `wandb init` and `wandb offline` leave on a machine.
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

function textOf(path: string): string {
  try {
    return new TextDecoder().decode(readFileSync(path));
  } catch {
    return "";
  }
}

/** Such as `base_url`, with the file that it is from. The working folder's settings override the user's. */
export function storedSetting(key: string): { value: string; path: string } | undefined {
  const folders = ["wandb", ".wandb", process.env.WANDB_CONFIG_DIR || join(homedir(), ".config", "wandb")];
  for (const path of folders.map((folder) => join(folder, "settings"))) {
    const value = new RegExp(`^[ \\t]*${key}[ \\t]*[=:](.*)$`, "m").exec(textOf(path))?.[1]?.trim();
    if (value) return { value, path };
  }
  return undefined;
}

/** A `default` entry does not count: its password was never meant for W&B. */
export function netrcPassword(host: string): string | undefined {
  const { NETRC } = process.env;
  const text = NETRC ? textOf(NETRC) : textOf(join(homedir(), ".netrc")) || textOf(join(homedir(), "_netrc"));
  const words = (text.replace(/^[ \t]*macdef\s(?:.+\r?\n)+/gm, "").match(/#.*|"[^"\n]*"|\S+/g) ?? [])
    .filter((word) => !word.startsWith("#"))
    .map((word) => word.replace(/^(["'])(.*)\1$/, "$2"));
  let machine: string | undefined;
  let password: string | undefined;
  for (let index = 0; index < words.length; index++) {
    const word = words[index];
    const value = word === "default" ? undefined : words[++index];
    if (word === "machine" || word === "default") machine = value?.toLowerCase();
    else if (word === "password" && machine === host) password = value;
  }
  return password;
}
