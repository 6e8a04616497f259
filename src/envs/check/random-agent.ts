import { isObject } from "../../core/checks.js";
import { messageOf } from "../../core/errors.js";
import { deriveSeed } from "../../core/seeds.js";
import type { Codec } from "../codec.js";
import { type Action, boundsOf, choicesOf, type Space } from "../spaces.js";
import type { Method } from "../watchdog.js";
import type { Findings } from "./findings.js";
import { type Layout, ResultReader, readBatch, readSingle, type TimeStep } from "./results.js";

/** Makes a call to the user's code. It throws `StopChecking` when nothing more can be checked. */
export type Guard = (method: Method, call: () => unknown) => Promise<{ value: unknown }>;

export class StopChecking extends Error {}

/** Undefined if the call threw, which becomes a finding. `name` is such as "step(1), at step 3". */
export async function tryCall(guard: Guard, findings: Findings, method: Method, name: string, call: () => unknown) {
  try {
    return await guard(method, call);
  } catch (cause) {
    if (cause instanceof StopChecking) throw cause;
    if (isObject(cause) && cause.exited === true) {
      // Only once, since `close` finds the same.
      findings.add("CRASHED", "", `In ${name}: ${messageOf(cause)}`);
      throw new StopChecking();
    }
    findings.add("THREW", method, `${name} threw: ${messageOf(cause)}`, cause);
    return undefined;
  }
}

/** All that decides an agent's next call. */
export interface Position {
  readonly episodeSeed: number;
  readonly actionSeed: number;
  readonly steps: number;
  readonly resets: number;
  /** Undefined when a reset is due. */
  readonly latest: TimeStep | undefined;
}

export const startAt = (episodeSeed: number, actionSeed: number): Position => ({
  episodeSeed,
  actionSeed,
  steps: 0,
  resets: 0,
  latest: undefined,
});

function actionText(action: Action<Space>): string {
  if (typeof action === "number") return String(action);
  if (!ArrayBuffer.isView(action)) {
    const parts = Object.entries(action).map(([key, part]) => `${key}: ${actionText(part)}`);
    return `{ ${parts.join(", ")} }`;
  }
  const shown = Array.from(action, (value) => Number(value.toPrecision(6))).slice(0, 8);
  return `[${shown.join(", ")}${action.length > shown.length ? ", ..." : ""}]`;
}

/** Plays one environment, single or batched, with random actions, and checks each result. */
export class RandomAgent {
  position = startAt(0, 0);
  readonly layout: Layout;
  readonly #env: Record<string, unknown>;
  readonly #batched: boolean;
  readonly #guard: Guard;
  readonly #findings: Findings;

  constructor(env: Record<string, unknown>, layout: Layout, batched: boolean, guard: Guard, findings: Findings) {
    this.layout = layout;
    this.#env = env;
    this.#batched = batched;
    this.#guard = guard;
    this.#findings = findings;
  }

  has(method: Method): boolean {
    return typeof this.#env[method] === "function";
  }

  get canStep(): boolean {
    return this.has("reset") && this.has("step") && this.layout.codec !== undefined;
  }

  async call(method: Method, argument?: unknown, name = `${method}()`): Promise<{ value: unknown } | undefined> {
    if (!this.has(method)) return undefined;
    const env = this.#env;
    const call = () => (env[method] as (argument: unknown) => unknown).call(env, argument);
    return tryCall(this.#guard, this.#findings, method, name, call);
  }

  /** A step, or a reset if one is due. Undefined if it gave nothing to read; a reset then follows. */
  async advance(): Promise<TimeStep | undefined> {
    const { position } = this;
    const { codec, rows } = this.layout;
    let timeStep: TimeStep | undefined;
    if (position.latest && codec) {
      const steps = position.steps + 1;
      const flat = randomActions(codec, rows, position.latest.masks, deriveSeed(position.actionSeed, steps));
      const action = this.#batched ? codec.decodeActions(flat, codec.newActions(rows)) : codec.decodeAction(flat, 0);
      timeStep = await this.#read("step", action, `step(${actionText(action)}), call ${steps}`);
      this.position = { ...position, steps, latest: !this.#batched && timeStep?.ended[0] ? undefined : timeStep };
    } else {
      const seed = deriveSeed(position.episodeSeed, position.resets);
      timeStep = await this.#read("reset", { seed }, `reset({ seed: ${seed} })`);
      this.position = { ...position, resets: position.resets + 1, latest: timeStep };
    }
    return timeStep;
  }

  /** Makes `calls` calls from a position, or fewer if one fails. `between` is awaited after each. */
  async play(from: Position, calls: number, between?: () => Promise<unknown>): Promise<TimeStep[]> {
    this.position = from;
    const timeSteps: TimeStep[] = [];
    while (timeSteps.length < calls) {
      const timeStep = await this.advance();
      if (!timeStep) break;
      timeSteps.push(timeStep);
      await between?.();
    }
    return timeSteps;
  }

  async #read(method: "reset" | "step", argument: unknown, name: string): Promise<TimeStep | undefined> {
    const outcome = await this.call(method, argument, name);
    if (!outcome) return undefined;
    const reader = new ResultReader(this.#findings, method, name);
    const previous = method === "step" ? this.position.latest : undefined;
    try {
      return (this.#batched ? readBatch : readSingle)(reader, this.layout, outcome.value, previous);
    } catch (cause) {
      this.#findings.add("THREW", "result", `Reading the result of ${name} threw: ${messageOf(cause)}`, cause);
      return undefined;
    }
  }
}

/** The share of continuous actions at each bound, where clipping puts many of a policy's. */
const atBound = 0.1;

function between(low: number, high: number, draw: number): number {
  const from = Number.isFinite(low) ? low : Math.min(-3, high - 3);
  const to = Number.isFinite(high) ? high : Math.max(3, from + 3);
  const share = Math.min(Math.max((draw - atBound) / (1 - 2 * atBound), 0), 1);
  return from * (1 - share) + to * share;
}

/** Allowed actions for `rows` copies, which depend on the seed and the masks alone. */
function randomActions(codec: Codec, rows: number, masks: Uint8Array | undefined, seed: number): Float32Array {
  const { actionSpace, actionDimensions } = codec;
  const counts = choicesOf(actionSpace);
  const { low, high } = boundsOf(actionSpace);
  let maskOffset = 0;
  return new Float32Array(rows * actionDimensions).map((_, index) => {
    const draw = deriveSeed(seed, index) / 2 ** 32;
    const dimension = index % actionDimensions;
    const continuous = dimension - counts.length;
    if (continuous >= 0) return between(low[continuous] as number, high[continuous] as number, draw);
    const count = counts[dimension] as number;
    if (!masks) return Math.floor(draw * count);
    const mask = masks.subarray(maskOffset, maskOffset + count);
    maskOffset += count;
    const allowed = [...mask.keys()].filter((choice) => mask[choice]);
    return allowed[Math.floor(draw * allowed.length)] as number;
  });
}
