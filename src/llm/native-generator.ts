import { setImmediate } from "node:timers/promises";
import { abortError, throwIfAborted, unlessAborted } from "../core/abort.js";
import { awaitTask } from "../core/addon/background.js";
import { WhorlError } from "../core/errors.js";
import type { Engine } from "./engine.js";
import type { Complete, GeneratorInfo, Plan, Request, TextFacts, TokenGenerator } from "./generator.js";
import { fewestCached, LiveScheduler } from "./live-scheduler.js";
import { mostRunning, type PendingRequest, Scheduler, type Scored, type Step } from "./scheduler.js";
import { stopRule } from "./stopping.js";

const mostRowsPerStep = 768;
const mostSlots = 2 ** 24;
/** The addon's limit on the paths of one step. */
const mostPathSlots = 2 ** 28;

/** A KV cache, and what is known of its slots. */
interface Session {
  /** The live batch or the plan that it was made for. */
  owner: object;
  /** The most slots of one sequence. */
  longest: number;
  mostRows: number;
  scheduler: Scheduler;
}

/** One hold of the model: by one call, or by the calls of a live batch until none is left. */
class Turn {
  /** Aborts when the last call leaves, which interrupts any step that only cancelled requests are in. */
  readonly over = new AbortController();
  start = (_: Session) => {};
  readonly started = new Promise<Session>((resolve) => {
    this.start = resolve;
  });
  /** The calls in it, each as the function that fails it. */
  readonly calls = new Set<(error: unknown) => void>();
  /** Once the model is free again. It never rejects. */
  ended: Promise<void> | undefined;
  wake = () => {};

  constructor(readonly owner: object) {}
}

/** Generates with the model in this process. A completion depends on its prompt, settings and seed, and never on other requests. */
export class NativeGenerator implements TokenGenerator<Scored> {
  readonly info: GeneratorInfo;
  readonly facts: TextFacts;
  readonly #engine: Engine;
  readonly #recordedPlans: number;
  /** How many tokens the last plan took through the model. */
  #lastRows = 0;

  /**
   * With `recordedPlans`, it keeps the activations of that many plans if they fit, and until the adapter changes. A pass
   * over those tokens then has no layer to compute again.
   */
  constructor(engine: Engine, { recordedPlans = 0 } = {}) {
    // On a GPU a token's activations depend on its batch, so the gradient would not be the same.
    this.#recordedPlans = engine.facts.device === "cpu" ? recordedPlans : 0;
    this.info = { kind: "native", model: engine.facts.source, logprobs: "afterTemperature", entropies: true };
    this.facts = engine.facts;
    this.#engine = engine;
  }

  async generating<T>(plan: Plan, work: (complete: Complete<Scored>) => Promise<T>): Promise<T> {
    const { sampling, signal } = plan;
    throwIfAborted(signal);
    const stop = stopRule(sampling, this.facts.tokenizer);
    const turn = this.#turnFor(plan);
    const underWay = new Set<PendingRequest>();
    let session: Session | undefined;
    let ending: { error: unknown } | undefined;
    const complete = (request: Request) =>
      new Promise<Scored>((resolve, reject) => {
        if (ending) throw ending.error;
        const { scheduler, longest } = session as Session;
        const maxTokens = Math.min(request.maxTokens, longest + 1 - request.prompt.length);
        if (maxTokens < 1) throw outgrown(longest);
        const pending: PendingRequest = {
          request: { ...request, maxTokens },
          sampling,
          stop,
          resolve(result) {
            underWay.delete(pending);
            if (result.finishReason === "length" && maxTokens < request.maxTokens) reject(outgrown(longest));
            else resolve(result);
          },
          reject,
        };
        underWay.add(pending);
        scheduler.add(pending);
        turn.wake();
      });

    let fail = (_: unknown) => {};
    const failed = new Promise<never>((_, reject) => {
      fail = reject;
    });
    turn.calls.add(fail);
    try {
      session = await unlessAborted(Promise.race([turn.started, failed]), signal);
      return await unlessAborted(Promise.race([work(complete), failed]), signal);
    } catch (error) {
      ending = { error };
      throw error;
    } finally {
      ending ??= { error: abortError(undefined) };
      if (underWay.size > 0) session?.scheduler.cancel(underWay);
      for (const { reject } of underWay) reject(ending.error);
      turn.calls.delete(fail);
      if (turn.calls.size === 0) {
        turn.over.abort();
        turn.wake();
        await turn.ended;
      }
    }
  }

