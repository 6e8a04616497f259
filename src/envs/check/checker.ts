// The checks, in order. Each goes as far as the faults found before it allow.

import { isObject, isThenable, object, oneOf, optional, refuseMisspelt } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import { formatCount } from "../../core/format.js";
import { deriveSeed } from "../../core/seeds.js";
import { Codec } from "../codec.js";
import type { EnvContext } from "../env.js";
import { savedStateText, stateFromText } from "../saved-state.js";
import type { HostEnv } from "../source.js";
import { checkSpace, discrete, partsOf, requireSameSpaces, type Space, type Spaces, stackOf } from "../spaces.js";
import { checkMethods, requireIdenticalSpaces } from "../validation.js";
import type { Findings } from "./findings.js";
import { type Guard, type Position, RandomAgent, StopChecking, startAt, tryCall } from "./random-agent.js";
import { differenceOf, type Layout, type TimeStep } from "./results.js";

export interface CheckPlan {
  steps: number;
  seed: number;
  /** The steps and the episodes of the long rollout so far, in memory that outlasts a worker. */
  counts: Float64Array;
}

const batchSize = 2;
const mostReplayedCalls = 100;
const callsBeforeSaving = 7;
const mostFailedCalls = 10;
const firstCopy: EnvContext = { index: 0, evaluation: false };

function spacesOf({ observationSpace, codec }: Layout): Spaces | undefined {
  return observationSpace && codec && { observationSpace, actionSpace: codec.actionSpace };
}

export class EnvChecker {
  readonly #source: HostEnv;
  readonly #plan: CheckPlan;
  readonly #guard: Guard;
  readonly #findings: Findings;
  readonly #start: Position;
  readonly #made = new WeakSet<object>();
  /** The first calls of the long rollout, which the later checks repeat. */
  readonly #reference: TimeStep[] = [];
  #referenceFailed = false;

  constructor(source: HostEnv, plan: CheckPlan, guard: Guard, findings: Findings) {
    this.#source = source;
    this.#plan = plan;
    this.#guard = guard;
    this.#findings = findings;
    this.#start = startAt(deriveSeed(plan.seed, 0), deriveSeed(plan.seed, 1));
  }

