import { setImmediate } from "node:timers/promises";
import { awaitTask } from "../core/addon/background.js";
import type { Engine } from "./engine.js";
import type { Complete, GeneratorInfo, Plan, TextFacts, TokenGenerator } from "./generator.js";
import { mostRunning, Scheduler, type Scored } from "./scheduler.js";
import { stopRule } from "./stopping.js";

const mostRowsPerStep = 768;
const mostSlots = 2 ** 24;
/** However long sequences are, the KV cache should hold a batch of them. */
const fewestCached = 8;

interface Session {
  plan: Plan;
  mostRows: number;
  scheduler: Scheduler;
}

/** Generates with the model in this process. A completion depends on its prompt and seed, and never on other requests. */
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

  generating<T>(plan: Plan, work: (complete: Complete<Scored>) => Promise<T>): Promise<T> {
    return this.#engine.exclusive(plan.signal, async (warmCache) => {
      const session = (warmCache as Session | undefined)?.plan === plan ? (warmCache as Session) : this.#begin(plan);
      const result = await this.#serve(session, work);
      if (session.scheduler.idle) this.#engine.warmCache = session;
      return result;
    });
  }

  #begin(plan: Plan): Session {
    const { native } = this.#engine;
    // The last token is drawn, and never read.
    const [longest, requests] = [Math.max(1, plan.longest - 1), Math.max(1, plan.requests)];
    const together = Math.min(requests, mostRunning);
    const costs = native.bytesPerToken();
    const { cached } = costs;
    const fitting = Math.floor(this.#engine.bytesFor(fewestCached, longest, cached) / cached);
    const capacity = Math.min(fitting, requests * longest, mostSlots);
    const mostRows = Math.min(mostRowsPerStep, capacity);
    // A pass over a recording works in no more memory than gradient checkpointing takes.
    const spare = this.#engine.spareBytes(capacity * cached);
    const mostRecorded = Math.min(Math.floor(spare / (costs.recorded + costs.layerInputs)), mostSlots);
    // A recording that overflows is wasted, and one plan is much like the next.
    const recorded =
      this.#lastRows > mostRecorded ? 0 : Math.min(this.#recordedPlans * requests * longest, mostRecorded);
    this.#lastRows = 0;
    native.beginGeneration(capacity, mostRows, together * longest, together, recorded, mostRecorded);
    return { plan, mostRows, scheduler: new Scheduler(capacity, stopRule(plan.sampling, this.facts.tokenizer)) };
  }

  async #serve<T>({ plan, mostRows, scheduler }: Session, work: (complete: Complete<Scored>) => Promise<T>) {
    const { native } = this.#engine;
    const { sampling, signal } = plan;
    let [ended, wake] = [false, () => {}];
    const result = work((request) => {
      wake();
      return new Promise((resolve, reject) => scheduler.add({ request, resolve, reject }));
    });
    void Promise.allSettled([result]).then(() => {
      ended = true;
      wake();
    });

    try {
      while (!ended) {
        if (scheduler.idle) {
          await new Promise<void>((resolve) => {
            wake = resolve;
          });
          continue;
        }
        const step = scheduler.plan(mostRows);
        this.#lastRows += step.batch.tokens.length;
        const seeds = Int32Array.from(step.drawing, ({ pending }) => pending.request.seed);
        const excluded = step.drawing.some((sequence) => sequence.excluded)
          ? step.drawing.map((sequence) => sequence.excluded ?? new Int32Array())
          : undefined;
        const draws = { ...sampling, rows: step.rows, seeds, excluded };
        const drawn = await awaitTask(native.extend(step.batch, draws), signal);
        // Whatever follows from a finished sequence is asked for before its place is given away.
        if (scheduler.append(step, drawn)) await setImmediate();
      }
    } catch (error) {
      scheduler.rejectAll(error);
      throw error;
    }
    return result;
  }
}
