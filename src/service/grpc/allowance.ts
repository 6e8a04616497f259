const eventsPerRound = 128;
/** What a stream takes before it asks its writer to wait. */
const eventsPerRun = 16;

/** Shares a few events out to each round of the event loop, so that no number of streams makes a round long. */
export class Allowance {
  readonly #line: (() => void)[] = [];
  #left = eventsPerRound;
  #refill: NodeJS.Immediate | undefined;

  /** Returns a promise if the event must wait for a later round. */
  take(): Promise<void> | undefined {
    this.#schedule();
    return this.#left-- > 0 ? undefined : new Promise((resolve) => this.#line.push(resolve));
  }

  #schedule(): void {
    this.#refill ??= setImmediate(() => {
      [this.#refill, this.#left] = [undefined, eventsPerRound];
      for (const proceed of this.#line.splice(0, eventsPerRound / eventsPerRun)) proceed();
      if (this.#line.length > 0) this.#schedule();
    });
  }
}
