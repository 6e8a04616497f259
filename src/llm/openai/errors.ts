// Errors in the shape that OpenAI's clients read.
import { WhorlError } from "../../core/errors.js";
import { HttpError } from "../../io/http/requests.js";

/** Clients try again after a 408, a 409, a 429 or a 5xx, and after no other status. */
export class ApiError extends HttpError {
  readonly code: string | null;
  readonly param: string | null;

  constructor(status: number, code: string | null, message: string, param: string | null = null) {
    super(status, message);
    this.code = code;
    this.param = param;
  }

  toJSON() {
    const type = this.status >= 500 ? "server_error" : "invalid_request_error";
    return { message: this.message, type, param: this.param, code: this.code };
  }
}

export function tooLong(limit: number, problem: string): ApiError {
  return new ApiError(
    400,
    "context_length_exceeded",
    `This model's maximum context length is ${limit} tokens. ${problem}`,
  );
}

/** The tokens that a reply may have. A `maxTokens` that was meant for a larger model is cut down to fit. */
export function roomForReply(promptLength: number, maxTokens: number | undefined, limit: number): number {
  if (promptLength >= limit) throw tooLong(limit, `The prompt has ${promptLength}, which leaves none for a reply`);
  return Math.min(limit - promptLength, maxTokens ?? limit);
}

export const isRefusal = (error: unknown): error is WhorlError =>
  error instanceof WhorlError && (error.code === "INVALID_ARGUMENT" || error.code === "UNKNOWN_OPTION");

/** What the client is told. Only a refusal's own words are passed on, since other messages may hold this machine's paths. */
export function asApiError(error: unknown): ApiError {
  if (error instanceof ApiError) return error;
  if (error instanceof HttpError && error.status === 413)
    return new ApiError(error.status, "request_too_large", error.message);
  if (isRefusal(error)) {
    const { message } = error;
    const param = /^[a-z_]+(?:\[\d+\]|\.\w+)*(?=:| (?:must|is|has|cannot) )/.exec(message)?.[0];
    return new ApiError(400, "invalid_value", message, param);
  }
  const code = error instanceof WhorlError ? error.code : "INTERNAL";
  const failure = new ApiError(500, code.toLowerCase(), `The server could not write a reply (${code})`);
  return Object.assign(failure, { cause: error });
}