  /** A live batch takes new calls only while nothing else waits for the model, so that every caller gets its turn. */
  #turnFor(plan: Plan): Turn {
    const engine = this.#engine;
    const last = engine.lastInQueue;
    if (last instanceof Turn && last.owner === plan.batch && !last.over.signal.aborted) return last;
    const turn = new Turn(plan.batch ?? plan);
    const hold = async (warmCache: unknown) => {
      const isWarm = (warmCache as Session | undefined)?.owner === turn.owner;
      const session = isWarm ? (warmCache as Session) : this.#begin(plan);
      turn.start(session);
      await this.#serve(session, turn);
      engine.warmCache = session;
      if (plan.batch?.keepWarmMs) engine.keepMemoryFor(plan.batch.keepWarmMs);
    };
    turn.ended = engine.exclusive(turn.over.signal, hold, turn).catch((error) => {
      for (const fail of turn.calls) fail(error);
    });
    return turn;
  }

  #begin(plan: Plan): Session {
    const engine = this.#engine;
    const requests = Math.max(1, plan.requests);
    const together = Math.min(requests, mostRunning);
    const costs = engine.native.bytesPerToken();
    const { cached } = costs;
    // The last token is drawn, and never read.
    let longest = Math.max(1, plan.longest - 1);
    // A live batch does not know its requests, so only one that really grows too long is an error.
    if (plan.batch) {
      const most = Math.min(engine.facts.budget.mostBytes / cached, mostPathSlots / together);
      longest = Math.max(1, Math.min(longest, Math.floor(most)));
    }
    const fitting = Math.floor(engine.bytesFor(fewestCached, longest, cached) / cached);
    let capacity = Math.min(fitting, requests * longest, mostSlots);
    const usualSlots = plan.batch ? Math.min(capacity, Math.floor(engine.budget.usualBytes / cached) || 1) : capacity;
    // A pass over a recording works in no more memory than gradient checkpointing takes.
    const spare = engine.spareBytes(usualSlots * cached);
    const mostRecorded = Math.min(Math.floor(spare / (costs.recorded + costs.layerInputs)), mostSlots);
    // A recording that overflows is wasted, and one plan is much like the next.
    const recorded =
      this.#lastRows > mostRecorded ? 0 : Math.min(this.#recordedPlans * requests * longest, mostRecorded);
    this.#lastRows = 0;
    for (; ; capacity = Math.max(usualSlots, capacity >> 1)) {
      longest = Math.min(longest, capacity);
      const mostRows = Math.min(mostRowsPerStep, capacity);
      try {
        engine.native.beginGeneration(capacity, mostRows, together * longest, together, recorded, mostRecorded);
      } catch (error) {
        // Room that may never be used is not worth failing for, as on a GPU that others share.
        if (error instanceof WhorlError && error.code === "OUT_OF_MEMORY" && capacity > usualSlots) continue;
        throw error;
      }
      const scheduler = plan.batch ? new LiveScheduler(capacity, usualSlots) : new Scheduler(capacity);
      return { owner: plan.batch ?? plan, longest, mostRows, scheduler };
    }
  }

  async #serve({ mostRows, scheduler }: Session, turn: Turn): Promise<void> {
    const { signal } = turn.over;
    while (!signal.aborted) {
      if (scheduler.idle) {
        await new Promise<void>((resolve) => {
          turn.wake = resolve;
        });
        continue;
      }
      const step = scheduler.plan(mostRows);
      this.#lastRows += step.batch.tokens.length;
      const computing = awaitTask(this.#engine.native.extend(step.batch, drawsOf(step)), signal).catch((error) => {
        if (!signal.aborted) throw error;
      });
      // While listeners are slower than the steps, Node would otherwise go from one result to the next, and read no socket.
      const [drawn] = await Promise.all([computing, setImmediate()]);
      if (!drawn) scheduler.discard(step);
      // Whatever follows from a finished sequence is asked for before its place is given away.
      else if (scheduler.append(step, drawn)) await setImmediate();
    }
  }
}

function drawsOf({ drawing, rows }: Step) {
  return {
    rows,
    seeds: Int32Array.from(drawing, ({ pending }) => pending.request.seed),
    settings: drawing.map(({ pending }) => pending.sampling),
    excluded: drawing.some(({ excluded }) => excluded)
      ? drawing.map(({ excluded }) => excluded ?? new Int32Array())
      : undefined,
  };
}

function outgrown(slots: number): WhorlError {
  return new WhorlError(
    "OUT_OF_MEMORY",
    `The KV cache has room for ${slots + 1} tokens of a prompt and its completion, and this needs more. Raise the model's memoryBudgetMb, or shorten them`,
  );
}