  async run(): Promise<void> {
    await this.#checkAll().catch((error) => {
      if (!(error instanceof StopChecking)) throw error;
    });
  }

  async #checkAll(): Promise<void> {
    const first = await this.#withCopy(firstCopy, async (agent) => {
      await this.#longRollout(agent);
      return agent.canStep ? { afterUse: await this.#replay(agent) } : undefined;
    });
    if (!first) return;
    const reproducible = await this.#withCopy(firstCopy, (agent) => this.#checkSeeding(agent, first.afterUse));
    await this.#checkNeighbour({ index: 0, evaluation: true }, reproducible === true);
    if (typeof this.#source === "function")
      await this.#checkNeighbour({ index: 1, evaluation: false }, reproducible === true);
    await this.#checkSaving(reproducible === true);
  }

  /** Uses a new copy, if one can be made, and closes it. */
  async #withCopy<T>(context: EnvContext, use: (agent: RandomAgent) => Promise<T>): Promise<T | undefined> {
    const [source, findings] = [this.#source, this.#findings];
    const batched = typeof source !== "function";
    const make = () =>
      batched ? source.batched({ numEnvs: batchSize, evaluation: context.evaluation }) : source({ ...context });
    const name = `The factory, for ${context.evaluation ? "evaluation" : `environment ${context.index}`},`;
    const made = await tryCall(this.#guard, findings, "factory", name, make);
    if (!made) return undefined;
    const env = made.value;
    if (isObject(env) && this.#made.has(env)) {
      findings.add("SHARED_STATE", "", "The factory returned the same object twice");
      return undefined;
    }
    const layout = checkMembers(env, batched ? batchSize : 1, findings);
    if (!layout) return undefined;
    this.#made.add(object(env, "env"));
    const agent = new RandomAgent(object(env, "env"), layout, batched, this.#guard, findings);
    try {
      return await use(agent);
    } finally {
      await agent.call("close");
    }
  }

  async #longRollout(agent: RandomAgent): Promise<void> {
    const { steps, counts } = this.#plan;
    const statistics = new RolloutStatistics(agent.layout.rows);
    agent.position = this.#start;
    let [failures, episodes] = [0, 0];
    do {
      const timeStep = await agent.advance();
      if (timeStep) statistics.add(timeStep);
      else failures++;
      if (!this.#referenceFailed && this.#reference.length < mostReplayedCalls) {
        if (timeStep) this.#reference.push(timeStep);
        else this.#referenceFailed = true;
      }
      episodes += timeStep?.ended.filter(Boolean).length ?? 0;
      counts.set([agent.position.steps, episodes]);
    } while (agent.canStep && agent.position.steps < steps && failures < mostFailedCalls);
    statistics.report(this.#findings);
  }

  /** How the reference calls differ when they are played again. */
  async #replay(agent: RandomAgent, from = this.#start, between?: () => Promise<unknown>): Promise<string | undefined> {
    return differenceOf(this.#reference, await agent.play(from, this.#reference.length, between));
  }

  /** Whether the same seeds and actions give the same results. `afterUse` is how they differed on a used copy. */
  async #checkSeeding(fresh: RandomAgent, afterUse: string | undefined): Promise<boolean> {
    const findings = this.#findings;
    const difference = await this.#replay(fresh);
    if (difference !== undefined) {
      findings.add("NOT_REPRODUCIBLE", "", `Two copies were given the same seeds and actions, but ${difference}`);
      return false;
    }
    if (afterUse !== undefined)
      findings.add("INCOMPLETE_RESET", "", `A copy was given the same seeds and actions twice, but ${afterUse}`);
    const isSound =
      !this.#referenceFailed && !this.#reference.some(({ observations }) => observations.some(Number.isNaN));
    if (!isSound) return true;
    // Several, since a seed may choose among only a few beginnings.
    for (let attempt = 0; attempt < 8; attempt++) {
      const from = { ...this.#start, episodeSeed: deriveSeed(this.#plan.seed, 2, attempt) };
      if ((await this.#replay(fresh, from)) !== undefined) return true;
    }
    findings.add("SEED_IGNORED", "", `Nine seeds gave the same first ${this.#reference.length} results`);
    return true;
  }

  /** Plays another copy in turn with the first, which must not notice. */
  async #checkNeighbour(context: EnvContext, reproducible: boolean): Promise<void> {
    const findings = this.#findings;
    const name = context.evaluation ? "the evaluation environment" : `environment ${context.index}`;
    await this.#withCopy(firstCopy, (agent) =>
      this.#withCopy(context, async (neighbour) => {
        const [found, wanted] = [spacesOf(neighbour.layout), spacesOf(agent.layout)];
        const requireAlike = context.evaluation ? requireSameSpaces : requireIdenticalSpaces;
        if (found && wanted)
          findings.attempt("SPACES_DIFFER", name, "The factory's result", () =>
            requireAlike(found, wanted, name, "environment 0"),
          );
        neighbour.position = startAt(deriveSeed(this.#plan.seed, 3), deriveSeed(this.#plan.seed, 4));
        const difference = await this.#replay(agent, this.#start, () => neighbour.advance());
        if (reproducible && difference !== undefined)
          findings.add("SHARED_STATE", "", `Playing ${name} changed environment 0: ${difference}`);
      }),
    );
  }

  /** As a resumed run does: a new copy loads the state, with no reset first. */
  async #checkSaving(reproducible: boolean): Promise<void> {
    const findings = this.#findings;
    const saved = await this.#withCopy(firstCopy, async (agent) => {
      if (!agent.has("saveState") || !agent.has("loadState")) return undefined;
      if ((await agent.play(this.#start, callsBeforeSaving)).length < callsBeforeSaving) return undefined;
      if (!agent.position.latest) await agent.advance();
      const { position } = agent;
      const state = await agent.call("saveState");
      const text =
        state && findings.attempt("INVALID_STATE", "", "The saved state", () => savedStateText([state.value]));
      return text === undefined
        ? undefined
        : { text, position, continuation: await agent.play(position, this.#reference.length) };
    });
    if (!saved) return;
    await this.#withCopy(firstCopy, async (agent) => {
      if (!(await agent.call("loadState", stateFromText<unknown[]>(saved.text)[0]))) return;
      const difference = differenceOf(saved.continuation, await agent.play(saved.position, saved.continuation.length));
      if (reproducible && difference !== undefined)
        findings.add(
          "STATE_NOT_RESTORED",
          "",
          `A new copy loaded the state and took the same actions, but ${difference}`,
        );
    });
  }
}

const where = "The factory's result";

/** Checks what a factory returned. Undefined if it is not even an object. */
function checkMembers(env: unknown, rows: number, findings: Findings): Layout | undefined {
  const member = <T>(name: string, check: () => T) => findings.attempt("INVALID_MEMBER", name, where, check);
  if (!isObject(env) || isThenable(env)) {
    if (isThenable(env)) env.then(undefined, () => {});
    return member("", () => void checkMethods(env));
  }
  const saves = env.saveState !== undefined || env.loadState !== undefined;
  const optionalMethods = [...(saves ? ["saveState", "loadState"] : []), ...(env.close === undefined ? [] : ["close"])];
  for (const name of ["reset", "step", ...optionalMethods]) {
    if (typeof env[name] !== "function")
      findings.add("INVALID_MEMBER", name, `${where}: ${refuse(name, "a function", env[name]).message}`);
  }
  for (const name of ["autoreset", "saveState", "loadState"])
    findings.attempt("MISSPELT_KEY", name, where, () => refuseMisspelt(env, [name]));
  const autoreset = member("autoreset", () => optional(oneOf(["same-step", "next-step"]))(env.autoreset, "autoreset"));

  const space = <T>(name: string, use: (valid: Space) => T) =>
    findings.attempt("INVALID_SPACE", name, where, () => use(checkSpace(env[name], name)));
  const observationSpace = space("observationSpace", (valid) => valid);
  const codec = space("actionSpace", (actionSpace) => new Codec({ observationSpace: discrete(1), actionSpace }));
  if (observationSpace) noteFlatImages(observationSpace, findings);
  if (codec) noteActionScale(codec.actionSpace, findings);
  return { observationSpace, codec, rows, resetsTakeAStep: autoreset === "next-step" };
}

function noteFlatImages(observationSpace: Space, findings: Findings): void {
  for (const { path, space } of partsOf(stackOf(observationSpace)?.of ?? observationSpace)) {
    if (space.kind !== "box" || space.shape.filter((length) => length >= 5).length < 2) continue;
    // The columns of a table of features have ranges of their own, or none.
    if ([space.low, space.high].every((bounds) => bounds.every((at) => at === bounds[0] && Number.isFinite(at))))
      findings.add(
        "FLAT_IMAGE",
        path,
        `observationSpace${path} is a box of ${space.shape.join(" x ")}, read as a flat list`,
      );
  }
}

function noteActionScale(actionSpace: Space, findings: Findings): void {
  for (const { path, space } of partsOf(actionSpace)) {
    if (space.kind !== "box") continue;
    for (const [index, low] of space.low.entries()) {
      const lost = lostInFloat32(low, space.high[index] as number);
      if (lost) findings.add("ACTION_SCALE", "", `Action ${path ? `${path.slice(1)}[${index}]` : index} ${lost}`);
    }
  }
}

/** With fewer steps than this, that something never happened means little. */
const fewestSteps = 20;

/** In words, if float32 has fewer than about ten values from `low` to `high`. Any other scale and offset learn alike. */
function lostInFloat32(low: number, high: number): string | undefined {
  if (!(low < high && high - low < 1e-6 * Math.max(-low, high))) return undefined;
  return `lies only from ${low} to ${high}, which float32's seven digits hardly tell apart`;
}

class ValueRange {
  low = Number.POSITIVE_INFINITY;
  high = Number.NEGATIVE_INFINITY;

  add(value: number): void {
    if (value < this.low) this.low = value;
    if (value > this.high) this.high = value;
  }
}

/** What only a long rollout shows: endless episodes, and values that are hard to learn from. */
class RolloutStatistics {
  readonly #lengths: number[];
  #steps = 0;
  #longestEnded = 0;
  #first: number[] | undefined;
  #observationsVary = false;
  #rewarded = false;
  readonly #columns: ValueRange[] = [];
  readonly #rewards = new ValueRange();

  constructor(rows: number) {
    this.#lengths = new Array<number>(rows).fill(0);
  }

  add({ observations, rewards, ended }: TimeStep): void {
    this.#first ??= observations;
    const width = Math.ceil(observations.length / this.#lengths.length);
    for (const [index, value] of observations.entries()) {
      if (value !== this.#first[index]) this.#observationsVary = true;
      const column = index % width;
      this.#columns[column] ??= new ValueRange();
      this.#columns[column].add(value);
    }
    if (rewards.length === 0) this.#lengths.fill(0);
    else this.#steps++;
    for (const [row, reward] of rewards.entries()) {
      if (reward !== 0) this.#rewarded = true;
      this.#rewards.add(reward);
      const length = (this.#lengths[row] as number) + 1;
      if (ended[row]) this.#longestEnded = Math.max(this.#longestEnded, length);
      this.#lengths[row] = ended[row] ? 0 : length;
    }
  }

  report(findings: Findings): void {
    for (const [column, { low, high }] of this.#columns.entries()) {
      const lost = lostInFloat32(low, high);
      if (lost) findings.add("LARGE_OBSERVATION", "", `Number ${column} of the observation ${lost}`);
    }
    const lost = lostInFloat32(this.#rewards.low, this.#rewards.high);
    if (lost) findings.add("LARGE_REWARD", "", `The reward ${lost}`);
    if (this.#steps < fewestSteps) return;

    const steps = `${formatCount(this.#steps)} steps of random actions`;
    const unfinished = Math.max(...this.#lengths);
    if (unfinished > this.#steps / 2 && unfinished > 10 * this.#longestEnded)
      findings.add(
        "NEVER_ENDS",
        "",
        `An episode had not ended after ${formatCount(unfinished)} steps of random actions`,
      );
    // A bandit, whose episodes have one step, needs no observation.
    if (!this.#observationsVary && this.#first?.length && this.#longestEnded !== 1)
      findings.add("CONSTANT_OBSERVATION", "", `The observation never changed in ${steps}`);
    if (!this.#rewarded) findings.add("NO_REWARD", "", `Every reward was 0 in ${steps}`);
  }
}
