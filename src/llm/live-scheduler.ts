import { at } from "../core/arrays.js";
import { type PendingRequest, Scheduler, Sequence, type Step } from "./scheduler.js";

/** Until it has written this many tokens, a request may be a short one. */
const shortReply = 64;
/** With a longer prompt it is not, but its caller still waits for a first word. */
const shortPrompt = 512;
/** Few requests say how long they will be, and one that does not must not keep others out. */
const mostReserved = 128;
/** A request that arrives waits for the step under way. */
const mostPrefillRows = 256;
/** A sequence that is decoding gets one token a step, so each prompt may then lengthen a step by only this much. */
const prefillRowsWhileDecoding = 64;
/** The cache keeps this many conversations as long as the longest so far. */
export const fewestCached = 8;

/** Schedules requests whose callers each wait for their own: none waits for a longer one, and each ends. */
export class LiveScheduler extends Scheduler {
  readonly #arrivals = new WeakMap<Sequence, number>();
  #arrived = 0;
  #steps = 0;

  constructor(capacity: number, usualSlots: number) {
    super(capacity);
    this.cache.usualSlots = usualSlots;
    this.mostReserved = Math.min(this.mostReserved, mostReserved);
  }

  override add(pending: PendingRequest): void {
    const sequence = new Sequence(pending);
    this.#arrivals.set(sequence, this.#arrived++);
    this.waiting.push(sequence);
    this.cache.usualSlots = Math.max(this.cache.usualSlots, fewestCached * sequence.tokens.length);
  }

  /**
   * If not all can run, the oldest does, so that each ends; then those that may be short; then those that have written
   * little; then the rest. One that is preempted keeps as much of its cache as the others leave.
   */
  protected override admit(): void {
    if (this.waiting.length === 0) return;
    const [oldest, ...others] = this.#byArrival([...this.running, ...(this.waiting as Sequence[])]);
    const tierOf = ({ logprobs, pending }: Sequence) =>
      logprobs.length >= shortReply ? 2 : Number(pending.request.prompt.length > shortPrompt);
    const ranked = [oldest as Sequence, ...others.sort((one, other) => tierOf(one) - tierOf(other))];
    let lowest = ranked.length - 1;
    for (const [rank, sequence] of ranked.entries()) {
      if (sequence.isRunning) continue;
      for (; lowest > rank; lowest--) {
        if (!at(ranked, lowest).isRunning) continue;
        if (this.fits(sequence)) break;
        this.remove(at(ranked, lowest));
      }
      if (this.fits(sequence)) this.start(sequence);
    }
    this.running = ranked.filter(({ isRunning }) => isRunning);
    this.waiting = ranked.filter(({ isRunning }) => !isRunning);
  }

  /** Decoding goes first. Prefill then favours the shortest prompt at one step, and the oldest at the next. */
  protected override fill(sequences: readonly Sequence[], mostRows: number): Step {
    for (const sequence of sequences) this.skipCached(sequence);
    const unread = ({ held, filled }: Sequence) => held - filled;
    const decoding = sequences.filter((sequence) => unread(sequence) === 1);
    const prefilling = this.#byArrival(sequences.filter((sequence) => unread(sequence) > 1));
    if (this.#steps++ % 2 === 0) prefilling.sort((one, other) => unread(one) - unread(other));
    const share = decoding.length > 0 ? prefilling.length * prefillRowsWhileDecoding : Infinity;
    const rows = decoding.length + Math.min(share, mostPrefillRows);
    return super.fill([...decoding, ...prefilling], Math.min(mostRows, rows));
  }

  #byArrival(sequences: Sequence[]): Sequence[] {
    const arrivalOf = (sequence: Sequence) => this.#arrivals.get(sequence) as number;
    return sequences.sort((one, other) => arrivalOf(one) - arrivalOf(other));
  }
}
