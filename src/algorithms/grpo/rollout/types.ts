// What a user's agent is given, and what it returns.

/** An OpenAI-compatible API that serves the model in training to one episode. */
export interface RolloutEndpoint {
  /** On this machine, and ending in /v1. */
  baseURL: string;
  /** Tells this episode's calls from the others'. It stops working when the rollout returns. */
  apiKey: string;
  /** The model's name. Any other name reaches the same model. */
  model: string;
}

/** What a rollout is given. */
export interface RolloutInput<Row = Record<string, unknown>> {
  /** The dataset's row. Its arrays and plain objects are copies, so the rollout may change them. */
  row: Row;
  /** Where the agent sends its calls. */
  endpoint: RolloutEndpoint;
  /** For whatever is random in the task. It is the same for all of a group, so that they are compared fairly. */
  seed: number;
  /** Aborts when the episode is no longer wanted: on a time-out, another rollout's failure, or the trainer's own signal. */
  signal: AbortSignal;
}

/** An episode's reward, or its rewards by name. Null leaves it unscored, and nothing will do if the trainer has `rewards`. */
// biome-ignore lint/suspicious/noConfusingVoidType: a function without a return statement must fit
export type RolloutResult = number | Readonly<Record<string, number | null>> | null | undefined | void;

/** Runs your agent for one episode. */
export type Rollout<Row = Record<string, unknown>> = (
  input: RolloutInput<Row>,
) => RolloutResult | PromiseLike<RolloutResult>;
