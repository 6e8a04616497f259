// Runs a target's cases, and reports each before it begins, so that the supervisor knows which one a death is due to.
import { AssertionError } from "node:assert";
import { readFileSync, realpathSync, writeFileSync, writeSync } from "node:fs";
import { inspect } from "node:util";
import { plantedTargets } from "./planted.js";
import { allowedBytes, type Message, type Order, type Outcome } from "./protocol.js";
import { Random } from "./random.js";
import type { Case } from "./sample.js";
import { targets } from "./targets.js";

const { target: name, seed, first, end, seconds = Infinity, inputFile }: Order = JSON.parse(process.argv[2] ?? "");
const target = targets[name] ?? plantedTargets[name];
if (!target) throw new Error(`There is no target ${name}`);

if (target.sanitized) {
  const { dlopen, env } = process;
  process.dlopen = (module, file) => dlopen(module, /whorl[^/]*\.node$/.test(file) ? `${env.WHORL_FUZZ_ADDON}` : file);
}

function cpuSeconds(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

const send = (message: Message) => writeSync(3, `${JSON.stringify(message)}\n`);

/** The peak sees what was freed again, and the buffers what was never touched. */
const memory = () => [1024 * process.resourceUsage().maxRSS, process.memoryUsage().arrayBuffers] as const;

function judge(error: unknown): Outcome {
  // By its name, since whorl/infer has no class.
  const { name, code } = Object(error);
  if (error instanceof Error && name === "WhorlError" && typeof code === "string" && code !== "INTERNAL")
    return { refused: error.message.replace(/; got .*|".*"|'.*'|\d+/gs, "").slice(0, 80) };
  const detail = (error instanceof Error && error.stack) || inspect(error);
  return { kind: error instanceof AssertionError ? "invariant" : "wrong error", detail };
}

async function outcomeOf({ input, run }: Case): Promise<Outcome> {
  const before = memory();
  const outcome = await (async (): Promise<Outcome> =>
    (await run()) === false ? { refused: "" } : "accepted")().catch(judge);
  const after = memory();
  const grown = Math.max(after[0] - before[0], after[1] - before[1]);
  if (grown <= allowedBytes(input.length)) return outcome;
  return { kind: "memory", detail: `${Math.round(grown / 1e6)} MB were taken for ${input.length} bytes of input` };
}

// This also loads whatever is loaded on use, before any case is timed.
const samples = await target.open();
for (const sample of samples) {
  if ((await sample.draw().run()) === false) throw new Error(`The valid sample ${sample.name} was refused`);
}

if (
  target.sanitized &&
  targets[name] &&
  !readFileSync("/proc/self/maps", "utf8").includes(realpathSync(`${process.env.WHORL_FUZZ_ADDON}`))
)
  throw new Error("The addon that was loaded is not the sanitized one");

const deadline = cpuSeconds() + seconds;
for (let index = first; index < end && cpuSeconds() < deadline; index++) {
  const random = new Random(`${name} ${seed} ${index}`);
  const sample = random.pick(samples);
  const drawn = sample.draw(random);
  if (inputFile) writeFileSync(inputFile, drawn.input);
  send({ begins: index, sample: sample.name, cpuSeconds: cpuSeconds() });
  const outcome = await outcomeOf(drawn);
  send({ outcome, cpuSeconds: cpuSeconds() });
}
// Mock servers would keep it alive.
process.exit(0);
