export interface Vectorization {
  /** In the trainer's own thread, or in worker threads. */
  readonly vectorize: "thread" | "workers";
  /** 0 in the trainer's own thread. */
  readonly workers: number;
  /** A clause that goes on from "since". */
  readonly reason: string;
}

export const inThread = (reason: string): Vectorization => ({ vectorize: "thread", workers: 0, reason });
